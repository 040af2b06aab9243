/* Reads a "template", a "prompt", "tools" and the reply's "text" on each line, and answers with its
 * parts. It aborts unless pieces of every size, and two cut at every byte, give the same parts. */
#include "text/reply/parser.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_member(dn_buffer *out, const char *before, const char *text)
{
    dn_buffer_append_text(out, before);
    dn_json_append_string(out, text ? text : "");
}

static char *parse(const dn_reply_rules *rules, const char *text, size_t first, size_t later)
{
    dn_reply_parser parser = dn_reply_parser_start(rules);
    for (size_t at = 0, size = first, length = strlen(text); at < length; at += size, size = later)
        dn_reply_parser_push(&parser, text + at, size < length - at ? size : length - at);
    dn_reply_parser_finish(&parser, false);
    dn_buffer out = {0};
    add_member(&out, "{\"reasoning\":", parser.reasoning.data);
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

static void answer(json_object *asked)
{
    const char *source = dn_json_text(asked, "template"), *prompt = dn_json_text(asked, "prompt");
    const char *text = dn_json_text(asked, "text");
    dn_reply_rules rules = {.reasoning = dn_reasoning_named(dn_reasoning_of_template(source)),
                            .format = dn_tool_format_of_template(source),
                            .tools = dn_json_get(asked, "tools")};
    rules.first_part = dn_first_reply_part(rules.reasoning, prompt, strlen(prompt));
    size_t length = strlen(text);
    char *whole = parse(&rules, text, length, length);
    for (size_t i = 2; i < 2 * length; i++) {
        char *pieces = parse(&rules, text, i / 2, i % 2 ? i / 2 : length);
        assert(strcmp(pieces, whole) == 0);
        free(pieces);
    }
    for (const char *at = whole; *at; at++)
        putchar(*at == '\n' ? ' ' : *at);
    putchar('\n');
    free(whole);
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *asked;
        if (dn_json_parse(line, (size_t)length, "the line", &asked, NULL) == DUNLIN_OK)
            answer(asked);
        json_object_put(asked);
    }
    free(line);
    return 0;
}
