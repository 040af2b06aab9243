/* anyOf and oneOf. A oneOf is an anyOf where no value can satisfy two branches. */
#include "grammar/schema/compiler.h"

enum { ANY_OF, ONE_OF, DEEPEST_COMPARISON = 3 };

static const char *const KEYWORDS[] = {"anyOf", "oneOf"};

bool dn_find_union(dn_compiler *compiler, const dn_conjunction *all, dn_union *found)
{
    for (size_t i = 0; i < all->count; i++)
        for (size_t kind = 0; kind < DN_COUNT(KEYWORDS); kind++) {
            json_object *branches =
                dn_keyword(compiler, all->schemas[i], KEYWORDS[kind], json_type_array);
            if (branches && !(all->branched[i] >> kind & 1)) {
                *found = (dn_union){i, kind, json_object_array_length(branches)};
                return true;
            }
        }
    return false;
}

static dn_conjunction with_branch(dn_compiler *compiler, dn_conjunction all, dn_union branches,
                                  size_t branch)
{
    json_object *schema = all.schemas[branches.owner];
    const char *keyword = KEYWORDS[branches.kind];
    all.branched[branches.owner] |= (uint8_t)(1U << branches.kind);
    dn_conjoin(compiler, &all, json_object_array_get_idx(dn_json_get(schema, keyword), branch),
               schema, keyword);
    return all;
}

static bool are_disjoint(dn_compiler *compiler, const dn_conjunction *first,
                         const dn_conjunction *second, size_t depth);

/* Whether `first` requires a property that cannot also be what `second` allows there. */
static bool differ_by_property(dn_compiler *compiler, const dn_conjunction *first,
                               const dn_conjunction *second, size_t depth)
{
    for (size_t i = 0; i < first->count; i++) {
        json_object *names = dn_keyword(compiler, first->schemas[i], "required", json_type_array);
        for (size_t k = 0; k < dn_json_length(names) && dn_graph_spend(compiler->graph, 32); k++) {
            const char *name = json_object_get_string(json_object_array_get_idx(names, k));
            dn_conjunction ours = dn_property_rules(compiler, first, name ? name : "");
            dn_conjunction theirs = dn_property_rules(compiler, second, name ? name : "");
            if (are_disjoint(compiler, &ours, &theirs, depth + 1))
                return true;
        }
    }
    return false;
}

static bool share_no_string(dn_compiler *compiler, const dn_conjunction *first,
                            const dn_conjunction *second)
{
    dn_graph *graph = compiler->graph;
    dn_expr anything = dn_any_characters(graph, 0, DN_UNBOUNDED);
    dn_expr shared =
        dn_allowed_strings(compiler, second, dn_allowed_strings(compiler, first, anything));
    size_t longest =
        dn_min(dn_longest_string(compiler, first), dn_longest_string(compiler, second));
    return dn_spell_up_to(graph, shared, (uint32_t)longest, DN_AS_CHARACTERS) == DN_NOTHING;
}

/* Without looking into the unions that are still open. */
static bool plainly_differ(dn_compiler *compiler, const dn_conjunction *first,
                           const dn_conjunction *second, size_t depth)
{
    unsigned shared = dn_allowed_types(compiler, first) & dn_allowed_types(compiler, second);
    if (shared && dn_lists_values(first) && dn_lists_values(second)) {
        json_object *value;
        for (size_t i = 0; dn_listed_value(first, i, &value); i++)
            if (dn_is_listed_by_all(compiler, second, value))
                return false;
        return true;
    }
    if (shared == DN_TYPE_STRING)
        return share_no_string(compiler, first, second);
    if (shared == DN_TYPE_OBJECT && depth < DEEPEST_COMPARISON)
        return differ_by_property(compiler, first, second, depth) ||
               differ_by_property(compiler, second, first, depth);
    return shared == 0;
}

/* True only if no value satisfies both. */
static bool are_disjoint(dn_compiler *compiler, const dn_conjunction *first,
                         const dn_conjunction *second, size_t depth)
{
    if (!dn_graph_spend(compiler->graph, 16) || plainly_differ(compiler, first, second, depth))
        return true;
    dn_union branches;
    bool splits_first = dn_find_union(compiler, first, &branches);
    if (!splits_first && !dn_find_union(compiler, second, &branches))
        return false;
    for (size_t i = 0; i < branches.count; i++) {
        dn_conjunction branch = with_branch(compiler, splits_first ? *first : *second, branches, i);
        if (!are_disjoint(compiler, &branch, splits_first ? second : first, depth))
            return false;
    }
    return true;
}

static bool is_exclusive(dn_compiler *compiler, const dn_conjunction *all, dn_union branches)
{
    for (size_t i = 1; i < branches.count && dn_graph_ok(compiler->graph); i++) {
        dn_conjunction later = with_branch(compiler, *all, branches, i);
        for (size_t k = 0; k < i && dn_graph_ok(compiler->graph); k++) {
            dn_conjunction earlier = with_branch(compiler, *all, branches, k);
            if (!are_disjoint(compiler, &earlier, &later, 0))
                return false;
        }
    }
    return true;
}

static dn_conjunction requiring(dn_compiler *compiler, dn_conjunction all, const char *name)
{
    dn_buffer names = {0};
    dn_buffer_append_text(&names, "[");
    dn_json_append_string(&names, name);
    dn_buffer_append_text(&names, "]");
    dn_conjoin_keyword(compiler, &all, "required", &names);
    dn_buffer_free(&names);
    return all;
}

