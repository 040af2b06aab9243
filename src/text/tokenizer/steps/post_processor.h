/* The "post_processor" section: the special tokens around a single text. */
#ifndef DUNLIN_TEXT_TOKENIZER_POST_PROCESSOR_H
#define DUNLIN_TEXT_TOKENIZER_POST_PROCESSOR_H

#include "text/tokenizer/fields.h"
#include "text/tokenizer/tables.h"

typedef struct {
    dn_id_list before, after;
    bool has_template;
} dn_post_processor;

dunlin_status dn_post_processor_read(const json_object *root, dn_post_processor *processor,
                                     dunlin_error *error);
void dn_post_processor_free(dn_post_processor *processor);

#endif
