/* Rounds activations as a checkpoint wants. */
#ifndef DUNLIN_QUANT_ROUNDING_H
#define DUNLIN_QUANT_ROUNDING_H

#include "quant/rounding_rule.h"

bool dn_rounding_equal(const dn_rounding *a, const dn_rounding *b);

/* Replaces one token's values by what they are after rounding and scaling back. */
void dn_round_values(const dn_rounding *rounding, float *x, size_t count);

dn_int8_grid dn_int8_grid_for(const dn_rounding *rounding, const float *x, size_t count);

#endif
