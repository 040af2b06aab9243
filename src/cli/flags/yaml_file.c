/* Built from libyaml's events, since its own loader bounds neither depth nor time. */
#include "cli/flags/yaml_file.h"

#include "base/words.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <yaml.h>

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event;
    json_object *anchors;
    size_t depth, maps, alias_bytes;
    dunlin_error *error;
} reader;

static dunlin_status refuse(const reader *in, const char *problem)
{
    return dn_fail(in->error, DUNLIN_ERROR_INVALID, "line %zu: %s", in->event.start_mark.line + 1,
                   problem);
}

static dunlin_status next_event(reader *in)
{
    yaml_parser_t *parser = &in->parser;
    yaml_event_delete(&in->event);
    if (yaml_parser_parse(parser, &in->event))
        return DUNLIN_OK;
    if (!parser->problem)
        return dn_fail_memory(in->error);
    if (parser->error == YAML_READER_ERROR)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID, "byte %zu: %s; save it as UTF-8 text",
                       parser->problem_offset + 1, parser->problem);
    return dn_fail(in->error, DUNLIN_ERROR_INVALID, "line %zu, column %zu is not YAML: %s",
                   parser->problem_mark.line + 1, parser->problem_mark.column + 1, parser->problem);
}

bool dn_yaml_boolean(const char *word, bool *value)
{
    *value = dn_among("true|True|TRUE|yes|Yes|YES|on|On|ON", word);
    return *value || dn_among("false|False|FALSE|no|No|NO|off|Off|OFF", word);
}

/* A boolean, a number or else text. NULL when out of memory. */
static json_object *new_typed(const char *text)
{
    char digits[64], *end;
    size_t length = 0;
    bool truth;
    if (dn_yaml_boolean(text, &truth))
        return json_object_new_boolean(truth);
    if (!strchr("+-.0123456789", text[0]) || strlen(text) >= sizeof digits)
        return json_object_new_string(text);
    for (const char *letter = text; *letter; letter++)
        if (*letter != '_')
            digits[length++] = *letter;
    digits[length] = '\0';
    long long integer = strtoll(digits, &end, 0);
    if (*end == '\0' && integer != LLONG_MAX && integer != LLONG_MIN)
        return json_object_new_int64(integer);
    double number = strtod(digits, &end);
    return *end == '\0' && isfinite(number) ? json_object_new_double(number)
                                            : json_object_new_string(text);
}

/* Takes over the value, which may be null. */
static dunlin_status add_member(const reader *in, json_object *object, const char *key,
                                json_object *value)
{
    if (value)
        return dn_json_set(object, key, value, in->error);
    return json_object_object_add(object, key, NULL) == 0 ? DUNLIN_OK : dn_fail_memory(in->error);
}

static dunlin_status read_scalar(reader *in, bool as_written, json_object **value)
{
    const char *text = (const char *)in->event.data.scalar.value;
    const char *tag = (const char *)in->event.data.scalar.tag;
    const char *anchor = (const char *)in->event.data.scalar.anchor;
    if (strlen(text) != in->event.data.scalar.length)
        return refuse(in, "a value has a NUL character");
    if (tag && strcmp(tag, YAML_STR_TAG) != 0)
        return refuse(in, "the only tag that is read is !!str");
    bool is_plain = !tag && in->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    if (is_plain && dn_among("|~|null|Null|NULL", text))
        return anchor ? add_member(in, in->anchors, anchor, NULL) : DUNLIN_OK;
    if (anchor)
        DN_TRY(dn_json_set(in->anchors, anchor,
                           is_plain ? new_typed(text) : json_object_new_string(text), in->error));
    *value = is_plain && !as_written ? new_typed(text) : json_object_new_string(text);
    return *value ? DUNLIN_OK : dn_fail_memory(in->error);
}

/* A copy, since flags with dotted keys change their objects. */
static dunlin_status read_alias(reader *in, json_object **value)
{
    json_object *anchored;
    if (!json_object_object_get_ex(in->anchors, (const char *)in->event.data.alias.anchor,
                                   &anchored))
        return refuse(in, "an alias names no finished anchor; put a value with * in quotes");
    const char *text = anchored ? dn_json_dump(anchored) : "null";
    if (!text)
        return dn_fail_memory(in->error);
    in->alias_bytes += strlen(text);
    if (in->alias_bytes > DN_YAML_MAX_ALIAS_BYTES)
        return refuse(in, "aliases stand for more than the limit of 1 MiB");
    return dn_json_read(&(dn_json_reader){0}, text, strlen(text), "an alias", value, in->error);
}

static dunlin_status read_node(reader *in, json_object **value);

static dunlin_status read_item(reader *in, json_object *list)
{
    json_object *item;
    dunlin_status status = read_node(in, &item);
    if (status == DUNLIN_OK && json_object_array_add(list, item) != 0)
        status = dn_fail_memory(in->error);
    if (status != DUNLIN_OK)
        json_object_put(item);
    return status;
}

