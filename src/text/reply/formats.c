#include "text/reply/formats.h"

#include "base/words.h"

#include <ctype.h>
#include <string.h>

#define AS_OBJECT(key) .before_name = "{\"name\": \"", .after_name = "\", \"" key "\": "
#define TOOL_CALL_TAGS .begin = "<tool_call>", .end = "</tool_call>", .between = "\n"
#define DEEPSEEK_TAGS                                                                              \
    .begin_all = "<｜tool▁calls▁begin｜>", .begin = "<｜tool▁call▁begin｜>",                       \
    .end = "<｜tool▁call▁end｜>", .end_all = "<｜tool▁calls▁end｜>", .separator = "<｜tool▁sep｜>"
#define MISTRAL_TAGS .begin = "[TOOL_CALLS]", .before_id = "[CALL_ID]", .separator = "[ARGS]"
#define INVOKE_TAGS(mark, all)                                                                     \
    .syntax = DN_CALL_AS_PAIRS, .begin_all = "<" all ">\n", .begin = "<" mark "invoke name=\"",    \
    .after_name = "\">", .end = "</" mark "invoke>", .end_all = "\n</" all ">", .between = "\n"
#define DSML "｜DSML｜"
#define THINK_TAGS .begin = "<think>", .end = "</think>"

/* Templates are tried against these in order. */
static const dn_tool_format FORMATS[] = {
    {"openai", .signature = DN_HARMONY_CHANNEL, .syntax = DN_CALL_AS_MESSAGE,
     .begin = DN_HARMONY_CHANNEL, .before_name = "commentary to=functions.",
     .after_name = " " DN_HARMONY_CONSTRAIN "json" DN_HARMONY_MESSAGE},
    {"qwen3_coder|qwen3_xml", .signature = "<function=", .syntax = DN_CALL_AS_PAIRS, TOOL_CALL_TAGS,
     .before_name = "\n<function=", .after_name = ">", .after_arguments = "</function>\n",
     .pair = {"<parameter=", ">", NULL, "</parameter>", "\n"}},
    {"glm45|glm47", .signature = "<arg_key>", .syntax = DN_CALL_AS_PAIRS, TOOL_CALL_TAGS,
     .pair = {"<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"}},
    {"minimax_m2", .signature = "<minimax:tool_call>", INVOKE_TAGS("", "minimax:tool_call"),
     .pair = {"<parameter name=\"", "\">", NULL, "</parameter>"}},
    {"deepseek_v32", .signature = DSML, INVOKE_TAGS(DSML, DSML "function_calls"),
     .pair = {"<" DSML "parameter name=\"", "\" string=\"true\">", NULL, "</" DSML "parameter>",
              .after_json_key = "\" string=\"false\">"}},
    {"gemma4", .signature = "<|tool_call>", .syntax = DN_CALL_AS_FIELDS, .begin = "<|tool_call>",
     .end = "<tool_call|>", .before_name = "call:", .between = "", .quote = "<|\"|>"},
    {"granite", .signature = "<|tool_call|>", .syntax = DN_CALL_AS_OBJECT, .is_list = true,
     .begin = "<|tool_call|>", AS_OBJECT("arguments"), .after_arguments = "}", .between = ", "},
    {"hermes|granite4", .signature = "<tool_call>", .syntax = DN_CALL_AS_OBJECT, TOOL_CALL_TAGS,
     .before_name = "\n{\"name\": \"",
     .after_name = "\", \"arguments\": ", .after_arguments = "}\n"},
    {"kimi_k2", .signature = "<|tool_calls_section_begin|>", .syntax = DN_CALL_AS_NAME,
     .begin_all = "<|tool_calls_section_begin|>", .begin = "<|tool_call_begin|>",
     .end = "<|tool_call_end|>", .end_all = "<|tool_calls_section_end|>", .numbers_calls = true,
     .before_name = "functions.", .after_name = "<|tool_call_argument_begin|>",
     .separator = "<|tool_call_argument_begin|>", .between = ""},
    {"deepseek_v3", .signature = "function<｜tool▁sep｜>", .mention = "['type'] + '<｜tool▁sep｜>'",
     .syntax = DN_CALL_AS_NAME, DEEPSEEK_TAGS, .before_name = "function<｜tool▁sep｜>",
     .after_name = "\n```json\n", .after_arguments = "\n```", .between = "\n"},
    {"deepseek_v31", .signature = "<｜tool▁sep｜>", .syntax = DN_CALL_AS_NAME, DEEPSEEK_TAGS,
     .after_name = "<｜tool▁sep｜>", .between = ""},
    /* Mistral's are all read alike, but a constraint must ask for the model's own. */
    {"mistral", "call_id", .signature = "[CALL_ID]", .syntax = DN_CALL_AS_NAME, MISTRAL_TAGS,
     .writes_id = true, .after_name = "[ARGS]", .between = ""},
    {"mistral", "args", .signature = "[ARGS]", .syntax = DN_CALL_AS_NAME, MISTRAL_TAGS,
     .after_name = "[ARGS]", .between = ""},
    {"mistral", .signature = "[TOOL_CALLS]", .syntax = DN_CALL_AS_NAME, MISTRAL_TAGS,
     .is_list = true, AS_OBJECT("arguments"), .after_arguments = "}", .between = ", "},
    {"phi4_mini_json", .signature = "functools[", .syntax = DN_CALL_AS_OBJECT, .is_list = true,
     .begin = "functools", AS_OBJECT("arguments"), .after_arguments = "}", .between = ", "},
    {"llama3_json|llama4_json", .mention = "ipython", .syntax = DN_CALL_AS_OBJECT,
     .may_be_bare = true, .begin = "<|python_tag|>", AS_OBJECT("parameters"),
     .after_arguments = "}", .between = "; "},
    {"pythonic|llama4_pythonic", .mention = "<|python_start|>", .syntax = DN_CALL_AS_PYTHON,
     .may_be_bare = true, .is_list = true, .begin = "<|python_start|>", .end = "<|python_end|>",
     .after_name = "(", .after_arguments = ")", .between = ", "},
};

