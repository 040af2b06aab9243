/* Sends the input to every POST route, and checks that the reply, or each event of it, is JSON in
 * UTF-8. The library is replaced by a model of bytes, so that the time goes to the server's code.
 */
#include "api/adapters/calls.h"
#include "api/pooling/pooling.h"
#include "api/requests.h"
#include "api/shape.h"
#include "base/utf8.h"
#include "fuzz.h"
#include "server/generation/generation.h"
#include "server/lifecycle.h"
#include "server/routes/routes.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXT = 64, OUTPUTS_PER_CHOICE = 2, MOST_CHOICES = 4 };

typedef struct {
    dunlin_request handle; /* has the prompt's length and the reply's rules */
    size_t scored, choices, taken;
    dunlin_output output;
} fake_request;

const char *dunlin_version(void)
{
    return "0";
}

void dunlin_free(void *memory)
{
    free(memory);
}

const char *dunlin_describe(const dunlin_model *model)
{
    (void)model;
    return "{\"max_model_len\": 64, \"max_num_seqs\": 4, \"vocab_size\": 256, \"hidden_size\": 2}";
}

dunlin_status dunlin_health(dunlin_model *model, dunlin_error *error)
{
    (void)model;
    (void)error;
    return DUNLIN_OK;
}

void dunlin_get_stats(dunlin_model *model, dunlin_stats *stats, size_t size)
{
    (void)model;
    memset(stats, 0, size);
}

const char *dunlin_token_bytes(const dunlin_model *model, int32_t token, size_t *length)
{
    (void)model;
    static char bytes[256];
    bytes[token] = (char)token;
    *length = 1;
    return &bytes[token];
}

dunlin_status dunlin_tokenize(const dunlin_model *model, const char *text, size_t length,
                              bool add_special_tokens, int32_t **tokens, size_t *count,
                              dunlin_error *error)
{
    (void)model;
    *count = length + add_special_tokens;
    *tokens = calloc(*count + 1, sizeof **tokens);
    for (size_t i = 0; *tokens && i < length; i++)
        (*tokens)[i] = (unsigned char)text[i];
    return *tokens ? DUNLIN_OK : dn_fail_memory(error);
}

dunlin_status dunlin_detokenize(const dunlin_model *model, const int32_t *tokens, size_t count,
                                bool skip_special_tokens, char **text, size_t *length,
                                dunlin_error *error)
{
    (void)model;
    (void)skip_special_tokens;
    *length = count;
    *text = calloc(count + 1, 1);
    for (size_t i = 0; *text && i < count; i++)
        (*text)[i] = (char)tokens[i];
    return *text ? DUNLIN_OK : dn_fail_memory(error);
}

dunlin_status dunlin_render_chat(const dunlin_model *model, const char *chat_json, char **text,
                                 size_t *length, dunlin_error *error)
{
    (void)model;
    json_object *chat;
    DN_TRY(dn_json_parse(chat_json, strlen(chat_json), "the chat", &chat, error));
    json_object *messages = dn_json_get(chat, "messages");
    size_t count = dn_json_length(messages);
    bool sound = count > 0 && dn_json_text(json_object_array_get_idx(messages, count - 1), "role");
    json_object_put(chat);
    if (!sound)
        return dn_fail_field(error, "messages", "refused");
    *text = strndup(chat_json, CONTEXT / 2);
    *length = *text ? strlen(*text) : 0;
    return *text ? DUNLIN_OK : dn_fail_memory(error);
}

