#include "text/reply/tool_choice.h"

#include "base/words.h"

enum { MAX_TOOLS = 4096 };
static const char CHOICE[] = "tool_choice";

static dunlin_status check_tools(json_object *tools, dunlin_error *error)
{
    size_t count = dn_json_length(tools);
    if (count > MAX_TOOLS)
        return dn_fail_field(error, "tools", "tools may have at most %d entries", MAX_TOOLS);
    for (size_t i = 0; i < count; i++) {
        json_object *function = dn_tool_at(tools, i);
        json_object *name = dn_json_get(function, "name"),
                    *parameters = dn_json_get(function, "parameters");
        if (!dn_is_tool_name(json_object_get_string(name),
                             (size_t)json_object_get_string_len(name)))
            return dn_fail_field(
                error, "tools",
                "tools[%zu].function.name must be 1 to 256 letters, digits or _ - . / :", i);
        if (parameters && !json_object_is_type(parameters, json_type_object))
            return dn_fail_field(error, "tools", "tools[%zu].function.parameters must be an object",
                                 i);
    }
    return DUNLIN_OK;
}

/* `unlisted` has all the tools by name, and loses each that is added to `listed`. */
static dunlin_status list_allowed(json_object *entries, json_object *unlisted, json_object *listed,
                                  dunlin_error *error)
{
    for (size_t i = 0; i < dn_json_length(entries); i++) {
        const char *name = dn_json_text(dn_tool_at(entries, i), "name");
        json_object *tool;
        if (!name || !json_object_object_get_ex(unlisted, name, &tool))
            return dn_fail_field(
                error, CHOICE, "%s allows %.80s, which is not a function among the tools", CHOICE,
                name ? name : dn_json_shown(json_object_array_get_idx(entries, i)));
        if (tool && json_object_array_add(listed, json_object_get(tool)) != 0) {
            json_object_put(tool);
            return dn_fail_memory(error);
        }
        if (json_object_object_add(unlisted, name, NULL) != 0)
            return dn_fail_memory(error);
    }
    return DUNLIN_OK;
}

/* The prompt keeps all tools, so that its cached prefix outlasts a change of the allowed ones. */
static dunlin_status read_allowed(json_object *allowed, bool *may_call, dn_reply_rules *rules,
                                  dunlin_error *error)
{
    const char *mode = dn_json_text(allowed, "mode");
    json_object *entries = dn_json_get(allowed, "tools");
    rules->must_call = mode && strcmp(mode, "required") == 0;
    *may_call = rules->only_these_tools = dn_json_length(entries) > 0;
    if (!mode || !dn_among("auto|required", mode) ||
        !json_object_is_type(entries, json_type_array) || (rules->must_call && !*may_call))
        return dn_fail_field(error, CHOICE,
                             "%s's allowed_tools must have the mode auto or required, and a list "
                             "of tools, which only under auto may be empty",
                             CHOICE);
    json_object *listed = json_object_new_array();
    DN_TRY(dn_json_set(allowed, "definitions", listed, error));
    json_object *by_name = json_object_new_object();
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; i < dn_json_length(rules->tools) && status == DUNLIN_OK; i++)
        status = dn_json_set(by_name, dn_json_text(dn_tool_at(rules->tools, i), "name"),
                             json_object_get(json_object_array_get_idx(rules->tools, i)), error);
    if (status == DUNLIN_OK)
        status = list_allowed(entries, by_name, listed, error);
    json_object_put(by_name);
    rules->tools = listed;
    return status;
}

dunlin_status dn_read_tool_choice(const json_object *chat, bool *may_call, dn_reply_rules *rules,
                                  json_object **only_tool, dunlin_error *error)
{
    json_object *tools = rules->tools = dn_json_get(chat, "tools");
    json_object *choice = dn_json_get(chat, CHOICE);
    const char *word = choice ? dn_json_text(chat, CHOICE) : "auto";
    DN_TRY(check_tools(tools, error));
    if (word && dn_among("auto|none", word)) {
        *may_call = dn_json_length(tools) > 0 && strcmp(word, "auto") == 0;
        return DUNLIN_OK;
    }
    if (dn_json_length(tools) == 0)
        return dn_fail_field(error, CHOICE, "tool_choice needs tools");
    if (dn_json_get(choice, "allowed_tools"))
        return read_allowed(dn_json_get(choice, "allowed_tools"), may_call, rules, error);
    const char *name = dn_json_text(dn_json_get(choice, "function"), "name");
    *only_tool = name ? dn_find_tool(tools, name, strlen(name)) : NULL;
    *may_call = rules->must_call = *only_tool || (word && strcmp(word, "required") == 0);
    if (*may_call)
        return DUNLIN_OK;
    return dn_fail_field(error, CHOICE,
                         "tool_choice must be auto, none, required, allowed_tools, or a function "
                         "that is among the tools");
}
