#include "text/reply/parser.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* An end marker inside a string is not the call's end, but trying each takes a pass over it. */
enum { MOST_ATTEMPTS = 64, MOST_MARKERS = 16 };

typedef enum { MORE_TO_COME, FINISHED, CUT_SHORT } progress;

typedef struct {
    const char *text;
    dn_reply_part next;
} marker;

typedef struct {
    marker each[MOST_MARKERS];
    size_t count;
} marker_list;

dn_reply_parser dn_reply_parser_start(const dn_reply_rules *rules)
{
    return (dn_reply_parser){
        .rules = rules, .part = rules->first_part, .trims = rules->first_part == DN_IN_REASONING};
}

void dn_reply_parser_free(dn_reply_parser *parser)
{
    dn_tool_calls_truncate(&parser->calls, 0);
    free(parser->calls.items);
    dn_buffer *buffers[] = {&parser->reasoning, &parser->content, &parser->held, &parser->space,
                            &parser->callee};
    for (size_t i = 0; i < DN_COUNT(buffers); i++)
        dn_buffer_free(buffers[i]);
}

bool dn_reply_parser_failed(const dn_reply_parser *parser)
{
    return parser->reasoning.failed || parser->content.failed || parser->calls.failed ||
           parser->held.failed || parser->space.failed;
}

static void drop(dn_reply_parser *parser, size_t bytes)
{
    dn_buffer *held = &parser->held;
    memmove(held->data, held->data + bytes, held->length - bytes);
    dn_buffer_truncate(held, held->length - bytes);
}

/* Gives out the first bytes that are held. */
static void give(dn_reply_parser *parser, size_t bytes)
{
    dn_buffer *out = parser->part == DN_IN_REASONING ? &parser->reasoning : &parser->content;
    const char *start = parser->held.data, *end = start + bytes, *last = end;
    while (parser->trims && start < end && isspace((unsigned char)*start))
        start++;
    while (last > start && isspace((unsigned char)last[-1]))
        last--;
    if (last > start) {
        out->failed |= parser->space.failed;
        dn_buffer_append(out, parser->space.data, parser->space.length);
        dn_buffer_append(out, start, (size_t)(last - start));
        dn_buffer_free(&parser->space);
        parser->trims = false;
        parser->has_text |= out == &parser->content;
    }
    dn_buffer_append(&parser->space, last, (size_t)(end - last));
    drop(parser, bytes);
}

static void enter(dn_reply_parser *parser, dn_reply_part part)
{
    /* Between two pieces of content, it keeps them apart. */
    if (parser->part == DN_IN_REASONING || part == DN_IN_REASONING || !parser->has_text)
        dn_buffer_free(&parser->space);
    parser->part = part;
    parser->trims = true;
    parser->is_bare = false;
    parser->searched = parser->attempts = 0;
}

static void list(marker_list *markers, const char *text, dn_reply_part next)
{
    if (text && *text)
        markers->each[markers->count++] = (marker){text, next};
}

/* Those that lead to the same part are strays, and are only dropped. */
static marker_list markers_of(const dn_reply_parser *parser)
{
    const dn_reply_rules *rules = parser->rules;
    const dn_tool_format *format = rules->format;
    dn_reply_part same = parser->part;
    marker_list markers = {0};
    if (rules->reasoning == DN_CHANNELS) {
        const char *ends[] = {DN_HARMONY_END, DN_HARMONY_START, DN_HARMONY_CHANNEL, DN_HARMONY_CALL,
                              DN_HARMONY_RETURN};
        for (size_t i = 0; i < DN_COUNT(ends); i++)
            list(&markers, ends[i], DN_IN_HEADER);
        list(&markers, DN_HARMONY_MESSAGE, same);
        list(&markers, DN_HARMONY_CONSTRAIN, same);
        return markers;
    }
    if (rules->reasoning != DN_NO_REASONING &&
        (same == DN_IN_REASONING || !rules->is_constrained)) {
        list(&markers, DN_END_THINK, DN_IN_CONTENT);
        list(&markers, DN_THINK, same);
    }
    if (!format || same == DN_IN_REASONING)
        return markers;
    list(&markers, format->begin, DN_IN_CALL);
    list(&markers, format->begin_all, same);
    list(&markers, format->end, same);
    list(&markers, format->end_all, same);
    if (format->syntax == DN_CALL_AS_NAME)
        list(&markers,
             strchr(strchr(format->before_name, '<') ? format->before_name : format->after_name,
                    '<'),
             same);
    return markers;
}

