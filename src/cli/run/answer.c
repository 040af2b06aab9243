#include "cli/run/answer.h"

#include "base/log.h"
#include "cli/commands.h"
#include "cli/objects.h"
#include "cli/run/images.h"
#include "cli/run/terminal.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { STOP_CHECK_MS = 50 };

typedef struct {
    dunlin_parser *parser;
    bool is_reasoning; /* its last text went to stderr */
    dn_buffer text;    /* without that */
    size_t prompt_tokens, cached_tokens, tokens;
    uint64_t accepted;      /* of those, from drafts */
    double first_s, last_s; /* when the first and the last token came */
    dunlin_finish finish;
} answer;

static void show_reasoning(answer *reply, const dunlin_piece *piece)
{
    bool dims = isatty(STDERR_FILENO);
    if (piece->reasoning_length) {
        fputs(dims ? "\033[2m" : "", stderr);
        dn_show_text(stderr, piece->reasoning, piece->reasoning_length);
        fputs(dims ? "\033[0m" : "", stderr);
    }
    reply->is_reasoning |= piece->reasoning_length > 0;
    if (reply->is_reasoning && (piece->content_length || reply->finish)) {
        fputs("\n\n", stderr);
        reply->is_reasoning = false;
    }
}

static dunlin_status show_output(const dunlin_output *output, answer *reply, dunlin_error *error)
{
    if (output->token >= 0) {
        if (reply->tokens++ == 0)
            reply->first_s = output->elapsed_s;
        reply->last_s = output->elapsed_s;
    }
    reply->cached_tokens = output->cached_tokens;
    reply->finish = output->finish;
    const dunlin_piece *piece;
    DN_TRY(dunlin_parse(reply->parser, output->text, output->text_length, output->finish, &piece,
                        error));
    show_reasoning(reply, piece);
    if (piece->content_length == 0)
        return DUNLIN_OK;
    dn_buffer_append(&reply->text, piece->content, piece->content_length);
    dn_show_text(stdout, piece->content, piece->content_length);
    return reply->text.failed ? dn_fail_memory(error) : dn_flush_output(error);
}

static dunlin_status stream(dunlin_request *request, const atomic_bool *stop, answer *reply,
                            dunlin_error *error)
{
    do {
        const dunlin_output *output;
        if (stop && *stop)
            dunlin_cancel(request);
        DN_TRY(dunlin_next(request, stop ? STOP_CHECK_MS : -1, &output, error));
        if (output)
            DN_TRY(show_output(output, reply, error));
    } while (!dunlin_done(request));
    /* A failed request reports its error only after its last output. */
    const dunlin_output *none;
    return dunlin_next(request, 0, &none, error);
}

static void log_speed(const answer *reply)
{
    char decode_speed[48] = "", rounds[48] = "";
    if (reply->tokens == 0)
        return;
    if (reply->last_s > reply->first_s)
        snprintf(decode_speed, sizeof decode_speed, " at %.1f tokens/s",
                 (double)(reply->tokens - 1) / (reply->last_s - reply->first_s));
    if (reply->accepted > 0 && reply->accepted + 1 < reply->tokens)
        snprintf(rounds, sizeof rounds, ", %.2f tokens per round",
                 (double)(reply->tokens - 1) / (double)(reply->tokens - 1 - reply->accepted));
    dn_log(isatty(STDERR_FILENO) ? DUNLIN_LOG_INFO : DUNLIN_LOG_DEBUG,
           "read %zu tokens (%zu cached) in %.2f s, wrote %zu%s%s", reply->prompt_tokens,
           reply->cached_tokens, reply->first_s, reply->tokens, decode_speed, rounds);
}

static void finish_answer(const dn_conversation *conversation, const answer *reply)
{
    if (reply->text.length == 0 || reply->text.data[reply->text.length - 1] != '\n')
        putchar('\n');
    fflush(stdout);
    json_object *most = dn_json_get(conversation->arguments->sampling_options, "max_tokens");
    if (reply->finish == DUNLIN_FINISH_LENGTH &&
        (!most || reply->tokens < json_object_get_uint64(most)))
        dn_log(DUNLIN_LOG_WARNING, "the answer was cut at the end of the context, or at the "
                                   "model's max_new_tokens");
    log_speed(reply);
}

/* The prompt is the conversation's chat, if it has one. */
static dunlin_status submit(const dn_conversation *conversation, const dn_buffer *prompt,
                            dunlin_request **request, dunlin_error *error)
{
    dunlin_model *model = conversation->model;
    const char *sampling, *chat;
    DN_TRY(dn_object_text(conversation->arguments->sampling_options, &sampling, error));
    if (conversation->chat) {
        DN_TRY(dn_object_text(conversation->chat, &chat, error));
        return dunlin_submit_chat(model, chat, sampling, request, error);
    }
    int32_t *tokens;
    size_t count;
    DN_TRY(dunlin_tokenize(model, prompt->data, prompt->length, true, &tokens, &count, error));
    dunlin_status status = dunlin_submit(model, tokens, count, sampling, request, error);
    dunlin_free(tokens);
    return status;
}

