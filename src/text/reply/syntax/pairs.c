/* Keys and unquoted values in tags: Qwen, GLM, MiniMax and DeepSeek-V3.2. Nothing in a value is
 * escaped, so only what follows a tag tells whether it ends the value. */
#include "text/reply/syntax/syntax.h"

enum { LONGEST_KEY = 1024, REMEMBERED_KEYS = 32 };

typedef struct {
    dn_call_reader *reader;
    const dn_tool_format *format;
    dn_reply_cursor *in;
    json_object *tool;
    dn_text_span keys[REMEMBERED_KEYS]; /* the latest, in a ring */
    size_t key_count;
} pair_reader;

typedef struct {
    dn_text_span name;
    enum { UNTOLD, TEXT, JSON } kind; /* of its value */
} pair_key;

static bool take_key(const pair_reader *pairs, pair_key *key)
{
    const dn_pair_tags *tags = &pairs->format->pair;
    dn_reply_cursor *in = pairs->in;
    size_t start = in->at;
    if (dn_take(in, tags->before_key)) {
        dn_skip_space(in);
        size_t first = in->at;
        while (in->at - first < LONGEST_KEY && dn_peek(in) >= 0 &&
               !dn_is_one_of(dn_peek(in), "<>\n") && dn_peek(in) != tags->after_key[0])
            in->at++;
        *key = (pair_key){dn_taken_since(in, first)};
        while (key->name.length && key->name.data[key->name.length - 1] == ' ')
            key->name.length--;
        bool is_closed = dn_take(in, tags->after_key);
        if (tags->after_json_key) {
            key->kind = is_closed ? TEXT : dn_take(in, tags->after_json_key) ? JSON : UNTOLD;
            is_closed = key->kind != UNTOLD || dn_take(in, pairs->format->after_name);
        }
        if (dn_take(in, tags->before_value))
            return true;
        if (is_closed) {
            in->at += (tags->padding || tags->before_value) && dn_peek(in) == '\n';
            return true;
        }
    }
    in->at = start;
    return false;
}

/* "</function>", without the line break after it. */
static bool take_function_end(const pair_reader *pairs)
{
    return pairs->format->after_arguments && dn_take(pairs->in, "</function>");
}

/* A tag in a value, with what follows it. */
typedef struct {
    size_t at;
    bool starts_line, is_nested;
    bool ends_value, ends_function, ends_call; /* which of the closing tags are there */
    bool is_in_place;                          /* as the format or a slip would put them */
} tag;

typedef enum { GOES_ON, MAY_END, ENDS } verdict;

static bool is_still_to_come(const pair_reader *pairs, dn_text_span key)
{
    for (size_t i = 0; i < pairs->key_count && i < REMEMBERED_KEYS; i++)
        if (dn_text_span_equals(key, pairs->keys[i]))
            return false;
    return dn_tool_has_parameter(pairs->tool, key);
}

static bool is_next_key(const pair_reader *pairs, const tag *found, dn_text_span key)
{
    if (found->ends_value && !found->is_nested)
        return true;
    bool may_be_slip = found->starts_line ||
                       (!pairs->format->pair.padding && pairs->in->text[found->at - 1] != ' ');
    return (found->ends_value || (may_be_slip && !found->is_nested)) &&
           is_still_to_come(pairs, key);
}

static verdict judge_tag(const pair_reader *pairs, tag *found)
{
    dn_reply_cursor *in = pairs->in;
    pair_key key;
    found->ends_value = dn_take(in, pairs->format->pair.after_value);
    /* A grammar lets no value hold its closing tag. */
    if (pairs->reader->rules->must_call || dn_tool_is_strict(pairs->tool))
        return found->ends_value ? ENDS : GOES_ON;
    if (take_key(pairs, &key))
        return is_next_key(pairs, found, key.name) ? ENDS : GOES_ON;
    found->ends_function = take_function_end(pairs);
    found->ends_call = dn_take(in, pairs->format->end);
    found->ends_call |= dn_take(in, pairs->format->end_all);
    if (!found->ends_value && !found->ends_function && !found->ends_call)
        return GOES_ON;
    found->is_in_place =
        found->ends_value ||
        (found->starts_line && (found->ends_function || !pairs->format->after_arguments));
    if (found->is_in_place ? dn_sees_call_over(pairs->reader) : dn_sees_finish(in))
        return ENDS;
    return found->ends_call || dn_sees_line_break(in) ? MAY_END : GOES_ON;
}

