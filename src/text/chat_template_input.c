#include "text/chat_template_input.h"

#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The caller's chat is never changed: what differs is a shallow copy. After the first failure,
 * which `fields` keeps, building goes on harmlessly with NULLs. */
typedef struct {
    const dn_chat_input *input;
    dn_chat_variables *variables;
    dn_fields fields;
    size_t message; /* the index of the one being read */
} builder;

static bool is_sound(const builder *build)
{
    return build->fields.status == DUNLIN_OK;
}

static void check_memory(builder *build, bool succeeded)
{
    if (!succeeded)
        dn_fields_fail_memory(&build->fields);
}

static json_object *made(builder *build, json_object *object)
{
    check_memory(build, object != NULL);
    return object;
}

/* These two take over the reference to `value`. */
static void put(builder *build, json_object *object, const char *key, json_object *value)
{
    if (is_sound(build) && json_object_object_add(object, key, value) == 0)
        return;
    json_object_put(value);
    check_memory(build, false);
}

static void append(builder *build, json_object *array, json_object *value)
{
    if (is_sound(build) && json_object_array_add(array, value) == 0)
        return;
    json_object_put(value);
    check_memory(build, false);
}

static void put_members(builder *build, json_object *object, json_object *source, bool keep_nulls)
{
    json_object_iter member;
    json_object_object_foreachC(source, member)
    {
        if (member.val || keep_nulls)
            put(build, object, member.key, json_object_get(member.val));
    }
}

static json_object *copy_with(builder *build, json_object *source, const char *key,
                              json_object *value)
{
    json_object *copy = made(build, json_object_new_object());
    put_members(build, copy, source, true);
    put(build, copy, key, value);
    return copy;
}

static void append_string(dn_buffer *text, json_object *string)
{
    dn_buffer_append(text, json_object_get_string(string),
                     (size_t)json_object_get_string_len(string));
}

static json_object *take_string(builder *build, dn_buffer *text)
{
    json_object *string = NULL;
    if (!text->failed && text->length < INT32_MAX)
        string = json_object_new_string_len(text->data ? text->data : "", (int)text->length);
    dn_buffer_free(text);
    return made(build, string);
}

/* Whether `value`, which lies at `path` within the current message, has the type. */
static DN_PRINTF(4, 5) bool expect(builder *build, json_object *value, json_type type,
                                   const char *path, ...)
{
    if (json_object_is_type(value, type))
        return true;
    char place[96];
    va_list arguments;
    va_start(arguments, path);
    vsnprintf(place, sizeof place, path, arguments);
    va_end(arguments);
    dn_fields_fail(&build->fields, "messages", "messages[%zu]%s must be %s, not %s", build->message,
                   place,
                   type == json_type_string  ? "a string"
                   : type == json_type_array ? "a list"
                                             : "an object",
                   value ? json_type_to_name(json_object_get_type(value)) : "null or missing");
    return false;
}

/* The text of a part, which may also be a bare string; or NULL. */
static json_object *read_part(builder *build, json_object *part, size_t index)
{
    if (json_object_is_type(part, json_type_string))
        return part;
    json_object *type = dn_json_get(part, "type"), *text = dn_json_get(part, "text");
    if (!expect(build, part, json_type_object, ".content[%zu]", index) ||
        !expect(build, type, json_type_string, ".content[%zu].type", index))
        return NULL;
    const char *name = json_object_get_string(type);
    if (strcmp(name, "text") != 0 && strcmp(name, "input_text") != 0 &&
        strcmp(name, "output_text") != 0) {
        dn_fields_fail(&build->fields, "messages",
                       "messages[%zu].content[%zu] has the type \"%.40s\", but only text is "
                       "supported",
                       build->message, index, name);
        return NULL;
    }
    return expect(build, text, json_type_string, ".content[%zu].text", index) ? text : NULL;
}

