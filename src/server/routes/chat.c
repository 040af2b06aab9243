/* POST /v1/chat/completions. */
#include "base/numbers.h"
#include "server/generation/chat_prompt.h"
#include "server/generation/generation.h"
#include "server/generation/reply.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

#include <stdio.h>
#include <string.h>

static void write_opening(const dn_generation *generation, dn_buffer *out)
{
    dn_buffer_append_text(out, ",\"delta\":{\"role\":");
    dn_write_piece(out, &generation->role);
    dn_buffer_append_text(out, ",\"content\":\"\"}");
}

/* Nine letters and digits, which is all that Mistral's template takes. */
static void write_call_id(dn_buffer *out, uint64_t random)
{
    static const char letters[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    char id[10] = "";
    for (size_t i = 0; i + 1 < sizeof id; i++, random /= strlen(letters))
        id[i] = letters[random % strlen(letters)];
    dn_write_text(out, id);
}

static void write_calls(const dn_generation *generation, const dn_reply_choice *choice,
                        dn_buffer *out)
{
    const dn_tool_calls *calls = &choice->text.calls;
    uint64_t random = dn_mix(generation->random + (uint64_t)(choice - generation->choices));
    for (size_t i = choice->calls_written; i < calls->count; i++) {
        dn_buffer_append_text(out, i > choice->calls_written ? ",{" : ",\"tool_calls\":[{");
        if (generation->options.stream)
            dn_buffer_printf(out, "\"index\":%zu,", i);
        dn_buffer_append_text(out, "\"type\":\"function\",\"id\":");
        if (calls->items[i].id)
            dn_write_text(out, calls->items[i].id);
        else
            write_call_id(out, dn_mix(random + i));
        dn_buffer_append_text(out, ",\"function\":{\"name\":");
        dn_write_text(out, calls->items[i].name);
        dn_buffer_append_text(out, ",\"arguments\":");
        dn_write_text(out, calls->items[i].arguments);
        dn_buffer_append_text(out, i + 1 < calls->count ? "}}" : "}}]");
    }
}

/* The members of a message or of a delta, but for the role. */
static void write_message(const dn_generation *generation, const dn_reply_prompt *prompt,
                          const dn_reply_choice *choice, dn_buffer *out)
{
    static const char *const keys[] = {"reasoning", "reasoning_content"};
    const dn_reply_parser *text = &choice->text;
    bool has_other = text->reasoning.length || text->calls.count > choice->calls_written;
    dn_buffer_append_text(out, "\"content\":");
    if (has_other && !text->content.length && !prompt->echo.length && !dn_reply_parser_failed(text))
        dn_buffer_append_text(out, "null");
    else
        dn_reply_write_text(prompt, choice, out);
    for (size_t i = 0; text->reasoning.length && i < DN_COUNT(keys); i++) {
        dn_buffer_printf(out, ",\"%s\":", keys[i]);
        dn_write_string(out, text->reasoning.data, text->reasoning.length);
    }
    write_calls(generation, choice, out);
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
    write_message(generation, prompt, choice, out);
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

static const dn_reply_format chat_format = {
    .id_prefix = "chatcmpl",
    .object = "chat.completion",
    .chunk_object = "chat.completion.chunk",
    .score = dn_score_for_chat,
    .write_choice = write_choice,
    .write_opening = write_opening,
    .write_extras = write_extras,
};

static const char *max_tokens_key(const json_object *body)
{
    return dn_json_get(body, "max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
}

static dunlin_status read_options(const dn_call *call, dn_reply_options *options,
                                  dunlin_error *error)
{
    DN_TRY(dn_reply_options_read(call, options, error));
    dn_fields fields = {call->body, error, DUNLIN_OK};
    options->max_tokens =
        dn_field_integer(&fields, max_tokens_key(call->body), DN_UNSET, 1, INT64_MAX);
    int64_t alternatives = dn_field_integer(&fields, "top_logprobs", 0, -1, INT32_MAX);
    if (dn_body_flag(call->body, "logprobs", false))
        options->logprobs = alternatives;
    else if (alternatives != 0)
        dn_fields_fail(&fields, "top_logprobs", "top_logprobs needs logprobs to be true");
    options->names_a_tool =
        json_object_is_type(dn_json_get(call->body, "tool_choice"), json_type_object);
    options->hides_reasoning = !dn_body_flag(call->body, "include_reasoning", true);
    return fields.status;
}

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

/* The library names its own options, for which a chat has other names. */
static void rename_field(const dn_call *call, dunlin_error *error)
{
    const json_object *body = call->body;
    dunlin_error cause = *error;
    if (strcmp(error->field, "max_text_bytes") == 0)
        dn_error_set(error, cause.status, "messages",
                     "This model's maximum context length is %zu tokens, but %.200s.",
                     call->service->max_model_len, cause.message);
    const char *name = strcmp(error->field, "logprobs") == 0     ? "top_logprobs"
                       : strcmp(error->field, "prompt") == 0     ? "messages"
                       : strcmp(error->field, "max_tokens") == 0 ? max_tokens_key(body)
                                                                 : NULL;
    if (name)
        snprintf(error->field, sizeof error->field, "%s", name);
}

static dunlin_status complete_chat(dn_call *call, dunlin_error *error)
{
    dn_reply_options options;
    DN_TRY(read_options(call, &options, error));
    DN_TRY(dn_generation_new(call, &chat_format, &options, 1, error));
    dn_generation *generation = call->generation;

    DN_TRY(dn_write_chat(call, !options.truncates, &generation->prompts[0].chat, error));
    set_speaker(generation, call->body);
    dunlin_status status = dn_generation_submit(call, error);
    if (status != DUNLIN_OK)
        rename_field(call, error);
    return status;
}

const dn_route dn_route_chat = {
    .path = "/v1/chat/completions",
    .handle = complete_chat,
    .fields = DN_OF_CHAT_ROUTE,
};
