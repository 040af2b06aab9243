/* Draws from logits in the host's memory, as model/draw.h describes, without sorting a vocabulary.
 */
#ifndef DUNLIN_EXECUTOR_CPU_SAMPLING_SAMPLER_H
#define DUNLIN_EXECUTOR_CPU_SAMPLING_SAMPLER_H

#include "base/memory.h"
#include "base/pool.h"
#include "executor/cpu/kernels/kernels.h"
#include "model/draw.h"

typedef struct {
    const dn_kernels *kernels;
    struct dn_row_sampler *threads;
} dn_sampler;

/* For rows of up to `vocab` logits. */
void dn_sampler_lay_out(dn_sampler *sampler, const dn_kernels *kernels, size_t threads,
                        size_t vocab, dn_arena *arena);

typedef struct {
    float *logits;
    size_t stride;    /* leaves room to pad each row to a multiple of DN_BLOCK */
    size_t first_row; /* the wanted row that comes first */
    size_t vocab;
    const int32_t *token_V; /* what each logit stands for; NULL: its number */
} dn_logit_rows;

/* The draws are from distinct rows. */
void dn_sampler_draw(const dn_sampler *sampler, dn_pool *pool, dn_logit_rows rows,
                     const dn_draw *draws, size_t count, dn_drawn *results);

#endif
