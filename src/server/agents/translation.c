#include "server/agents/translation.h"

#include "server/agents/places.h"

#include <stdarg.h>
#include <stdio.h>

static bool is_sound(const dn_translation *in)
{
    return in->fields.status == DUNLIN_OK;
}

void dn_refuse_at(dn_translation *in, const char *key, const char *format, ...)
{
    char problem[400], field[sizeof in->fields.error->field];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    const char *first = in->place[0] || !key ? in->place : key;
    snprintf(field, sizeof field, "%.*s", (int)strcspn(first, ".["), first);
    dn_fields_fail(&in->fields, field, "%s%s%s %s", in->place, in->place[0] && key ? "." : "",
                   key ? key : "", problem);
}

void dn_refuse_type(dn_translation *in, const char *kind, const char *type)
{
    dn_refuse_at(in, NULL, "is %s of the type \"%.80s\", which is not supported", kind, type);
}

static bool asks_for_anything(json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_array:
        return dn_json_length(value) > 0;
    case json_type_object:
        return json_object_object_length(value) > 0;
    default:
        return json_object_get_boolean(value);
    }
}

void dn_refuse_member(dn_translation *in, const json_object *object, const char *key,
                      const char *reason)
{
    if (asks_for_anything(dn_json_get(object, key)))
        dn_refuse_at(in, key, "is not supported; %s", reason);
}

static bool expect(dn_translation *in, json_object *value, const char *key, json_type type)
{
    static const char *const names[] = {
        [json_type_null] = "null or missing", [json_type_boolean] = "true or false",
        [json_type_double] = "a number",      [json_type_int] = "an integer",
        [json_type_object] = "an object",     [json_type_array] = "a list",
        [json_type_string] = "a string"};
    if (!json_object_is_type(value, type))
        dn_refuse_at(in, key, "must be %s, not %s", names[type],
                     names[json_object_get_type(value)]);
    return json_object_is_type(value, type);
}

json_object *dn_must_have(dn_translation *in, const json_object *object, const char *key,
                          json_type type)
{
    json_object *member = dn_json_get(object, key);
    return expect(in, member, key, type) ? member : NULL;
}

json_object *dn_may_have(dn_translation *in, const json_object *object, const char *key,
                         json_type type)
{
    return dn_json_get(object, key) ? dn_must_have(in, object, key, type) : NULL;
}

const char *dn_word_at(dn_translation *in, const json_object *object, const char *key,
                       const char *fallback)
{
    if (fallback && !dn_json_get(object, key))
        return fallback;
    json_object *word = dn_must_have(in, object, key, json_type_string);
    return word ? json_object_get_string(word) : "";
}

/* Gives the length of the place that it was in. */
static size_t enter(dn_translation *in, const char *key)
{
    size_t length = strlen(in->place);
    snprintf(in->place + length, sizeof in->place - length, "%s%s", length ? "." : "", key);
    return length;
}

void dn_read_object(dn_translation *in, const json_object *parent, const char *key,
                    dn_object_reader *read)
{
    json_object *object = dn_may_have(in, parent, key, json_type_object);
    size_t outer = enter(in, key);
    if (object && is_sound(in))
        read(in, object);
    in->place[outer] = '\0';
}

void dn_read_each(dn_translation *in, const json_object *parent, const char *key,
                  dn_object_reader *read)
{
    json_object *list = dn_may_have(in, parent, key, json_type_array);
    size_t outer = enter(in, key), length = strlen(in->place);
    for (size_t i = 0; i < dn_json_length(list) && is_sound(in); i++) {
        json_object *object = json_object_array_get_idx(list, i);
        snprintf(in->place + length, sizeof in->place - length, "[%zu]", i);
        if (expect(in, object, NULL, json_type_object))
            read(in, object);
    }
    in->place[outer] = '\0';
}

void dn_read_content(dn_translation *in, const json_object *parent, const char *key,
                     dn_object_reader *read)
{
    json_object *content = dn_json_get(parent, key);
    if (json_object_is_type(content, json_type_string))
        dn_add_text(in, content);
    else if (json_object_is_type(content, json_type_array))
        dn_read_each(in, parent, key, read);
    else
        dn_refuse_at(in, key, "must be a string or a list");
}

json_object *dn_put(dn_translation *in, json_object *object, const char *key, json_object *value)
{
    if (dn_json_set(object, key, value, NULL) == DUNLIN_OK)
        return value;
    dn_fields_fail_memory(&in->fields);
    return NULL;
}

