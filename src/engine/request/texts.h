/* A request that pools: each of its choices is a text of its own, and ends with its one output. */
#ifndef DUNLIN_ENGINE_REQUEST_TEXTS_H
#define DUNLIN_ENGINE_REQUEST_TEXTS_H

#include "engine/scheduling/sequence.h"
#include "model/pooler.h"

typedef struct {
    /* Set by the submitter. The request frees the tokens. */
    dn_prompt prompt;
    size_t type_1_start;
    dn_range counted; /* the positions that are pooled; at least one */

    dn_range needed; /* the positions whose states are still to come */
    float *work, *values;
} dn_pooled_text;

typedef struct {
    const dn_pooler *pooler;
    dn_pooling pooling;
    size_t count;
    dn_pooled_text items[];
} dn_texts;

/* With zeroed items; NULL when out of memory. */
dn_texts *dn_texts_new(const dn_pooler *pooler, dn_pooling pooling, size_t count);
void dn_texts_free(dn_texts *texts);

/* Fills the step's lookups for a span, which has all of the text. */
void dn_text_write_lookups(const dn_pooler *pooler, const dn_pooled_text *text,
                           dn_lookup *lookups_TL);
/* Takes the first state that is needed. With the last, `values` is complete. */
dunlin_status dn_text_take_state(const dn_texts *texts, dn_pooled_text *text, const float *state_D,
                                 dunlin_error *error);
size_t dn_text_value_count(const dn_texts *texts, const dn_pooled_text *text);

#endif
