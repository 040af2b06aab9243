/* Objects: the named properties in the schema's order, and then any others. */
#include "grammar/schema/compiler.h"

#include <stdlib.h>

enum { MOST_PATTERNS = 32 };

/* The patternProperties of a conjunction. */
typedef struct {
    struct {
        size_t owner;
        json_object *rules;
        dn_expr names;
    } each[MOST_PATTERNS];
    size_t count;
    uint32_t longest_name;
} pattern_list;

static void read_patterns(dn_compiler *compiler, const dn_conjunction *all, pattern_list *patterns)
{
    static const char keyword[] = "patternProperties";
    patterns->count = 0;
    for (size_t i = 0; i < all->count; i++) {
        json_object *listed = dn_keyword(compiler, all->schemas[i], keyword, json_type_object);
        if (!listed)
            continue;
        json_object_iter entry;
        json_object_object_foreachC(listed, entry)
        {
            if (patterns->count == MOST_PATTERNS) {
                dn_refuse_keyword(compiler, all->schemas[i], keyword,
                                  "it passes the limit of 32 patterns");
                return;
            }
            size_t at = patterns->count++;
            patterns->each[at].owner = i;
            patterns->each[at].rules = entry.val;
            patterns->each[at].names = dn_keyword_pattern(compiler, all->schemas[i], keyword,
                                                          entry.key, strlen(entry.key));
        }
    }
}

/* `matched` has a bit for each pattern that the name matches. NULL is a name that no schema has. */
static dn_conjunction rules_for(dn_compiler *compiler, const dn_conjunction *all,
                                const pattern_list *patterns, uint32_t matched, const char *name)
{
    dn_conjunction rules = {0};
    for (size_t i = 0; i < all->count; i++) {
        json_object *schema = all->schemas[i];
        json_object *named = name ? dn_json_get(dn_json_get(schema, "properties"), name) : NULL;
        bool covered = named != NULL;
        dn_conjoin(compiler, &rules, named, schema, "properties");
        for (size_t k = 0; k < patterns->count; k++)
            if (patterns->each[k].owner == i && (matched >> k & 1)) {
                covered = true;
                dn_conjoin(compiler, &rules, patterns->each[k].rules, schema, "patternProperties");
            }
        if (!covered)
            dn_conjoin(compiler, &rules, dn_json_get(schema, "additionalProperties"), schema,
                       "additionalProperties");
    }
    return rules;
}

/* Narrows a set of names by propertyNames, whose maxLength is left in *longest. */
static dn_expr allowed_names(dn_compiler *compiler, const dn_conjunction *all, dn_expr names,
                             uint32_t *longest)
{
    dn_conjunction rules = {0};
    for (size_t i = 0; i < all->count; i++)
        dn_conjoin(compiler, &rules, dn_json_get(all->schemas[i], "propertyNames"), all->schemas[i],
                   "propertyNames");
    dn_refuse_any(compiler, &rules, (const char *[]){"anyOf", "oneOf", "if", NULL});
    *longest = dn_longest_string(compiler, &rules);
    return dn_allowed_types(compiler, &rules) & DN_TYPE_STRING
               ? dn_allowed_strings(compiler, &rules, names)
               : DN_NOTHING;
}

dn_conjunction dn_property_rules(dn_compiler *compiler, const dn_conjunction *all, const char *name)
{
    pattern_list patterns;
    read_patterns(compiler, all, &patterns);
    dn_expr text = dn_spell_text(compiler->graph, name, strlen(name), DN_AS_CHARACTERS);
    uint32_t matched = 0;
    for (size_t k = 0; k < patterns.count; k++)
        matched |= (uint32_t)(dn_both(compiler->graph, text, patterns.each[k].names) != DN_NOTHING)
                   << k;
    dn_conjunction rules = rules_for(compiler, all, &patterns, matched, name);
    uint32_t longest;
    dn_expr allowed = allowed_names(compiler, all, text, &longest);
    if (longest != DN_UNBOUNDED)
        allowed = dn_spell_up_to(compiler->graph, allowed, longest, DN_AS_CHARACTERS);
    rules.is_false |= allowed == DN_NOTHING;
    return rules;
}

static dn_expr member(dn_compiler *compiler, dn_expr spelled_name, const dn_conjunction *rules)
{
    return DN_IN_ORDER(compiler->graph, dn_quoted(compiler, spelled_name), compiler->colon,
                       dn_compile(compiler, rules));
}

/* Splits `names` by each pattern from `next` on, since a name must satisfy all that it matches. */
static dn_expr other_members(dn_compiler *compiler, const dn_conjunction *all,
                             const pattern_list *patterns, size_t next, uint32_t matched,
                             dn_expr names)
{
    dn_graph *graph = compiler->graph;
    if (names == DN_NOTHING || !dn_graph_ok(graph))
        return DN_NOTHING;
    if (next == patterns->count) {
        dn_conjunction rules = rules_for(compiler, all, patterns, matched, NULL);
        return rules.is_false
                   ? DN_NOTHING
                   : member(compiler,
                            dn_spell_up_to(graph, names, patterns->longest_name, DN_AS_JSON),
                            &rules);
    }
    dn_expr pattern = patterns->each[next].names;
    dn_expr matching = other_members(compiler, all, patterns, next + 1, matched | 1U << next,
                                     dn_both(graph, names, pattern));
    return dn_either(graph, matching,
                     other_members(compiler, all, patterns, next + 1, matched,
                                   dn_except(graph, names, pattern)));
}

typedef struct {
    json_object *required; /* by name, in order: whether it is */
    uint32_t required_count;
} name_list;

