/* One thread's pass over a text, shared by raw texts and chats. */
#ifndef DUNLIN_TEXT_TOKENIZER_ENCODE_H
#define DUNLIN_TEXT_TOKENIZER_ENCODE_H

#include "text/tokenizer/parts.h"

typedef struct {
    const dn_tokenizer *tokenizer;
    const dn_normalizer *normalizer;
    const dn_added_trie *normalized_tokens;
    dn_added_filter filter;
    dn_matcher matcher;
    bool lowercase; /* before the normalizer */
    dn_buffer lowered, normalized[2];
    dn_word_cutter cutter;
    dn_word_encoder words;
    dn_id_list tokens;
    bool add_special_tokens;
    dunlin_error *error;
} dn_text_encoder;

/* Call dn_text_encoder_finish afterwards, also after a failure. */
dunlin_status dn_text_encoder_start(dn_text_encoder *encoder, const dn_tokenizer *tokenizer,
                                    dn_text_span text, bool add_special_tokens,
                                    dunlin_error *error);
dunlin_status dn_text_encoder_append_ids(dn_text_encoder *encoder, const int32_t *ids,
                                         size_t count);
dunlin_status dn_text_encoder_append_text(dn_text_encoder *encoder, dn_piece piece);
/* Hands over the tokens if `status` is DUNLIN_OK, and frees the rest. */
dunlin_status dn_text_encoder_finish(dn_text_encoder *encoder, dunlin_status status,
                                     int32_t **tokens, size_t *count);

#endif