static const dn_reasoning_format REASONINGS[] = {
    {"openai_gptoss", .begin = NULL},
    {"qwen3|deepseek_v3", THINK_TAGS},
    {"glm45|glm47", THINK_TAGS, .starts_a_line = true},
    {"deepseek_r1|kimi_k2|minimax_m2", THINK_TAGS, .thinks_at_once = true},
    {"mistral", .begin = "[THINK]", .end = "[/THINK]"},
    {"gemma4", .begin = "<|channel>thought", .end = "<channel|>"},
};

const dn_tool_format *dn_tool_format_at(size_t index)
{
    return index < DN_COUNT(FORMATS) ? &FORMATS[index] : NULL;
}

const dn_tool_format *dn_tool_format_named(const char *name, const char *variant)
{
    for (const dn_tool_format *row = FORMATS; name && row < FORMATS + DN_COUNT(FORMATS); row++)
        if (dn_among(row->names, name) &&
            (!row->variant || (variant && strcmp(row->variant, variant) == 0)))
            return row;
    return NULL;
}

const dn_reasoning_format *dn_reasoning_named(const char *name)
{
    for (size_t i = 0; name && i < DN_COUNT(REASONINGS); i++)
        if (dn_among(REASONINGS[i].names, name))
            return &REASONINGS[i];
    return NULL;
}

const dn_reasoning_format *dn_reasoning_of_template(const char *source)
{
    bool has_tags = strstr(source, "<think>") || strstr(source, "</think>");
    return dn_reasoning_named(strstr(source, DN_HARMONY_CHANNEL)        ? "openai_gptoss"
                              : strstr(source, "[THINK]")               ? "mistral"
                              : strstr(source, "<channel|>")            ? "gemma4"
                              : has_tags && strstr(source, "<arg_key>") ? "glm45"
                              : has_tags                                ? "qwen3"
                                                                        : NULL);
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
    return !text                                 ? DN_IN_OPENING
           : after_last(start, text, "analysis") ? DN_IN_REASONING
                                                 : DN_IN_CONTENT;
}

dn_reply_part dn_first_reply_part(const dn_reasoning_format *reasoning, const char *prompt,
                                  size_t length)
{
    const char *end = prompt + length;
    if (dn_has_channels(reasoning))
        return open_channel(prompt, end);
    while (end > prompt && isspace((unsigned char)end[-1]))
        end--;
    if (!reasoning || after_last(prompt, end, reasoning->end) == end)
        return DN_IN_CONTENT;
    return reasoning->thinks_at_once || after_last(prompt, end, reasoning->begin) == end
               ? DN_IN_REASONING
               : DN_IN_OPENING;
}

dn_reply_part dn_continued_part(const dn_reasoning_format *reasoning, const char *begun)
{
    dn_reply_cursor in = {begun, strlen(begun), .progress = DN_FINISHED};
    return dn_take(&in, reasoning->begin) && !strstr(begun, reasoning->end) ? DN_IN_REASONING
                                                                            : DN_IN_CONTENT;
}

void dn_append_markers(const dn_reply_rules *rules, dn_buffer *out)
{
    if (dn_has_channels(rules->reasoning))
        dn_buffer_append_text(
            out, DN_HARMONY_START DN_HARMONY_CHANNEL DN_HARMONY_CONSTRAIN DN_HARMONY_MESSAGE
                     DN_HARMONY_END DN_HARMONY_CALL DN_HARMONY_RETURN);
    else if (rules->reasoning)
        dn_buffer_printf(out, "%s%s", rules->reasoning->begin, rules->reasoning->end);
    const dn_tool_format *format = rules->format;
    if (!format)
        return;
    const dn_pair_tags *pair = &format->pair;
    const char *markers[] = {format->begin_all, format->begin,       format->end,
                             format->end_all,   format->before_name, format->after_arguments,
                             format->before_id, format->separator,   pair->before_key,
                             pair->after_key,   pair->before_value,  pair->after_value,
                             format->quote};
    for (size_t i = 0; i < DN_COUNT(markers); i++)
        dn_buffer_append_text(out, markers[i] ? markers[i] : "");
}
