/* What the kernels of a gated delta net work on. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_DELTA_RULE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_DELTA_RULE_H

#include <stddef.h>

/* The columns of a head's state are independent, and are held in strips of [key_dim][this many],
 * which fit the first-level cache. */
enum { DN_DELTA_COLUMNS = 32, DN_DELTA_STREAMS = 4 };

/* One token's numbers for one head. A decay of exactly 1 saves a quarter of the work. */
typedef struct {
    float decay, recall, change, answer;
} dn_delta_factors;

/* Takes one strip S through some tokens, with the same bits however they are cut into runs:
 *     S = decay * S + k (change * (v - recall * S^T k))^T;  out = answer * S^T q */
typedef struct {
    const float *from;
    float *to;              /* may be the same */
    size_t key_dim, tokens; /* even; at least 1 */
    const dn_delta_factors *factors_T;
    const float *query, *key;
    float *value;  /* the strip's columns, which the output replaces */
    size_t stride; /* from token to token, of all three */

    /* To prefetch: a strip, and with each token DN_DELTA_COLUMNS floats of each stream. */
    const float *next_strip, *ahead[DN_DELTA_STREAMS];
    size_t ahead_stride;
} dn_delta_run;

/* Channels of a causal convolution, at one token. */
typedef struct {
    const float *x, *weights; /* [tap][channel], oldest first */
    size_t x_stride, weight_stride, taps, channels;
} dn_convolution;

#endif
