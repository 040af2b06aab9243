/* Attention over paged keys and values.
 *
 * Keys are taken in segments fixed at absolute positions. Each segment gives a softmax of its own,
 * and segments are merged in order, so the result does not depend on how a prompt was chunked or on
 * whether threads shared the segments. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_ATTENTION_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_ATTENTION_H

#include "base/memory.h"
#include "executor/cpu/attention/task.h"

typedef struct dn_attention_plan dn_attention_plan;

typedef struct {
    const dn_compute *compute;
    struct dn_row_scratch *threads;
    dn_attention_plan *plans; /* one for each span, and one past them */
    float *partials;
} dn_attender;

/* For heads up to these widths. */
void dn_attender_lay_out(dn_attender *attender, const dn_compute *compute, size_t key_dim,
                         size_t value_dim, size_t max_spans, dn_arena *arena);
void dn_attend(const dn_attender *attender, const dn_attention *attention);

/* The same in pieces: cut it into items, and run those in order, any number at a time. */
typedef struct {
    size_t count, most_multiply_adds; /* the second is of one */
} dn_attention_items;

dn_attention_items dn_attention_cut(const dn_attender *attender, const dn_attention *attention);
void dn_attend_items(const dn_attender *attender, const dn_attention *attention, dn_range items);

#endif