json_object *dn_push(dn_translation *in, json_object *list, json_object *value)
{
    if (list && value && json_object_array_add(list, value) == 0)
        return value;
    json_object_put(value);
    dn_fields_fail_memory(&in->fields);
    return NULL;
}

void dn_put_shared(dn_translation *in, json_object *object, const char *key, json_object *value)
{
    if (value)
        dn_put(in, object, key, json_object_get(value));
}

void dn_put_word(dn_translation *in, json_object *object, const char *key, const char *word)
{
    dn_put(in, object, key, json_object_new_string(word));
}

json_object *dn_child(dn_translation *in, json_object *object, const char *key, json_type type)
{
    if (dn_json_get(object, key))
        return dn_must_have(in, object, key, type);
    return dn_put(in, object, key,
                  type == json_type_array ? json_object_new_array() : json_object_new_object());
}

json_object *dn_string_of(dn_buffer *text)
{
    json_object *string =
        text->failed ? NULL
                     : json_object_new_string_len(dn_text_span_of(text).data, (int)text->length);
    dn_buffer_free(text);
    return string;
}

dn_text_span dn_span_of_string(json_object *string)
{
    size_t length = dn_body_text_length(string);
    return (dn_text_span){length ? json_object_get_string(string) : "", length};
}

dn_translation dn_translation_begin(dn_call *call, const char *const *own_keys, dunlin_error *error)
{
    static const char *const for_choices[] = {"echo", "logprobs", "prompt_logprobs",
                                              "return_token_ids"};
    static const char elsewhere[] = "use /v1/chat/completions";
    call->given = json_object_new_object();
    dn_translation in = {
        {call->given, error, DUNLIN_OK}, call->body, call->given, json_object_new_object()};
    if (!in.given || !in.places)
        dn_fields_fail_memory(&in.fields);
    for (const char *const *key = own_keys; *key; key++) {
        dn_put_shared(&in, in.given, *key, dn_json_get(in.chat, *key));
        json_object_object_del(in.chat, *key);
    }
    if (json_object_get_double(dn_json_get(in.chat, "n")) > 1)
        dn_refuse_member(&in, in.chat, "n", elsewhere);
    for (size_t i = 0; i < DN_COUNT(for_choices); i++)
        dn_refuse_member(&in, in.chat, for_choices[i], elsewhere);
    dn_put(&in, in.chat, "messages", json_object_new_array());
    return in;
}

dunlin_status dn_translation_end(dn_translation *in, const dn_field_name *names)
{
    dn_begin_message(in, NULL);
    for (; names->in_chat; names++)
        dn_put_word(in, in->places, names->in_chat, names->own);
    if (is_sound(in))
        dn_put_shared(in, in->given, DN_PLACES, in->places);
    json_object_put(in->places);
    return in->fields.status;
}

/* Of the message being gathered, or of the next entry of its list `member`. */
static void note_place(dn_translation *in, const char *member, json_object *list)
{
    char key[64];
    int length = snprintf(key, sizeof key, "messages[%zu]",
                          dn_json_length(dn_json_get(in->chat, "messages")));
    if (member)
        snprintf(key + length, sizeof key - (size_t)length, ".%s[%zu]", member,
                 dn_json_length(list));
    dn_put_word(in, in->places, key, in->place[0] ? in->place : "the system prompt");
}

/* A template may put a line break between parts, which the model never wrote. */
static void join_texts(dn_translation *in)
{
    size_t count = dn_json_length(in->parts);
    for (size_t i = 0; i < count; i++)
        if (!dn_json_get(json_object_array_get_idx(in->parts, i), "text"))
            return;
    if (count < 2)
        return;
    dn_buffer all = {0};
    for (size_t i = 0; i < count; i++) {
        dn_text_span text =
            dn_span_of_string(dn_json_get(json_object_array_get_idx(in->parts, i), "text"));
        dn_buffer_append(&all, text.data, text.length);
    }
    json_object_array_del_idx(in->parts, 1, count - 1);
    dn_put(in, json_object_array_get_idx(in->parts, 0), "text", dn_string_of(&all));
}

