/* Rotary position embedding. */
#ifndef DUNLIN_EXECUTOR_CPU_ROPE_H
#define DUNLIN_EXECUTOR_CPU_ROPE_H

#include "executor/cpu/kernels/kernels.h"

/* Writes a cosine and a sine for each pair of values, where a head has that pair. Without
 * coordinates, which only a RoPE with axes has, each is the position. */
void dn_rope_angles(const dn_rope *rope, size_t table, size_t position, const uint32_t *coordinates,
                    float *turn);

/* Rotates the first values of `count` heads that lie `stride` apart. */
static inline void dn_rope_rotate(const dn_kernels *kernels, const dn_rope *rope, const float *turn,
                                  float *x, size_t count, size_t stride)
{
    kernels->attention.rotate(x, count, stride, turn, rope->dims, rope->interleaved);
}

#endif