dunlin_status dunlin_encode_chat(const dunlin_model *model, const char *chat_json,
                                 dunlin_prompt **prompt, dunlin_error *error)
{
    static const int32_t tokens[] = {1, 2, 3};
    char *text;
    size_t length;
    DN_TRY(dunlin_render_chat(model, chat_json, &text, &length, error));
    *prompt = malloc(sizeof **prompt + length + 1);
    if (*prompt)
        **prompt = (dunlin_prompt){tokens, DN_COUNT(tokens), memcpy(*prompt + 1, text, length + 1),
                                   .text_length = length};
    free(text);
    return *prompt ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status submit_tokens(size_t count, const char *sampling_json,
                                   dunlin_request **request, dunlin_error *error)
{
    json_object *sampling;
    DN_TRY(dn_json_parse(sampling_json, strlen(sampling_json), "sampling", &sampling, error));
    json_object *n = dn_json_get(sampling, "n");
    fake_request made = {
        .handle = {.prompt.length = count, .reply.first_part = DN_IN_CONTENT},
        .scored = dn_json_get(sampling, "prompt_logprobs") ? 1 : count,
        .choices = n ? (size_t)json_object_get_int(n) : 1,
    };
    json_object_put(sampling);
    if (count == 0 || count > CONTEXT || made.choices > MOST_CHOICES)
        return dn_fail_field(error, "prompt", "refused");
    fake_request *fake = malloc(sizeof made);
    if (!fake)
        return dn_fail_memory(error);
    *fake = made;
    *request = &fake->handle;
    return DUNLIN_OK;
}

/* The reply is shaped by the library's own code, as for a template with Qwen's formats. */
static dunlin_status submit_chat(dunlin_model *model, const char *chat_json,
                                 const char *sampling_json, dunlin_request **request,
                                 dunlin_error *error)
{
    dn_reply_formats formats = {.tool_call_parser = "hermes", .reasoning_parser = "qwen3"};
    dn_reply_shape shape = {0};
    dunlin_prompt *prompt;
    json_object *chat = NULL, *sampling = NULL;
    DN_TRY(dunlin_encode_chat(model, chat_json, &prompt, error));
    dunlin_status status = dn_json_parse(chat_json, strlen(chat_json), "chat", &chat, error);
    if (status == DUNLIN_OK) {
        json_object_object_del(chat, "chat_template");
        status = dn_json_parse(sampling_json, strlen(sampling_json), "sampling", &sampling, error);
    }
    if (status == DUNLIN_OK)
        status = dn_shape_chat(&formats, chat, prompt, sampling, &shape, error);
    if (status == DUNLIN_OK)
        status = submit_tokens(prompt->token_count, sampling_json, request, error);
    if (status == DUNLIN_OK) {
        (*request)->reply = shape.rules;
        json_object_get(shape.rules.tools);
    }
    json_object_put(chat);
    json_object_put(sampling);
    free(prompt);
    return status;
}

dunlin_status dn_submit(dunlin_model *model, dn_submission submission, const char *chat_json,
                        const char *sampling_json, dunlin_request **request, dunlin_error *error)
{
    return chat_json ? submit_chat(model, chat_json, sampling_json, request, error)
                     : submit_tokens(submission.length, sampling_json, request, error);
}

dunlin_status dn_require_generation(const dunlin_model *model, dunlin_error *error)
{
    (void)model;
    (void)error;
    return DUNLIN_OK;
}

/* fuzz_pooling.c has the routes that pool, with the real library. */
dunlin_status dn_require_task(const dunlin_model *model, dn_pooling_task task, dunlin_error *error)
{
    (void)model;
    (void)task;
    return dn_fail_field(error, "model", "refused");
}

dunlin_status dn_find_scoring_task(const dunlin_model *model, dn_pooling_task *task,
                                   dunlin_error *error)
{
    return dn_require_task(model, *task = DN_EMBED, error);
}

dunlin_status dn_read_task(const dunlin_model *model, const json_object *options,
                           dn_pooling_task *task, dunlin_error *error)
{
    (void)options;
    return dn_find_scoring_task(model, task, error);
}

const char *dn_label_name(const dunlin_model *model, size_t label)
{
    (void)model;
    (void)label;
    return NULL;
}

dunlin_status dn_submit_pooling(dunlin_model *model, const dn_pooling_submission *submission,
                                dunlin_request **request, dunlin_error *error)
{
    (void)request;
    return dn_require_task(model, submission->task, error);
}

bool dn_has_adapter(dunlin_model *model, const char *name, size_t length)
{
    (void)model;
    return length == 1 && *name == 'a';
}

dunlin_status dn_read_adapters(dunlin_model *model, json_object **list, dunlin_error *error)
{
    (void)model, (void)error;
    *list = NULL;
    return DUNLIN_OK;
}

dunlin_status dunlin_load_adapter(dunlin_model *model, const char *name, const char *path,
                                  const char *options_json, dunlin_error *error)
{
    (void)path, (void)options_json;
    return dunlin_unload_adapter(model, name, error);
}

dunlin_status dunlin_unload_adapter(dunlin_model *model, const char *name, dunlin_error *error)
{
    (void)model;
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "no adapter %s", name);
}

const int32_t *dunlin_request_prompt(const dunlin_request *request, size_t *count)
{
    static const int32_t tokens[CONTEXT];
    *count = request->prompt.length;
    return tokens;
}

