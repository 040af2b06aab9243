#include "grammar/structural_tag.h"

#include "base/span.h"
#include "base/words.h"
#include "grammar/automaton.h"
#include "grammar/notation/notation.h"
#include "grammar/schema/schema.h"

enum { MOST_ROUNDS = 1000000 };

typedef struct {
    dn_graph *graph;
    const dn_vocabulary *vocabulary;
    const char *type; /* of the format being read */
    dn_expr ends;     /* the strings that close the enclosing tag, and so any free text in it */
} builder;

static dn_expr read_format(builder build, json_object *format);

static bool expect(builder build, json_object *value, const char *key, json_type type)
{
    if (!json_object_is_type(value, type))
        dn_graph_fail(build.graph, "in the structural tag's %s, %s must be of type %s", build.type,
                      key, json_type_to_name(type));
    return dn_graph_ok(build.graph);
}

static json_object *member(builder build, const json_object *format, const char *key,
                           json_type type)
{
    return expect(build, dn_json_get(format, key), key, type) ? dn_json_get(format, key) : NULL;
}

static bool flag(builder build, const json_object *format, const char *key, bool fallback)
{
    return dn_json_get(format, key)
               ? json_object_get_boolean(member(build, format, key, json_type_boolean))
               : fallback;
}

static uint32_t count_at(builder build, const json_object *format, const char *key)
{
    int64_t count = json_object_get_int64(member(build, format, key, json_type_int));
    if (count >= 0 && count <= MOST_ROUNDS)
        return (uint32_t)count;
    dn_graph_fail(build.graph, "in the structural tag's %s, %s must be from 0 to %d", build.type,
                  key, MOST_ROUNDS);
    return 0;
}

static dn_text_span text_of(builder build, json_object *value, const char *key)
{
    if (!expect(build, value, key, json_type_string))
        return (dn_text_span){""};
    return (dn_text_span){json_object_get_string(value), (size_t)json_object_get_string_len(value)};
}

static dn_text_span text_at(builder build, const json_object *format, const char *key)
{
    return text_of(build, dn_json_get(format, key), key);
}

static dn_expr marker(builder build, dn_text_span text)
{
    return dn_marker(build.graph, build.vocabulary, text.data, text.length);
}

/* Adds to a set of strings, over characters. */
static dn_expr with_string(builder build, dn_expr set, dn_text_span text)
{
    return text.length
               ? dn_either(build.graph, set,
                           dn_spell_text(build.graph, text.data, text.length, DN_AS_CHARACTERS))
               : set;
}

static dn_expr with_strings(builder build, dn_expr set, const json_object *format, const char *key)
{
    json_object *list =
        dn_json_get(format, key) ? member(build, format, key, json_type_array) : NULL;
    for (size_t i = 0; i < dn_json_length(list); i++)
        set = with_string(build, set, text_of(build, json_object_array_get_idx(list, i), key));
    return set;
}

/* Over characters. */
static dn_expr free_text(builder build, const json_object *format, dn_expr triggers)
{
    dn_expr banned = dn_either(build.graph, build.ends, triggers);
    return dn_text_without(build.graph, with_strings(build, banned, format, "excludes"));
}

static dn_expr read_const_string(builder build, json_object *format)
{
    return marker(build, text_at(build, format, "value"));
}

static dn_expr read_json_schema(builder build, json_object *format)
{
    json_object *style = dn_json_get(format, "style"), *schema = dn_json_get(format, "json_schema");
    if (style && strcmp(text_of(build, style, "style").data, "json") != 0)
        return dn_graph_fail(build.graph, "the structural tag's style %.60s is not supported",
                             dn_json_shown(style));
    if (!json_object_is_type(schema, json_type_boolean) &&
        !expect(build, schema, "json_schema", json_type_object))
        return DN_NOTHING;
    return dn_schema(build.graph, schema);
}

static dn_expr read_any_text(builder build, json_object *format)
{
    dn_expr text = free_text(build, format, DN_NOTHING);
    return dn_json_get(format, "max_chars")
               ? dn_spell_up_to(build.graph, text, count_at(build, format, "max_chars"), DN_AS_UTF8)
               : dn_spell(build.graph, text, DN_AS_UTF8);
}

static dn_text_span token_text(builder build, const json_object *format)
{
    json_object *token = dn_json_get(format, "token");
    if (!json_object_is_type(token, json_type_int))
        return text_of(build, token, "token");
    uint64_t id = (uint64_t)json_object_get_int64(token);
    const dn_token_text *known =
        id < build.vocabulary->count ? &build.vocabulary->tokens[id] : NULL;
    if (known && known->length)
        return (dn_text_span){known->bytes, known->length};
    dn_graph_fail(build.graph, "the structural tag's token %s has no text", dn_json_shown(token));
    return (dn_text_span){""};
}

static dn_expr read_token(builder build, json_object *format)
{
    return marker(build, token_text(build, format));
}

static dn_expr read_regex(builder build, json_object *format)
{
    dn_text_span text = text_at(build, format, "pattern");
    return dn_spell(build.graph, dn_regex(build.graph, text.data, text.length, false), DN_AS_UTF8);
}

