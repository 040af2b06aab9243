/* The few operations that all blocks are made of. */
#ifndef DUNLIN_MODEL_SPEC_OPERATIONS_H
#define DUNLIN_MODEL_SPEC_OPERATIONS_H

#include "model/spec/spec.h"

enum { DN_SPEC_SCRATCH_ROWS = 16 };

static inline float *dn_spec_row(dn_spec_scratch *scratch)
{
    scratch->next += scratch->row_floats;
    return scratch->next - scratch->row_floats;
}

/* The values of a weight, or NULL for none. */
static inline const float *dn_spec_values(const dn_spec_model *spec, dn_weight_id id)
{
    return id ? spec->values[id] : NULL;
}

double dn_spec_sigmoid(double x);
double dn_spec_activate(dn_activation activation, double gate, double up);
double dn_spec_dot(const float *a, const float *b, size_t count);
void dn_spec_add(float *sum, float factor, const float *x, size_t count);
void dn_spec_linear(const dn_spec_model *spec, dn_linear linear, const float *x, float *y);
/* `y` may be `x`. */
void dn_spec_norm(const dn_spec_model *spec, dn_norm norm, const float *x, float *y, size_t count);
/* The largest's index; of equals, the first. */
size_t dn_spec_largest(const float *x, size_t count);

/* Only writes the token's keys and values. */
void dn_spec_cache_token(const dn_spec_sequence *sequence, const dn_attention_block *block,
                         dn_spec_cache cache, const float *x);

/* Each block reads its normalised input, and gives what it adds to the stream. */
void dn_spec_attention(const dn_spec_sequence *sequence, const dn_attention_block *block,
                       dn_spec_cache cache, const float *x, float *y_D, dn_spec_scratch scratch);
void dn_spec_latent_attention(dn_spec_sequence *sequence, const dn_latent_block *block,
                              dn_spec_cache cache, const float *x, float *y_D,
                              dn_spec_scratch scratch);
void dn_spec_mlp(const dn_spec_model *spec, dn_activation activation, const dn_mlp *mlp,
                 const float *x_D, float *y_D, dn_spec_scratch scratch);
void dn_spec_experts(const dn_spec_sequence *sequence, const dn_experts_block *block,
                     const float *stream_D, const float *x_D, float *y_D, dn_spec_scratch scratch);
void dn_spec_delta(const dn_spec_sequence *sequence, const dn_delta_block *block,
                   dn_spec_cache cache, const float *x_D, float *y_D, dn_spec_scratch scratch);
void dn_spec_token_input(const dn_spec_sequence *sequence, const dn_token_input_block *block,
                         const float *stream_D, float *y_D, dn_spec_scratch scratch);

#endif
