/* POST /tokenize and /detokenize. */
#include "server/generation/chat_prompt.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

#include <stdlib.h>

static void write_token_texts(dn_call *call, const int32_t *tokens, size_t count)
{
    dn_buffer_append_byte(&call->reply, '[');
    for (size_t i = 0; i < count; i++) {
        size_t length = 0;
        const char *bytes = dunlin_token_bytes(call->service->model, tokens[i], &length);
        dn_buffer_append_text(&call->reply, i ? "," : "");
        dn_write_string(&call->reply, bytes, length);
    }
    dn_buffer_append_byte(&call->reply, ']');
}

static void reply_with_tokens(dn_call *call, const int32_t *tokens, size_t count)
{
    dn_buffer_printf(&call->reply, "{\"count\":%zu,\"max_model_len\":%zu,\"tokens\":", count,
                     call->service->max_model_len);
    dn_write_ids(&call->reply, tokens, count);
    dn_buffer_append_text(&call->reply, ",\"token_strs\":");
    if (dn_body_flag(call->body, "return_token_strs", false))
        write_token_texts(call, tokens, count);
    else
        dn_buffer_append_text(&call->reply, "null");
    dn_buffer_append_byte(&call->reply, '}');
}

static dunlin_status tokenize_text(dn_call *call, json_object *text, dunlin_error *error)
{
    int32_t *tokens;
    size_t count;
    DN_TRY(dunlin_tokenize(
        call->service->model, json_object_get_string(text), dn_body_text_length(text),
        dn_body_flag(call->body, "add_special_tokens", true), &tokens, &count, error));
    reply_with_tokens(call, tokens, count);
    dunlin_free(tokens);
    return DUNLIN_OK;
}

static dunlin_status tokenize(dn_call *call, dunlin_error *error)
{
    json_object *text = dn_json_get(call->body, "prompt");
    if (text)
        return tokenize_text(call, text, error);
    if (!dn_json_get(call->body, "messages"))
        return dn_fail_field(error, "prompt", "the request must have prompt or messages");
    dunlin_prompt *prompt;
    DN_TRY(dn_encode_chat(call, &prompt, error));
    reply_with_tokens(call, prompt->tokens, prompt->token_count);
    dunlin_free(prompt);
    return DUNLIN_OK;
}

static dunlin_status detokenize(dn_call *call, dunlin_error *error)
{
    json_object *list = dn_json_get(call->body, "tokens");
    if (!list)
        return dn_fail_field(error, "tokens", "tokens is missing");
    int32_t *tokens;
    size_t count, length;
    char *text;
    DN_TRY(dn_body_read_ids(list, "tokens", call->service->vocab_size, &tokens, &count, error));
    dunlin_status status =
        dunlin_detokenize(call->service->model, tokens, count, false, &text, &length, error);
    free(tokens);
    DN_TRY(status);
    dn_buffer_append_text(&call->reply, "{\"prompt\":");
    dn_write_string(&call->reply, text, length);
    dn_buffer_append_byte(&call->reply, '}');
    dunlin_free(text);
    return DUNLIN_OK;
}

const dn_route dn_route_tokenize = {
    .path = "/tokenize",
    .handle = tokenize,
    .fields = DN_OF_TOKENIZE_ROUTE,
};

const dn_route dn_route_detokenize = {
    .path = "/detokenize",
    .handle = detokenize,
    .fields = DN_OF_DETOKENIZE_ROUTE,
};