static dn_expr read_grammar(builder build, json_object *format)
{
    dn_text_span text = text_at(build, format, "grammar");
    return dn_ebnf(dn_grammar_cursor(build.graph, text.data, text.length));
}

static dn_expr read_elements(builder build, json_object *format)
{
    json_object *list = member(build, format, "elements", json_type_array);
    bool in_order = strcmp(build.type, "sequence") == 0;
    dn_expr rest = in_order ? DN_EMPTY : DN_NOTHING;
    for (size_t i = dn_json_length(list); i-- > 0;) {
        dn_expr element = read_format(build, json_object_array_get_idx(list, i));
        rest = (in_order ? dn_then : dn_either)(build.graph, element, rest);
    }
    return rest;
}

static dn_expr read_repetition(builder build, json_object *format)
{
    uint32_t least = strcmp(build.type, "plus") == 0;
    uint32_t most = strcmp(build.type, "optional") == 0 ? 1 : DN_UNBOUNDED;
    if (strcmp(build.type, "repeat") == 0) {
        least = count_at(build, format, "min");
        if (json_object_get_int64(dn_json_get(format, "max")) != -1)
            most = count_at(build, format, "max");
    }
    if (least > most)
        return dn_graph_fail(build.graph, "in the structural tag's repeat, min is above max");
    return dn_repeat(build.graph, read_format(build, dn_json_get(format, "content")), least, most);
}

/* A tag's beginning or end. */
static dn_text_span edge_of(builder build, json_object *edge, const char *key)
{
    return dn_json_get(edge, "token") ? token_text(build, edge) : text_of(build, edge, key);
}

/* The older form has a schema in place of the content. */
static dn_expr read_tag(builder build, json_object *tag)
{
    dn_graph *graph = build.graph;
    json_object *end = dn_json_get(tag, "end"), *schema = dn_json_get(tag, "schema");
    size_t count = dn_json_length(end);
    dn_expr opening = marker(build, edge_of(build, dn_json_get(tag, "begin"), "begin"));
    dn_expr closing = build.ends = DN_NOTHING;
    for (size_t i = 0; i == 0 || i < count; i++) {
        dn_text_span text = edge_of(build, count ? json_object_array_get_idx(end, i) : end, "end");
        closing = dn_either(graph, closing, marker(build, text));
        build.ends = with_string(build, build.ends, text);
    }
    dn_expr content =
        schema ? dn_schema(graph, schema) : read_format(build, dn_json_get(tag, "content"));
    return DN_IN_ORDER(graph, opening, content, closing);
}

static dn_expr any_tag(builder build, json_object *tags)
{
    dn_expr any = DN_NOTHING;
    for (size_t i = 0; i < dn_json_length(tags); i++) {
        json_object *tag = json_object_array_get_idx(tags, i);
        const char *type = dn_json_text(tag, "type");
        if (type && strcmp(type, "tag") != 0)
            return dn_graph_fail(build.graph, "the structural tag's %s must list tags, not %.60s",
                                 build.type, type);
        any = dn_either(build.graph, any, read_format(build, tag));
    }
    return any;
}

static void check_triggers(builder build, json_object *tags, json_object *triggers)
{
    size_t count = dn_json_length(triggers);
    for (size_t i = 0; i < dn_json_length(tags) && dn_graph_spend(build.graph, count); i++) {
        dn_text_span begin =
            edge_of(build, dn_json_get(json_object_array_get_idx(tags, i), "begin"), "begin");
        bool is_triggered = false;
        for (size_t j = 0; j < count && !is_triggered; j++) {
            dn_text_span trigger =
                text_of(build, json_object_array_get_idx(triggers, j), "triggers");
            is_triggered = trigger.length && dn_text_span_starts_with(begin, trigger);
        }
        if (!is_triggered)
            dn_graph_fail(build.graph, "no trigger of the structural tag starts \"%.60s\"",
                          begin.data);
    }
}

/* Free text, in which a trigger can only be the start of a tag. */
static dn_expr text_with_tags(dn_graph *graph, dn_expr characters, dn_expr tag, bool opens_with_tag,
                              bool ends_at_tag)
{
    dn_expr text = dn_spell(graph, characters, DN_AS_UTF8);
    if (ends_at_tag)
        return opens_with_tag ? tag : dn_then(graph, text, dn_optional(graph, tag));
    dn_expr rounds = dn_repeat(graph, dn_then(graph, tag, text), opens_with_tag, DN_UNBOUNDED);
    return opens_with_tag ? rounds : dn_then(graph, text, rounds);
}

static dn_expr read_triggered_tags(builder build, json_object *format)
{
    json_object *tags = member(
        build, format, dn_json_get(format, "structures") ? "structures" : "tags", json_type_array);
    dn_expr tag = any_tag(build, tags);
    check_triggers(build, tags, member(build, format, "triggers", json_type_array));
    dn_expr text = free_text(build, format, with_strings(build, DN_NOTHING, format, "triggers"));
    bool opens_with_tag = flag(build, format, "at_least_one", false);
    return text_with_tags(build.graph, text, tag, opens_with_tag,
                          flag(build, format, "stop_after_first", false));
}

