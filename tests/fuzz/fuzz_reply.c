/* Parses the input as a model's reply, in the format that its first two bytes pick. The parts must
 * not depend on how the text was cut, and each call's arguments must be a JSON object. */
#include "base/utf8.h"
#include "fuzz.h"
#include "grammar/schema/schema.h"
#include "text/reply/parser.h"

#include <string.h>

static const char TOOLS[] =
    "{\"tools\": [{\"function\": {\"name\": \"tide\", \"parameters\": {\"properties\": {"
    "\"text\": {\"type\": \"string\"}, \"count\": {\"type\": \"integer\"}}}}},"
    "{\"function\": {\"name\": \"time\", \"strict\": true, \"parameters\": {\"properties\": {"
    "\"count\": {\"type\": \"integer\"}}}}}]}";

static void append_part(dn_buffer *parts, const char *text, size_t length)
{
    dn_buffer_printf(parts, "%zu:", length);
    dn_buffer_append(parts, text, length);
}

static dn_buffer parse(const dn_reply_rules *rules, const char *text, size_t length, size_t piece)
{
    dn_reply_parser parser = dn_reply_parser_start(rules);
    for (size_t at = 0; at < length; at += piece)
        dn_reply_parser_push(&parser, text + at, piece < length - at ? piece : length - at);
    dn_reply_parser_finish(&parser, length % 2);
    dn_buffer parts = {0};
    append_part(&parts, parser.reasoning.data, parser.reasoning.length);
    append_part(&parts, parser.content.data, parser.content.length);
    for (size_t i = 0; i < parser.calls.count; i++) {
        const dn_tool_call *call = &parser.calls.items[i];
        size_t size = strlen(call->arguments);
        json_object *arguments;
        require(dn_is_tool_name(call->name, strlen(call->name)));
        require(dn_json_parse(call->arguments, size, "a call", &arguments, NULL) == DUNLIN_OK);
        json_object_put(arguments);
        append_part(&parts, call->name, strlen(call->name));
        append_part(&parts, call->arguments, size);
    }
    dn_reply_parser_free(&parser);
    return parts;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static json_object *request;
    if (!request)
        require(dn_json_parse(TOOLS, strlen(TOOLS), "the tools", &request, NULL) == DUNLIN_OK);
    if (size < 2)
        return 0;
    const dn_tool_format *format = dn_tool_format_at(data[0] % 16);
    const char *reasoning = !format || format->syntax == DN_CALL_AS_MESSAGE ? "openai_gptoss"
                            : format->before_id                             ? "mistral"
                                                                            : "qwen3";
    dn_reply_rules rules = {.reasoning = dn_reasoning_named(reasoning),
                            .first_part = data[1] & 1 ? DN_IN_REASONING : DN_IN_OPENING,
                            .format = format,
                            .tools = dn_json_get(request, "tools"),
                            .one_call = data[1] & 2,
                            .must_call = format && data[1] & 4,
                            .is_constrained = data[1] & 8,
                            .check_arguments = dn_schema_check};
    const char *text = (const char *)data + 2;
    size_t length = dn_utf8_valid_length(text, size - 2);

    dn_buffer whole = parse(&rules, text, length, length);
    for (size_t piece = 1; piece <= 5; piece += 4) {
        dn_buffer cut = parse(&rules, text, length, piece);
        require(cut.length == whole.length && memcmp(cut.data, whole.data, cut.length) == 0);
        dn_buffer_free(&cut);
    }
    dn_buffer_free(&whole);
    return 0;
}