static json_object *read_parts(builder *build, json_object *parts)
{
    json_object *kept = build->input->keep_parts ? made(build, json_object_new_array()) : NULL;
    dn_buffer joined = {0};
    for (size_t i = 0; i < json_object_array_length(parts) && is_sound(build); i++) {
        json_object *part = json_object_array_get_idx(parts, i), *text = read_part(build, part, i);
        if (text && kept) {
            json_object *copy = made(build, json_object_new_object());
            if (part != text)
                put_members(build, copy, part, true);
            put(build, copy, "type", made(build, json_object_new_string("text")));
            put(build, copy, "text", json_object_get(text));
            append(build, kept, copy);
        } else if (text) {
            dn_buffer_append_text(&joined, i ? "\n" : "");
            append_string(&joined, text);
        }
    }
    return build->input->keep_parts ? kept : take_string(build, &joined);
}

static void read_content(builder *build, json_object *message)
{
    json_object *content = dn_json_get(message, "content");
    if (json_object_is_type(content, json_type_array)) {
        put(build, message, "content", read_parts(build, content));
    } else if (!content) {
        build->variables->has_gaps = true;
        if (build->input->fill_gaps)
            put(build, message, "content", made(build, json_object_new_string("")));
    } else if (!json_object_is_type(content, json_type_string)) {
        dn_fields_fail(&build->fields, "messages",
                       "messages[%zu].content must be a string or a list of text parts, not %s",
                       build->message, json_type_to_name(json_object_get_type(content)));
    }
}

/* Clients send arguments as JSON in a string, and templates expect an object. */
static json_object *read_arguments(builder *build, json_object *arguments, const char *place)
{
    if (arguments && !json_object_is_type(arguments, json_type_string)) {
        expect(build, arguments, json_type_object, "%s.arguments", place);
        return json_object_get(arguments);
    }
    const char *text = arguments ? json_object_get_string(arguments) : "";
    size_t length = (size_t)json_object_get_string_len(arguments);
    if (strspn(text, " \t\r\n") == length)
        return made(build, json_object_new_object());
    char name[128];
    snprintf(name, sizeof name, "messages[%zu]%s.arguments", build->message, place);
    json_object *parsed;
    dunlin_error cause;
    dunlin_status status = dn_json_parse(text, length, name, &parsed, &cause);
    check_memory(build, status != DUNLIN_ERROR_MEMORY);
    if (status != DUNLIN_OK)
        dn_fields_fail(&build->fields, "messages", "%s", cause.message);
    return parsed;
}

/* The name and the arguments lie under "function", or in the call itself. */
static json_object *read_tool_call(builder *build, json_object *call, size_t index)
{
    json_object *nested = dn_json_get(call, "function"), *function = nested ? nested : call;
    char place[64];
    snprintf(place, sizeof place, ".tool_calls[%zu]%s", index, nested ? ".function" : "");
    if (!expect(build, function, json_type_object, "%s", place) ||
        !expect(build, dn_json_get(function, "name"), json_type_string, "%s.name", place))
        return NULL;
    json_object *arguments = read_arguments(build, dn_json_get(function, "arguments"), place);
    function = copy_with(build, function, "arguments", arguments);
    return nested ? copy_with(build, call, "function", function) : function;
}

static void read_tool_calls(builder *build, json_object *message)
{
    json_object *calls = dn_json_get(message, "tool_calls");
    if (!calls || !expect(build, calls, json_type_array, ".tool_calls"))
        return;
    size_t count = json_object_array_length(calls);
    build->variables->has_gaps |= count == 0;
    if (count == 0 && build->input->fill_gaps) {
        json_object_object_del(message, "tool_calls");
        return;
    }
    json_object *copy = made(build, json_object_new_array());
    for (size_t i = 0; i < count && is_sound(build); i++)
        append(build, copy, read_tool_call(build, json_object_array_get_idx(calls, i), i));
    put(build, message, "tool_calls", copy);
}

/* Clients and templates know a message's reasoning under several names. */
static json_object *find_reasoning(json_object *message)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    json_object *reasoning = NULL;
    for (size_t i = 0; i < DN_COUNT(names) && !reasoning; i++)
        reasoning = dn_json_get(message, names[i]);
    return reasoning;
}

static json_object *read_message(builder *build, json_object *source)
{
    if (!expect(build, source, json_type_object, "%s", "") ||
        !expect(build, dn_json_get(source, "role"), json_type_string, ".role"))
        return NULL;
    json_object *message = made(build, json_object_new_object());
    json_object *reasoning = find_reasoning(source);
    if (reasoning)
        put(build, message, "thinking", json_object_get(reasoning));
    put_members(build, message, source, false);
    if (reasoning)
        put(build, message, "reasoning_content", json_object_get(reasoning));
    read_content(build, message);
    read_tool_calls(build, message);
    return message;
}

