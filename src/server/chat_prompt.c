#include "server/chat_prompt.h"

#include <string.h>

const dn_typed_field dn_chat_prompt_fields[] = {
    {"messages", DN_A_LIST},
    {"tools", DN_A_LIST},
    {"documents", DN_A_LIST},
    {"add_generation_prompt", DN_A_BOOLEAN},
    {"continue_final_message", DN_A_BOOLEAN},
    {"chat_template", DN_A_STRING},
    {"chat_template_kwargs", DN_AN_OBJECT},
    {"reasoning_effort", DN_A_STRING},
    {0},
};

bool dn_chat_adds_generation_prompt(const json_object *body)
{
    return dn_body_flag(body, "add_generation_prompt",
                        !dn_body_flag(body, "continue_final_message", false));
}

static dunlin_status check_settings(const dn_call *call, dunlin_error *error)
{
    const json_object *body = call->body;
    if (!call->service->settings.trust_request_chat_template &&
        (dn_json_get(body, "chat_template") ||
         dn_json_get(dn_json_get(body, "chat_template_kwargs"), "chat_template")))
        return dn_fail_field(error, "chat_template",
                             "a request may bring its own chat_template only if the server runs "
                             "with --trust-request-chat-template");
    json_object *tools = dn_json_get(body, "tools");
    for (size_t i = 0; i < dn_json_length(tools); i++)
        if (!dn_json_text(dn_json_get(json_object_array_get_idx(tools, i), "function"), "name"))
            return dn_fail_field(error, "tools", "tools[%zu] must have a function with a name", i);
    return DUNLIN_OK;
}

static dunlin_status share(json_object *to, const json_object *from, const char *key,
                           dunlin_error *error)
{
    json_object *member = dn_json_get(from, key);
    return member ? dn_json_set(to, key, json_object_get(member), error) : DUNLIN_OK;
}

/* Fills `chat` with what dunlin_encode_chat takes. */
static dunlin_status describe_chat(const dn_call *call, json_object *chat, dunlin_error *error)
{
    static const char *const passed_on[] = {"messages",
                                            "tools",
                                            "tool_choice",
                                            "reasoning_effort",
                                            "add_special_tokens",
                                            "documents",
                                            "chat_template",
                                            "add_generation_prompt",
                                            "continue_final_message"};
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
    DN_TRY(share(chat, variables, "chat_template", error));
    for (size_t i = 0; i < DN_COUNT(passed_on); i++)
        DN_TRY(share(chat, call->body, passed_on[i], error));
    json_object_object_del(variables, "chat_template");
    return DUNLIN_OK;
}

static dunlin_status encode(const dn_call *call, json_object *chat, size_t max_text_bytes,
                            dunlin_prompt **prompt, dunlin_error *error)
{
    DN_TRY(describe_chat(call, chat, error));
    if (max_text_bytes)
        DN_TRY(dn_json_set(chat, "max_text_bytes", json_object_new_uint64(max_text_bytes), error));
    const char *chat_json = dn_json_dump(chat);
    if (!chat_json)
        return dn_fail_memory(error);
    dunlin_status status = dunlin_encode_chat(call->service->model, chat_json, prompt, error);
    if (status == DUNLIN_OK || strcmp(error->field, "max_text_bytes") != 0)
        return status;
    dunlin_error cause = *error;
    return dn_fail_field(error, "messages",
                         "This model's maximum context length is %zu tokens, but %.200s.",
                         call->service->max_model_len, cause.message);
}

dunlin_status dn_chat_prompt_encode(const dn_call *call, bool must_fit, dunlin_prompt **prompt,
                                    dunlin_error *error)
{
    DN_TRY(check_settings(call, error));
    /* Megabytes of text that cannot fit are refused without the seconds of tokenising them. */
    size_t most = (call->service->max_model_len + 1) * call->service->longest_token_bytes;
    json_object *chat = json_object_new_object();
    dunlin_status status =
        chat ? encode(call, chat, must_fit ? most : 0, prompt, error) : dn_fail_memory(error);
    json_object_put(chat);
    return status;
}