/* Where the first marker starts, whole or as far as the text goes; *found is NULL unless whole. */
static size_t find_marker(const dn_buffer *held, const marker_list *markers, const marker **found)
{
    *found = NULL;
    for (size_t at = 0; at < held->length; at++)
        for (const marker *each = markers->each; each < markers->each + markers->count; each++) {
            if (held->data[at] != each->text[0])
                continue;
            size_t length = strlen(each->text), left = held->length - at;
            if (memcmp(held->data + at, each->text, length < left ? length : left) == 0) {
                *found = length <= left ? each : NULL;
                return at;
            }
        }
    return held->length;
}

static size_t leading_space(const dn_buffer *held)
{
    return strspn(held->data, " \t\n\r\f\v");
}

static bool begins_bare_call(dn_reply_parser *parser)
{
    const dn_tool_format *format = parser->rules->format;
    if (!format || !format->may_be_bare || parser->part != DN_IN_CONTENT || parser->has_text ||
        parser->is_bare || parser->held.data[leading_space(&parser->held)] != '{')
        return false;
    enter(parser, DN_IN_CALL);
    return parser->is_bare = true;
}

/* Each of these returns whether it should be called again at once. */

static bool read_text(dn_reply_parser *parser, progress state)
{
    if (begins_bare_call(parser))
        return true;
    marker_list markers = markers_of(parser);
    const marker *found;
    size_t at = find_marker(&parser->held, &markers, &found);
    give(parser, found || state == MORE_TO_COME ? at : parser->held.length);
    if (!found)
        return false;
    drop(parser, strlen(found->text));
    if (found->next != parser->part)
        enter(parser, found->next);
    else
        parser->trims |= parser->space.length > 0 || !parser->has_text;
    return true;
}

static bool read_opening(dn_reply_parser *parser, progress state)
{
    size_t space = leading_space(&parser->held), left = parser->held.length - space;
    size_t length = strlen(DN_THINK);
    bool begins = memcmp(parser->held.data + space, DN_THINK, left < length ? left : length) == 0;
    if (begins && left < length && state == MORE_TO_COME)
        return false;
    parser->part = DN_IN_CONTENT;
    if (begins && left >= length) {
        drop(parser, space + length);
        enter(parser, DN_IN_REASONING);
    }
    return true;
}

static const char *search(dn_reply_parser *parser, const char *text)
{
    const dn_buffer *held = &parser->held;
    size_t length = strlen(text);
    const char *found =
        memmem(held->data + parser->searched, held->length - parser->searched, text, length);
    if (found)
        parser->searched = (size_t)(found - held->data) + 1;
    else if (held->length >= parser->searched + length)
        parser->searched = held->length - length + 1;
    return found;
}

static bool read_header(dn_reply_parser *parser, progress state)
{
    static const char to[] = "to=functions.";
    const char *header = parser->held.data, *end = search(parser, DN_HARMONY_MESSAGE);
    if (!end) {
        /* A model that never writes a header has answered all the same. */
        if (state == MORE_TO_COME || strstr(header, "<|") || parser->has_text)
            return false;
        parser->part = DN_IN_CONTENT;
        return true;
    }
    size_t length = (size_t)(end - header);
    const char *name = parser->rules->format ? memmem(header, length, to, strlen(to)) : NULL;
    bool reasons = memmem(header, length, "analysis", strlen("analysis")) != NULL;
    dn_buffer_free(&parser->callee);
    if (name)
        dn_buffer_append(&parser->callee, name + strlen(to), strcspn(name + strlen(to), " <\n"));
    parser->calls.failed |= parser->callee.failed;
    drop(parser, length + strlen(DN_HARMONY_MESSAGE));
    enter(parser, name ? DN_IN_CALL : reasons ? DN_IN_REASONING : DN_IN_CONTENT);
    parser->trims = false;
    return true;
}

