/* Values from json-c's trees, and to JSON text as Python writes it. */
#include "base/utf8.h"
#include "text/jinja/origins.h"
#include "text/jinja/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static dn_value import_string(dn_jinja *jinja, const char *text, size_t length,
                              dn_jinja_label label)
{
    if (dn_utf8_valid_length(text, length) != length)
        dn_jinja_fail(jinja, "%s holds text that is not valid UTF-8", jinja->field);
    dn_value string = dn_string(text, length);
    dn_string_label(jinja, &string, label);
    return string;
}

static dn_value wide_integer(json_object *json, const char *digits)
{
    return (dn_value){.kind = VALUE_FLOAT,
                      .flavor = FLAVOR_WIDE,
                      .real = json_object_get_double(json),
                      .digits = digits};
}

static dn_value import_integer(dn_jinja *jinja, json_object *json)
{
    enum { DIGITS_ROOM = 21 };
    uint64_t exact = json_object_get_uint64(json);
    if (exact <= INT64_MAX)
        return dn_integer(json_object_get_int64(json));
    char *digits = dn_jinja_allocate(jinja, DIGITS_ROOM, 1);
    snprintf(digits, DIGITS_ROOM, "%" PRIu64, exact);
    return wide_integer(json, digits);
}

static dn_value import_real(json_object *json)
{
    const char *spelling = json_object_get_userdata(json);
    return spelling && !strpbrk(spelling, ".eE") ? wide_integer(json, spelling)
                                                 : dn_float(json_object_get_double(json));
}

static dn_value import_array(dn_jinja *jinja, const dn_jinja_input *input, json_object *json,
                             dn_jinja_label label)
{
    dn_value *items, list = dn_list_allocate(jinja, json_object_array_length(json), &items);
    for (size_t i = 0; i < list.length; i++)
        items[i] = dn_value_from_json(jinja, input, json_object_array_get_idx(json, i), label);
    return list;
}

static dn_value import_object(dn_jinja *jinja, const dn_jinja_input *input, json_object *json,
                              dn_jinja_label label)
{
    dn_value object = dn_dict_new(jinja, (size_t)json_object_object_length(json));
    json_object_iter member;
    json_object_object_foreachC(json, member)
    {
        dn_value key = import_string(jinja, member.key, strlen(member.key), label);
        dn_dict_set(jinja, object.dict, key, dn_value_from_json(jinja, input, member.val, label));
    }
    return object;
}

static dn_value import(dn_jinja *jinja, const dn_jinja_input *input, json_object *json,
                       dn_jinja_label label)
{
    switch (json_object_get_type(json)) {
    case json_type_boolean:
        return dn_boolean(json_object_get_boolean(json));
    case json_type_int:
        return import_integer(jinja, json);
    case json_type_double:
        return import_real(json);
    case json_type_string:
        return import_string(jinja, json_object_get_string(json),
                             (size_t)json_object_get_string_len(json), label);
    case json_type_array:
        return import_array(jinja, input, json, label);
    case json_type_object:
        return import_object(jinja, input, json, label);
    default:
        return dn_none();
    }
}

dn_value dn_value_from_json(dn_jinja *jinja, const dn_jinja_input *input, json_object *json,
                            dn_jinja_label label)
{
    dn_jinja_enter(jinja);
    if (input->find_label && json)
        input->find_label(input->labels, json, &label);
    dn_value value = import(jinja, input, json, label);
    dn_jinja_leave(jinja);
    return value;
}

static void write_escape(dn_jinja *jinja, int32_t character)
{
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *found = character < 0x80 ? memchr(special, character, sizeof special - 1) : NULL;
    unsigned code = (unsigned)character;
    if (found)
        dn_jinja_write(jinja, (char[]){'\\', letters[found - special]}, 2);
    else if (code < 0x10000)
        dn_jinja_write_short(jinja, "\\u%04x", code);
    else
        dn_jinja_write_short(jinja, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + code % 0x400);
}