dunlin_status dunlin_next(dunlin_request *request, int timeout_ms, const dunlin_output **output,
                          dunlin_error *error)
{
    static const dunlin_logprob top[] = {{0xe2, -1}, {0xe3, -2}, {'"', -1e30F}};
    (void)timeout_ms;
    fake_request *fake = (fake_request *)request;
    dunlin_output *next = &fake->output;
    static const char text[] = "<think>a</think>\0\"<tool_call>{\"name\": \"n__f\",\n"
                               "\"arguments\": {\"input\":\n\"b\"}}</tool_call>";
    *next = (dunlin_output){
        .token = 0xe3, .text = text, .text_length = sizeof text - 1, .stop_token = -1};
    next->top = top;
    next->top_count = DN_COUNT(top);
    *output = next;
    if (fake->scored < request->prompt.length) {
        next->is_prompt = true;
        next->position = fake->scored++;
    } else if (request->prompt.length == 7) {
        return dn_fail(error, DUNLIN_ERROR_NUMERIC, "an unlucky prompt");
    } else if (fake->taken < fake->choices * OUTPUTS_PER_CHOICE) {
        size_t round = fake->taken / fake->choices;
        next->choice = fake->taken++ % fake->choices;
        next->position = request->prompt.length + round;
        next->finish = round + 1 == OUTPUTS_PER_CHOICE ? DUNLIN_FINISH_LENGTH : DUNLIN_UNFINISHED;
    } else {
        *output = NULL;
    }
    return DUNLIN_OK;
}

int dunlin_request_fd(dunlin_request *request)
{
    (void)request;
    return 0;
}

void dunlin_release(dunlin_request *request)
{
    json_object_put(request->reply.tools);
    free(request);
}

static void check_json(const char *text, size_t length)
{
    json_object *parsed;
    assert(dn_utf8_valid_length(text, length) == length && !memchr(text, '\n', length));
    dunlin_error error;
    dunlin_status status = dn_json_parse(text, length, "the reply", &parsed, &error);
    assert(status == DUNLIN_OK || strstr(error.message, "nests deeper")); /* in what it repeats */
    json_object_put(parsed);
}

static void check_events(const char *text, bool are_named)
{
    for (const char *end; strcmp(text, are_named ? "" : DN_LAST_EVENT) != 0; text = end + 2) {
        end = strstr(text, "\n\n");
        assert(end && are_named == (strncmp(text, "event: ", 7) == 0));
        text = are_named ? strchr(text, '\n') + 1 : text;
        assert(strncmp(text, "data: ", 6) == 0);
        check_json(text + 6, (size_t)(end - text) - 6);
    }
}

static const char *no_query(void *request, const char *key, size_t index)
{
    (void)request;
    (void)key;
    (void)index;
    return NULL;
}

/* Whatever was stored can be listed, and carried on. */
static void use_stored(dn_service *service, const char *id)
{
    char text[96];
    snprintf(text, sizeof text, "/v1/responses/resp_%s/input_items", id);
    dn_call call = dn_call_new(service, dn_find_route(text), true);
    call.target = (dn_target){text, .query = no_query};
    dn_call_start(&call, "", 0);
    check_json(call.reply.data, call.reply.length);
    dn_call_free(&call);

    snprintf(text, sizeof text, "{\"previous_response_id\":\"resp_%s\"}", id);
    call = dn_call_new(service, &dn_route_response_tokens, true);
    dn_call_start(&call, text, strlen(text));
    check_json(call.reply.data, call.reply.length);
    dn_call_free(&call);
}

static void run_call(dn_service *service, const dn_route *route, const char *text, size_t length)
{
    dn_call call = dn_call_new(service, route, true);
    dn_call_start(&call, text, length);
    for (size_t prompt = 0; !call.done; prompt += call.generation->prompts[prompt].done)
        dn_call_advance(&call, prompt);
    if (call.streaming)
        check_events(call.reply.data, route->translate != NULL);
    else
        check_json(call.reply.data, call.reply.length);
    if (route == &dn_route_responses && call.generation)
        use_stored(service, call.generation->id);
    dn_call_free(&call);
    assert(service->queued == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const dn_route *const routes[] = {
        &dn_route_chat,      &dn_route_completions, &dn_route_tokenize,      &dn_route_detokenize,
        &dn_route_responses, &dn_route_messages,    &dn_route_message_tokens};
    static dn_service service = {.settings = {.root = "m",
                                              .trust_request_chat_template = true,
                                              .enable_prompt_embeds = true,
                                              .max_queued = 8}};
    if (!service.name && dn_service_prepare(&service, NULL) != DUNLIN_OK)
        abort();
    for (size_t i = 0; i < DN_COUNT(routes); i++)
        run_call(&service, routes[i], (const char *)data, size);
    return 0;
}
