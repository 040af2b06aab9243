/* A draw (model/draw.h) as programs over a window of R rows of logits. The host runs only the
 * phases that some row needs. None sorts the vocabulary. */
#ifndef DUNLIN_EXECUTOR_PJRT_SAMPLING_PHASES_H
#define DUNLIN_EXECUTOR_PJRT_SAMPLING_PHASES_H

#include "executor/pjrt/hlo/hlo.h"

/* The structs below travel as rows of I32. A draft's `token_V` is I32 [columns], and is an argument
 * only if the draft has one. */
typedef enum {
    DN_EDIT_PHASE,  /* logits, dn_device_edit [R * DN_EDITS_PER_ROW] -> logits */
    DN_MASK_PHASE,  /* logits, U32 [R][dn_mask_words] -> logits */
    DN_CUT_PHASE,   /* logits, dn_device_cut [R] -> logits, with -infinity for those cut off */
    DN_NOISE_PHASE, /* logits, dn_device_draw [R], token_V -> scores */
    DN_PICK_PHASE,  /* logits as they came, scores, dn_device_draw [R], token_V -> dn_picked [R] */
    DN_TOP_PHASE,   /* logits, an I32 count -> dn_top_entry [DN_DEVICE_TOP][R] */
    DN_KEEP_PHASE, /* dn_picked [R], dn_device_draw [R] -> I32 [wanted]: the tokens by wanted row */
    DN_SAMPLING_PHASES
} dn_sampling_phase;

enum { DN_EDITS_PER_ROW = 256, DN_DEVICE_TOP = 32 };

typedef struct {
    size_t rows, columns;
    size_t vocab; /* the columns that count */
    bool has_tokens;
    size_t wanted; /* the rows that a step may want */
} dn_window_shape;

typedef struct {
    int32_t place; /* row * columns + token; negative: none */
    float bias, repetition_penalty, frequency_penalty, presence_penalty;
} dn_device_edit;

/* Keeps the likeliest `count` tokens, or else those that make up `share` of the probability. With
 * neither it keeps all. */
typedef struct {
    float below_peak; /* min-p's bound, which comes first: 0 or less */
    float count, share;
    float scale; /* 1 / temperature */
} dn_device_cut;

typedef struct {
    int32_t wanted_row; /* negative: the row is not drawn from */
    int32_t given;
    uint32_t noise_low, noise_high;
    float below_peak;
    float scale; /* 0: greedy */
} dn_device_draw;

typedef struct {
    int32_t token, rank;
    float logit, peak, sum; /* of the logits as they came; the sum is of exp(logit - peak) */
} dn_picked;

typedef struct {
    int32_t column;
    float logit;
} dn_top_entry;

#define DN_WORDS(type) (sizeof(type) / sizeof(int32_t))

static inline size_t dn_mask_words(dn_window_shape shape)
{
    return dn_divide_up(shape.vocab, 32);
}

/* Gives the text to free(), or NULL when out of memory. */
char *dn_sampling_text(dn_sampling_phase phase, dn_window_shape shape);

#endif
