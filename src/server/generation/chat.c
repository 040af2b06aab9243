#include "server/generation/chat.h"

#include "base/numbers.h"
#include "server/generation/chat_prompt.h"
#include "server/generation/generation.h"

#include <stdio.h>
#include <string.h>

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
    options->names_a_tool = dn_json_get(dn_json_get(call->body, "tool_choice"), "function") != NULL;
    options->hides_reasoning = !dn_body_flag(call->body, "include_reasoning", true);
    return fields.status;
}

dunlin_status dn_chat_prepare(dn_call *call, const dn_reply_format *format, dunlin_error *error)
{
    dn_reply_options options;
    DN_TRY(read_options(call, &options, error));
    DN_TRY(dn_generation_new(call, format, &options, 1, error));
    return dn_write_chat(call, !options.truncates, &call->generation->prompts[0].chat, error);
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

dunlin_status dn_chat_submit(dn_call *call, dunlin_error *error)
{
    dunlin_status status = dn_generation_submit(call, error);
    if (status != DUNLIN_OK)
        rename_field(call, error);
    return status;
}

dunlin_status dn_chat_count_tokens(const dn_call *call, size_t *count, dunlin_error *error)
{
    dunlin_prompt *prompt;
    DN_TRY(dn_encode_chat(call, &prompt, error));
    *count = prompt->token_count;
    dunlin_free(prompt);
    return DUNLIN_OK;
}

dn_call_id dn_make_call_id(const dn_generation *generation, size_t choice_index, size_t call_index)
{
    static const char letters[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    uint64_t random = dn_mix(dn_mix(generation->random + choice_index) + call_index);
    dn_call_id id = {""};
    for (size_t i = 0; i + 1 < sizeof id.text; i++, random /= strlen(letters))
        id.text[i] = letters[random % strlen(letters)];
    return id;
}
