/* Rotary position embedding. */
#ifndef DUNLIN_EXECUTOR_CPU_ROPE_H
#define DUNLIN_EXECUTOR_CPU_ROPE_H

#include "model/model.h"

/* Writes dims / 2 cosines, then as many sines. */
void dn_rope_angles(const dn_rope *rope, size_t table, size_t position, float *turn);
void dn_rope_rotate(const dn_rope *rope, const float *turn, float *x);

#endif
