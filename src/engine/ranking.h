/* Putting logits in order: for top-k and top-p, and for the alternatives that a request asks for.
 * Ties go to the lowest id. */
#ifndef DUNLIN_ENGINE_RANKING_H
#define DUNLIN_ENGINE_RANKING_H

#include "engine/sampler.h"

/* Likeliest first. */
void dn_sort_candidates(dunlin_logprob *candidates, size_t count);
/* Sorts the `count` largest logits into the front of candidates_V. */
void dn_select_top(const dn_sampler *sampler, const float *logit_V, size_t count);

/* Sets the logprob and rank of output->token, and writes output->top_count alternatives. */
void dn_report_logprobs(const dn_sampler *sampler, const float *logit_V, double normalizer,
                        dunlin_output *output, dunlin_logprob *top);

#endif
