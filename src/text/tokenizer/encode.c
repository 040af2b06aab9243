/* Text to tokens: raw added tokens, the normalizer, normalized added tokens, the pre-tokenizer,
 * the model, and the post-processor around it all. */
#include "text/tokenizer/encode.h"

#include "base/interrupt.h"
#include "base/utf8.h"

#include <stdlib.h>

dunlin_status dn_text_encoder_append_ids(dn_text_encoder *e, const int32_t *ids, size_t count)
{
    return dn_id_list_append(&e->tokens, ids, count) ? DUNLIN_OK : dn_fail_memory(e->error);
}

static dunlin_status encode_word(void *user, dn_text_span word)
{
    dn_text_encoder *e = user;
    DN_TRY(dn_interrupt_check(e->error));
    return dn_encode_word(&e->words, word, &e->tokens, e->error);
}

/* Appends the added tokens of `trie` and hands the text between them to `encode_between`. */
static dunlin_status encode_around(dn_text_encoder *e, const dn_added_trie *trie, dn_piece piece,
                                   dunlin_status (*encode_between)(dn_text_encoder *, dn_piece))
{
    dn_added_search search = {&e->tokenizer->added, trie, piece.text, .filter = e->filter};
    for (;;) {
        int32_t id = dn_next_added_token(&search, &piece.text);
        DN_TRY(encode_between(e, piece));
        if (id < 0)
            return DUNLIN_OK;
        DN_TRY(dn_text_encoder_append_ids(e, &id, 1));
        piece.is_first = false;
    }
}

static dunlin_status encode_normalized(dn_text_encoder *e, dn_piece piece)
{
    return dn_cut_words(&e->cutter, piece);
}

static dunlin_status encode_raw(dn_text_encoder *e, dn_piece piece)
{
    if (e->lowercase) {
        dn_buffer_truncate(&e->lowered, 0);
        dn_append_lowercase(&e->lowered, piece.text);
        if (e->lowered.failed)
            return dn_fail_memory(e->error);
        piece.text = dn_text_span_of(&e->lowered);
    }
    DN_TRY(dn_normalize(e->normalizer, &e->matcher, e->normalized, &piece, e->error));
    return encode_around(e, e->normalized_tokens, piece, encode_normalized);
}

dunlin_status dn_text_encoder_append_text(dn_text_encoder *e, dn_piece piece)
{
    return encode_around(e, &e->tokenizer->added.raw, piece, encode_raw);
}

dunlin_status dn_text_encoder_start(dn_text_encoder *e, const dn_tokenizer *tokenizer,
                                    dn_text_span text, bool add_special_tokens, dunlin_error *error)
{
    *e = (dn_text_encoder){.tokenizer = tokenizer,
                           .normalizer = &tokenizer->normalizer,
                           .normalized_tokens = &tokenizer->added.normalized,
                           .cutter = {.pre_tokenizer = &tokenizer->pre_tokenizer,
                                      .take_word = encode_word,
                                      .user = e,
                                      .matcher = &e->matcher,
                                      .error = error},
                           .words.model = &tokenizer->model,
                           .add_special_tokens = add_special_tokens,
                           .error = error};
    size_t valid = dn_utf8_valid_length(text.data, text.length);
    if (valid < text.length)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the text is not valid UTF-8 at byte %zu",
                       valid);
    /* Even no tokens come as an allocation, so that callers need no special case. */
    if (!dn_reserve(&e->tokens.ids, &e->tokens.capacity, text.length / 4 + 1, sizeof(int32_t)))
        return dn_fail_memory(error);
    const dn_id_list *before = &tokenizer->post_processor.single.added[0];
    return dn_text_encoder_append_ids(e, before->ids, add_special_tokens ? before->count : 0);
}

dunlin_status dn_text_encoder_finish(dn_text_encoder *e, dunlin_status status, int32_t **tokens,
                                     size_t *count)
{
    const dn_id_list *after = &e->tokenizer->post_processor.single.added[1];
    if (status == DUNLIN_OK && e->add_special_tokens)
        status = dn_text_encoder_append_ids(e, after->ids, after->count);
    dn_matcher_free(&e->matcher);
    dn_buffer_free(&e->lowered);
    dn_buffer_free(&e->normalized[0]);
    dn_buffer_free(&e->normalized[1]);
    dn_word_cutter_free(&e->cutter);
    dn_word_encoder_free(&e->words);
    if (status != DUNLIN_OK) {
        free(e->tokens.ids);
        e->tokens = (dn_id_list){0};
    }
    *tokens = e->tokens.ids;
    *count = e->tokens.count;
    return status;
}

dunlin_status dn_tokenize(const dn_tokenizer *tokenizer, const char *text, size_t length,
                          bool add_special_tokens, int32_t **tokens, size_t *count,
                          dunlin_error *error)
{
    dn_text_encoder e;
    dn_piece whole = {{length ? text : "", length}, .is_first = true};
    dunlin_status status =
        dn_text_encoder_start(&e, tokenizer, whole.text, add_special_tokens, error);
    if (status == DUNLIN_OK)
        status = dn_text_encoder_append_text(&e, whole);
    return dn_text_encoder_finish(&e, status, tokens, count);
}