/* One text is a plain string, as a chat would most likely have it. */
static void write_message(dn_translation *in)
{
    if (in->is_one_text)
        join_texts(in);
    json_object *message = dn_push(in, dn_json_get(in->chat, "messages"), json_object_new_object());
    json_object *only =
        dn_json_length(in->parts) == 1 ? json_object_array_get_idx(in->parts, 0) : NULL;
    json_object *text = dn_json_get(only, "text");
    dn_put_word(in, message, "role", in->role);
    dn_put_shared(in, message, "tool_call_id", in->answered);
    if (in->parts || in->calls)
        dn_put_shared(in, message, "content", text ? text : in->parts);
    else
        dn_put_word(in, message, "content", "");
    if (in->reasoning.length || in->reasoning.failed)
        dn_put(in, message, "reasoning", dn_string_of(&in->reasoning));
    dn_put_shared(in, message, "tool_calls", in->calls);
}

void dn_begin_message(dn_translation *in, const char *role)
{
    if (in->role && is_sound(in))
        write_message(in);
    json_object_put(in->parts);
    json_object_put(in->calls);
    dn_buffer_free(&in->reasoning);
    in->parts = in->calls = in->answered = NULL;
    in->is_unfinished = in->is_one_text = false;
    in->role = role;
    if (role)
        note_place(in, NULL, NULL);
}

void dn_begin_result(dn_translation *in, json_object *call_id)
{
    dn_begin_message(in, "tool");
    in->answered = call_id;
}

/* The thought, text and calls of one turn are one message. Nothing may come between calls and
 * their results, but otherwise a text ends the turn. */
void dn_join_answer(dn_translation *in, bool is_call)
{
    if (!dn_is_gathering(in, "assistant") || (in->parts && !in->calls && !is_call))
        dn_begin_message(in, "assistant");
}

bool dn_is_gathering(const dn_translation *in, const char *role)
{
    return in->role && strcmp(in->role, role) == 0;
}

static json_object *add_object(dn_translation *in, json_object **list)
{
    if (!*list)
        *list = json_object_new_array();
    return dn_push(in, *list, json_object_new_object());
}

void dn_add_text(dn_translation *in, json_object *text)
{
    if (dn_body_text_length(text) == 0)
        return;
    json_object *part = add_object(in, &in->parts);
    dn_put_word(in, part, "type", "text");
    dn_put_shared(in, part, "text", text);
}

void dn_add_image(dn_translation *in, json_object *url)
{
    note_place(in, "content", in->parts);
    json_object *part = add_object(in, &in->parts);
    dn_put_word(in, part, "type", "image_url");
    dn_put_shared(in, dn_child(in, part, "image_url", json_type_object), "url", url);
}

void dn_add_reasoning(dn_translation *in, json_object *text)
{
    dn_text_span span = dn_span_of_string(text);
    if (span.length && in->reasoning.length)
        dn_buffer_append_byte(&in->reasoning, '\n');
    dn_buffer_append(&in->reasoning, span.data, span.length);
}

void dn_name_function(dn_translation *in, json_object *object, json_object *name)
{
    dn_put_word(in, object, "type", "function");
    dn_put_shared(in, dn_child(in, object, "function", json_type_object), "name", name);
}

void dn_add_past_call(dn_translation *in, json_object *id, json_object *name,
                      json_object *arguments)
{
    note_place(in, "tool_calls", in->calls);
    json_object *call = add_object(in, &in->calls);
    dn_put_shared(in, call, "id", id);
    dn_name_function(in, call, name);
    dn_put_shared(in, dn_json_get(call, "function"), "arguments", arguments);
}

void dn_continue_answer(dn_translation *in)
{
    if (dn_is_gathering(in, "assistant") && in->parts && !in->calls &&
        !dn_json_get(in->chat, "add_generation_prompt") &&
        !dn_json_get(in->chat, "continue_final_message"))
        dn_put(in, in->chat, "continue_final_message", json_object_new_boolean(true));
}

json_object *dn_add_tool(dn_translation *in, json_object *name, json_object *description,
                         json_object *parameters, json_object *strict)
{
    json_object *tool =
        dn_push(in, dn_child(in, in->chat, "tools", json_type_array), json_object_new_object());
    dn_name_function(in, tool, name);
    json_object *function = dn_json_get(tool, "function");
    dn_put_shared(in, function, "description", description);
    dn_put_shared(in, function, "parameters", parameters);
    dn_put_shared(in, function, "strict", strict);
    return function;
}
