/* Putting logits in order: for top-k and top-p, and for the alternatives that a request asks for.
 * Ties go to the lowest id. */
#ifndef DUNLIN_EXECUTOR_COMMON_RANKING_H
#define DUNLIN_EXECUTOR_COMMON_RANKING_H

#include "dunlin.h"

/* Likeliest first. */
void dn_sort_candidates(dunlin_logprob *candidates, size_t count);
/* Sorts the `count` largest logits into the front of `candidates`, which has room for all. */
void dn_select_top(dunlin_logprob *candidates, const float *logit_V, size_t vocab, size_t count);

uint32_t dn_rank_of(const float *logit_V, size_t vocab, size_t index);
/* `normalizer` is the log of the softmax's denominator. */
void dn_list_likeliest(dunlin_logprob *top, size_t count, const float *logit_V, size_t vocab,
                       double normalizer, dunlin_logprob *scratch_V);

#endif