/* The key <<, whose maps give the members that the object lacks. */
static dunlin_status inherit(const reader *in, json_object *object, json_object *from)
{
    if (json_object_is_type(from, json_type_array)) {
        for (size_t i = 0; i < dn_json_length(from); i++)
            DN_TRY(inherit(in, object, json_object_array_get_idx(from, i)));
        return DUNLIN_OK;
    }
    if (!json_object_is_type(from, json_type_object))
        return refuse(in, "<< takes maps");
    json_object_iter entry;
    json_object_object_foreachC(from, entry)
    {
        if (!json_object_object_get_ex(object, entry.key, NULL))
            DN_TRY(add_member(in, object, entry.key, json_object_get(entry.val)));
    }
    return DUNLIN_OK;
}

static dunlin_status read_member(reader *in, json_object *object)
{
    json_object *key = NULL, *value = NULL;
    dunlin_status status =
        in->event.type == YAML_SCALAR_EVENT ? read_scalar(in, true, &key) : DUNLIN_OK;
    if (status == DUNLIN_OK)
        status = key ? next_event(in) : refuse(in, "a key must be text");
    if (status == DUNLIN_OK)
        status = read_node(in, &value);
    const char *name = json_object_get_string(key);
    if (status == DUNLIN_OK)
        status = strcmp(name, "<<") == 0 ? inherit(in, object, value)
                                         : add_member(in, object, name, json_object_get(value));
    json_object_put(key);
    json_object_put(value);
    return status;
}

static dunlin_status read_children(reader *in, json_object *parent, bool is_map)
{
    if (in->depth == DN_YAML_MAX_DEPTH)
        return refuse(in, "it is nested deeper than the limit of 32 levels");
    in->depth++;
    in->maps += is_map;
    DN_TRY(next_event(in));
    while (in->event.type != (is_map ? YAML_MAPPING_END_EVENT : YAML_SEQUENCE_END_EVENT)) {
        DN_TRY(is_map ? read_member(in, parent) : read_item(in, parent));
        DN_TRY(next_event(in));
    }
    in->depth--;
    in->maps -= is_map;
    return DUNLIN_OK;
}

/* Starts at the node's first event, and stops at its last. Release *value also after a failure. */
static dunlin_status read_node(reader *in, json_object **value)
{
    *value = NULL;
    if (in->event.type == YAML_SCALAR_EVENT)
        return read_scalar(in, in->maps <= 1, value);
    if (in->event.type == YAML_ALIAS_EVENT)
        return read_alias(in, value);

    yaml_event_t start = in->event;
    bool is_map = start.type == YAML_MAPPING_START_EVENT;
    const yaml_char_t *anchor =
        is_map ? start.data.mapping_start.anchor : start.data.sequence_start.anchor;
    in->event = (yaml_event_t){.start_mark = start.start_mark};
    *value = is_map ? json_object_new_object() : json_object_new_array();
    dunlin_status status = *value ? read_children(in, *value, is_map) : dn_fail_memory(in->error);
    if (status == DUNLIN_OK && anchor)
        status = add_member(in, in->anchors, (const char *)anchor, json_object_get(*value));
    yaml_event_delete(&start);
    return status;
}

static dunlin_status read_stream(reader *in, json_object **flags)
{
    DN_TRY(next_event(in));
    DN_TRY(next_event(in));
    while (in->event.type == YAML_DOCUMENT_START_EVENT) {
        json_object *document;
        DN_TRY(next_event(in));
        dunlin_status status = read_node(in, &document);
        if (status == DUNLIN_OK && document && *flags)
            status = refuse(in, "a second document has flags too");
        if (status == DUNLIN_OK && document && !json_object_is_type(document, json_type_object))
            status = refuse(in, "it must be a map of flags, as in port: 8000");
        if (*flags)
            json_object_put(document);
        else
            *flags = document;
        DN_TRY(status);
        DN_TRY(next_event(in));
        DN_TRY(next_event(in));
    }
    if (!*flags)
        *flags = json_object_new_object();
    return *flags ? DUNLIN_OK : dn_fail_memory(in->error);
}

dunlin_status dn_yaml_read_flags(const char *text, size_t length, json_object **flags,
                                 dunlin_error *error)
{
    reader in = {.error = error};
    *flags = NULL;
    if (!yaml_parser_initialize(&in.parser))
        return dn_fail_memory(error);
    yaml_parser_set_input_string(&in.parser, (const unsigned char *)text, length);
    in.anchors = json_object_new_object();
    dunlin_status status = in.anchors ? read_stream(&in, flags) : dn_fail_memory(error);
    json_object_put(in.anchors);
    yaml_event_delete(&in.event);
    yaml_parser_delete(&in.parser);
    return status;
}
