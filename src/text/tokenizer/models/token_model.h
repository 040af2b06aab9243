/* The "model" section, which turns a word into its tokens. */
#ifndef DUNLIN_TEXT_TOKENIZER_TOKEN_MODEL_H
#define DUNLIN_TEXT_TOKENIZER_TOKEN_MODEL_H

#include "text/tokenizer/models/bpe.h"
#include "text/tokenizer/models/unigram.h"
#include "text/tokenizer/models/wordpiece.h"

typedef enum { DN_BPE, DN_WORDPIECE, DN_UNIGRAM } dn_token_model_kind;

/* It points into itself, so it cannot be moved. */
typedef struct {
    dn_token_model_kind kind;
    dn_token_table vocabulary;
    dn_bpe bpe;
    dn_wordpiece wordpiece;
    dn_unigram unigram;
} dn_token_model;

/* `fields` is the section. */
dn_token_model_kind dn_token_model_read_kind(dn_fields *fields);
/* Reads a model whose kind is set. `vocab` and `merges` are the JSON texts of those members. */
dunlin_status dn_token_model_read(dn_fields *fields, dn_text_span vocab, dn_text_span merges,
                                  dn_token_model *model);
void dn_token_model_free(dn_token_model *model);

/* One thread's use of a model. Start from {0} but for `model`. */
typedef struct {
    const dn_token_model *model;
    dn_bpe_merger merger;
    dn_lattice lattice;
} dn_word_encoder;

dunlin_status dn_encode_word(dn_word_encoder *encoder, dn_text_span word, dn_id_list *tokens,
                             dunlin_error *error);
void dn_word_encoder_free(dn_word_encoder *encoder);

#endif
