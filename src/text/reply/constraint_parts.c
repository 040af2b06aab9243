#include "text/reply/constraint_parts.h"

#include "base/json/reference.h"
#include "base/words.h"

#include <stdlib.h>
#include <string.h>

#define ANNOTATIONS "title|description|default|examples|deprecated|$comment|$schema"

/* Past these, a constraint in the format's own syntax would grow faster than its schema. */
enum {
    MOST_LEADING_OPTIONS = 16,
    MOST_COPIES_OF_DEFINITIONS = 16,
    DEEPEST = 4,
    MOST_PROPERTIES = 256
};

void dn_add_part(dn_buffer *out, const char *kind, const char *text)
{
    dn_buffer_printf(out, ",{\"%s\":", kind);
    dn_json_append_string(out, text ? text : "");
    dn_buffer_append_byte(out, '}');
}

/* Arguments are an object, whatever the schema leaves open. References keep their meaning, since
 * the type is added to a copy of the schema itself. */
static void add_json(json_object *parameters, bool is_enforced, dn_buffer *out)
{
    const char *schema = !is_enforced ? "{}"
                         : parameters ? dn_json_dump(parameters)
                                      : "{\"additionalProperties\":false}";
    bool untyped = schema && schema[0] == '{' && !(is_enforced && dn_json_get(parameters, "type"));
    out->failed |= !schema;
    dn_buffer_printf(out, ",{\"json\":%s%s%s}", untyped ? "{\"type\":\"object\"" : "",
                     untyped && schema[1] != '}' ? "," : "", schema ? schema + untyped : "");
}

typedef struct {
    const dn_tool_format *format;
    json_object *root, *properties;
    bool is_enforced;
    dn_buffer *out;
    size_t copies;                  /* of the root's definitions */
    bool takes_any_text, has_rules; /* of the value at hand */
    bool gave_up;
} writer;

static bool has_only(json_object *schema, const char *keywords)
{
    if (!json_object_is_type(schema, json_type_object))
        return false;
    json_object_iter member;
    json_object_object_foreachC(schema, member)
    {
        if (!dn_among(keywords, member.key) && !dn_among(ANNOTATIONS, member.key))
            return false;
    }
    return true;
}

static bool lists(json_object *list, const char *text)
{
    for (size_t i = 0; i < dn_json_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        if (json_object_is_type(item, json_type_string) &&
            strcmp(json_object_get_string(item), text) == 0)
            return true;
    }
    return false;
}

/* One property's schema, made to stand alone. */
static void add_json_value(writer *write, json_object *schema)
{
    static const char *const homes[] = {"$defs", "definitions"};
    static const char key[] = "\"$ref\":";
    dn_buffer *out = write->out;
    size_t start = out->length;
    dn_buffer_append_text(out, ",{\"json\":{\"allOf\":[");
    dn_json_append(out, schema);
    dn_buffer_append_byte(out, ']');
    bool refers = !out->failed && strstr(out->data + start, key);
    write->gave_up |= refers && ++write->copies > MOST_COPIES_OF_DEFINITIONS;
    for (size_t i = 0; refers && i < DN_COUNT(homes); i++)
        if (dn_json_get(write->root, homes[i])) {
            dn_buffer_printf(out, ",\"%s\":", homes[i]);
            dn_json_append(out, dn_json_get(write->root, homes[i]));
        }
    dn_buffer_append_text(out, "}}");
    for (const char *at = refers ? out->data + start : ""; (at = strstr(at, key));) {
        at += strlen(key);
        write->gave_up |= strncmp(at, "\"#/$defs/", strlen("\"#/$defs/")) != 0 &&
                          strncmp(at, "\"#/definitions/", strlen("\"#/definitions/")) != 0;
    }
}

/* What no string can hold. */
static const char *end_of_text(const dn_tool_format *format)
{
    return format->quote ? format->quote : format->pair.after_value;
}

/* One choice for a value: this string, or with NULL any. */
static void add_text_choice(writer *write, const char *text)
{
    const dn_tool_format *format = write->format;
    dn_buffer_append_text(write->out, "," DN_OPEN_SEQUENCE);
    dn_add_part(write->out, "marker",
                format->pair.after_json_key ? format->pair.after_key : format->quote);
    dn_add_part(write->out, text ? "marker" : "without", text ? text : end_of_text(format));
    dn_add_part(write->out, "marker", format->quote);
    dn_buffer_append_text(write->out, "]}");
}

/* Another: JSON of this schema, or with NULL any. */
static void add_json_choice(writer *write, json_object *schema)
{
    dn_buffer_append_text(write->out, "," DN_OPEN_SEQUENCE);
    dn_add_part(write->out, "marker", write->format->pair.after_json_key);
    if (schema)
        add_json_value(write, schema);
    else
        dn_buffer_append_text(write->out, ",{\"json\":{}}");
    dn_buffer_append_text(write->out, "]}");
}

