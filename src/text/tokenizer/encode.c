/* Text to tokens: raw added tokens, the normalizer, normalized added tokens, the pre-tokenizer,
 * BPE, and the post-processor around it all. */
#include "text/tokenizer/parts.h"

#include "base/utf8.h"

#include <stdlib.h>

typedef struct {
    const dn_tokenizer *tokenizer;
    dn_matcher matcher;
    dn_buffer normalized[2];
    dn_word_cutter cutter;
    dn_merger merger;
    dn_id_list tokens;
    dunlin_error *error;
} encoder;

static dunlin_status append_ids(encoder *e, const int32_t *ids, size_t count)
{
    return dn_id_list_append(&e->tokens, ids, count) ? DUNLIN_OK : dn_fail_memory(e->error);
}

static dunlin_status encode_word(void *user, dn_text_span word)
{
    encoder *e = user;
    return dn_merge_word(&e->merger, word, &e->tokens, e->error);
}

/* Appends the added tokens of `trie` and hands the text between them to `encode_between`. */
static dunlin_status encode_around(encoder *e, const dn_added_trie *trie, dn_piece piece,
                                   dunlin_status (*encode_between)(encoder *, dn_piece))
{
    dn_added_search search = {.added = &e->tokenizer->added, .trie = trie, .text = piece.text};
    for (;;) {
        int32_t id = dn_next_added_token(&search, &piece.text);
        DN_TRY(encode_between(e, piece));
        if (id < 0)
            return DUNLIN_OK;
        DN_TRY(append_ids(e, &id, 1));
        piece.is_first = false;
    }
}

static dunlin_status encode_normalized(encoder *e, dn_piece piece)
{
    return dn_cut_words(&e->cutter, piece);
}

static dunlin_status encode_raw(encoder *e, dn_piece piece)
{
    DN_TRY(dn_normalize(&e->tokenizer->normalizer, &e->matcher, e->normalized, &piece, e->error));
    return encode_around(e, &e->tokenizer->added.normalized, piece, encode_normalized);
}

static dunlin_status encode_text(encoder *e, dn_text_span text, bool add_special_tokens)
{
    const dn_post_processor *around = &e->tokenizer->post_processor;
    /* Even no tokens come as an allocation, so that callers need no special case. */
    if (!dn_reserve(&e->tokens.ids, &e->tokens.capacity, text.length / 4 + 1, sizeof(int32_t)))
        return dn_fail_memory(e->error);
    DN_TRY(append_ids(e, around->before.ids, add_special_tokens ? around->before.count : 0));
    DN_TRY(encode_around(e, &e->tokenizer->added.raw, (dn_piece){text, true}, encode_raw));
    return append_ids(e, around->after.ids, add_special_tokens ? around->after.count : 0);
}

dunlin_status dn_tokenize(const dn_tokenizer *tokenizer, const char *text, size_t length,
                          bool add_special_tokens, int32_t **tokens, size_t *count,
                          dunlin_error *error)
{
    *tokens = NULL;
    *count = 0;
    size_t valid = dn_utf8_valid_length(text, length);
    if (valid < length)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the text is not valid UTF-8 at byte %zu",
                       valid);
    encoder e = {.tokenizer = tokenizer, .merger.bpe = &tokenizer->bpe, .error = error};
    e.cutter = (dn_word_cutter){.pre_tokenizer = &tokenizer->pre_tokenizer,
                                .take_word = encode_word,
                                .user = &e,
                                .matcher = &e.matcher,
                                .error = error};
    dunlin_status status =
        encode_text(&e, (dn_text_span){length ? text : "", length}, add_special_tokens);
    dn_matcher_free(&e.matcher);
    dn_buffer_free(&e.normalized[0]);
    dn_buffer_free(&e.normalized[1]);
    dn_word_cutter_free(&e.cutter);
    dn_merger_free(&e.merger);
    if (status != DUNLIN_OK) {
        free(e.tokens.ids);
        return status;
    }
    *tokens = e.tokens.ids;
    *count = e.tokens.count;
    return DUNLIN_OK;
}
