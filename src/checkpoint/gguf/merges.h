/* SentencePiece joins the two pieces that make the token with the best score. These are the merges
 * of BPE that do so. */
#ifndef DUNLIN_CHECKPOINT_GGUF_MERGES_H
#define DUNLIN_CHECKPOINT_GGUF_MERGES_H

#include "base/span.h"

typedef enum {
    DN_TOKEN_NORMAL = 1,
    DN_TOKEN_UNKNOWN,
    DN_TOKEN_CONTROL,
    DN_TOKEN_USER_DEFINED,
    DN_TOKEN_UNUSED,
    DN_TOKEN_BYTE
} dn_gguf_token_type;

typedef struct {
    dn_text_span text;
    double score;
    dn_gguf_token_type type;
} dn_gguf_token;

/* Appends the items of tokenizer.json's "merges". */
dunlin_status dn_gguf_write_merges(const dn_gguf_token *tokens, size_t count, dn_buffer *out,
                                   dunlin_error *error);

#endif