static void add_listed_text(writer *write, json_object *value)
{
    const char *text = json_object_get_string(value);
    write->gave_up |= !json_object_is_type(value, json_type_string) ||
                      strlen(text) != (size_t)json_object_get_string_len(value) ||
                      strstr(text, end_of_text(write->format));
    add_text_choice(write, text);
}

static bool marks_strings(const dn_tool_format *format)
{
    return format->quote || format->pair.after_json_key;
}

/* Adds the choices for a value that is written without quotes. */
static void add_unquoted(writer *write, json_object *schema, size_t depth)
{
    json_object *type = dn_json_get(schema, "type"), *values = dn_json_get(schema, "enum");
    json_object *branches = dn_json_get(schema, "anyOf"), *only = dn_json_get(schema, "const");
    const char *reference = dn_json_text(schema, "$ref"), *name = dn_json_text(schema, "type");
    bool is_text = !type || (name && strcmp(name, "string") == 0);
    bool goes_deeper = depth < DEEPEST && !write->gave_up;
    if (!is_text && !lists(type, "string")) {
        write->has_rules |= !has_only(schema, "type");
        add_json_choice(write, schema);
    } else if (has_only(schema, "type")) {
        write->takes_any_text = true;
        add_text_choice(write, NULL);
        if (marks_strings(write->format) && !name)
            add_json_choice(write, schema);
    } else if (is_text && only && has_only(schema, "type|const")) {
        add_listed_text(write, only);
    } else if (is_text && dn_json_length(values) && has_only(schema, "type|enum")) {
        for (size_t i = 0; i < dn_json_length(values); i++)
            add_listed_text(write, json_object_array_get_idx(values, i));
    } else if (goes_deeper && reference && has_only(schema, "$ref")) {
        write->gave_up |= ++write->copies > MOST_COPIES_OF_DEFINITIONS;
        add_unquoted(write, dn_json_resolve(write->root, reference), depth + 1);
    } else if (goes_deeper && dn_json_length(branches) && has_only(schema, "anyOf")) {
        for (size_t i = 0; i < dn_json_length(branches); i++)
            add_unquoted(write, json_object_array_get_idx(branches, i), depth + 1);
    } else if (write->format->quote) {
        add_json_choice(write, schema);
    } else {
        write->gave_up = true;
    }
}

static void add_value(writer *write, json_object *schema)
{
    dn_buffer_append_text(write->out, "," DN_OPEN_CHOICE);
    write->takes_any_text = write->has_rules = false;
    if (write->is_enforced)
        add_unquoted(write, schema, 0);
    else
        add_text_choice(write, NULL);
    if (!write->is_enforced && marks_strings(write->format))
        add_json_choice(write, NULL);
    /* Free text could spell a number or a list that breaks those rules. */
    write->gave_up |= write->takes_any_text && write->has_rules && !marks_strings(write->format);
    dn_buffer_append_text(write->out, "]}");
}

static void add_pair(writer *write, const char *key, json_object *schema)
{
    const dn_pair_tags *tags = &write->format->pair;
    dn_buffer *out = write->out;
    dn_add_part(out, "marker", tags->before_key);
    dn_add_part(out, "marker", key);
    dn_add_part(out, "marker", tags->after_json_key ? "" : tags->after_key);
    dn_add_part(out, "regex", tags->before_value ? "\\n?" : "");
    dn_add_part(out, "marker", tags->before_value ? tags->before_value : tags->padding);
    add_value(write, schema);
    dn_add_part(out, "marker", tags->padding);
    dn_add_part(out, "marker", tags->after_value);
    dn_add_part(out, "regex", "\\n?");
}

static void add_keyword(writer *write, const char *key, json_object *schema, bool is_first)
{
    bool is_python = write->format->syntax == DN_CALL_AS_PYTHON;
    dn_add_part(write->out, "marker", is_first ? "" : is_python ? ", " : ",");
    dn_add_part(write->out, "marker", key);
    dn_add_part(write->out, "marker", is_python ? "=" : ":");
    write->gave_up |= !is_python && strchr(key, ':');
    if (is_python)
        add_json_choice(write, write->is_enforced ? schema : NULL);
    else
        add_value(write, schema);
}

static bool is_required(const writer *write, const char *key)
{
    return lists(dn_json_get(write->root, "required"), key);
}

