#include "text/reply/constraints.h"

#include "text/reply/constraint_parts.h"

#include <ctype.h>
#include <string.h>

#define ANY_TEXT "{\"regex\":\"[\\\\s\\\\S]*\"}"
/* Texts that do not start as bare calls do. */
#define NO_OBJECT "\\s*([^{\\[\\s]|\\[\\s*[^{\\s])[\\s\\S]*"
#define NO_LIST "\\s*[^\\[\\s][\\s\\S]*"

static void add_optional(dn_buffer *out, const char *marker)
{
    dn_buffer_append_text(out, ",{\"optional\":" DN_OPEN_SEQUENCE);
    dn_add_part(out, "marker", marker);
    dn_buffer_append_text(out, "]}}");
}

/* Where only `strict` or allowed_tools asks for a grammar, the model may still forget to close its
 * thought. The parser then checks the calls. A bare one could hide in the text that follows. */
static bool may_leave_thought_open(const dn_reply_rules *rules)
{
    return !rules->must_call && !rules->is_constrained && !rules->format->may_be_bare;
}

static void add_reasoning(const dn_reply_rules *rules, dn_buffer *out)
{
    bool opened = rules->first_part == DN_IN_REASONING;
    if (rules->first_part == DN_IN_CONTENT)
        return;
    dn_buffer_append_text(out, opened ? "," DN_OPEN_SEQUENCE : ",{\"optional\":" DN_OPEN_SEQUENCE);
    if (dn_has_channels(rules->reasoning)) {
        dn_add_part(out, "marker", opened ? "" : DN_HARMONY_CHANNEL "analysis" DN_HARMONY_MESSAGE);
        dn_add_part(out, "without", DN_HARMONY_END);
        dn_add_part(out, "marker", DN_HARMONY_END DN_HARMONY_START "assistant");
    } else {
        dn_add_part(out, "regex", !opened && rules->reasoning->starts_a_line ? "\\n?" : "");
        dn_add_part(out, "marker", opened ? "" : rules->reasoning->begin);
        dn_add_part(out, "without", rules->reasoning->end);
        if (may_leave_thought_open(rules))
            add_optional(out, rules->reasoning->end);
        else
            dn_add_part(out, "marker", rules->reasoning->end);
        dn_add_part(out, "regex", "\\n{0,2}");
    }
    dn_buffer_append_text(out, opened ? "]}" : "]}}");
}

static void add_call(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    const dn_tool_format *format = rules->format;
    bool own_markers = !format->is_list && !format->may_be_bare;
    dn_buffer_append_text(out, DN_OPEN_SEQUENCE);
    dn_add_part(out, "marker", own_markers ? format->begin : "");
    dn_add_part(out, "marker", format->before_name);
    dn_buffer_append_text(out, "," DN_OPEN_CHOICE);
    for (size_t i = 0; i < json_object_array_length(rules->tools); i++) {
        json_object *tool = dn_tool_at(rules->tools, i);
        if (demands.only_tool && tool != demands.only_tool)
            continue;
        dn_buffer_append_text(out, "," DN_OPEN_SEQUENCE);
        dn_add_part(out, "marker", dn_json_text(tool, "name"));
        if (format->numbers_calls)
            dn_add_part(out, "regex", ":\\d{1,4}");
        if (format->writes_id) {
            dn_add_part(out, "marker", format->before_id);
            dn_add_part(out, "regex", "[a-zA-Z0-9]{9}");
        }
        dn_add_part(out, "marker", format->after_name);
        dn_add_arguments(format, tool, rules->must_call || dn_tool_is_strict(tool), out);
        dn_buffer_append_text(out, "]}");
    }
    dn_buffer_append_text(out, "]}");
    dn_add_part(out, "marker", format->after_arguments);
    dn_add_part(out, "marker", own_markers ? format->end : "");
    dn_buffer_append_text(out, "]}");
}

static void add_calls(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    const dn_tool_format *format = rules->format;
    bool several = format->between && !rules->one_call;
    dn_buffer_append_text(out, "," DN_OPEN_SEQUENCE);
    if (rules->reasoning && rules->reasoning->starts_a_line)
        add_optional(out, "\n");
    if (format->may_be_bare)
        add_optional(out, format->begin);
    else
        dn_add_part(out, "marker", format->is_list ? format->begin : format->begin_all);
    dn_add_part(out, "marker", format->is_list ? "[" : "");
    dn_buffer_append_text(out, several ? ",{\"separated\":[" : ",");
    add_call(rules, demands, out);
    if (several) {
        if (strcmp(format->between, "\n") == 0)
            add_optional(out, format->between);
        else
            dn_add_part(out, "marker", format->between);
        dn_buffer_append_text(out, "]}");
    }
    dn_add_part(out, "marker", format->is_list ? "]" : format->end_all);
    if (format->may_be_bare && format->end)
        add_optional(out, format->end);
    dn_buffer_append_text(out, "]}");
}

/* Free text is followed by calls only in formats that mark where those start. */
static void add_answer(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    const dn_tool_format *format = rules->format;
    dn_buffer_append_text(out, "," DN_OPEN_SEQUENCE);
    if (dn_has_channels(rules->reasoning) && rules->first_part != DN_IN_CONTENT)
        dn_add_part(out, "marker", DN_HARMONY_CHANNEL "final" DN_HARMONY_MESSAGE);
    if (demands.answer || !format || format->syntax == DN_CALL_AS_MESSAGE) {
        dn_buffer_printf(out, ",%s", demands.answer ? demands.answer : ANY_TEXT);
    } else if (format->may_be_bare) {
        dn_add_part(out, "regex", format->is_list ? NO_LIST : NO_OBJECT);
    } else {
        dn_add_part(out, "without",
                    isalpha((unsigned char)format->begin[0]) ? format->signature : format->begin);
        dn_buffer_append_text(out, ",{\"optional\":" DN_OPEN_SEQUENCE);
        add_calls(rules, demands, out);
        dn_buffer_append_text(out, "]}}");
    }
    dn_buffer_append_text(out, "]}");
}

static bool has_strict_tool(const dn_reply_rules *rules)
{
    for (size_t i = 0; rules->format && i < json_object_array_length(rules->tools); i++)
        if (dn_tool_is_strict(dn_tool_at(rules->tools, i)))
            return true;
    return false;
}

void dn_write_constraint(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    if (!demands.answer && !rules->must_call && !rules->only_these_tools && !has_strict_tool(rules))
        return;
    dn_buffer_append_text(out, DN_OPEN_SEQUENCE);
    add_reasoning(rules, out);
    dn_buffer_append_text(out, "," DN_OPEN_CHOICE);
    if (rules->format && (rules->must_call || demands.answer || rules->format->may_be_bare ||
                          rules->format->syntax == DN_CALL_AS_MESSAGE))
        add_calls(rules, demands, out);
    if (!rules->must_call)
        add_answer(rules, demands, out);
    dn_buffer_append_text(out, "]}]}");
}
