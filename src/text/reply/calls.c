#include "text/reply/calls.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 256, DEEPEST_BRANCH = 8 };

typedef struct {
    const char *at, *end;
} cursor;

void dn_tool_calls_truncate(dn_tool_calls *calls, size_t count)
{
    for (; calls->count > count; calls->count--) {
        dn_tool_call *call = &calls->items[calls->count - 1];
        free(call->name);
        free(call->arguments);
        free(call->id);
    }
}

static bool is_name_byte(char byte)
{
    return isalnum((unsigned char)byte) || (byte && strchr("_-./:", byte));
}

bool dn_is_tool_name(const char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (!is_name_byte(name[i]))
            return false;
    return length > 0 && length <= LONGEST_NAME;
}

static void skip_space(cursor *in)
{
    while (in->at < in->end && isspace((unsigned char)*in->at))
        in->at++;
}

/* Takes `text`, with any whitespace in place of its own and before it. */
static bool take(cursor *in, const char *text)
{
    cursor tried = *in;
    for (skip_space(&tried); text && *text; text++) {
        if (isspace((unsigned char)*text))
            skip_space(&tried);
        else if (tried.at == tried.end || *tried.at++ != *text)
            return false;
    }
    *in = tried;
    return true;
}

static bool is_over(cursor in)
{
    skip_space(&in);
    return in.at == in.end;
}

static cursor take_name(cursor *in)
{
    skip_space(in);
    const char *start = in->at;
    while (in->at < in->end && is_name_byte(*in->at))
        in->at++;
    return (cursor){start, in->at};
}

static size_t length_of(cursor text)
{
    return (size_t)(text.end - text.at);
}

/* Finds the end of one value without judging it. */
static cursor take_value(cursor *in)
{
    skip_space(in);
    const char *start = in->at;
    bool quoted = false;
    for (size_t depth = 0; in->at < in->end;) {
        char byte = *in->at;
        if (!quoted && depth == 0 && byte && strchr(",]} \n", byte))
            break;
        in->at += quoted && byte == '\\' && in->at + 1 < in->end ? 2 : 1;
        quoted ^= byte == '"';
        depth += !quoted && (byte == '{' || byte == '[');
        depth -= !quoted && (byte == '}' || byte == ']');
        if (!quoted && depth == 0 && byte && strchr("\"}]", byte))
            break;
    }
    return (cursor){start, in->at};
}

/* json-c's strict mode lets some of JavaScript through, which no client's parser would. */
static bool has_only_json_tokens(cursor text)
{
    bool quoted = false;
    for (const char *at = text.at; at < text.end; at++) {
        if (quoted ? (unsigned char)*at < ' '
                   : !*at || !strchr("\"{}[],: \n\r\t0123456789+-.eEtrufalsn", *at))
            return false;
        quoted ^= *at == '"';
        at += quoted && *at == '\\';
    }
    return true;
}

/* The value as the member "value" of an object, since JSON's null is NULL. NULL if it is not JSON,
 * or with *failed set if memory ran out. */
static json_object *parse(cursor text, bool *failed)
{
    if (length_of(text) >= INT_MAX / 2 || !has_only_json_tokens(text))
        return NULL;
    json_object *wrapper;
    *failed |= dn_json_parse_wrapped(text.at, length_of(text), &wrapper, NULL) != DUNLIN_OK;
    if (wrapper && json_object_object_length(wrapper) == 1)
        return wrapper;
    json_object_put(wrapper);
    return NULL;
}

static bool holds_object(cursor text, bool *failed)
{
    json_object *wrapper = parse(text, failed);
    bool is_object = json_object_is_type(dn_json_get(wrapper, "value"), json_type_object);
    json_object_put(wrapper);
    return is_object;
}