static void write_string(dn_jinja *jinja, dn_value string, bool ensure_ascii)
{
    size_t written = 0;
    dn_jinja_write_text(jinja, "\"");
    for (size_t at = 0; at < string.length;) {
        unsigned char byte = (unsigned char)string.text[at];
        if (byte >= ' ' && byte != '"' && byte != '\\' && (byte <= '~' || !ensure_ascii)) {
            at++;
            continue;
        }
        dn_value_write(jinja, dn_string_part(string, written, at));
        size_t mark = jinja->output.length;
        write_escape(jinja, dn_string_next(string, &at));
        dn_output_inherits(jinja, mark, string, at - 1);
        written = at;
    }
    dn_value_write(jinja, dn_string_part(string, written, string.length));
    dn_jinja_write_text(jinja, "\"");
}

static void write_scalar(dn_jinja *jinja, dn_value value)
{
    if (value.kind == VALUE_NONE)
        dn_jinja_write_text(jinja, "null");
    else if (value.kind == VALUE_BOOLEAN)
        dn_jinja_write_text(jinja, value.integer ? "true" : "false");
    else if (value.kind == VALUE_FLOAT && isnan(value.real))
        dn_jinja_write_text(jinja, "NaN");
    else if (value.kind == VALUE_FLOAT && isinf(value.real))
        dn_jinja_write_text(jinja, value.real > 0 ? "Infinity" : "-Infinity");
    else if (dn_value_is_number(value))
        dn_value_write(jinja, value);
    else
        dn_value_reject(jinja, value, "tojson", "what JSON can hold");
}

static void write_key(dn_jinja *jinja, dn_value key, const dn_json_style *style)
{
    if (key.kind != VALUE_STRING) {
        size_t mark = jinja->output.length;
        write_scalar(jinja, key);
        key = dn_string_take(jinja, mark);
    }
    write_string(jinja, key, style->ensure_ascii);
    dn_value_write(jinja, style->key_separator);
}

static void break_line(dn_jinja *jinja, const dn_json_style *style, int level)
{
    if (style->indent.kind == VALUE_NONE)
        return;
    dn_jinja_write_text(jinja, "\n");
    dn_jinja_write_repeated(jinja, style->indent.text, style->indent.length, level);
}

static const dn_pair *pairs_in_order(dn_jinja *jinja, const dn_dict *dict, bool sorted)
{
    if (!sorted)
        return dict->pairs;
    dn_pair *pairs = dn_jinja_allocate(jinja, dict->count, sizeof *pairs);
    memcpy(pairs, dict->pairs, dict->count * sizeof *pairs);
    dn_pairs_sort(jinja, pairs, dict->count, false);
    return pairs;
}

static void write_value(dn_jinja *jinja, dn_value value, const dn_json_style *style, int level);

static void write_container(dn_jinja *jinja, dn_value value, const dn_json_style *style, int level)
{
    bool is_dict = value.kind == VALUE_DICT;
    const dn_pair *pairs = is_dict ? pairs_in_order(jinja, value.dict, style->sort_keys) : NULL;
    size_t count = dn_value_length(jinja, value);
    dn_jinja_write_text(jinja, is_dict ? "{" : "[");
    for (size_t i = 0; i < count; i++) {
        if (i)
            dn_value_write(jinja, style->item_separator);
        break_line(jinja, style, level + 1);
        if (is_dict)
            write_key(jinja, pairs[i].key, style);
        write_value(jinja, is_dict ? pairs[i].value : value.items[i], style, level + 1);
    }
    if (count)
        break_line(jinja, style, level);
    dn_jinja_write_text(jinja, is_dict ? "}" : "]");
}

static void write_value(dn_jinja *jinja, dn_value value, const dn_json_style *style, int level)
{
    dn_jinja_enter(jinja);
    if (value.kind == VALUE_STRING)
        write_string(jinja, value, style->ensure_ascii);
    else if (value.kind == VALUE_DICT || dn_value_is_array(value))
        write_container(jinja, value, style, level);
    else
        write_scalar(jinja, value);
    dn_jinja_leave(jinja);
}

void dn_value_write_json(dn_jinja *jinja, dn_value value, const dn_json_style *style)
{
    write_value(jinja, value, style, 0);
}
