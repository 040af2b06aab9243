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

/* The renderer parses the arguments of past tool calls, which are JSON inside strings. */
static dunlin_status survey_arguments(const json_object *messages, dunlin_error *error)
{
    dn_json_reader reader = dn_body_reader();
    for (size_t i = 0; i < dn_json_length(messages); i++) {
        json_object *calls = dn_json_get(json_object_array_get_idx(messages, i), "tool_calls");
        if (!json_object_is_type(calls, json_type_array))
            continue;
        for (size_t j = 0; j < json_object_array_length(calls); j++) {
            json_object *call = json_object_array_get_idx(calls, j);
            json_object *function = dn_json_get(call, "function");
            json_object *arguments = dn_json_get(function ? function : call, "arguments");
            json_object *parsed;
            dunlin_status status = dn_json_read(
                &reader, json_object_get_string(arguments), dn_body_text_length(arguments),
                "the text of the tool calls' arguments", &parsed, error);
            json_object_put(parsed);
            if (reader.past_limit || status == DUNLIN_ERROR_MEMORY)
                return status;
        }
    }
    return DUNLIN_OK;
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

/* Lays the request's variables for the template over the operator's. */
static dunlin_status add_variables(json_object *variables, const json_object *body,
                                   dunlin_error *error)
{
    const char *effort = dn_json_text(body, "reasoning_effort");
    if (effort)
        DN_TRY(dn_json_set(variables, "enable_thinking",
                           json_object_new_boolean(strcmp(effort, "none") != 0), error));
    DN_TRY(dn_json_merge(variables, dn_json_get(body, "chat_template_kwargs"), error));
    return share(variables, body, "reasoning_effort", error);
}

/* Fills `chat` with what dunlin_render_chat takes. */
static dunlin_status describe_chat(const dn_call *call, json_object *chat, dunlin_error *error)
{
    static const char *const passed_on[] = {"messages",
                                            "tools",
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
    DN_TRY(add_variables(variables, call->body, error));
    DN_TRY(share(chat, variables, "chat_template", error));
    for (size_t i = 0; i < DN_COUNT(passed_on); i++)
        DN_TRY(share(chat, call->body, passed_on[i], error));
    json_object_object_del(variables, "chat_template");
    return DUNLIN_OK;
}

dunlin_status dn_chat_prompt_render(const dn_call *call, bool with_tools, char **text,
                                    size_t *length, dunlin_error *error)
{
    DN_TRY(check_settings(call, error));
    DN_TRY(survey_arguments(dn_json_get(call->body, "messages"), error));
    json_object *chat = json_object_new_object();
    dunlin_status status = chat ? describe_chat(call, chat, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK) {
        if (!with_tools)
            json_object_object_del(chat, "tools");
        const char *chat_json = dn_json_dump(chat);
        status = chat_json
                     ? dunlin_render_chat(call->service->model, chat_json, text, length, error)
                     : dn_fail_memory(error);
    }
    json_object_put(chat);
    return status;
}
