/* What the layers of a forward pass share: the step, the residual stream and scratch memory, all
 * laid out at load. */
#ifndef DUNLIN_EXECUTOR_CPU_WORKSPACE_H
#define DUNLIN_EXECUTOR_CPU_WORKSPACE_H

#include "executor/cpu/attention/attention.h"
#include "executor/cpu/needs.h"
#include "executor/cpu/packing/packed_model.h"
#include "executor/cpu/products/product.h"
#include "parallel/ranks.h"

/* Tokens of a step that go to one page. */
typedef struct {
    uint32_t span, first_token, tokens, first_position;
} dn_page_run;

/* What a rank needs to sum products with its replica's other slices. */
typedef struct {
    float *received;
    dn_transfer *transfers;
    bool scattered; /* only this rank's share of the residual stream's rows is current */
} dn_slicing;

typedef struct {
    const dn_packed_model *packed;
    const dn_model *model;     /* its shard */
    const dn_compute *compute; /* and what that runs with */
    dn_step_limits limits;
    dn_multiplier multiplier;
    dn_attender attender;
    dn_product *products;

    const dn_step *step;
    size_t tokens; /* rows of residual_TD */
    float *residual_TD;
    float *output_TD; /* a block's, or a slice's part, unless it goes straight to the stream */
    float *held_TD;
    dn_slicing *slicing;
    float *turns[DN_MAX_ROPES]; /* [token][dims] */
    dn_page_run *runs;
    size_t run_count;

    char *input, *hidden; /* operands: of a layer's first products, and of its last */
    float *projected;     /* queries, keys and values */
    float *thread_rows;   /* one row of scratch for each thread */
    size_t thread_row_floats;
} dn_workspace;

/* Where one layer's keys and values live. */
typedef struct {
    dn_kv kv;
    size_t table;
    char *index_keys; /* of sparse attention, in page 0 */
} dn_layer_cache;

/* Lays out the multiplier and the scratch arrays, for matrices up to `most_columns` wide. */
void dn_workspace_lay_out(dn_workspace *work, const dn_needs *needs, size_t most_columns,
                          dn_arena *arena);

static inline float *dn_thread_row(const dn_workspace *work, size_t thread)
{
    return work->thread_rows + thread * work->thread_row_floats;
}

/* A token's angles, as dn_rope_angles writes them. */
static inline float *dn_turn(const dn_workspace *work, size_t rope, size_t token)
{
    return work->turns[rope] + token * work->model->ropes[rope].dims;
}

static inline void dn_normalize(const dn_workspace *work, dn_norm norm, float *out, const float *x,
                                size_t count)
{
    const dn_kernels *kernels = &work->compute->kernels;
    const float *weight = dn_packed_vector(work->packed, norm.weight);
    if (norm.bias)
        kernels->layer_norm(out, x, weight, dn_packed_vector(work->packed, norm.bias), count,
                            norm.epsilon);
    else
        kernels->rms_norm(out, x, weight, count, norm.epsilon);
}

static inline void dn_scale_floats(const dn_workspace *work, float *x, float scale, size_t count)
{
    work->compute->kernels.blend(x, 0, x, scale, count);
}

/* The product whose result is rows of floats, `stride` apart. */
static inline dn_product dn_linear_to_rows(const dn_workspace *work, dn_linear linear,
                                           dn_operand input, float *out, size_t stride)
{
    return dn_product_to_rows(dn_packed_linear_of(work->packed, linear), input, out, stride);
}

static inline dn_operand dn_workspace_operand(const dn_workspace *work, void *data, size_t tokens,
                                              size_t columns)
{
    return dn_operand_make(&work->compute->kernels, data, tokens, columns, work->compute->feed);
}

static inline dn_page dn_run_page(const dn_workspace *work, const dn_layer_cache *cache,
                                  const dn_page_run *run)
{
    const dn_page *pages = dn_span_pages(work->step, &work->step->spans[run->span], cache->table);
    return pages[run->first_position / DN_PAGE_TOKENS];
}

/* The first half of an MLP, whose output goes to `hidden`. */
dn_product dn_gated_product(const dn_workspace *work, const dn_mlp *mlp, dn_activation activation,
                            dn_operand input, void *hidden);

#define DN_NO_NORM ((dn_norm){0})

/* Feeds rows that lie `stride` apart to `out`, after the norm. */
void dn_feed_rows(const dn_workspace *work, const dn_operand *out, const float *rows, size_t stride,
                  dn_norm norm);

#endif
