/* What one layer asks of attention. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_TASK_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_TASK_H

#include "executor/cpu/attention/kv.h"
#include "executor/cpu/products/operand.h"
#include "model/step.h"

typedef struct {
    const dn_step *step;
    size_t table; /* which of each span's page tables */
    dn_kv kv;
    size_t kv_heads, heads_per_kv;
    const float *query; /* [token][head][key_dim], tokens `query_stride` apart */
    const float *gate;  /* laid out like the queries; its sigmoid scales the outputs. NULL: none */
    size_t query_stride;
    float scale;
    const dn_attention_block *block; /* for its window and sight; NULL: all earlier keys */
    /* For each token of the step, a word for each page of its sequence, with a bit for each key
     * that it may see. NULL: all. */
    const uint32_t *chosen;
    size_t chosen_stride;
    const float *sinks_N; /* NULL: none */
    /* Head h goes to outputs[h] if `output_per_head`, or else to the columns of outputs[0] from
     * (first_head + h) * value_dim on. */
    const dn_operand *outputs;
    bool output_per_head;
    size_t first_head;
} dn_attention;

static inline void dn_prefetch_floats(const float *x, size_t count)
{
    for (size_t i = 0; i < count; i += 64 / sizeof *x)
        __builtin_prefetch(x + i);
}

#endif
