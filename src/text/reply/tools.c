#include "text/reply/tools.h"

#include "base/json/reference.h"
#include "text/reply/literals.h"

#include <string.h>

bool dn_is_tool_name(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!dn_is_name_byte(name[i]))
            return false;
    return length > 0 && length <= DN_LONGEST_TOOL_NAME;
}

json_object *dn_tool_at(const json_object *tools, size_t index)
{
    return dn_json_get(json_object_array_get_idx(tools, index), "function");
}

json_object *dn_find_tool(const json_object *tools, const char *name, size_t length)
{
    for (size_t i = 0; i < dn_json_length(tools); i++) {
        const char *own = dn_json_text(dn_tool_at(tools, i), "name");
        if (own && dn_spells((dn_text_span){name, length}, own))
            return dn_tool_at(tools, i);
    }
    return NULL;
}

static bool has_prefix_before(const char *own, dn_text_span name)
{
    if (!own || name.length == 0 || strlen(own) < name.length + 2)
        return false;
    const char *rest = own + strlen(own) - name.length;
    return dn_spells(name, rest) &&
           (dn_is_one_of(rest[-1], "./:") || (rest[-1] == '_' && rest[-2] == '_'));
}

json_object *dn_tool_meant(const json_object *tools, dn_text_span name)
{
    static const char prefix[] = "functions.";
    size_t skipped = strlen(prefix), fitting = 0;
    json_object *tool = dn_find_tool(tools, name.data, name.length);
    if (tool)
        return tool;
    if (name.length > skipped && memcmp(name.data, prefix, skipped) == 0)
        return dn_tool_meant(tools, (dn_text_span){name.data + skipped, name.length - skipped});
    for (size_t i = 0; i < dn_json_length(tools); i++)
        if (has_prefix_before(dn_json_text(dn_tool_at(tools, i), "name"), name)) {
            tool = dn_tool_at(tools, i);
            fitting++;
        }
    return fitting == 1 ? tool : NULL;
}

bool dn_tool_is_strict(const json_object *tool)
{
    return json_object_get_boolean(dn_json_get(tool, "strict"));
}

/* Sets of types. UNSAID stands for a schema that has nothing on the matter. */
enum {
    NULLS = 1,
    BOOLEANS = 2,
    INTEGERS = 4,
    FRACTIONS = 8,
    STRINGS = 16,
    ARRAYS = 32,
    OBJECTS = 64,
    ANY = 127,
    UNSAID = 255
};
enum { DEEPEST = 64, MOST_STEPS = 1024, LONGEST_KEY = 1024 };

typedef struct {
    json_object *schema;
    const char *key;
} visit;

typedef struct {
    json_object *root;
    dn_text_span value;
    bool lists_value; /* some enum or const has it as a string */
    visit path[DEEPEST];
    size_t depth, steps;
} type_search;

static unsigned types_named(json_object *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", NULLS},       {"boolean", BOOLEANS},
                 {"integer", INTEGERS}, {"number", INTEGERS | FRACTIONS},
                 {"string", STRINGS},   {"array", ARRAYS},
                 {"object", OBJECTS}};
    for (size_t i = 0; json_object_is_type(name, json_type_string) && i < DN_COUNT(names); i++)
        if (strcmp(json_object_get_string(name), names[i].name) == 0)
            return names[i].types;
    return ANY;
}

static unsigned type_of(json_object *value)
{
    static const unsigned types[] = {
        [json_type_null] = NULLS,     [json_type_boolean] = BOOLEANS,
        [json_type_int] = INTEGERS,   [json_type_double] = INTEGERS | FRACTIONS,
        [json_type_string] = STRINGS, [json_type_array] = ARRAYS,
        [json_type_object] = OBJECTS};
    return types[json_object_get_type(value)];
}

static unsigned type_listed(type_search *search, json_object *value)
{
    search->lists_value |=
        type_of(value) == STRINGS && dn_spells(search->value, json_object_get_string(value));
    return type_of(value);
}

static unsigned own_types(type_search *search, json_object *schema)
{
    json_object *type = dn_json_get(schema, "type"), *values = dn_json_get(schema, "enum"), *only;
    unsigned named = dn_json_length(type) ? 0 : types_named(type);
    unsigned listed = dn_json_length(values) ? 0 : ANY;
    for (size_t i = 0; i < dn_json_length(type); i++)
        named |= types_named(json_object_array_get_idx(type, i));
    for (size_t i = 0; i < dn_json_length(values); i++)
        listed |= type_listed(search, json_object_array_get_idx(values, i));
    if (json_object_object_get_ex(schema, "const", &only))
        listed &= type_listed(search, only);
    return (named | (json_object_get_boolean(dn_json_get(schema, "nullable")) ? NULLS : 0)) &
           listed;
}

