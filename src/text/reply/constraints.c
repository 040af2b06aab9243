#include "text/reply/constraints.h"

#include <string.h>

#define ANY_TEXT "{\"regex\":\"[\\\\s\\\\S]*\"}"
#define NO_OBJECT "{\"regex\":\"\\\\s*[^{\\\\s][\\\\s\\\\S]*\"}"
#define BLANK_LINES "{\"regex\":\"\\\\n{0,2}\"}"

/* Lists start with this, so that every later part can start with a comma. */
#define OPEN_SEQUENCE "{\"sequence\":[{\"marker\":\"\"}"
#define OPEN_CHOICE "{\"any_of\":[{\"any_of\":[]}"

static void add_part(dn_buffer *out, const char *kind, const char *text)
{
    dn_buffer_printf(out, ",{\"%s\":", kind);
    dn_json_append_string(out, text ? text : "");
    dn_buffer_append_byte(out, '}');
}

static void add_text_through(dn_buffer *out, const char *end)
{
    add_part(out, "without", end);
    add_part(out, "marker", end);
}

static void add_reasoning(const dn_reply_rules *rules, dn_buffer *out)
{
    bool opened = rules->first_part == DN_IN_REASONING;
    if (rules->first_part == DN_IN_CONTENT)
        return;
    dn_buffer_append_text(out, opened ? "," OPEN_SEQUENCE : ",{\"optional\":" OPEN_SEQUENCE);
    if (rules->reasoning == DN_CHANNELS) {
        add_part(out, "marker", opened ? "" : DN_HARMONY_CHANNEL "analysis" DN_HARMONY_MESSAGE);
        add_text_through(out, DN_HARMONY_END);
        add_part(out, "marker", DN_HARMONY_START "assistant");
    } else {
        add_part(out, "marker", opened ? "" : DN_THINK);
        add_text_through(out, DN_END_THINK);
        dn_buffer_append_text(out, "," BLANK_LINES);
    }
    dn_buffer_append_text(out, opened ? "]}" : "]}}");
}

static bool is_strict(json_object *function)
{
    return json_object_get_boolean(dn_json_get(function, "strict"));
}

/* Arguments are an object, whatever the schema leaves open. References keep their meaning, since
 * the type is added to a copy of the schema itself. */
static void add_arguments(json_object *function, bool enforced, dn_buffer *out)
{
    json_object *parameters = dn_json_get(function, "parameters");
    const char *schema = !enforced    ? "{}"
                         : parameters ? dn_json_dump(parameters)
                                      : "{\"additionalProperties\":false}";
    bool untyped = schema && schema[0] == '{' && !(enforced && dn_json_get(parameters, "type"));
    out->failed |= !schema;
    dn_buffer_printf(out, ",{\"json\":%s%s%s}", untyped ? "{\"type\":\"object\"" : "",
                     untyped && schema[1] != '}' ? "," : "", schema ? schema + untyped : "");
}

static void add_call(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    const dn_tool_format *format = rules->format;
    bool own_markers = format->end || format->syntax == DN_CALL_AS_MESSAGE;
    dn_buffer_append_text(out, OPEN_SEQUENCE);
    add_part(out, "marker", own_markers ? format->begin : "");
    add_part(out, "marker", format->before_name);
    dn_buffer_append_text(out, "," OPEN_CHOICE);
    for (size_t i = 0; i < json_object_array_length(rules->tools); i++) {
        json_object *function = dn_json_get(json_object_array_get_idx(rules->tools, i), "function");
        if (demands.only_tool && function != demands.only_tool)
            continue;
        dn_buffer_append_text(out, "," OPEN_SEQUENCE);
        add_part(out, "marker", dn_json_text(function, "name"));
        add_part(out, "regex", format->numbers_calls ? ":\\d{1,4}" : "");
        add_part(out, "marker", format->after_name);
        add_arguments(function, demands.must_call || is_strict(function), out);
        dn_buffer_append_text(out, "]}");
    }
    dn_buffer_append_text(out, "]}");
    add_part(out, "marker", format->after_arguments);
    add_part(out, "marker", format->end);
    dn_buffer_append_text(out, "]}");
}

static void add_calls(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    const dn_tool_format *format = rules->format;
    bool is_list = !format->end && !format->may_be_bare && format->syntax == DN_CALL_AS_OBJECT;
    bool several = format->between && !rules->one_call;
    dn_buffer_append_text(out, "," OPEN_SEQUENCE);
    add_part(out, "marker", is_list ? format->begin : format->begin_all);
    if (format->may_be_bare)
        dn_buffer_printf(out, ",{\"optional\":{\"marker\":\"%s\"}}", format->begin);
    add_part(out, "marker", is_list ? "[" : "");
    dn_buffer_append_text(out, several ? ",{\"separated\":[" : ",");
    add_call(rules, demands, out);
    if (several) {
        add_part(out, "marker", format->between);
        dn_buffer_append_text(out, "]}");
    }
    add_part(out, "marker", is_list ? "]" : format->end_all);
    dn_buffer_append_text(out, "]}");
}

/* Free text is followed by calls only in formats that mark where those start. */
static void add_answer(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    const dn_tool_format *format = rules->format;
    dn_buffer_append_text(out, "," OPEN_SEQUENCE);
    if (rules->reasoning == DN_CHANNELS && rules->first_part != DN_IN_CONTENT)
        add_part(out, "marker", DN_HARMONY_CHANNEL "final" DN_HARMONY_MESSAGE);
    if (demands.answer || !format) {
        dn_buffer_printf(out, ",%s", demands.answer ? demands.answer : ANY_TEXT);
    } else if (format->may_be_bare || format->syntax == DN_CALL_AS_MESSAGE) {
        dn_buffer_printf(out, ",%s", format->may_be_bare ? NO_OBJECT : ANY_TEXT);
    } else {
        add_part(out, "without", format->begin);
        dn_buffer_append_text(out, ",{\"optional\":" OPEN_SEQUENCE);
        add_calls(rules, demands, out);
        dn_buffer_append_text(out, "]}}");
    }
    dn_buffer_append_text(out, "]}");
}

static bool has_strict_tool(const dn_reply_rules *rules)
{
    for (size_t i = 0; rules->format && i < json_object_array_length(rules->tools); i++)
        if (is_strict(dn_json_get(json_object_array_get_idx(rules->tools, i), "function")))
            return true;
    return false;
}

void dn_write_constraint(const dn_reply_rules *rules, dn_reply_demands demands, dn_buffer *out)
{
    if (!demands.answer && !demands.must_call && !has_strict_tool(rules))
        return;
    dn_buffer_append_text(out, OPEN_SEQUENCE);
    add_reasoning(rules, out);
    dn_buffer_append_text(out, "," OPEN_CHOICE);
    if (rules->format && (demands.must_call || demands.answer || rules->format->may_be_bare ||
                          rules->format->syntax == DN_CALL_AS_MESSAGE))
        add_calls(rules, demands, out);
    if (!demands.must_call)
        add_answer(rules, demands, out);
    dn_buffer_append_text(out, "]}]}");
}
