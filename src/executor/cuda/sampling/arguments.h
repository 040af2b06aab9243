/* What the sampler's host code and its kernels share. */
#ifndef DUNLIN_EXECUTOR_CUDA_SAMPLING_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_SAMPLING_ARGUMENTS_H

#include "model/draw.h"

/* A block scans one chunk of a row, or selects from a whole row with a histogram. */
enum {
    DN_CHUNK_LOGITS = 4096,
    DN_CHUNK_THREADS = 256,
    DN_SELECT_THREADS = 1024,
    DN_SELECT_BUCKETS = 2048
};

/* A dn_draw. Its pointers are to pinned memory, or NULL. */
typedef struct {
    uint32_t row;
    int32_t given;
    uint64_t noise;
    float temperature, min_p, top_p, repetition_penalty;
    uint32_t top_k, top_count;
    bool wants_logprobs;
    const uint32_t *mask;
    const dn_logit_edit *edits; /* by chunk */
    const uint32_t *edit_ends;  /* after a 0, for each chunk */
    dunlin_logprob *top;        /* gets the largest logits, in any order */
} dn_cuda_draw;

/* Of a chunk, and then of its row. */
typedef struct {
    uint64_t best;   /* the place of the winner so far */
    float peak, sum; /* of the logits as they come, and of exp(logit - peak) */
} dn_cuda_draw_summary;

typedef struct {
    float adjusted_peak;
    uint32_t last_kept; /* the key of the lowest logit that the filters let through */
    int32_t index;      /* of the logit that won, or -1 */
    uint32_t needs_noise, arrived_blocks;
} dn_cuda_draw_state;

typedef struct {
    int32_t token;
    uint32_t rank;
    float logit, peak, sum;
} dn_cuda_drawn;

typedef struct {
    const float *logits;
    size_t stride;
    uint32_t vocabulary, first_row;
    const int32_t *token_of;
    int32_t *drawn;
    /* These have one for each draw. */
    const dn_cuda_draw *draws;
    dn_cuda_draw_state *states;
    dn_cuda_draw_summary *summaries; /* [draw][chunk] */
    float *adjusted;                 /* [draw][vocabulary]: after edits and the mask */
    dn_cuda_drawn *results;          /* pinned */
} dn_cuda_draw_arguments;

typedef struct {
    float logits[DN_CHUNK_LOGITS];
    uint32_t mask[DN_CHUNK_LOGITS / 32];
    dn_cuda_draw_summary warps[DN_CHUNK_THREADS / 32];
} dn_cuda_chunk_shared;

typedef struct {
    uint32_t low[DN_SELECT_BUCKETS], high[DN_SELECT_BUCKETS]; /* halves of each bucket's weight */
    uint64_t missing;
    uint32_t bucket, is_exact, greater, gathered;
} dn_cuda_select_shared;

#endif
