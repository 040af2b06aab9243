#include "text/reply/formats.h"

#include "base/words.h"

#include <ctype.h>
#include <string.h>

#define AS_OBJECT(key) .before_name = "{\"name\": \"", .after_name = "\", \"" key "\": "
/* Qwen3-Coder's own syntax has no quoting, so a grammar makes it write JSON too. */
#define TOOL_CALL_TAGS                                                                             \
    .begin = "<tool_call>", .end = "</tool_call>", .before_name = "\n{\"name\": \"",               \
    .after_name = "\", \"arguments\": ", .after_arguments = "}\n", .between = "\n"
#define DEEPSEEK_TAGS                                                                              \
    .begin_all = "<｜tool▁calls▁begin｜>", .begin = "<｜tool▁call▁begin｜>",                       \
    .end = "<｜tool▁call▁end｜>", .end_all = "<｜tool▁calls▁end｜>"

/* The first whose signature a template has is its format. */
static const dn_tool_format FORMATS[] = {
    {"openai", DN_HARMONY_CHANNEL, DN_CALL_AS_MESSAGE, .begin = DN_HARMONY_CHANNEL,
     .before_name = "commentary to=functions.",
     .after_name = " " DN_HARMONY_CONSTRAIN "json" DN_HARMONY_MESSAGE},
    {"qwen3_coder|qwen3_xml", "<function=", DN_CALL_AS_PARAMETERS, TOOL_CALL_TAGS},
    {"hermes", "<tool_call>", DN_CALL_AS_OBJECT, TOOL_CALL_TAGS},
    {"kimi_k2", "<|tool_calls_section_begin|>", DN_CALL_AS_NAME,
     .begin_all = "<|tool_calls_section_begin|>", .begin = "<|tool_call_begin|>",
     .end = "<|tool_call_end|>", .end_all = "<|tool_calls_section_end|>", .numbers_calls = true,
     .before_name = "functions.", .after_name = "<|tool_call_argument_begin|>", .between = ""},
    {"deepseek_v3", "['type'] + '<｜tool▁sep｜>'", DN_CALL_AS_NAME, DEEPSEEK_TAGS,
     .before_name = "function<｜tool▁sep｜>", .after_name = "\n```json\n",
     .after_arguments = "\n```", .between = "\n"},
    {"deepseek_v31", "<｜tool▁sep｜>", DN_CALL_AS_NAME, DEEPSEEK_TAGS, .before_name = "",
     .after_name = "<｜tool▁sep｜>", .between = ""},
    {"mistral", "[TOOL_CALLS]", DN_CALL_AS_OBJECT, .begin = "[TOOL_CALLS]", AS_OBJECT("arguments"),
     .after_arguments = "}", .between = ", "},
    {"llama3_json|llama4_json", "ipython", DN_CALL_AS_OBJECT, .begin = "<|python_tag|>",
     .may_be_bare = true, AS_OBJECT("parameters"), .after_arguments = "}", .between = "; "},
};

const dn_tool_format *dn_tool_format_named(const char *name)
{
    for (size_t i = 0; name && i < DN_COUNT(FORMATS); i++)
        if (dn_among(FORMATS[i].names, name))
            return &FORMATS[i];
    return NULL;
}

const dn_tool_format *dn_tool_format_of_template(const char *source)
{
    for (size_t i = 0; i < DN_COUNT(FORMATS); i++)
        if (strstr(source, FORMATS[i].signature))
            return &FORMATS[i];
    return NULL;
}

dn_reasoning_style dn_reasoning_named(const char *name)
{
    return !name                                 ? DN_NO_REASONING
           : dn_among("qwen3|deepseek_v3", name) ? DN_THINK_TAGS
           : dn_among("deepseek_r1", name)       ? DN_THINKS_AT_ONCE
           : dn_among("openai_gptoss", name)     ? DN_CHANNELS
                                                 : DN_NO_REASONING;
}

const char *dn_reasoning_of_template(const char *source)
{
    return strstr(source, DN_HARMONY_CHANNEL)                         ? "openai_gptoss"
           : strstr(source, DN_THINK) || strstr(source, DN_END_THINK) ? "qwen3"
                                                                      : NULL;
}

/* Just after its last occurrence, or NULL. */
static const char *after_last(const char *text, const char *end, const char *marker)
{
    size_t length = strlen(marker);
    for (; (size_t)(end - text) >= length; end--)
        if (memcmp(end - length, marker, length) == 0)
            return end;
    return NULL;
}

static dn_reply_part open_channel(const char *prompt, const char *end)
{
    const char *start = after_last(prompt, end, DN_HARMONY_START);
    const char *text = start ? after_last(start, end, DN_HARMONY_MESSAGE) : NULL;
    return !text                                 ? DN_IN_HEADER
           : after_last(start, text, "analysis") ? DN_IN_REASONING
                                                 : DN_IN_CONTENT;
}

dn_reply_part dn_first_reply_part(dn_reasoning_style reasoning, const char *prompt, size_t length)
{
    const char *end = prompt + length;
    if (reasoning == DN_CHANNELS)
        return open_channel(prompt, end);
    while (end > prompt && isspace((unsigned char)end[-1]))
        end--;
    if (reasoning == DN_NO_REASONING || after_last(prompt, end, DN_END_THINK) == end)
        return DN_IN_CONTENT;
    return reasoning == DN_THINKS_AT_ONCE || after_last(prompt, end, DN_THINK) == end
               ? DN_IN_REASONING
               : DN_IN_OPENING;
}

void dn_append_markers(const dn_reply_rules *rules, dn_buffer *out)
{
    if (rules->reasoning == DN_CHANNELS)
        dn_buffer_append_text(
            out, DN_HARMONY_START DN_HARMONY_CHANNEL DN_HARMONY_CONSTRAIN DN_HARMONY_MESSAGE
                     DN_HARMONY_END DN_HARMONY_CALL DN_HARMONY_RETURN);
    else if (rules->reasoning != DN_NO_REASONING)
        dn_buffer_append_text(out, DN_THINK DN_END_THINK);
    const dn_tool_format *format = rules->format;
    if (!format)
        return;
    const char *markers[] = {format->begin_all, format->begin,       format->end,
                             format->end_all,   format->before_name, format->after_name};
    for (size_t i = 0; i < DN_COUNT(markers); i++)
        dn_buffer_append_text(out, markers[i] ? markers[i] : "");
}

json_object *dn_find_tool(const json_object *tools, const char *name, size_t length)
{
    for (size_t i = 0; i < dn_json_length(tools); i++) {
        json_object *function = dn_json_get(json_object_array_get_idx(tools, i), "function");
        const char *own = dn_json_text(function, "name");
        if (own && strlen(own) == length && memcmp(own, name, length) == 0)
            return function;
    }
    return NULL;
}