static void note_name(dn_compiler *compiler, name_list *names, const char *name, bool required)
{
    json_object *known = dn_json_get(names->required, name);
    names->required_count += required && !json_object_get_boolean(known);
    if (known) {
        json_object_set_boolean(known, required || json_object_get_boolean(known));
        return;
    }
    json_object *added = json_object_new_boolean(required);
    if (!added || json_object_object_add(names->required, name, added) != 0) {
        json_object_put(added);
        dn_graph_fail_memory(compiler->graph);
    }
}

static void collect_names(dn_compiler *compiler, const dn_conjunction *all, name_list *names)
{
    for (size_t i = 0; i < all->count; i++) {
        json_object *properties =
            dn_keyword(compiler, all->schemas[i], "properties", json_type_object);
        if (!properties)
            continue;
        json_object_iter entry;
        json_object_object_foreachC(properties, entry)
        {
            note_name(compiler, names, entry.key, false);
        }
    }
    for (size_t i = 0; i < all->count; i++) {
        json_object *required = dn_keyword(compiler, all->schemas[i], "required", json_type_array);
        for (size_t k = 0; k < dn_json_length(required); k++) {
            json_object *name = json_object_array_get_idx(required, k);
            if (json_object_is_type(name, json_type_string))
                note_name(compiler, names, json_object_get_string(name), true);
            else
                dn_refuse_keyword(compiler, all->schemas[i], "required", "it must list strings");
        }
    }
}

static dn_expr any_other_member(dn_compiler *compiler, const dn_conjunction *all,
                                json_object *names)
{
    dn_graph *graph = compiler->graph;
    pattern_list patterns;
    read_patterns(compiler, all, &patterns);
    if (patterns.count == 0 && rules_for(compiler, all, &patterns, 0, NULL).is_false)
        return DN_NOTHING;
    dn_expr taken = DN_NOTHING;
    json_object_iter entry;
    json_object_object_foreachC(names, entry)
    {
        taken = dn_either(graph, taken,
                          dn_spell_text(graph, entry.key, strlen(entry.key), DN_AS_CHARACTERS));
    }
    dn_expr others = dn_except(graph, dn_any_characters(graph, 0, DN_UNBOUNDED), taken);
    others = allowed_names(compiler, all, others, &patterns.longest_name);
    return other_members(compiler, all, &patterns, 0, 0, others);
}

static json_object *owner_of(const dn_conjunction *all, const char *keyword)
{
    size_t i = 0;
    while (i + 1 < all->count && !dn_json_get(all->schemas[i], keyword))
        i++;
    return all->schemas[i];
}

/* A grammar counts the others, but not which optional ones came, nor whether a name came twice. */
static uint32_t most_others(dn_compiler *compiler, const dn_conjunction *all,
                            const name_list *names, bool has_others, uint32_t *least)
{
    uint32_t most, named = (uint32_t)json_object_object_length(names->required);
    dn_read_counts(compiler, all, "minProperties", "maxProperties", least, &most);
    if (*least > dn_max(names->required_count, 1) || *least > most)
        dn_refuse_keyword(compiler, owner_of(all, "minProperties"), "minProperties",
                          "it is supported only up to 1, or to the count of required properties");
    if (most == DN_UNBOUNDED)
        return most;
    if (most < named || (has_others && names->required_count < named))
        return dn_refuse_keyword(compiler, owner_of(all, "maxProperties"), "maxProperties",
                                 "it is not supported where it rules out some optional properties");
    return most - named;
}

static dn_expr members(dn_compiler *compiler, const dn_conjunction *all, const name_list *names)
{
    dn_graph *graph = compiler->graph;
    uint32_t least;
    dn_expr other = any_other_member(compiler, all, names->required);
    uint32_t most = most_others(compiler, all, names, other != DN_NOTHING, &least);
    dn_expr another = dn_then(graph, compiler->comma, other);
    /* What may follow a member, and what may come as the first, from each name on. */
    dn_expr later = dn_repeat(graph, another, 0, most);
    dn_expr first =
        most ? dn_then(graph, other, dn_repeat(graph, another, 0, most - (most != DN_UNBOUNDED)))
             : DN_NOTHING;
    for (struct lh_entry *entry = json_object_get_object(names->required)->tail;
         entry && dn_graph_ok(graph); entry = entry->prev) {
        const char *name = lh_entry_k(entry);
        bool required = json_object_get_boolean(lh_entry_v(entry));
        dn_conjunction rules = dn_property_rules(compiler, all, name);
        dn_expr present = dn_then(
            graph, member(compiler, dn_spell_text(graph, name, strlen(name), DN_AS_JSON), &rules),
            later);
        first = dn_either(graph, present, required ? DN_NOTHING : first);
        later = dn_either(graph, dn_then(graph, compiler->comma, present),
                          required ? DN_NOTHING : later);
    }
    dn_expr some = dn_then(graph, compiler->space, first);
    return names->required_count || least ? some : dn_optional(graph, some);
}

dn_expr dn_compile_object(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_graph *graph = compiler->graph;
    dn_refuse_any(compiler, all,
                  (const char *[]){"dependencies", "dependentRequired", "dependentSchemas",
                                   "unevaluatedProperties", NULL});
    name_list names = {json_object_new_object()};
    if (!names.required)
        return dn_graph_fail_memory(graph);
    collect_names(compiler, all, &names);
    dn_expr inside = members(compiler, all, &names);
    json_object_put(names.required);
    return DN_IN_ORDER(graph, dn_symbol(graph, '{'), inside, compiler->space,
                       dn_symbol(graph, '}'));
}