static dunlin_status generate(const dn_conversation *conversation, const dn_buffer *prompt,
                              answer *reply, dunlin_error *error)
{
    dunlin_request *request;
    uint64_t accepted_before = dn_model_stats(conversation->model).accepted_tokens;
    dunlin_status status = submit(conversation, prompt, &request, error);
    const char *schema_file = dn_json_text(conversation->arguments->command_options, "json_schema");
    if (status != DUNLIN_OK && schema_file && strcmp(error->field, "structured_outputs") == 0)
        dn_error_prefix(error, "%s", schema_file);
    DN_TRY(status);
    dunlin_request_prompt(request, &reply->prompt_tokens);
    status = dunlin_parser_new(request, &reply->parser, error);
    if (status == DUNLIN_OK)
        status = stream(request, conversation->stop, reply, error);
    dunlin_parser_free(reply->parser);
    dunlin_release(request);
    reply->accepted = dn_model_stats(conversation->model).accepted_tokens - accepted_before;
    if (status == DUNLIN_OK || reply->text.length > 0)
        finish_answer(conversation, reply);
    return status;
}

dunlin_status dn_continue_text(const dn_conversation *conversation, const dn_buffer *prompt,
                               dunlin_error *error)
{
    answer reply = {0};
    dunlin_status status = generate(conversation, prompt, &reply, error);
    dn_buffer_free(&reply.text);
    return status;
}

static dunlin_status add_message(json_object *messages, const char *role, const char *content,
                                 size_t length, dunlin_error *error)
{
    json_object *message = json_object_new_object();
    DN_TRY(dn_array_push(messages, message, error));
    DN_TRY(dn_json_set(message, "role", json_object_new_string(role), error));
    return dn_json_set(message, "content", json_object_new_string_len(content, (int)length), error);
}

const char *dn_system_message(const dn_conversation *conversation)
{
    return dn_json_text(conversation->arguments->command_options, "system");
}

static dunlin_status begin_chat(dn_conversation *conversation, dunlin_error *error)
{
    const json_object *options = conversation->arguments->command_options;
    json_object *variables = dn_json_get(options, "default_chat_template_kwargs");
    const char *system = dn_system_message(conversation);
    json_object *messages;
    json_object *chat = conversation->chat = json_object_new_object();
    DN_TRY(dn_object_child(chat, "messages", json_type_array, &messages, error));
    DN_TRY(dn_json_set(chat, "add_generation_prompt", json_object_new_boolean(true), error));
    if (variables)
        DN_TRY(dn_json_set(chat, "chat_template_kwargs", json_object_get(variables), error));
    return system ? add_message(messages, "system", system, strlen(system), error) : DUNLIN_OK;
}

dunlin_status dn_set_system_message(dn_conversation *conversation, const char *text,
                                    dunlin_error *error)
{
    json_object *options = conversation->arguments->command_options;
    size_t first_turn = dn_system_message(conversation) != NULL;
    if (text)
        DN_TRY(dn_json_set(options, "system", json_object_new_string(text), error));
    else
        json_object_object_del(options, "system");
    json_object *before = conversation->chat, *turns = dn_json_get(before, "messages");
    dunlin_status status = begin_chat(conversation, error);
    for (size_t i = first_turn; status == DUNLIN_OK && i < dn_json_length(turns); i++)
        status = dn_array_push(dn_json_get(conversation->chat, "messages"),
                               json_object_get(json_object_array_get_idx(turns, i)), error);
    json_object_put(before);
    return status;
}

/* The whole chat is submitted each time; the engine's prefix cache holds the earlier turns. */
dunlin_status dn_take_turn(dn_conversation *conversation, const dn_buffer *message,
                           dunlin_error *error)
{
    if (!conversation->chat)
        DN_TRY(begin_chat(conversation, error));
    json_object *messages = dn_json_get(conversation->chat, "messages");
    size_t earlier = json_object_array_length(messages);

    answer reply = {0};
    dunlin_status status = add_message(messages, "user", message->data, message->length, error);
    if (status == DUNLIN_OK)
        status = dn_put_images_in(json_object_array_get_idx(messages, earlier),
                                  conversation->images, error);
    dn_drop_images(conversation->images);
    if (status == DUNLIN_OK)
        status = generate(conversation, message, &reply, error);
    if (status == DUNLIN_OK && reply.text.length > 0)
        status = add_message(messages, "assistant", reply.text.data, reply.text.length, error);
    if (status != DUNLIN_OK || reply.text.length == 0)
        json_object_array_del_idx(messages, earlier, json_object_array_length(messages) - earlier);
    dn_buffer_free(&reply.text);
    return status;
}

void dn_conversation_clear(dn_conversation *conversation)
{
    json_object_put(conversation->chat);
    conversation->chat = NULL;
}
