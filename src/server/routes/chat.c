/* POST /v1/chat/completions. */
#include "server/generation/chat.h"
#include "server/generation/chat_prompt.h"
#include "server/generation/reply.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

#include <string.h>

static void write_opening(const dn_generation *generation, dn_buffer *out)
{
    dn_buffer_append_text(out, ",\"delta\":{\"role\":");
    dn_write_piece(out, &generation->role);
    dn_buffer_append_text(out, ",\"content\":\"\"}");
}

static void write_call(const dn_generation *generation, size_t choice_index, size_t call_index,
                       const dunlin_tool_call *call, dn_buffer *out)
{
    dn_call_id made = dn_make_call_id(generation, choice_index, call_index);
    dn_buffer_append_byte(out, '{');
    if (generation->options.stream)
        dn_buffer_printf(out, "\"index\":%zu,", call_index);
    dn_buffer_append_text(out, "\"type\":\"function\",\"id\":");
    dn_write_text(out, call->id ? call->id : made.text);
    dn_buffer_append_text(out, ",\"function\":{\"name\":");
    dn_write_text(out, call->name);
    dn_buffer_append_text(out, ",\"arguments\":");
    dn_write_text(out, call->arguments);
    dn_buffer_append_text(out, "}}");
}

/* The members of a message or of a delta, but for the role. */
static void write_message(const dn_reply_prompt *prompt, const dn_reply_choice *choice,
                          dn_buffer *out)
{
    static const char *const keys[] = {"reasoning", "reasoning_content"};
    bool has_other = choice->reasoning.length || choice->calls.length;
    dn_buffer_append_text(out, "\"content\":");
    if (has_other && !choice->content.length && !prompt->echo.length)
        dn_buffer_append_text(out, "null");
    else
        dn_reply_write_text(prompt, choice, out);
    for (size_t i = 0; choice->reasoning.length && i < DN_COUNT(keys); i++) {
        dn_buffer_printf(out, ",\"%s\":", keys[i]);
        dn_write_string(out, choice->reasoning.data, choice->reasoning.length);
    }
    if (choice->calls.length) {
        dn_buffer_append_text(out, ",\"tool_calls\":");
        dn_write_list(out, NULL, &choice->calls);
    }
}

static void write_choice(const dn_generation *generation, const dn_reply_prompt *prompt,
                         const dn_reply_choice *choice, dn_buffer *out)
{
    if (generation->options.stream) {
        dn_buffer_append_text(out, ",\"delta\":{");
    } else {
        dn_buffer_append_text(out, ",\"message\":{\"role\":");
        dn_write_piece(out, &generation->role);
        dn_buffer_append_text(out, ",\"refusal\":null,");
    }
    write_message(prompt, choice, out);
    if (generation->options.logprobs == DN_UNSET) {
        dn_buffer_append_text(out, "},\"logprobs\":null");
        return;
    }
    dn_buffer_append_text(out, "},\"logprobs\":{\"content\":");
    dn_write_list(out, NULL, &choice->scores.entries);
    dn_buffer_append_byte(out, '}');
}

static void write_extras(const dn_generation *generation, dn_buffer *out)
{
    dn_reply_write_prompt_details(generation, &generation->prompts[0], out);
}

static const dn_choice_style chat_style = {
    .id_prefix = "chatcmpl",
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .write_choice = write_choice,
    .write_call = write_call,
    .write_opening = write_opening,
    .write_extras = write_extras,
};

static const dn_reply_format chat_format = {dn_reply_begin, dn_reply_take, dn_reply_end,
                                            dn_score_for_chat, .choices = &chat_style};

static void append_content(dn_buffer *out, json_object *content)
{
    if (!json_object_is_type(content, json_type_array)) {
        json_object *part_text = dn_json_get(content, "text");
        json_object *text = part_text ? part_text : content;
        dn_buffer_append(out, json_object_get_string(text), dn_body_text_length(text));
        return;
    }
    for (size_t i = 0; i < json_object_array_length(content); i++) {
        dn_buffer_append_text(out, i ? "\n" : "");
        append_content(out, json_object_array_get_idx(content, i));
    }
}

/* The reply has the last message's role if it continues that message. `echo` repeats the last
 * message if it has the reply's role. */
static void set_speaker(dn_generation *generation, const json_object *body)
{
    json_object *messages = dn_json_get(body, "messages");
    size_t count = dn_json_length(messages);
    json_object *last = count ? json_object_array_get_idx(messages, count - 1) : NULL;
    json_object *role = dn_json_get(last, "role");
    if (!json_object_is_type(role, json_type_string))
        return; /* the library refuses it */
    bool continues = !dn_chat_adds_generation_prompt(body);
    if (continues)
        dn_write_string(&generation->role, json_object_get_string(role), dn_body_text_length(role));
    else
        dn_write_text(&generation->role, "assistant");
    if (generation->options.echo &&
        (continues || strcmp(json_object_get_string(role), "assistant") == 0))
        append_content(&generation->prompts[0].echo, dn_json_get(last, "content"));
}

static dunlin_status complete_chat(dn_call *call, dunlin_error *error)
{
    DN_TRY(dn_chat_prepare(call, &chat_format, error));
    set_speaker(call->generation, call->body);
    return dn_chat_submit(call, error);
}

const dn_route dn_route_chat = {
    .path = "/v1/chat/completions",
    .handle = complete_chat,
    .fields = DN_OF_CHAT_ROUTE,
};
