/* gpt-oss's messages, whose headers say which are thoughts, calls or the answer. */
#include "text/reply/syntax/syntax.h"

#include <string.h>

enum { MOST_FIELDS = 12, LONGEST_WORD = 2 * DN_LONGEST_TOOL_NAME };
static const char PREFIX[] = "functions.";

typedef struct {
    dn_text_span recipient;
    size_t channel_end; /* 0 without the name of one */
    bool follows_end, reasons, has_marker, has_odd_word;
} header;

static bool is_function(dn_text_span name)
{
    return name.length > strlen(PREFIX) && memcmp(name.data, PREFIX, strlen(PREFIX)) == 0;
}

/* A function is the recipient even without its "to=". */
static void note_odd_word(header *read, dn_text_span word)
{
    read->has_odd_word |= word.length > 0;
    if (!read->recipient.length && is_function(word))
        read->recipient = word;
}

/* Only the rest of a header tells such a word from the start of a message that lacks its marker. */
static bool take_stray_word(dn_reply_cursor *in, header *read)
{
    size_t before = in->at;
    dn_skip_space(in);
    size_t start = in->at;
    while (in->at - start < LONGEST_WORD && dn_peek(in) > ' ' && !dn_is_one_of(dn_peek(in), "<{"))
        in->at++;
    dn_text_span word = dn_taken_since(in, start);
    bool is_stray =
        word.length && (dn_sees(in, DN_HARMONY_MESSAGE) || dn_sees(in, DN_HARMONY_CONSTRAIN) ||
                        dn_sees(in, "to=functions."));
    if (is_stray)
        note_odd_word(read, word);
    else
        in->at = before;
    return is_stray;
}

static bool take_field(dn_reply_cursor *in, header *read)
{
    static const char *const channels[] = {"analysis", "commentary", "final"};
    if (dn_take(in, DN_HARMONY_END) || dn_take(in, DN_HARMONY_CALL) ||
        dn_take(in, DN_HARMONY_RETURN))
        return read->follows_end = read->has_marker = true;
    if (dn_take(in, "to=")) {
        read->recipient = dn_take_name(in);
        return true;
    }
    bool starts = dn_take(in, DN_HARMONY_START);
    bool is_marked = starts || dn_take(in, DN_HARMONY_CHANNEL) || dn_take(in, DN_HARMONY_CONSTRAIN);
    read->follows_end |= starts;
    read->has_marker |= is_marked;
    for (size_t i = 0; i < DN_COUNT(channels); i++)
        if (dn_take(in, channels[i])) {
            read->reasons |= i == 0;
            read->channel_end = is_marked ? in->at : read->channel_end;
            return true;
        }
    if (dn_take(in, "assistant") || dn_take(in, "json") || dn_take(in, "code"))
        return true;
    if (is_marked && !dn_sees(in, "to="))
        note_odd_word(read, dn_take_name(in));
    return is_marked;
}

/* Also one that lacks its last marker, or that the reply ends in. */
static bool take_header(dn_reply_cursor *in, header *read)
{
    size_t fields = 0;
    do {
        while (fields++ < MOST_FIELDS && take_field(in, read))
            continue;
        if (dn_take(in, DN_HARMONY_MESSAGE) || (read->recipient.length && dn_sees(in, "{")))
            return true;
        if (read->has_marker && dn_ran_out(in) &&
            (in->progress == DN_CUT_SHORT || (dn_sees_end(in) && !read->has_odd_word))) {
            in->at = in->length;
            return true;
        }
    } while (fields < MOST_FIELDS && read->channel_end && take_stray_word(in, read));
    in->at = read->channel_end;
    read->recipient.length = 0;
    if (read->channel_end)
        dn_skip_space(in);
    return read->channel_end > 0;
}

static bool read_call(dn_call_reader *reader, dn_text_span name)
{
    dn_reply_cursor *in = reader->in;
    dn_buffer arguments = {0};
    bool has_none =
        dn_sees_finish(in) || dn_sees(in, DN_HARMONY_CALL) || dn_sees(in, DN_HARMONY_END);
    return has_none || dn_read_arguments(in, &arguments)
               ? dn_add_call(reader, name, &arguments, (dn_text_span){0})
               : dn_abandon_call(reader, &arguments);
}

bool dn_read_message_start(dn_call_reader *reader, dn_reply_part now, dn_reply_part *next)
{
    dn_reply_cursor *in = reader->in;
    header read = {0};
    /* A thought ends at once, so that the tokens of a call after it do not count as reasoning. */
    *next = now == DN_IN_REASONING && dn_take(in, DN_HARMONY_END) ? DN_IN_OPENING : DN_IN_CONTENT;
    if (*next == DN_IN_OPENING)
        return true;
    if (!take_header(in, &read))
        return false;
    dn_text_span name = read.recipient;
    if (now == DN_IN_CONTENT && !read.follows_end && !name.length)
        return false;
    bool has_prefix = is_function(name);
    if (has_prefix)
        name = (dn_text_span){name.data + strlen(PREFIX), name.length - strlen(PREFIX)};
    reader->opening = in->at;
    bool may_call = reader->rules->format && name.length && !dn_spells(name, "assistant");
    if (may_call && read_call(reader, name))
        return true;
    in->at = reader->opening;
    if (read.reasons && !(may_call && (has_prefix || dn_note_callee(reader, name))))
        *next = DN_IN_REASONING;
    return true;
}