static unsigned types_of(type_search *search, json_object *schema, const char *key);

static unsigned types_of_any(type_search *search, json_object *branches, const char *key)
{
    unsigned types = 0;
    for (size_t i = 0; i < dn_json_length(branches); i++) {
        unsigned branch = types_of(search, json_object_array_get_idx(branches, i), key);
        types |= branch == UNSAID ? 0 : branch;
    }
    return types ? types : UNSAID;
}

/* The types that `schema` allows, or with a `key` those of that member. */
static unsigned types_of(type_search *search, json_object *schema, const char *key)
{
    if (!json_object_is_type(schema, json_type_object))
        return schema && !key && json_object_get_boolean(schema) ? ANY : UNSAID;
    /* A cycle adds nothing to what is being found out already. */
    for (size_t i = 0; i < search->depth; i++)
        if (search->path[i].schema == schema && search->path[i].key == key)
            return UNSAID;
    if (search->depth == DEEPEST || ++search->steps > MOST_STEPS)
        return UNSAID;
    search->path[search->depth++] = (visit){schema, key};
    json_object *member = key ? dn_json_get(dn_json_get(schema, "properties"), key) : NULL;
    json_object *parts = dn_json_get(schema, "allOf");
    const char *reference = dn_json_text(schema, "$ref");
    unsigned types = !key     ? own_types(search, schema)
                     : member ? types_of(search, member, NULL)
                              : types_of(search, dn_json_get(schema, "additionalProperties"), NULL);
    if (reference && types == ANY)
        types = UNSAID;
    if (reference)
        types &= types_of(search, dn_json_resolve(search->root, reference), key);
    for (size_t i = 0; i < dn_json_length(parts); i++)
        types &= types_of(search, json_object_array_get_idx(parts, i), key);
    types &= types_of_any(search, dn_json_get(schema, "anyOf"), key);
    types &= types_of_any(search, dn_json_get(schema, "oneOf"), key);
    search->depth--;
    return types;
}

static bool copy_key(dn_text_span key, char copy[LONGEST_KEY])
{
    if (key.length >= LONGEST_KEY)
        return false;
    memcpy(copy, key.data, key.length);
    copy[key.length] = '\0';
    return true;
}

bool dn_tool_has_parameter(const json_object *tool, dn_text_span key)
{
    char name[LONGEST_KEY];
    return copy_key(key, name) &&
           dn_json_get(dn_json_get(dn_json_get(tool, "parameters"), "properties"), name);
}

static unsigned type_written(const char *json)
{
    switch (json[strspn(json, " \t\r\n")]) {
    case '"':
        return STRINGS;
    case '[':
        return ARRAYS;
    case '{':
        return OBJECTS;
    case 'n':
        return NULLS;
    case 't':
    case 'f':
        return BOOLEANS;
    default:
        return strpbrk(json, ".eE") ? FRACTIONS : INTEGERS;
    }
}

void dn_append_unquoted(dn_buffer *out, const json_object *tool, dn_text_span key,
                        dn_text_span value)
{
    char name[LONGEST_KEY];
    type_search search = {.root = dn_json_get(tool, "parameters"), .value = value};
    unsigned allowed = copy_key(key, name) ? types_of(&search, search.root, name) : UNSAID;
    bool may_be_text = allowed & STRINGS || allowed == 0;
    dn_reply_cursor in = {value.data, value.length, .progress = DN_FINISHED};
    dn_buffer json = {0};
    bool is_typed = !(may_be_text && search.lists_value) && dn_read_literal(&in, &json) &&
                    dn_sees_end(&in) && !json.failed;
    unsigned type = is_typed ? type_written(json.data) : STRINGS;
    /* Where text will do, only what needed no mending is something else. */
    bool is_exact = is_typed && (type & (NULLS | BOOLEANS) || dn_spells(value, json.data));
    if (type != STRINGS && (!may_be_text || (allowed & type && is_exact)))
        dn_buffer_append(out, json.data, json.length);
    else
        dn_append_quoted(out, value);
    out->failed |= json.failed;
    dn_buffer_free(&json);
}