/* Whether every branch that is an object lists the values of this property. */
static bool is_tag(dn_compiler *compiler, const dn_conjunction *all, const char *name)
{
    dn_union branches;
    if (!dn_graph_spend(compiler->graph, 32))
        return false;
    if (!dn_find_union(compiler, all, &branches)) {
        dn_conjunction rules = dn_property_rules(compiler, all, name);
        return dn_lists_values(&rules) || !(dn_allowed_types(compiler, all) & DN_TYPE_OBJECT);
    }
    for (size_t i = 0; i < branches.count; i++) {
        dn_conjunction branch = with_branch(compiler, *all, branches, i);
        if (!is_tag(compiler, &branch, name))
            return false;
    }
    return true;
}

/* Looks among the properties of `part`, and of its branches, for a tag that would make the union
 * exclusive if it were required. */
static const char *find_tag(dn_compiler *compiler, const dn_conjunction *all, dn_union branches,
                            const dn_conjunction *part)
{
    dn_union inner;
    if (dn_find_union(compiler, part, &inner)) {
        const char *tag = NULL;
        for (size_t i = 0; !tag && i < inner.count && dn_graph_spend(compiler->graph, 32); i++) {
            dn_conjunction branch = with_branch(compiler, *part, inner, i);
            tag = find_tag(compiler, all, branches, &branch);
        }
        return tag;
    }
    for (size_t i = 0; i < part->count; i++) {
        json_object *properties =
            dn_keyword(compiler, part->schemas[i], "properties", json_type_object);
        if (!properties)
            continue;
        json_object_iter entry;
        json_object_object_foreachC(properties, entry)
        {
            if (!is_tag(compiler, all, entry.key))
                continue;
            dn_conjunction tagged = requiring(compiler, *all, entry.key);
            if (is_exclusive(compiler, &tagged, branches))
                return entry.key;
        }
    }
    return NULL;
}

/* Whether the branch's own schemas, those after `all`'s, name the property, or any requires it. */
static bool has_use_for(dn_compiler *compiler, const dn_conjunction *all,
                        const dn_conjunction *branch, json_object *name)
{
    for (size_t i = 0; i < branch->count; i++) {
        json_object *properties = dn_json_get(branch->schemas[i], "properties");
        json_object *names = dn_keyword(compiler, branch->schemas[i], "required", json_type_array);
        if (i >= all->count && dn_json_get(properties, json_object_get_string(name)))
            return true;
        for (size_t k = 0; k < dn_json_length(names) && dn_graph_spend(compiler->graph, 1); k++)
            if (json_object_equal(json_object_array_get_idx(names, k), name))
                return true;
    }
    return false;
}

/* Forbids `branch` the first property that `other` requires and it has no use for. */
static void forbid_one_of_theirs(dn_compiler *compiler, const dn_conjunction *all,
                                 dn_conjunction *branch, const dn_conjunction *other)
{
    for (size_t i = all->count; i < other->count; i++) {
        json_object *names = dn_keyword(compiler, other->schemas[i], "required", json_type_array);
        for (size_t k = 0; k < dn_json_length(names) && dn_graph_spend(compiler->graph, 32); k++) {
            json_object *name = json_object_array_get_idx(names, k);
            if (!json_object_is_type(name, json_type_string) ||
                has_use_for(compiler, all, branch, name))
                continue;
            dn_buffer properties = {0};
            dn_buffer_append_text(&properties, "{");
            dn_json_append(&properties, name);
            dn_buffer_append_text(&properties, ":false}");
            dn_conjoin_keyword(compiler, branch, "properties", &properties);
            dn_buffer_free(&properties);
            return;
        }
    }
}

/* Open objects overlap, since each may have the others' properties too. So those are not written.
 */
static dn_conjunction kept_apart(dn_compiler *compiler, const dn_conjunction *all,
                                 dn_union branches, size_t index)
{
    dn_conjunction branch = with_branch(compiler, *all, branches, index);
    for (size_t i = 0; i < branches.count && dn_graph_ok(compiler->graph); i++) {
        dn_conjunction other = with_branch(compiler, *all, branches, i);
        if (i == index || are_disjoint(compiler, &branch, &other, 0))
            continue;
        if (!dn_find_union(compiler, &branch, &(dn_union){0}))
            forbid_one_of_theirs(compiler, all, &branch, &other);
        if (!are_disjoint(compiler, &branch, &other, 0))
            dn_refuse_keyword(compiler, all->schemas[branches.owner], "oneOf",
                              "its branches must differ in type, in listed values, in a tag or in "
                              "a required property; otherwise use anyOf");
    }
    return branch;
}

/* A tag with a default is optional in its branch. Yet without it no reader could tell the branch,
 * so it is always written. False if the branches of a oneOf still overlap. */
static bool require_tag(dn_compiler *compiler, dn_conjunction *all, dn_union branches)
{
    json_object *schema = all->schemas[branches.owner];
    const char *tag = dn_json_text(dn_json_get(schema, "discriminator"), "propertyName");
    if (tag)
        *all = requiring(compiler, *all, tag);
    if (branches.kind == ANY_OF || is_exclusive(compiler, all, branches))
        return true;
    tag = find_tag(compiler, all, branches, all);
    if (tag)
        *all = requiring(compiler, *all, tag);
    return tag != NULL;
}

dn_expr dn_compile_union(dn_compiler *compiler, const dn_conjunction *all, dn_union branches)
{
    dn_conjunction tagged = *all;
    bool is_settled = require_tag(compiler, &tagged, branches);
    dn_expr any = DN_NOTHING;
    for (size_t i = 0; i < branches.count && dn_graph_ok(compiler->graph); i++) {
        dn_conjunction chosen = is_settled ? with_branch(compiler, tagged, branches, i)
                                           : kept_apart(compiler, &tagged, branches, i);
        any = dn_either(compiler->graph, any, dn_compile(compiler, &chosen));
    }
    return any;
}