static bool surely_ended_call(const tag *found)
{
    return found->ends_call && !found->is_nested && found->is_in_place;
}

/* Closing tags with text after them were the value's own end only if no better ones come before
 * the next call. Gives 0 if there is no end. */
static size_t find_value_end(const pair_reader *pairs)
{
    dn_reply_cursor *in = pairs->in;
    bool is_nested = false; /* the value has opened a call, as a text about calls would */
    tag best = {0};
    for (size_t next = 0; dn_peek(in) >= 0; in->at++) {
        if (dn_peek(in) != '<')
            continue;
        tag found = {in->at, in->text[in->at - 1] == '\n', .is_nested = is_nested};
        bool opens_call = dn_sees(in, pairs->format->begin);
        if (surely_ended_call(&best) && (opens_call || dn_sees(in, pairs->format->pair.before_key)))
            return best.at;
        verdict judged = in->at < next ? GOES_ON : judge_tag(pairs, &found);
        if (judged == ENDS)
            return found.at;
        if (judged == MAY_END) {
            best = found.ends_value || !best.at ? found : best;
            next = in->at;
        }
        is_nested = !found.ends_call && (is_nested || (opens_call && found.starts_line));
        in->at = found.at;
    }
    return in->progress == DN_FINISHED || (surely_ended_call(&best) && best.ends_value) ? best.at
                                                                                        : 0;
}

static void append_value(const pair_reader *pairs, pair_key key, dn_text_span value, dn_buffer *out)
{
    if (key.kind == TEXT)
        dn_append_quoted(out, value);
    else
        dn_append_unquoted(out, key.kind == JSON ? NULL : pairs->tool, key.name, value);
}

static bool read_value(const pair_reader *pairs, pair_key key, dn_buffer *out)
{
    dn_reply_cursor *in = pairs->in;
    bool is_padded = pairs->format->pair.padding != NULL;
    size_t start = in->at, end = find_value_end(pairs);
    if (end == 0)
        return false;
    in->at = end;
    bool is_closed = dn_take(in, pairs->format->pair.after_value);
    end -= (is_padded || !is_closed) && end > start && in->text[end - 1] == '\n';
    append_value(pairs, key, (dn_text_span){in->text + start, end - start}, out);
    return true;
}

static bool read_pairs(pair_reader *pairs, dn_buffer *out)
{
    dn_buffer_append_text(out, "{");
    for (pair_key key; take_key(pairs, &key);) {
        pairs->keys[pairs->key_count++ % REMEMBERED_KEYS] = key.name;
        pairs->reader->has_markers = true;
        dn_buffer_append_text(out, out->length > 1 ? ", " : "");
        dn_append_quoted(out, key.name);
        dn_buffer_append_text(out, ": ");
        if (!read_value(pairs, key, out))
            return false;
    }
    dn_buffer_append_text(out, "}");
    return true;
}

bool dn_read_paired_call(dn_call_reader *reader)
{
    const dn_tool_format *format = reader->rules->format;
    dn_reply_cursor *in = reader->in;
    reader->has_markers = dn_take(in, format->before_name);
    bool lacks_prefix = !reader->has_markers && format->before_name;
    if (lacks_prefix && reader->opening && !dn_take(in, "function="))
        dn_take(in, "<");
    dn_text_span name = dn_take_name(in);
    dn_take(in, format->after_name);
    if (!reader->has_markers && !reader->opening && !dn_sees(in, format->pair.before_key) &&
        !(reader->starts_line && dn_sees_closing(reader)))
        return false;
    pair_reader pairs = {reader, format, in, .tool = dn_note_callee(reader, name)};
    if (!pairs.tool && (!reader->opening || lacks_prefix))
        return false;
    dn_buffer arguments = {0};
    bool is_json = dn_sees(in, "{");
    if (!(is_json ? dn_read_literal(in, &arguments) : read_pairs(&pairs, &arguments)) ||
        !(pairs.tool || reader->has_markers || (reader->starts_line && dn_sees_closing(reader))))
        return dn_abandon_call(reader, &arguments);
    reader->may_go_on = !take_function_end(&pairs) && !is_json;
    return dn_add_call(reader, name, &arguments, (dn_text_span){0});
}