static dn_expr read_dispatch(builder build, json_object *format)
{
    dn_graph *graph = build.graph;
    json_object *rules = member(build, format, "rules", json_type_array);
    dn_expr any = DN_NOTHING, triggers = DN_NOTHING;
    for (size_t i = 0; i < dn_json_length(rules); i++) {
        json_object *rule = json_object_array_get_idx(rules, i);
        if (dn_json_length(rule) != 2)
            return dn_graph_fail(graph, "a rule of the structural tag is a text and a format");
        dn_text_span trigger = text_of(build, json_object_array_get_idx(rule, 0), "a rule's text");
        dn_expr content = read_format(build, json_object_array_get_idx(rule, 1));
        any = dn_either(graph, any, dn_then(graph, marker(build, trigger), content));
        triggers = with_string(build, triggers, trigger);
    }
    dn_expr text = free_text(build, format, triggers);
    return text_with_tags(graph, text, any, false, !flag(build, format, "loop", true));
}

static dn_expr read_separated_tags(builder build, json_object *format)
{
    dn_graph *graph = build.graph;
    dn_expr tag = any_tag(build, member(build, format, "tags", json_type_array)), all = tag;
    dn_expr another = dn_then(graph, marker(build, text_at(build, format, "separator")), tag);
    if (!flag(build, format, "stop_after_first", false))
        all = dn_then(graph, tag, dn_repeat(graph, another, 0, DN_UNBOUNDED));
    return flag(build, format, "at_least_one", false) ? all : dn_optional(graph, all);
}

/* Members that are not built pass at the values that ask for nothing. */
static bool check_members(builder build, json_object *format, const char *known)
{
    json_object_iter entry;
    json_object_object_foreachC(format, entry)
    {
        bool is_idle = json_object_is_type(entry.val, json_type_array)
                           ? dn_json_length(entry.val) == 0
                           : !entry.val || (json_object_is_type(entry.val, json_type_boolean) &&
                                            !json_object_get_boolean(entry.val));
        if (!is_idle && strcmp(entry.key, "type") != 0 && !dn_among(known, entry.key))
            dn_graph_fail(build.graph, "in the structural tag's %s, %.60s is not supported",
                          build.type, entry.key);
    }
    return dn_graph_ok(build.graph);
}

static dn_expr read_format(builder build, json_object *format)
{
    static const struct {
        const char *type, *members;
        dn_expr (*read)(builder build, json_object *format);
    } kinds[] = {
        {"const_string", "value", read_const_string},
        {"json_schema", "json_schema|style", read_json_schema},
        {"any_text", "excludes|max_chars", read_any_text},
        {"token", "token", read_token},
        {"regex", "pattern", read_regex},
        {"grammar", "grammar", read_grammar},
        {"sequence", "elements", read_elements},
        {"or", "elements", read_elements},
        {"optional", "content", read_repetition},
        {"plus", "content", read_repetition},
        {"star", "content", read_repetition},
        {"repeat", "content|min|max", read_repetition},
        {"tag", "begin|content|schema|end", read_tag},
        {"triggered_tags", "triggers|tags|at_least_one|stop_after_first|excludes",
         read_triggered_tags},
        {"dispatch", "rules|loop|excludes", read_dispatch},
        {"tags_with_separator", "tags|separator|at_least_one|stop_after_first",
         read_separated_tags},
    };
    if (!expect(build, format, "each format", json_type_object))
        return DN_NOTHING;
    bool is_bare_tag = dn_json_get(format, "begin") && !dn_json_get(format, "type");
    const char *type = is_bare_tag ? "tag" : text_at(build, format, "type").data;
    for (size_t i = 0; i < DN_COUNT(kinds); i++) {
        build.type = kinds[i].type;
        if (strcmp(type, build.type) == 0)
            return check_members(build, format, kinds[i].members) ? kinds[i].read(build, format)
                                                                  : DN_NOTHING;
    }
    return dn_graph_fail(build.graph, "the structural tag's format \"%.60s\" is not supported",
                         type);
}

static dn_expr read_root(builder build, json_object *tag)
{
    bool is_older = dn_json_get(tag, "structures") != NULL;
    if (!expect(build, tag, "the value", json_type_object) ||
        !check_members(build, tag, is_older ? "structures|triggers" : "format"))
        return DN_NOTHING;
    return is_older ? read_triggered_tags(build, tag)
                    : read_format(build, member(build, tag, "format", json_type_object));
}

dn_expr dn_structural_tag(dn_graph *graph, const dn_vocabulary *vocabulary, json_object *tag)
{
    builder build = {graph, vocabulary, "root", DN_NOTHING};
    if (!json_object_is_type(tag, json_type_string))
        return read_root(build, tag);
    json_object *parsed;
    if (dn_json_parse(json_object_get_string(tag), (size_t)json_object_get_string_len(tag),
                      "the structural tag", &parsed, &graph->failure) != DUNLIN_OK)
        return DN_NOTHING;
    dn_expr expr = read_root(build, parsed);
    json_object_put(parsed);
    return expr;
}
