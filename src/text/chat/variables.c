#include "text/chat/variables.h"

#include <stdlib.h>

static json_object *fill_tool(dn_chat_builder *build, json_object *tool)
{
    json_object *nested = dn_json_get(tool, "function");
    json_object *source = json_object_is_type(nested, json_type_object) ? nested : tool;
    json_object *function = dn_build_check(build, json_object_new_object());
    dn_build_put_members(build, function, source);
    if (!dn_json_get(source, "description"))
        dn_build_put(build, function, "description",
                     dn_build_check(build, json_object_new_string("")));
    if (!dn_json_get(source, "parameters")) {
        json_object *parameters = dn_build_check(build, json_object_new_object());
        dn_build_put(build, parameters, "type",
                     dn_build_check(build, json_object_new_string("object")));
        dn_build_put(build, parameters, "properties",
                     dn_build_check(build, json_object_new_object()));
        dn_build_put(build, function, "parameters", parameters);
    }
    if (source == nested)
        return dn_build_copy_with(build, tool, "function", function);
    json_object *wrapped = dn_build_check(build, json_object_new_object());
    dn_build_put(build, wrapped, "type", dn_build_check(build, json_object_new_string("function")));
    dn_build_put(build, wrapped, "function", function);
    return wrapped;
}

static json_object *list_tools(dn_chat_builder *build)
{
    const dn_chat *chat = build->chat;
    if (!(chat->reshapes & DN_FILL_TOOLS))
        return json_object_get(chat->tools);
    json_object *tools = dn_build_check(build, json_object_new_array());
    for (size_t i = 0; i < chat->origin_count; i++)
        if (chat->origins[i].kind == DN_FROM_TOOL)
            dn_build_append(
                build, tools,
                dn_build_label(build, fill_tool(build, chat->origins[i].values[0]), i, 0));
    return tools;
}

static void put_settings(dn_chat_builder *build, json_object *values)
{
    const dn_chat *chat = build->chat;
    json_object_iter token;
    json_object_object_foreachC(chat->template.special_tokens, token)
    {
        dn_build_put(build, values, token.key,
                     dn_build_check(
                         build, json_object_new_string_len(json_object_get_string(token.val),
                                                           json_object_get_string_len(token.val))));
    }
    const char *effort = chat->reasoning_effort;
    if (effort)
        dn_build_put(build, values, "enable_thinking",
                     dn_build_check(build, json_object_new_boolean(strcmp(effort, "none") != 0)));
    if (chat->variables)
        dn_build_put_members(build, values, chat->variables);
    if (effort)
        dn_build_put(build, values, "reasoning_effort",
                     dn_build_label(build, dn_build_check(build, json_object_new_string(effort)),
                                    DN_DATA_ORIGIN, 0));
    dn_build_put(build, values, "add_generation_prompt",
                 dn_build_check(build, json_object_new_boolean(chat->adds_generation_prompt)));
}

dunlin_status dn_chat_variables_build(const dn_chat *chat, dn_chat_variables *variables,
                                      dunlin_error *error)
{
    *variables = (dn_chat_variables){0};
    dn_chat_builder build = {chat, variables,
                             .marked = chat->continues ? dn_chat_final_text(chat) : NULL};
    json_object *values = variables->values = dn_build_check(&build, json_object_new_object());
    put_settings(&build, values);
    for (size_t i = 0; i < chat->origin_count; i++)
        for (size_t j = 0; j < DN_COUNT(chat->origins[i].values); j++)
            dn_build_label(&build, chat->origins[i].values[j], i, 0);
    build.messages = dn_build_check(&build, json_object_new_array());
    dn_build_messages(&build);
    dn_build_put(&build, values, "messages",
                 dn_build_label(&build, build.messages, DN_DATA_ORIGIN, 0));
    dn_build_put(&build, values, "tools", list_tools(&build));
    dn_build_put(&build, values, "documents",
                 dn_build_label(&build, json_object_get(chat->documents), DN_DATA_ORIGIN, 0));
    dn_buffer_free(&build.text);
    json_object_put(build.parts);
    json_object_put(build.moved);
    return build.failed ? dn_fail_memory(error) : DUNLIN_OK;
}

void dn_chat_variables_free(dn_chat_variables *variables)
{
    json_object_put(variables->values);
    free(variables->labels.slots);
    free(variables->runs.runs);
    free(variables->images);
}

void dn_chat_find_label(const void *variables, const json_object *value, dn_jinja_label *label)
{
    const dn_chat_variables *built = variables;
    const dn_map_entry *entry = dn_map_find(&built->labels, (uintptr_t)value);
    if (entry && entry->second)
        *label = (dn_jinja_label){.runs = built->runs.runs + entry->first,
                                  .run_count = (size_t)entry->second};
    else if (entry)
        *label = (dn_jinja_label){.origin = (uint32_t)entry->first};
}
