#include "text/reply/markup.h"

#include "text/reply/syntax/syntax.h"

#include <ctype.h>

static bool is_blank(int byte)
{
    return byte == 0 || dn_is_one_of(byte, " \t\n\r\f\v");
}

bool dn_may_start_markup(const dn_reply_parser *parser, int byte)
{
    const dn_reply_rules *rules = parser->rules;
    char last = parser->context.last;
    if (is_blank(byte))
        return false;
    if (!parser->has_begun || parser->part == DN_IN_OPENING || dn_is_one_of(byte, "<[{"))
        return true;
    return rules->format && rules->format->syntax != DN_CALL_AS_MESSAGE &&
           !isalnum((unsigned char)last) && last != '_' && dn_may_start_call(rules, byte);
}

/* Whether a quotation has just been opened, as around the name of a tag. */
static bool is_quoted(const dn_reply_parser *parser)
{
    const dn_text_context *context = &parser->context;
    return dn_is_one_of(context->last, "`\"'") &&
           (is_blank(context->before_last) || dn_is_one_of(context->before_last, "([=,"));
}

static dn_call_reader start_reader(dn_reply_parser *parser, dn_reply_cursor *in)
{
    return (dn_call_reader){parser->rules,
                            in,
                            &parser->calls,
                            .starts_answer = !parser->has_text && parser->part != DN_IN_REASONING,
                            .starts_line = !parser->context.line_has_text,
                            .follows_open_thought = parser->left_thought_open};
}

/* Takes the calls that follow each other here, without keeping them. */
static bool skip_calls(dn_reply_parser *parser, dn_reply_cursor *in)
{
    const dn_tool_format *format = parser->rules->format;
    size_t start = in->at, before = parser->calls.count;
    for (bool more = true; more;) {
        dn_call_reader reader = start_reader(parser, in);
        reader.starts_answer |= parser->part == DN_IN_REASONING && reader.starts_line;
        more = dn_read_calls(&reader);
        dn_buffer_free(&reader.aside);
        dn_tool_calls_truncate(&parser->calls, before);
        dn_take(in, more ? format->end_all : NULL);
    }
    return in->at > start;
}

/* Whether the model finishes without writing the marker. */
static bool finishes_without(dn_reply_cursor *in, const char *marker)
{
    size_t start = in->at;
    while (dn_peek(in) >= 0 && (is_blank(dn_peek(in)) || !dn_sees(in, marker)))
        in->at++;
    bool finishes = dn_sees_finish(in);
    in->at = start;
    return finishes;
}

/* Calls in a thought are drafts, and in a code block they are examples. But if that is never
 * closed, the model has only forgotten to. */
static dn_markup read_enclosed_calls(dn_reply_parser *parser, dn_reply_cursor *in)
{
    const dn_reply_rules *rules = parser->rules;
    bool in_thought = parser->part == DN_IN_REASONING;
    if (!skip_calls(parser, in) ||
        !finishes_without(in, in_thought ? rules->reasoning->end : "```"))
        return (dn_markup){.kind = DN_PLAIN_TEXT};
    in->at = 0;
    return (dn_markup){in_thought ? DN_THOUGHT_LEFT_OPEN : DN_FENCE_LEFT_OPEN};
}

/* Whether the opening markers began a call that went wrong, and are not part of a sentence. */
static bool meant_a_call(const dn_call_reader *reader, bool is_cut)
{
    dn_reply_cursor *in = reader->in;
    if (!reader->opening)
        return false;
    in->at = reader->opening;
    if (reader->names_a_tool || (reader->has_markers && dn_peek(in) != ' '))
        return true;
    bool is_word = isalpha((unsigned char)reader->rules->format->begin[0]);
    if (is_word)
        return is_cut && dn_sees(in, "[ {");
    if (is_cut)
        return true;
    return reader->starts_line && !dn_is_one_of(dn_peek(in), " ,.:;") &&
           (reader->starts_answer || dn_sees(in, "{") || dn_sees(in, "[") || dn_sees(in, "<") ||
            dn_sees_end(in));
}