static void mark_end(builder *build, json_object *message)
{
    json_object *holder = message, *content = dn_json_get(message, "content");
    const char *key = "content";
    if (json_object_is_type(content, json_type_array)) {
        size_t count = json_object_array_length(content);
        holder = count ? json_object_array_get_idx(content, count - 1) : NULL;
        key = "text";
    }
    if (!dn_json_get(holder, key)) {
        dn_fields_fail(&build->fields, "continue_final_message",
                       "continue_final_message is set, but the final message has no content");
        return;
    }
    dn_buffer text = {0};
    append_string(&text, dn_json_get(holder, key));
    dn_buffer_append_text(&text, DN_CHAT_END_MARK);
    put(build, holder, key, take_string(build, &text));
    build->variables->final_text = dn_json_get(holder, key);
}

static json_object *read_messages(builder *build, bool continues)
{
    dn_field_require(&build->fields, "messages");
    json_object *source = dn_field_array(&build->fields, "messages");
    size_t count = dn_json_length(source);
    if (count == 0)
        dn_fields_fail(&build->fields, "messages", "messages must hold at least one message");
    build->variables->message_count = count;
    json_object *messages = made(build, json_object_new_array());
    for (build->message = 0; build->message < count && is_sound(build); build->message++) {
        json_object *message =
            read_message(build, json_object_array_get_idx(source, build->message));
        if (continues && build->message == count - 1)
            mark_end(build, message);
        append(build, messages, message);
    }
    return messages;
}

static json_object *read_objects(builder *build, const char *key)
{
    json_object *list = dn_field_array(&build->fields, key);
    for (size_t i = 0; i < dn_json_length(list); i++)
        if (!json_object_is_type(json_object_array_get_idx(list, i), json_type_object))
            dn_fields_fail(&build->fields, key, "%s[%zu] must be an object", key, i);
    return json_object_get(list);
}

static void put_special_tokens(builder *build, json_object *values)
{
    json_object_iter token;
    json_object_object_foreachC(build->input->special_tokens, token)
    {
        dn_buffer text = {0};
        append_string(&text, token.val);
        put(build, values, token.key, take_string(build, &text));
    }
}

static void put_keyword_arguments(builder *build, json_object *values)
{
    static const char *const reserved[] = {"messages", "tools", "documents",
                                           "add_generation_prompt", "continue_final_message"};
    json_object *arguments = dn_field_object(&build->fields, "chat_template_kwargs");
    if (!arguments)
        return;
    for (size_t i = 0; i < DN_COUNT(reserved); i++)
        if (dn_json_get(arguments, reserved[i]))
            dn_fields_fail(&build->fields, "chat_template_kwargs",
                           "%s is a field of the request, not of chat_template_kwargs",
                           reserved[i]);
    put_members(build, values, arguments, true);
}

dunlin_status dn_chat_variables_build(const dn_chat_input *input, dn_chat_variables *variables,
                                      dunlin_error *error)
{
    *variables = (dn_chat_variables){0};
    builder build = {input, variables, .fields = {.object = input->chat, .error = error}};
    bool continues = dn_field_bool(&build.fields, "continue_final_message", false);
    bool prompts = dn_field_bool(&build.fields, "add_generation_prompt", !continues);
    if (continues && prompts)
        dn_fields_fail(&build.fields, "continue_final_message",
                       "continue_final_message and add_generation_prompt cannot both be true");

    json_object *values = made(&build, json_object_new_object());
    put_special_tokens(&build, values);
    put_keyword_arguments(&build, values);
    put(&build, values, "messages", read_messages(&build, continues));
    put(&build, values, "tools", read_objects(&build, "tools"));
    put(&build, values, "documents", read_objects(&build, "documents"));
    put(&build, values, "add_generation_prompt", made(&build, json_object_new_boolean(prompts)));
    if (is_sound(&build))
        variables->values = values;
    else
        json_object_put(values);
    return build.fields.status;
}
