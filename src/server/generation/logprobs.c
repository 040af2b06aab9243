#include "server/generation/logprobs.h"

#include "base/utf8.h"
#include "server/json_out.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* A map of the whole vocabulary is searched for a repeated name only among its likeliest. */
enum { SEARCHED_MAP_BYTES = 4096 };

/* Writes the token's name, and gives the cursor after it. */
static dn_text_cursor write_name(dn_buffer *out, const dn_score_style *style, dn_text_cursor cursor,
                                 int32_t token)
{
    size_t length = 0;
    const char *bytes = dunlin_token_bytes(style->model, token, &length);
    dn_buffer joined = {0}, name = {0};
    dn_buffer_append(&joined, cursor.partial, cursor.partial_length);
    dn_buffer_append(&joined, bytes, length);
    if (!joined.failed) {
        cursor.partial_length = dn_utf8_incomplete_tail(joined.data, joined.length);
        size_t whole = joined.length - cursor.partial_length;
        memcpy(cursor.partial, joined.data + whole, cursor.partial_length);
        if (style->tokens_as_ids)
            dn_buffer_printf(&name, "token_id:%" PRId32, token);
        else
            dn_utf8_append_lossy(&name, joined.data, whole);
    }
    cursor.characters += dn_utf8_count_characters(name.data, name.length);
    dn_write_string(out, name.data, name.length);
    out->failed |= joined.failed || name.failed;
    dn_buffer_free(&joined);
    dn_buffer_free(&name);
    return cursor;
}

/* All the digits of the float as a double, so that clients can compare for equality. */
static void write_logprob(dn_buffer *out, float logprob)
{
    double value = fmax(logprob, -9999);
    dn_buffer_printf(out, value == floor(value) ? "%.1f" : "%.17g", value);
}

static size_t count_alternatives(const dn_score_style *style, const dunlin_output *output)
{
    return style->alternatives >= 0 && (size_t)style->alternatives < output->top_count
               ? (size_t)style->alternatives
               : output->top_count;
}

/* Leaves the object open. */
static dn_text_cursor write_chat_entry(dn_buffer *out, const dn_score_style *style,
                                       dn_text_cursor cursor, dunlin_logprob entry)
{
    dn_buffer_append_text(out, "{\"token\":");
    cursor = write_name(out, style, cursor, entry.token);
    dn_buffer_append_text(out, ",\"logprob\":");
    write_logprob(out, entry.logprob);
    dn_buffer_append_text(out, ",\"bytes\":[");
    size_t length = 0;
    const char *bytes = dunlin_token_bytes(style->model, entry.token, &length);
    for (size_t i = 0; i < length; i++)
        dn_buffer_printf(out, "%s%d", i ? "," : "", (unsigned char)bytes[i]);
    dn_buffer_append_byte(out, ']');
    return cursor;
}

void dn_score_for_chat(dn_scores *scores, const dn_score_style *style, const dunlin_output *output)
{
    dn_buffer *out = &scores->entries;
    dn_text_cursor before = scores->cursor;
    dn_buffer_append_byte(out, ',');
    scores->cursor =
        write_chat_entry(out, style, before, (dunlin_logprob){output->token, output->logprob});
    dn_buffer_append_text(out, ",\"top_logprobs\":[");
    for (size_t i = 0; i < count_alternatives(style, output); i++) {
        dn_buffer_append_text(out, i ? "," : "");
        write_chat_entry(out, style, before, output->top[i]);
        dn_buffer_append_byte(out, '}');
    }
    dn_buffer_append_text(out, "]}");
}

/* Adds `,"name":logprob` to the map that starts at `map`. Two tokens can have one name, and a
 * client would see only one of them, so the second is named by its id. */
static void write_map_entry(dn_buffer *out, size_t map, const dn_score_style *style,
                            dn_text_cursor cursor, dunlin_logprob entry)
{
    size_t key = out->length;
    dn_buffer_append_byte(out, ',');
    write_name(out, style, cursor, entry.token);
    dn_buffer_append_byte(out, ':');
    size_t searched = key - map < SEARCHED_MAP_BYTES ? key - map : SEARCHED_MAP_BYTES;
    if (!out->failed && memmem(out->data + map, searched, out->data + key, out->length - key)) {
        dn_buffer_truncate(out, key);
        dn_buffer_printf(out, ",\"token_id:%" PRId32 "\":", entry.token);
    }
    write_logprob(out, entry.logprob);
}

static void write_map(dn_buffer *out, const dn_score_style *style, dn_text_cursor cursor,
                      const dunlin_output *output)
{
    size_t map = out->length;
    write_map_entry(out, map, style, cursor, (dunlin_logprob){output->token, output->logprob});
    for (size_t i = 0; i < count_alternatives(style, output); i++)
        if (output->top[i].token != output->token)
            write_map_entry(out, map, style, cursor, output->top[i]);
    dn_buffer_append_byte(out, '}');
    if (!out->failed)
        out->data[map] = '{';
}

void dn_score_for_completion(dn_scores *scores, const dn_score_style *style,
                             const dunlin_output *output)
{
    dn_text_cursor before = scores->cursor;
    dn_buffer_printf(&scores->offsets, ",%zu", before.characters);
    dn_buffer_append_byte(&scores->tokens, ',');
    scores->cursor = write_name(&scores->tokens, style, before, output->token);
    const char *start = output->position == 0 ? ",null" : ",";
    dn_buffer_append_text(&scores->values, start);
    dn_buffer_append_text(&scores->entries, start);
    if (output->position > 0) {
        write_logprob(&scores->values, output->logprob);
        write_map(&scores->entries, style, before, output);
    }
}

static dn_text_cursor write_ranked(dn_buffer *out, const dn_score_style *style,
                                   dn_text_cursor cursor, dunlin_logprob entry, size_t rank)
{
    dn_buffer_printf(out, "\"%" PRId32 "\":{\"logprob\":", entry.token);
    write_logprob(out, entry.logprob);
    dn_buffer_printf(out, ",\"rank\":%zu,\"decoded_token\":", rank);
    cursor = write_name(out, style, cursor, entry.token);
    dn_buffer_append_byte(out, '}');
    return cursor;
}

void dn_score_for_prompt(dn_scores *scores, const dn_score_style *style,
                         const dunlin_output *output)
{
    dn_buffer *out = &scores->entries;
    dn_text_cursor before = scores->cursor;
    size_t start = out->length;
    dn_buffer_append_text(out, ",{");
    scores->cursor = write_ranked(out, style, before,
                                  (dunlin_logprob){output->token, output->logprob}, output->rank);
    if (output->position == 0) { /* written only to move the cursor */
        dn_buffer_truncate(out, start);
        dn_buffer_append_text(out, ",null");
        return;
    }
    for (size_t i = 0; i < count_alternatives(style, output); i++) {
        if (output->top[i].token == output->token)
            continue;
        dn_buffer_append_byte(out, ',');
        write_ranked(out, style, before, output->top[i], i + 1);
    }
    dn_buffer_append_byte(out, '}');
}

size_t dn_scores_bytes(const dn_scores *scores)
{
    return scores->entries.length + scores->tokens.length + scores->values.length +
           scores->offsets.length;
}

void dn_scores_clear(dn_scores *scores)
{
    dn_buffer_free(&scores->entries);
    dn_buffer_free(&scores->tokens);
    dn_buffer_free(&scores->values);
    dn_buffer_free(&scores->offsets);
}