static dn_markup read_calls(dn_reply_parser *parser, dn_reply_cursor *in)
{
    dn_call_reader reader = start_reader(parser, in);
    const dn_tool_format *format = parser->rules->format;
    /* What a broken call holds is not read again for calls that lack their opening. */
    if (parser->in_call && !parser->follows_marker && !dn_sees(in, format->begin) &&
        !dn_sees(in, format->begin_all))
        return (dn_markup){.kind = DN_PLAIN_TEXT};
    if (dn_read_calls(&reader))
        return (dn_markup){DN_CALLS, .is_closed = reader.is_closed || !format->end,
                           .aside = reader.aside};
    dn_buffer_free(&reader.aside);
    bool is_cut = in->progress == DN_CUT_SHORT && dn_ran_out(in);
    bool is_broken = meant_a_call(&reader, is_cut);
    in->at = is_broken ? reader.opening : 0;
    return (dn_markup){is_broken ? DN_BROKEN_OPENING : DN_PLAIN_TEXT, .is_cut = is_cut};
}

/* The markers that are left of a call which has been read, or given up. */
static dn_markup_kind read_leftover(const dn_reply_parser *parser, dn_reply_cursor *in,
                                    bool is_plain)
{
    const dn_tool_format *format = parser->rules->format;
    bool follows_call = parser->follows_marker && parser->calls.count;
    if (parser->in_call && (dn_take(in, format->separator) || dn_take(in, format->before_id)))
        return DN_INNER_MARKER;
    if (!is_plain && (parser->in_call || follows_call) && dn_take(in, format->end))
        return DN_CLOSING;
    return !is_plain && (parser->in_section || follows_call) &&
                   (dn_take(in, format->end_all) || dn_take_cut(in, format->end_all))
               ? DN_CLOSING_OF_ALL
               : DN_PLAIN_TEXT;
}

static dn_markup read_message_start(dn_reply_parser *parser, dn_reply_cursor *in)
{
    dn_call_reader reader = start_reader(parser, in);
    dn_markup found = {.kind = DN_MESSAGE_START};
    size_t before = parser->calls.count;
    if (dn_read_message_start(&reader, parser->part, &found.next) &&
        (!parser->rules->is_constrained || parser->part != DN_IN_CONTENT || dn_sees_end(in)))
        return found;
    dn_tool_calls_truncate(&parser->calls, before);
    in->at = 0;
    return (dn_markup){.kind = DN_PLAIN_TEXT};
}

static bool read_thought_marker(const dn_reply_parser *parser, dn_reply_cursor *in,
                                dn_reply_part *next)
{
    const dn_reasoning_format *reasoning = parser->rules->reasoning;
    if (!reasoning || parser->part == DN_IN_CONTENT)
        return false;
    *next = !parser->has_begun && dn_take(in, reasoning->begin) ? DN_IN_REASONING : DN_IN_CONTENT;
    if (*next == DN_IN_CONTENT && !dn_take(in, reasoning->end))
        return false;
    /* A grammar ends the thought at the first one, even in quotes. */
    if (is_quoted(parser) && !parser->rules->is_constrained && dn_peek(in) == parser->context.last)
        in->at = 0;
    return in->at > 0;
}

dn_markup dn_read_markup(dn_reply_parser *parser, dn_reply_cursor *in)
{
    const dn_reply_rules *rules = parser->rules;
    bool is_plain = parser->judged < parser->plain_until,
         in_thought = parser->part == DN_IN_REASONING;
    dn_markup found = {.kind = DN_PLAIN_TEXT};
    if (dn_has_channels(rules->reasoning)) {
        bool is_held_to_grammar = rules->is_constrained || rules->must_call;
        return is_plain || (is_quoted(parser) && !is_held_to_grammar)
                   ? found
                   : read_message_start(parser, in);
    }
    if (read_thought_marker(parser, in, &found.next))
        return (dn_markup){DN_CHANGE_OF_PART, .next = found.next};
    if (!rules->format || (rules->is_constrained && (parser->has_text || in_thought)) ||
        (rules->must_call && in_thought))
        return found;
    if (!in_thought && (found.kind = read_leftover(parser, in, is_plain)) != DN_PLAIN_TEXT)
        return found;
    if (is_plain)
        return found;
    if (is_quoted(parser)) {
        skip_calls(parser, in);
        return found;
    }
    if (in_thought || parser->context.in_fence)
        return read_enclosed_calls(parser, in);
    return read_calls(parser, in);
}
