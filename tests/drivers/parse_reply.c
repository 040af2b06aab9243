/* Usage: parse_reply EMPTY_FOLDER
 *
 * Reads a "template", a "prompt", "tools" and the reply's "text" on each line, and answers with the
 * format and the parts. "cut", "one_call" and "constrained" may be true. It aborts unless pieces
 * of every size, and two cut at every byte, give the same parts; a long text is only cut into
 * single bytes. */
#include "grammar/schema/schema.h"
#include "text/chat_template.h"
#include "text/reply/parser.h"
#include "text/reply/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONG_TEXT = 2000 };

static void add_member(dn_buffer *out, const char *before, const char *text)
{
    dn_buffer_append_text(out, before);
    dn_json_append_string(out, text ? text : "");
}

static char *parse(const dn_reply_rules *rules, const char *text, bool is_cut, size_t first,
                   size_t later)
{
    dn_reply_parser parser = dn_reply_parser_start(rules);
    for (size_t at = 0, size = first, length = strlen(text); at < length; at += size, size = later)
        dn_reply_parser_push(&parser, text + at, size < length - at ? size : length - at);
    dn_reply_parser_finish(&parser, is_cut);
    dn_buffer out = {0};
    add_member(&out, "\"reasoning\":", parser.reasoning.data);
    add_member(&out, ",\"content\":", parser.content.data);
    dn_buffer_append_text(&out, ",\"calls\":[");
    for (size_t i = 0; i < parser.calls.count; i++) {
        add_member(&out, i ? ",[" : "[", parser.calls.items[i].name);
        dn_buffer_printf(&out, ",%s]", parser.calls.items[i].arguments);
    }
    dn_buffer_append_text(&out, "]}");
    dn_reply_parser_free(&parser);
    return dn_buffer_take(&out);
}

static dunlin_status render(const void *chat_template, json_object *chat, dn_buffer *prompt)
{
    dunlin_error error;
    return dn_chat_template_render(chat_template, chat, prompt, &error);
}

static const dn_tool_format *format_of(const char *folder, const char *source)
{
    dn_chat_template *chat_template;
    const dn_tool_format *format;
    if (dn_chat_template_load(folder, source, &chat_template, NULL) != DUNLIN_OK ||
        dn_probe_tool_format(render, chat_template, source, &format, NULL) != DUNLIN_OK)
        abort();
    dn_chat_template_free(chat_template);
    return format;
}

static void answer(const char *folder, json_object *asked)
{
    const char *source = dn_json_text(asked, "template"), *prompt = dn_json_text(asked, "prompt");
    const char *text = dn_json_text(asked, "text");
    bool is_cut = json_object_get_boolean(dn_json_get(asked, "cut"));
    dn_reply_rules rules = {.reasoning = dn_reasoning_of_template(source),
                            .format = format_of(folder, source),
                            .tools = dn_json_get(asked, "tools"),
                            .one_call = json_object_get_boolean(dn_json_get(asked, "one_call")),
                            .is_constrained = dn_json_get(asked, "constrained") != NULL,
                            .check_arguments = dn_schema_check};
    rules.first_part = dn_first_reply_part(rules.reasoning, prompt, strlen(prompt));
    size_t length = strlen(text);
    char *whole = parse(&rules, text, is_cut, length, length);
    for (size_t i = length > LONG_TEXT ? 3 : 2; i < (length > LONG_TEXT ? 4 : 2 * length); i++) {
        char *pieces = parse(&rules, text, is_cut, i / 2, i % 2 ? i / 2 : length);
        if (strcmp(pieces, whole) != 0)
            abort();
        free(pieces);
    }
    const char *names = rules.format ? rules.format->names : "";
    const char *variant = rules.format ? rules.format->variant : NULL;
    printf("{\"format\":\"%.*s%s%s\",", (int)strcspn(names, "|"), names, variant ? " " : "",
           variant ? variant : "");
    for (const char *at = whole; *at; at++)
        putchar(*at == '\n' ? ' ' : *at);
    putchar('\n');
    free(whole);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *asked;
        if (dn_json_parse(line, (size_t)length, "the line", &asked, NULL) == DUNLIN_OK)
            answer(argv[1], asked);
        json_object_put(asked);
    }
    free(line);
    return 0;
}