/* The properties in their order, from the one at `first`. Between commas, that one must come. */
static void add_properties(writer *write, size_t first)
{
    bool has_commas = write->format->syntax != DN_CALL_AS_PAIRS;
    size_t index = 0;
    json_object_iter property;
    json_object_object_foreachC(write->properties, property)
    {
        if (index++ < first || write->gave_up)
            continue;
        bool leads = has_commas && index == first + 1;
        bool is_optional = !leads && !is_required(write, property.key);
        write->gave_up |= !dn_is_tool_name(property.key, strlen(property.key));
        dn_buffer_append_text(write->out, is_optional ? ",{\"optional\":" DN_OPEN_SEQUENCE : "");
        if (has_commas)
            add_keyword(write, property.key, property.val, leads);
        else
            add_pair(write, property.key, property.val);
        dn_buffer_append_text(write->out, is_optional ? "]}}" : "");
    }
}

/* A choice of the keyword that comes first, since only that has no comma. */
static void add_keywords(writer *write)
{
    size_t first = 0;
    bool may_be_none = true;
    dn_buffer_append_text(write->out, "," DN_OPEN_CHOICE);
    json_object_iter property;
    json_object_object_foreachC(write->properties, property)
    {
        write->gave_up |= may_be_none && first > MOST_LEADING_OPTIONS;
        if (!may_be_none || write->gave_up)
            break;
        dn_buffer_append_text(write->out, "," DN_OPEN_SEQUENCE);
        add_properties(write, first++);
        dn_buffer_append_text(write->out, "]}");
        may_be_none = !is_required(write, property.key);
    }
    if (may_be_none)
        dn_add_part(write->out, "marker", "");
    dn_buffer_append_text(write->out, "]}");
}

static int compare_keys(const void *a, const void *b)
{
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

/* Gemma is shown the properties in alphabetical order, and writes them so. */
static void add_fields(writer *write)
{
    const char *keys[MOST_PROPERTIES];
    size_t count = 0;
    json_object_iter property;
    json_object_object_foreachC(write->properties, property)
    {
        keys[count++] = property.key;
    }
    qsort(keys, count, sizeof *keys, compare_keys);
    json_object *given = write->properties, *sorted = json_object_new_object();
    write->out->failed |= !sorted;
    for (size_t i = 0; i < count && !write->out->failed; i++) {
        json_object *schema = json_object_get(dn_json_get(given, keys[i]));
        write->gave_up |= !schema;
        write->out->failed |= schema && dn_json_set(sorted, keys[i], schema, NULL) != DUNLIN_OK;
    }
    write->properties = sorted;
    dn_add_part(write->out, "marker", "{");
    if (sorted)
        add_keywords(write);
    dn_add_part(write->out, "marker", "}");
    json_object_put(sorted);
}

/* Whether the named properties, each judged by itself, are all that there is to the schema. */
static bool is_plain_object(const writer *write)
{
    json_object *required = dn_json_get(write->root, "required");
    json_object *others = dn_json_get(write->root, "additionalProperties");
    const char *type = dn_json_text(write->root, "type");
    if (!has_only(write->root, "type|properties|required|additionalProperties|$defs|definitions") ||
        !json_object_is_type(write->properties, json_type_object) ||
        json_object_object_length(write->properties) > MOST_PROPERTIES ||
        (dn_json_get(write->root, "type") && !(type && strcmp(type, "object") == 0)) ||
        (required && !json_object_is_type(required, json_type_array)) ||
        (others &&
         (!json_object_is_type(others, json_type_boolean) || json_object_get_boolean(others))))
        return false;
    for (size_t i = 0; i < dn_json_length(required); i++) {
        json_object *key = json_object_array_get_idx(required, i);
        if (!key || !dn_json_get(write->properties, json_object_get_string(key)))
            return false;
    }
    return true;
}

void dn_add_arguments(const dn_tool_format *format, json_object *tool, bool is_enforced,
                      dn_buffer *out)
{
    json_object *root = dn_json_get(tool, "parameters");
    bool is_python = format->syntax == DN_CALL_AS_PYTHON;
    bool is_paired = format->syntax == DN_CALL_AS_PAIRS;
    if (!is_python && !is_paired && !(format->syntax == DN_CALL_AS_FIELDS && root)) {
        add_json(root, is_enforced, out);
        return;
    }
    dn_add_part(out, "regex", is_paired ? "\\n?" : "");
    if (!root)
        return;
    writer write = {format, root, dn_json_get(root, "properties"), is_enforced, .out = out};
    size_t start = out->length;
    if (!is_plain_object(&write))
        write.gave_up = true;
    else if (is_python)
        add_keywords(&write);
    else if (is_paired)
        add_properties(&write, 0);
    else
        add_fields(&write);
    if (!write.gave_up)
        return;
    dn_buffer_truncate(out, start);
    dn_add_part(out, "marker", is_python ? "**" : "");
    add_json(root, is_enforced, out);
    dn_add_part(out, "regex", is_paired ? "\\n?" : "");
}