static bool add_call(dn_tool_calls *calls, cursor name, cursor arguments, cursor id)
{
    static const char none[] = "{}";
    if (length_of(arguments) == 0)
        arguments = (cursor){none, none + strlen(none)};
    if (!dn_is_tool_name(name.at, length_of(name)) || !holds_object(arguments, &calls->failed))
        return false;
    if (!dn_reserve(&calls->items, &calls->capacity, calls->count + 1, sizeof(dn_tool_call))) {
        calls->failed = true;
        return false;
    }
    dn_tool_call *call = &calls->items[calls->count++];
    *call = (dn_tool_call){strndup(name.at, length_of(name)),
                           strndup(arguments.at, length_of(arguments)),
                           id.at ? strndup(id.at, length_of(id)) : NULL};
    calls->failed |= !call->name || !call->arguments || (id.at && !call->id);
    return !calls->failed;
}

bool dn_read_arguments(const char *name, size_t name_length, const char *text, size_t length,
                       dn_tool_calls *calls)
{
    cursor in = {text, text + length}, arguments = take_value(&in);
    return is_over(in) &&
           add_call(calls, (cursor){name, name + name_length}, arguments, (cursor){0});
}

/* Some models write the arguments as a string of JSON. */
static bool add_call_of_members(dn_tool_calls *calls, cursor name, cursor arguments)
{
    json_object *wrapper =
        length_of(arguments) && *arguments.at == '"' ? parse(arguments, &calls->failed) : NULL;
    const char *inner = dn_json_text(wrapper, "value");
    if (inner)
        arguments = (cursor){inner, inner + strlen(inner)};
    else if (take(&(cursor){arguments.at, arguments.end}, "null"))
        arguments.end = arguments.at;
    bool added = add_call(calls, name, arguments, (cursor){0});
    json_object_put(wrapper);
    return added;
}

/* The arguments keep the model's own spelling, since a parser would round large numbers. */
static bool read_object(const dn_reply_rules *rules, cursor *in, bool is_bare, dn_tool_calls *calls)
{
    cursor object = take_value(in), name = {0}, arguments = {0};
    if (!holds_object(object, &calls->failed) || !take(&object, "{"))
        return false;
    do {
        cursor key = take_value(&object);
        take(&object, ":");
        cursor value = take_value(&object);
        if (take(&key, "\"name\"") && length_of(value) >= 2 && *value.at == '"')
            name = (cursor){value.at + 1, value.end - 1};
        else if (take(&key, "\"arguments\"") || take(&key, "\"parameters\""))
            arguments = value;
    } while (take(&object, ","));
    /* Without a marker, only a tool's name tells a call from an answer in JSON. */
    if (!name.at || (is_bare && !dn_find_tool(rules->tools, name.at, length_of(name))))
        return false;
    return add_call_of_members(calls, name, arguments);
}

static bool read_objects(const dn_reply_rules *rules, cursor *in, bool is_bare,
                         dn_tool_calls *calls)
{
    bool listed = take(in, "[");
    do {
        if (!read_object(rules, in, is_bare, calls))
            return false;
    } while ((take(in, listed ? "," : ";") || !listed) && take(&(cursor){in->at, in->end}, "{"));
    return !listed || take(in, "]");
}

static bool read_named(const dn_tool_format *format, cursor *in, dn_tool_calls *calls)
{
    skip_space(in);
    cursor id = {format->numbers_calls ? in->at : NULL};
    if (!take(in, format->before_name))
        return false;
    cursor name = take_name(in);
    const char *colon = id.at ? memrchr(name.at, ':', length_of(name)) : NULL;
    id.end = name.end;
    name.end = colon ? colon : name.end;
    if (!take(in, format->after_name))
        return false;
    cursor arguments = take_value(in);
    return take(in, format->after_arguments) && add_call(calls, name, arguments, id);
}

/* Whether a parameter's schema names the type, or names none. */
static bool may_be(json_object *schema, const char *type, size_t depth)
{
    json_object *named = dn_json_get(schema, "type"), *branches = dn_json_get(schema, "anyOf");
    const char *names = named ? json_object_get_string(named) : NULL;
    if (names)
        return strstr(names, type) || (strcmp(type, "number") == 0 && strstr(names, "integer"));
    branches = branches ? branches : dn_json_get(schema, "oneOf");
    if (!json_object_is_type(branches, json_type_array) || depth == DEEPEST_BRANCH)
        return true;
    for (size_t i = 0; i < json_object_array_length(branches); i++)
        if (may_be(json_object_array_get_idx(branches, i), type, depth + 1))
            return true;
    return false;
}

