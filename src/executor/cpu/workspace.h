/* What the layers of a forward pass share: the step, the residual stream and scratch memory, all
 * laid out at load. */
#ifndef DUNLIN_EXECUTOR_CPU_WORKSPACE_H
#define DUNLIN_EXECUTOR_CPU_WORKSPACE_H

#include "executor/cpu/attention/attention.h"
#include "executor/cpu/products/product.h"
#include "parallel/ranks.h"

/* Tokens of a step that go to one page. */
typedef struct {
    uint32_t span, first_token, tokens, first_position;
} dn_page_run;

/* What a rank needs to sum products with its group's other slices. */
typedef struct {
    float *partial_TD, *received;
    dn_transfer *transfers;
    bool scattered; /* only this rank's share of the residual stream's rows is current */
} dn_slicing;

typedef struct {
    const dn_model *model;
    const dn_compute *compute;
    dn_step_limits limits;
    dn_multiplier multiplier;
    dn_attender attender;
    dn_product *products;

    const dn_step *step;
    size_t tokens; /* rows of residual_TD */
    float *residual_TD;
    dn_slicing *slicing;
    float *turns; /* [token][rope.dims] */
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
    size_t group;
} dn_layer_cache;

static inline float *dn_thread_row(const dn_workspace *work, size_t thread)
{
    return work->thread_rows + thread * work->thread_row_floats;
}

static inline dn_operand dn_workspace_operand(const dn_workspace *work, void *data, size_t tokens,
                                              size_t columns)
{
    /* Unpacking again for each short tile is cheaper than a slab of floats, up to this many. */
    enum { UNPACKING_TOKENS = 24 };
    if (work->compute->unpacks && tokens <= UNPACKING_TOKENS)
        return dn_operand_tiled(data, tokens, columns, work->compute->feed, DN_FUSED_TOKENS);
    return dn_operand_make(&work->compute->kernels, data, tokens, columns, work->compute->feed);
}

static inline dn_page dn_run_page(const dn_workspace *work, const dn_layer_cache *cache,
                                  const dn_page_run *run)
{
    const dn_page *pages = dn_span_pages(work->step, &work->step->spans[run->span], cache->group);
    return pages[run->first_position / DN_PAGE_TOKENS];
}

/* Feeds rows that lie `stride` apart to `out`, RMS-normalised unless `weight` is NULL. */
void dn_feed_rows(const dn_workspace *work, const dn_operand *out, const float *rows, size_t stride,
                  const float *weight, float epsilon);

#endif
