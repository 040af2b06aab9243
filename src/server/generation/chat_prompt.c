#include "server/generation/chat_prompt.h"

#include <string.h>

bool dn_chat_adds_generation_prompt(const json_object *body)
{
    return dn_body_flag(body, "add_generation_prompt",
                        !dn_body_flag(body, "continue_final_message", false));
}

static dunlin_status check_trust(const dn_call *call, dunlin_error *error)
{
    const json_object *body = call->body;
    if (!call->service->settings.trust_request_chat_template &&
        (dn_json_get(body, "chat_template") ||
         dn_json_get(dn_json_get(body, "chat_template_kwargs"), "chat_template")))
        return dn_fail_field(error, "chat_template",
                             "a request may bring its own chat_template only if the server runs "
                             "with --trust-request-chat-template");
    json_object *settings = dn_json_get(body, "mm_processor_kwargs");
    if (!call->service->settings.trust_request_mm_kwargs &&
        json_object_is_type(settings, json_type_object) && json_object_object_length(settings) > 0)
        return dn_fail_field(error, "mm_processor_kwargs",
                             "a request may bring its own mm_processor_kwargs only if the server "
                             "runs with --trust-request-mm-kwargs");
    return DUNLIN_OK;
}

static dunlin_status describe_chat(const dn_call *call, json_object *chat, dunlin_error *error)
{
    DN_TRY(dn_copy_options(chat, call->body, DN_OF_CHAT | call->route->fields, error));
    /* Parsed anew each time, since json-c's objects cannot be shared between threads. */
    const char *defaults = call->service->settings.default_template_kwargs;
    defaults = defaults ? defaults : "{}";
    json_object *variables;
    DN_TRY(dn_json_parse(defaults, strlen(defaults), "the default chat_template_kwargs", &variables,
                         error));
    DN_TRY(dn_json_set(chat, "chat_template_kwargs", variables, error));
    /* The request's word counts over the operator's. */
    if (dn_json_get(call->body, "reasoning_effort"))
        json_object_object_del(variables, "enable_thinking");
    DN_TRY(dn_json_merge(variables, dn_json_get(call->body, "chat_template_kwargs"), error));
    json_object *own = dn_json_get(variables, "chat_template");
    if (own && !dn_json_get(chat, "chat_template"))
        DN_TRY(dn_json_set(chat, "chat_template", json_object_get(own), error));
    json_object_object_del(variables, "chat_template");
    return DUNLIN_OK;
}

dunlin_status dn_write_chat(const dn_call *call, bool must_fit, dn_buffer *out, dunlin_error *error)
{
    DN_TRY(check_trust(call, error));
    /* Megabytes of text that cannot fit are refused without the seconds of tokenising them. */
    size_t most = (call->service->max_model_len + 1) * call->service->longest_token_bytes;
    json_object *chat = json_object_new_object();
    dunlin_status status = chat ? describe_chat(call, chat, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK && must_fit && most)
        status = dn_json_set(chat, "max_text_bytes", json_object_new_uint64(most), error);
    if (status == DUNLIN_OK)
        dn_json_append(out, chat);
    json_object_put(chat);
    DN_TRY(status);
    return out->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

dunlin_status dn_encode_chat(const dn_call *call, dunlin_prompt **prompt, dunlin_error *error)
{
    dn_buffer chat = {0};
    dunlin_status status = dn_write_chat(call, false, &chat, error);
    if (status == DUNLIN_OK)
        status = dunlin_encode_chat(call->service->model, chat.data, prompt, error);
    dn_buffer_free(&chat);
    return status;
}