static void append_string(dn_buffer *out, cursor text)
{
    json_object *string = json_object_new_string_len(text.at, (int)length_of(text));
    out->failed |= !string;
    dn_json_append(out, string);
    json_object_put(string);
}

/* Values are unquoted, so the tool's schema tells the number 1 from the string. */
static void append_typed(dn_buffer *out, cursor text, json_object *schema)
{
    static const char *const python[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    cursor as_json = text;
    for (size_t i = 0; i < DN_COUNT(python); i++)
        if (length_of(text) == strlen(python[i][0]) &&
            memcmp(text.at, python[i][0], length_of(text)) == 0)
            as_json = (cursor){python[i][1], python[i][1] + strlen(python[i][1])};
    json_object *wrapper = parse(as_json, &out->failed);
    json_type type = json_object_get_type(dn_json_get(wrapper, "value"));
    const char *name =
        type == json_type_int || type == json_type_double ? "number" : json_type_to_name(type);
    if (wrapper && type != json_type_string &&
        (may_be(schema, name, 0) || !may_be(schema, "string", 0)))
        dn_buffer_append(out, as_json.at, length_of(as_json));
    else
        append_string(out, text);
    json_object_put(wrapper);
}

/* It ends at a closing tag that the next parameter or the function's own end follows. */
static bool take_parameter_value(cursor *in, cursor *value)
{
    static const char close[] = "</parameter>";
    *value = (cursor){in->at + (in->at < in->end && *in->at == '\n')};
    for (const char *tag = value->at;
         (tag = memmem(tag, (size_t)(in->end - tag), close, strlen(close))); tag++) {
        cursor next = {tag + strlen(close), in->end};
        in->at = next.at;
        value->end = tag - (tag > value->at && tag[-1] == '\n');
        if (take(&next, "<parameter=") || (take(&next, "</function>") && is_over(next)))
            return true;
    }
    return false;
}

static bool read_parameters(cursor *in, json_object *properties, dn_buffer *out)
{
    dn_buffer_append_text(out, "{");
    while (take(in, "<parameter=")) {
        cursor key = {in->at, memchr(in->at, '>', length_of(*in))}, value;
        if (!key.end)
            return false;
        in->at = key.end + 1;
        if (!take_parameter_value(in, &value))
            return false;
        dn_buffer_append_text(out, out->length > 1 ? ", " : "");
        append_string(out, key);
        dn_buffer_append_text(out, ": ");
        char *name = strndup(key.at, length_of(key));
        out->failed |= !name;
        append_typed(out, value, name ? dn_json_get(properties, name) : NULL);
        free(name);
    }
    dn_buffer_append_text(out, "}");
    return take(in, "</function>");
}

static bool read_function(const dn_reply_rules *rules, cursor *in, dn_tool_calls *calls)
{
    cursor name = take_name(in);
    json_object *parameters =
        dn_json_get(dn_find_tool(rules->tools, name.at, length_of(name)), "parameters");
    dn_buffer arguments = {0};
    bool read =
        take(in, ">") && read_parameters(in, dn_json_get(parameters, "properties"), &arguments);
    calls->failed |= arguments.failed;
    read = read && !arguments.failed &&
           add_call(calls, name, (cursor){arguments.data, arguments.data + arguments.length},
                    (cursor){0});
    dn_buffer_free(&arguments);
    return read;
}

bool dn_read_calls(const dn_reply_rules *rules, const char *text, size_t length, bool is_bare,
                   dn_tool_calls *calls, size_t *used)
{
    const dn_tool_format *format = rules->format;
    cursor in = {text, text + length};
    size_t before = calls->count;
    bool read = format->syntax == DN_CALL_AS_NAME ? read_named(format, &in, calls)
                : format->syntax == DN_CALL_AS_PARAMETERS && take(&in, "<function=")
                    ? read_function(rules, &in, calls)
                    : read_objects(rules, &in, is_bare, calls);
    *used = (size_t)(in.at - text);
    if (read && (!format->end || is_over(in)))
        return true;
    dn_tool_calls_truncate(calls, before);
    return false;
}
