#include "checkpoint/gguf/merges.h"

#include "base/json.h"
#include "base/numbers.h"

#include <math.h>
#include <stdlib.h>

/* SentencePiece's pieces have at most 16 characters unless it is told otherwise. */
enum { MAX_PIECE_BYTES = 256, MAX_PROBES = 256 };

typedef const dn_gguf_token *piece;

/* By the hash of their texts. */
typedef struct {
    piece *slots;
    size_t mask;
} piece_table;

/* The slot that has this text or is free for it, or NULL in a table that was made to collide. */
static piece *slot_for(piece_table table, dn_text_span text)
{
    size_t at = dn_mix(dn_hash_text(DN_HASH_START, text));
    for (size_t probe = 0; probe < MAX_PROBES; probe++) {
        piece *slot = &table.slots[(at + probe) & table.mask];
        if (!*slot || dn_text_span_equals((*slot)->text, text))
            return slot;
    }
    return NULL;
}

static piece find(piece_table table, dn_text_span text)
{
    piece *slot = slot_for(table, text);
    return slot ? *slot : NULL;
}

/* Tokens lie in the order of their ids, which decide between equal scores. */
static int by_score(const void *left, const void *right)
{
    piece a = *(const piece *)left, b = *(const piece *)right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a > b) - (a < b);
}

static int by_id(const void *left, const void *right)
{
    piece a = *(const piece *)left, b = *(const piece *)right;
    return (a > b) - (a < b);
}

static void write_merges_of(piece_table table, dn_text_span text, size_t *written, dn_buffer *out)
{
    piece lefts[MAX_PIECE_BYTES];
    size_t count = 0;
    for (size_t cut = 1; cut < text.length; cut++) {
        piece left = (text.data[cut] & 0xc0) == 0x80 ? NULL : find(table, dn_subspan(text, 0, cut));
        if (left && find(table, dn_subspan(text, cut, text.length)))
            lefts[count++] = left;
    }
    qsort(lefts, count, sizeof *lefts, by_id);
    for (size_t i = 0; i < count; i++) {
        dn_buffer_append_text(out, (*written)++ ? ",[" : "[");
        dn_json_append_span(out, lefts[i]->text);
        dn_buffer_append_byte(out, ',');
        dn_json_append_span(out, dn_subspan(text, lefts[i]->text.length, text.length));
        dn_buffer_append_byte(out, ']');
    }
}

static dunlin_status write_all(const dn_gguf_token *tokens, size_t count, piece_table table,
                               piece *ranked, dn_buffer *out, dunlin_error *error)
{
    size_t normal = 0, written = 0;
    for (piece token = tokens; token < tokens + count; token++) {
        if (token->type != DN_TOKEN_NORMAL)
            continue;
        piece *slot = token->text.length <= MAX_PIECE_BYTES ? slot_for(table, token->text) : NULL;
        if (!slot || isnan(token->score))
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "token %td has no score, or more than the limit of %d bytes",
                           token - tokens, MAX_PIECE_BYTES);
        *slot = ranked[normal++] = token;
    }
    qsort(ranked, normal, sizeof *ranked, by_score);
    for (size_t i = 0; i < normal && out->length <= DN_JSON_MAX_FILE_BYTES; i++)
        write_merges_of(table, ranked[i]->text, &written, out);
    if (out->length > DN_JSON_MAX_FILE_BYTES)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "its tokens' merges pass the limit of %d MB",
                       DN_JSON_MAX_FILE_BYTES >> 20);
    return DUNLIN_OK;
}

dunlin_status dn_gguf_write_merges(const dn_gguf_token *tokens, size_t count, dn_buffer *out,
                                   dunlin_error *error)
{
    size_t slots = 4;
    while (slots < 4 * count)
        slots *= 2;
    piece *all = calloc(slots + count, sizeof *all);
    dunlin_status status =
        all ? write_all(tokens, count, (piece_table){all, slots - 1}, all + slots, out, error)
            : dn_fail_memory(error);
    free(all);
    return status;
}
