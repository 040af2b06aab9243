/* What a model means, in plain C: one token at a time, with sums in double. Every executor is
 * checked against this. It is far too slow to serve. */
#ifndef DUNLIN_MODEL_SPEC_SPEC_H
#define DUNLIN_MODEL_SPEC_SPEC_H

#include "base/memory.h"
#include "model/adapter.h"
#include "model/draw.h"
#include "model/step.h"

typedef struct dn_spec_model {
    const dn_model *model;              /* whole */
    float *const *values;               /* by weight id: [rows][columns] */
    dn_float_type kv_type;              /* to which keys and values are rounded */
    const struct dn_spec_model *target; /* of a draft */
    const dn_adapter *adapter;          /* or NULL */
} dn_spec_model;

/* Rows for intermediate results. Passed by value, so that a function's rows are free again when it
 * returns. */
typedef struct {
    float *next;
    size_t row_floats;
} dn_spec_scratch;

typedef struct {
    float *key_SKH, *value_SKH, *index_key_SH;
    /* Of a delta net: what it convolves, and its states before even and odd positions. With two,
     * the last token can be run again. */
    float *input_SC, *states[2];
} dn_spec_cache;

/* What a step has for each token beside its id, by position. */
typedef struct {
    const float *embedded_SD;
    const uint32_t *coordinates_S3;
    const dn_lookup *lookups_SL;
    size_t span_tokens; /* for layers that see only their span. The last is shorter */
} dn_spec_inputs;

typedef struct {
    const dn_spec_model *spec;
    dn_spec_inputs inputs;        /* those that the model needs, which the caller sets */
    size_t position;              /* of the next token */
    size_t rope_table, first_key; /* as in a dn_span; 0 unless the caller sets them */
    size_t sees_until;
    dn_spec_cache *caches; /* for each layer */

    /* What the last token left behind. */
    int32_t token;
    bool *is_chosen_S;     /* by the last indexer */
    float index_margin;    /* how near any indexer came to another choice; its scores spread by 1 */
    float *stream_LD;      /* entering each layer, and after the last */
    float *router_logit_E; /* of the last block of experts */

    dn_spec_scratch scratch;
    dn_arena arena;
} dn_spec_sequence;

/* Free it also after a failure. */
dunlin_status dn_spec_start(dn_spec_sequence *sequence, const dn_spec_model *spec, size_t length,
                            dunlin_error *error);
void dn_spec_free(dn_spec_sequence *sequence);

/* Runs the next token. Only a draft that reads states takes `state_D`. A model without a head gives
 * its stream after the final norm. */
void dn_spec_forward(dn_spec_sequence *sequence, int32_t token, const float *state_D,
                     float *logit_V);
/* For a block draft: caches the next position, which is made from a target's state. */
void dn_spec_context(dn_spec_sequence *draft, const float *state_D);
/* Before running these tokens, which are to see each other in layers that look ahead. */
void dn_spec_look_ahead(dn_spec_sequence *sequence, const int32_t *tokens, size_t count);
/* A tower's row, from the `stream_LD` of each token that it merges. */
void dn_spec_merge(const dn_spec_model *spec, const float *stream_TLD, float *state,
                   dn_spec_scratch scratch);
/* The state that a draft reads of its target's last token. */
void dn_spec_target_state(const dn_spec_sequence *draft, const dn_spec_sequence *target,
                          float *state_D);
/* The state that a draft feeds back from its own last token. */
void dn_spec_own_state(const dn_spec_sequence *draft, float *state_D);

/* Gives each expert its share of the output, which is 0 unless it is chosen. */
void dn_spec_route(const dn_routing *routing, const float *logit_E, const float *correction_E,
                   float *gate_E, dn_spec_scratch scratch);

/* `token_V` is as in dn_model. The scratch needs a row of V. */
dn_drawn dn_spec_draw(const dn_draw *draw, const float *logit_V, const int32_t *token_V, size_t V,
                      dn_spec_scratch scratch);

#endif
