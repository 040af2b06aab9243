/* One forward pass over a ragged batch. Prefill and decode are the same thing here. Entries refer
 * to each other by index, so that the arrays can be sent to another process as they are. */
#ifndef DUNLIN_EXECUTOR_CPU_STEP_H
#define DUNLIN_EXECUTOR_CPU_STEP_H

#include "base/memory.h"
#include "cache/pages.h"

/* Stands for a token whose embedding is in its row of `embeddings`. */
enum { DN_EMBEDDED_TOKEN = -1 };

/* Consecutive new tokens of one sequence. */
typedef struct {
    uint32_t first_token, tokens; /* rows of the step */
    uint32_t first_position;
    uint32_t first_page; /* where `pages` has its tables, one for each group of layers */
    uint32_t rope_table;
    uint32_t first_key; /* earlier positions see only themselves, and no other sees them */
} dn_span;

typedef struct {
    size_t token_count, span_count, page_count, wanted_count;
    int32_t *token_T;
    float *embeddings; /* for a model that reads a target's states, those */
    dn_span *spans;
    dn_page *pages;
    uint32_t *wanted; /* ascending rows whose logits will be asked for */
} dn_step;

typedef struct {
    size_t tokens, spans; /* in one step */
    size_t length;        /* of one sequence */
} dn_step_limits;

void dn_step_lay_out(dn_step *step, dn_step_limits limits, size_t groups, size_t embedding_bytes,
                     dn_arena *arena);

static inline size_t dn_span_end(const dn_span *span)
{
    return (size_t)span->first_position + span->tokens;
}

static inline const dn_page *dn_span_pages(const dn_step *step, const dn_span *span, size_t group)
{
    return step->pages + span->first_page + group * dn_pages_for(dn_span_end(span));
}

#endif
