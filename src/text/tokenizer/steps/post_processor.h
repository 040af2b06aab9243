/* The "post_processor" section: the special tokens around a text or a pair, and their types. */
#ifndef DUNLIN_TEXT_TOKENIZER_POST_PROCESSOR_H
#define DUNLIN_TEXT_TOKENIZER_POST_PROCESSOR_H

#include "text/tokenizer/fields.h"
#include "text/tokenizer/tables.h"

/* A sequence has five parts, which alternate: added[0], a text, added[1], a text, added[2]. */
enum { DN_TEMPLATE_PARTS = 5 };

typedef struct {
    dn_id_list added[3];
    /* Type 1 starts this far into this part, or in DN_TEMPLATE_PARTS if it never does. */
    size_t type_1_part, type_1_offset;
    bool has_other_types; /* than 0 and then 1 */
} dn_token_template;

typedef struct {
    dn_token_template single, pair;
    dunlin_error pair_failure; /* kept until a pair comes, since most models see none */
    bool has_template;
} dn_post_processor;

/* BERT's is CLS A SEP, and B SEP of type 1. RoBERTa's is CLS A SEP SEP B SEP, all of type 0. */
typedef enum { DN_BERT_PAIRS, DN_ROBERTA_PAIRS } dn_pair_style;

dunlin_status dn_post_processor_read(const json_object *root, dn_post_processor *processor,
                                     dunlin_error *error);
/* Fills one that has no template yet. False when out of memory. */
bool dn_post_processor_make(dn_post_processor *processor, dn_pair_style style, int32_t cls,
                            int32_t sep);
/* Checks the ids against the number of tokens. */
dunlin_status dn_post_processor_finish(dn_post_processor *processor, size_t size,
                                       dunlin_error *error);
void dn_post_processor_free(dn_post_processor *processor);

#endif
