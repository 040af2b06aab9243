#include "grammar/constraint.h"

#include "base/words.h"
#include "grammar/automaton.h"
#include "grammar/notation/notation.h"
#include "grammar/schema/schema.h"
#include "grammar/structural_tag.h"

typedef struct {
    dn_graph *graph;
    const dn_vocabulary *vocabulary;
} builder;

static const char *text_of(json_object *string, size_t *length)
{
    *length = (size_t)json_object_get_string_len(string);
    return json_object_get_string(string);
}

static dn_expr spell_string(const builder *build, json_object *string, dn_spelling spelling)
{
    size_t length;
    const char *text = text_of(string, &length);
    return dn_spell_text(build->graph, text, length, spelling);
}

static dn_expr schema_in_text(dn_graph *graph, const char *text, size_t length)
{
    json_object *schema;
    if (dn_json_parse(text, length, "the schema", &schema, &graph->failure) != DUNLIN_OK)
        return DN_NOTHING;
    dn_expr expr = dn_schema(graph, schema);
    json_object_put(schema);
    return expr;
}

static dn_expr read_json(const builder *build, json_object *value)
{
    size_t length;
    const char *text =
        json_object_is_type(value, json_type_string) ? text_of(value, &length) : NULL;
    return text ? schema_in_text(build->graph, text, length) : dn_schema(build->graph, value);
}

static dn_expr read_json_object(const builder *build, json_object *value)
{
    static const char any_object[] = "{\"type\":\"object\"}";
    (void)value;
    return schema_in_text(build->graph, any_object, strlen(any_object));
}

static dn_expr read_regex(const builder *build, json_object *value)
{
    size_t length;
    const char *text = text_of(value, &length);
    return dn_spell(build->graph, dn_regex(build->graph, text, length, false), DN_AS_UTF8);
}

static dn_expr read_grammar(const builder *build, json_object *value)
{
    size_t length;
    const char *text = text_of(value, &length);
    dn_cursor cursor = dn_grammar_cursor(build->graph, text, length);
    return dn_is_ebnf(cursor) ? dn_ebnf(cursor) : dn_lark(cursor);
}

static dn_expr read_choice(const builder *build, json_object *list)
{
    dn_expr any = DN_NOTHING;
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        if (!json_object_is_type(item, json_type_string))
            return dn_graph_fail(build->graph, "choice must be a list of strings");
        any = dn_either(build->graph, any, spell_string(build, item, DN_AS_UTF8));
    }
    return any;
}

static dn_expr read_marker(const builder *build, json_object *value)
{
    size_t length;
    const char *text = text_of(value, &length);
    return dn_marker(build->graph, build->vocabulary, text, length);
}

static dn_expr read_without(const builder *build, json_object *value)
{
    dn_expr banned = spell_string(build, value, DN_AS_CHARACTERS);
    return dn_spell(build->graph, dn_text_without(build->graph, banned), DN_AS_UTF8);
}

static dn_expr read_structural_tag(const builder *build, json_object *value)
{
    return dn_structural_tag(build->graph, build->vocabulary, value);
}

static dn_expr read_part(const builder *build, json_object *part)
{
    return dn_constraint(build->graph, build->vocabulary, part);
}

static dn_expr read_sequence(const builder *build, json_object *list)
{
    dn_expr rest = DN_EMPTY;
    for (size_t i = json_object_array_length(list); i-- > 0;)
        rest = dn_then(build->graph, read_part(build, json_object_array_get_idx(list, i)), rest);
    return rest;
}

static dn_expr read_any_of(const builder *build, json_object *list)
{
    dn_expr any = DN_NOTHING;
    for (size_t i = 0; i < json_object_array_length(list); i++)
        any = dn_either(build->graph, any, read_part(build, json_object_array_get_idx(list, i)));
    return any;
}

static dn_expr read_optional(const builder *build, json_object *part)
{
    return dn_optional(build->graph, read_part(build, part));
}

/* [item, separator]: the item is built once. */
static dn_expr read_separated(const builder *build, json_object *pair)
{
    dn_graph *graph = build->graph;
    dn_expr item = read_part(build, json_object_array_get_idx(pair, 0));
    dn_expr another = dn_then(graph, read_part(build, json_object_array_get_idx(pair, 1)), item);
    return dn_then(graph, item, dn_repeat(graph, another, 0, DN_UNBOUNDED));
}

/* vLLM's clients send all its settings, of which these only choose among its engines. */
static bool changes_nothing(const char *key, json_object *value)
{
    return !value || dn_among("disable_fallback|_backend|_backend_was_auto", key) ||
           (json_object_is_type(value, json_type_boolean) && !json_object_get_boolean(value));
}

dn_expr dn_constraint(dn_graph *graph, const dn_vocabulary *vocabulary, json_object *constraint)
{
    static const struct {
        const char *key;
        json_type type; /* null: any */
        dn_expr (*read)(const builder *build, json_object *value);
    } kinds[] = {
        {"json", json_type_null, read_json},
        {"json_object", json_type_boolean, read_json_object},
        {"regex", json_type_string, read_regex},
        {"choice", json_type_array, read_choice},
        {"grammar", json_type_string, read_grammar},
        {"structural_tag", json_type_null, read_structural_tag},
        {"marker", json_type_string, read_marker},
        {"without", json_type_string, read_without},
        {"sequence", json_type_array, read_sequence},
        {"any_of", json_type_array, read_any_of},
        {"optional", json_type_object, read_optional},
        {"separated", json_type_array, read_separated},
    };
    size_t chosen = 0, given = 0;
    if (!json_object_is_type(constraint, json_type_object))
        return dn_graph_fail(graph, "it and its parts must be objects");
    json_object_iter entry;
    json_object_object_foreachC(constraint, entry)
    {
        size_t i = 0;
        while (i < DN_COUNT(kinds) && strcmp(kinds[i].key, entry.key) != 0)
            i++;
        bool may_be_false = i < DN_COUNT(kinds) && kinds[i].type != json_type_boolean;
        if (may_be_false ? !entry.val : changes_nothing(entry.key, entry.val))
            continue;
        if (i == DN_COUNT(kinds))
            return dn_graph_fail(graph,
                                 "%.60s is not supported; give only one of json, json_object, "
                                 "regex, choice, grammar and structural_tag",
                                 entry.key);
        chosen = i;
        given++;
    }
    if (given != 1)
        return dn_graph_fail(graph, "it must have exactly one of json, json_object, regex, choice, "
                                    "grammar and structural_tag");
    json_object *value = dn_json_get(constraint, kinds[chosen].key);
    if (kinds[chosen].type != json_type_null && !json_object_is_type(value, kinds[chosen].type))
        return dn_graph_fail(graph, "%s must be of type %s", kinds[chosen].key,
                             json_type_to_name(kinds[chosen].type));
    return dn_graph_ok(graph) ? kinds[chosen].read(&(builder){graph, vocabulary}, value)
                              : DN_NOTHING;
}
