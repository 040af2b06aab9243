#include "text/reply/parser.h"

#include "text/reply/markup.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Each attempt at a call reads it from its start, so the next waits until it has grown by a
 * sixteenth. Attempts that fail may read the reply so many times over; past that, what they have
 * seen is text. Short looks ahead are free. */
enum { GROWTH = 16, MOST_REREADS = 64, SHORT_LOOK = 1024 };

dn_reply_parser dn_reply_parser_start(const dn_reply_rules *rules)
{
    return (dn_reply_parser){
        .rules = rules, .part = rules->first_part, .trims = rules->first_part == DN_IN_REASONING};
}

void dn_reply_parser_free(dn_reply_parser *parser)
{
    dn_tool_calls_truncate(&parser->calls, 0);
    free(parser->calls.items);
    dn_buffer *buffers[] = {&parser->reasoning, &parser->content, &parser->held, &parser->space};
    for (size_t i = 0; i < DN_COUNT(buffers); i++)
        dn_buffer_free(buffers[i]);
}

bool dn_reply_parser_failed(const dn_reply_parser *parser)
{
    return parser->reasoning.failed || parser->content.failed || parser->calls.failed ||
           parser->held.failed || parser->space.failed;
}

static void follow(dn_text_context *context, char byte, bool is_space)
{
    bool continues_ticks = !context->line_has_text || context->line_ticks > 0;
    context->line_ticks = byte == '`' && continues_ticks ? context->line_ticks + 1 : 0;
    context->in_fence ^= context->line_ticks == strlen("```");
    context->line_has_text = byte != '\n' && (context->line_has_text || !is_space);
    context->before_last = context->last;
    context->last = byte;
}

static void give(dn_reply_parser *parser, char byte)
{
    bool is_space = dn_is_one_of(byte, " \t\n\r\f\v");
    follow(&parser->context, byte, is_space);
    if (is_space) {
        dn_buffer_append(&parser->space, &byte, !parser->trims);
        return;
    }
    if (parser->part == DN_IN_OPENING)
        parser->part = DN_IN_CONTENT;
    bool in_thought = parser->part == DN_IN_REASONING;
    dn_buffer *out = in_thought ? &parser->reasoning : &parser->content;
    if (parser->space.length) {
        dn_buffer_append(out, parser->space.data, parser->space.length);
        dn_buffer_truncate(&parser->space, 0);
    }
    dn_buffer_append_byte(out, byte);
    *(in_thought ? &parser->has_thought : &parser->has_text) = true;
    parser->has_begun = true;
    parser->trims = parser->follows_marker = false;
}

/* Between two pieces of content, the whitespace on one side stays to keep them apart. */
static void enter(dn_reply_parser *parser, dn_reply_part part)
{
    if (parser->part == DN_IN_REASONING || part == DN_IN_REASONING || !parser->has_text)
        dn_buffer_truncate(&parser->space, 0);
    parser->part = part;
    parser->trims = part == DN_IN_REASONING || !parser->has_text || parser->space.length > 0;
    parser->has_begun = parser->follows_marker = true;
    parser->context = (dn_text_context){0};
}

static void keep_apart(dn_reply_parser *parser)
{
    bool has_any = parser->part == DN_IN_REASONING ? parser->has_thought : parser->has_text;
    if (has_any && parser->space.length == 0)
        dn_buffer_append_byte(&parser->space, '\n');
}

/* What cannot be a call is content, on a line of its own. */
static void give_aside(dn_reply_parser *parser, dn_buffer *text)
{
    parser->content.failed |= text->failed;
    if (text->length == 0)
        return;
    keep_apart(parser);
    for (size_t i = 0; i < text->length; i++)
        give(parser, text->data[i]);
    enter(parser, DN_IN_CONTENT);
}

static void give_surplus_calls(dn_reply_parser *parser)
{
    const dn_tool_calls *calls = &parser->calls;
    for (size_t i = 1; i < calls->count; i++) {
        dn_buffer text = {0};
        dn_buffer_printf(&text, "{\"name\": \"%s\", \"arguments\": %s}", calls->items[i].name,
                         calls->items[i].arguments);
        give_aside(parser, &text);
        dn_buffer_free(&text);
    }
    dn_tool_calls_truncate(&parser->calls, 1);
}