static bool try_call(dn_reply_parser *parser, size_t length, size_t *used)
{
    const dn_reply_rules *rules = parser->rules;
    *used = length;
    bool read = rules->format->syntax == DN_CALL_AS_MESSAGE
                    ? dn_read_arguments(parser->callee.data, parser->callee.length,
                                        parser->held.data, length, &parser->calls)
                    : dn_read_calls(rules, parser->held.data, length, parser->is_bare,
                                    &parser->calls, used);
    if (rules->one_call)
        dn_tool_calls_truncate(&parser->calls, 1);
    return read;
}

static bool ends_in_marker(dn_reply_parser *parser, const char *end)
{
    size_t used;
    for (const char *found; parser->attempts < MOST_ATTEMPTS && (found = search(parser, end));
         parser->attempts++) {
        size_t length = (size_t)(found - parser->held.data);
        if (try_call(parser, length, &used)) {
            drop(parser, length + strlen(end));
            return true;
        }
    }
    return false;
}

/* The marker that ends a harmony call is also the model's end token, so it seldom arrives. */
static bool ends_with_reply(dn_reply_parser *parser, progress state)
{
    static const char last[] = DN_HARMONY_CALL;
    size_t length = parser->held.length, used;
    if (length >= strlen(last) && strcmp(parser->held.data + length - strlen(last), last) == 0)
        length -= strlen(last);
    if ((state == CUT_SHORT && length == 0) || !try_call(parser, length, &used))
        return false;
    drop(parser, used);
    return true;
}

static bool read_call(dn_reply_parser *parser, progress state)
{
    const dn_tool_format *format = parser->rules->format;
    const char *end = format->syntax == DN_CALL_AS_MESSAGE ? DN_HARMONY_END : format->end;
    if (end && ends_in_marker(parser, end)) {
        enter(parser, format->syntax == DN_CALL_AS_MESSAGE ? DN_IN_HEADER : DN_IN_CONTENT);
        return true;
    }
    if (state == MORE_TO_COME)
        return false;
    bool was_bare = parser->is_bare;
    ends_with_reply(parser, state);
    enter(parser, DN_IN_CONTENT);
    parser->is_bare = was_bare;
    return true;
}

static void read_held(dn_reply_parser *parser, progress state)
{
    static bool (*const readers[])(dn_reply_parser *, progress) = {[DN_IN_OPENING] = read_opening,
                                                                   [DN_IN_REASONING] = read_text,
                                                                   [DN_IN_CONTENT] = read_text,
                                                                   [DN_IN_HEADER] = read_header,
                                                                   [DN_IN_CALL] = read_call};
    while (parser->held.data && !parser->held.failed && readers[parser->part](parser, state))
        continue;
}

void dn_reply_parser_push(dn_reply_parser *parser, const char *text, size_t length)
{
    const dn_reply_rules *rules = parser->rules;
    bool is_plain = rules->reasoning == DN_NO_REASONING && !rules->format;
    dn_buffer_append(is_plain ? &parser->content : &parser->held, text, length);
    read_held(parser, MORE_TO_COME);
}

void dn_reply_parser_finish(dn_reply_parser *parser, bool cut_short)
{
    read_held(parser, cut_short ? CUT_SHORT : FINISHED);
    parser->content.failed |= parser->space.failed;
    if (parser->part == DN_IN_CONTENT && !parser->trims)
        dn_buffer_append(&parser->content, parser->space.data, parser->space.length);
    dn_buffer_free(&parser->space);
}
