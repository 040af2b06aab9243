/* From an input of dunlin_submit_pooling to its tokens. */
#ifndef DUNLIN_API_POOLING_INPUTS_H
#define DUNLIN_API_POOLING_INPUTS_H

#include "api/model.h"

typedef struct {
    const dunlin_model *model;
    const char *prompt;      /* goes before a text; may be empty */
    size_t unpooled;         /* tokens at a text's start that are the prompt's, and do not count */
    const char *instruction; /* for a template; may be empty */
    dn_buffer pair_settings; /* of the chat that a pair becomes, if it does */
    bool add_special_tokens;
    size_t most_tokens, most_of_text[2]; /* the second as in dn_text_input */
    bool truncates, cuts_left;
} dn_input_rules;

/* Free `pair_settings`, also after a failure. */
dunlin_status dn_input_rules_read(dn_input_rules *rules, const dunlin_model *model,
                                  const json_object *options, dunlin_error *error);
/* Sets what the submitter must, also partly on failure. Any threads may share the rules. */
dunlin_status dn_input_encode(const dn_input_rules *rules, const dunlin_input *input,
                              dn_pooled_text *text, dunlin_error *error);

#endif