static void apply(dn_reply_parser *parser, dn_markup *found)
{
    switch (found->kind) {
    case DN_PLAIN_TEXT:
    case DN_INNER_MARKER:
        return;
    case DN_FENCE_LEFT_OPEN:
        parser->context.in_fence = false;
        return;
    case DN_THOUGHT_LEFT_OPEN:
        parser->left_thought_open = true;
        enter(parser, DN_IN_CONTENT);
        return;
    case DN_CHANGE_OF_PART:
        enter(parser, found->next);
        return;
    case DN_MESSAGE_START:
        enter(parser, found->next);
        keep_apart(parser);
        parser->trims = found->next == DN_IN_OPENING;
        break;
    case DN_CALLS:
    case DN_BROKEN_OPENING:
        enter(parser, DN_IN_CONTENT);
        parser->in_call = !found->is_closed;
        parser->in_section = true;
        parser->follows_marker = found->kind == DN_CALLS;
        parser->plain_until = found->is_cut ? SIZE_MAX : parser->plain_until;
        give_aside(parser, &found->aside);
        break;
    case DN_CLOSING:
    case DN_CLOSING_OF_ALL:
        enter(parser, DN_IN_CONTENT);
        parser->in_call = false;
        parser->in_section &= found->kind == DN_CLOSING;
        return;
    }
    if (parser->rules->one_call)
        give_surplus_calls(parser);
}

static void count_rereading(dn_reply_parser *parser, const dn_reply_cursor *in)
{
    if (in->seen <= in->at + SHORT_LOOK)
        return;
    parser->reread += in->seen - in->at;
    if (parser->reread > MOST_REREADS * (parser->judged + in->seen))
        parser->plain_until = parser->judged + in->seen;
}

/* Moves the cursor past what it has judged, or gives false to wait for more text. */
static bool judge(dn_reply_parser *parser, dn_reply_cursor *in)
{
    dn_markup found = {.kind = DN_PLAIN_TEXT};
    if (dn_may_start_markup(parser, (unsigned char)in->text[0])) {
        size_t before = parser->calls.count;
        bool may_wait = in->progress == DN_MORE_TO_COME;
        if (may_wait && in->length < parser->wanted)
            return false;
        found = dn_read_markup(parser, in);
        parser->wanted = may_wait && dn_ran_out(in) ? in->length + in->length / GROWTH + 1 : 0;
        if (parser->wanted) {
            dn_tool_calls_truncate(&parser->calls, before);
            dn_buffer_free(&found.aside);
            return false;
        }
        /* A verdict that takes no text is followed by a second reading, which must be allowed. */
        if (in->at > 0 || found.kind == DN_PLAIN_TEXT)
            count_rereading(parser, in);
        apply(parser, &found);
        dn_buffer_free(&found.aside);
    }
    if (found.kind == DN_PLAIN_TEXT) {
        in->at += in->at == 0;
        for (size_t i = 0; i < in->at; i++)
            give(parser, in->text[i]);
    }
    parser->judged += in->at;
    return true;
}

static void read_held(dn_reply_parser *parser, dn_reply_state progress)
{
    dn_buffer *held = &parser->held;
    size_t done = 0;
    while (done < held->length && !dn_reply_parser_failed(parser)) {
        dn_reply_cursor in = {held->data + done, held->length - done, .progress = progress};
        if (!judge(parser, &in))
            break;
        done += in.at;
    }
    if (done == 0)
        return;
    memmove(held->data, held->data + done, held->length - done);
    dn_buffer_truncate(held, held->length - done);
}

void dn_reply_parser_push(dn_reply_parser *parser, const char *text, size_t length)
{
    bool is_plain = !parser->rules->reasoning && !parser->rules->format;
    dn_buffer_append(is_plain ? &parser->content : &parser->held, text, length);
    read_held(parser, DN_MORE_TO_COME);
}

void dn_reply_parser_finish(dn_reply_parser *parser, bool cut_short)
{
    read_held(parser, cut_short ? DN_CUT_SHORT : DN_FINISHED);
    parser->content.failed |= parser->space.failed;
    if (parser->part != DN_IN_REASONING && !parser->follows_marker)
        dn_buffer_append(&parser->content, parser->space.data, parser->space.length);
    dn_buffer_free(&parser->space);
}
