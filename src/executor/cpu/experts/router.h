/* Chooses one token's experts, in FP32. */
#ifndef DUNLIN_EXECUTOR_CPU_EXPERTS_ROUTER_H
#define DUNLIN_EXECUTOR_CPU_EXPERTS_ROUTER_H

#include "model/model.h"

/* Gives distinct experts, best first, with ties going to the lowest; also when a logit is NaN.
 * Overwrites the logits, and needs 2 * experts floats of scratch. */
void dn_route(const dn_routing *routing, const float *correction_E, float *logit_E, float *scratch,
              uint32_t *expert_X, float *weight_X);

#endif
