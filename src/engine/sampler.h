/* From one row of logits to a token.
 *
 * A draw is the largest of logit / temperature plus Gumbel noise, and the noise depends only on
 * (seed, choice, position, token). So a draw needs no state and no sorted vocabulary, and is the
 * same in any batch. */
#ifndef DUNLIN_ENGINE_SAMPLER_H
#define DUNLIN_ENGINE_SAMPLER_H

#include "base/memory.h"
#include "engine/sampling.h"
#include "engine/scheduler.h"
#include "executor/cpu/kernels/kernels.h"

/* One thread's scratch. Rows of logits are padded with -infinity to whole blocks. */
typedef struct {
    const dn_kernels *kernels;
    size_t vocab;
    const int32_t *token_V; /* whose noise each logit gets; NULL: its own number's */
    float *adjusted_V, *weight_V;
    uint32_t *count_V; /* zero between calls */
    dunlin_logprob *candidates_V;
} dn_sampler;

dn_sampler dn_sampler_lay_out(const dn_kernels *kernels, size_t vocab, dn_arena *arena);

/* The log of the softmax's denominator. It is not finite if a logit is NaN or +infinity. */
double dn_log_normalizer(const dn_sampler *sampler, const float *logit_V);

/* The token after `sequence`, or -1 if the options leave none. `mask`, unless NULL, has a bit for
 * each token that is allowed. */
int32_t dn_sample(const dn_sampler *sampler, const float *logit_V, const uint64_t *mask,
                  const dn_sampling *sampling, const dn_sequence *sequence, size_t choice);

typedef struct {
    int32_t token;    /* -1 if the logits are not numbers */
    float confidence; /* its probability */
} dn_guess;

/* A drafter's token for `position`, from `count` logits that stand for `tokens`, or if that is NULL
 * for their numbers. It shares the target's noise, so that both draw the same token more often, but
 * knows nothing of penalties and bans. */
dn_guess dn_make_guess(const dn_sampler *sampler, const float *logits, const int32_t *tokens,
                       size_t count, const dn_sampling *sampling, size_t choice, size_t position);

#endif
