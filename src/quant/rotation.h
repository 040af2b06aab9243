/* A Hadamard rotation of each 64 values, which is its own inverse. Applied to a matrix's rows and
 * to its inputs it changes no product, but it spreads an outlier over its neighbours, whose int8
 * codes would otherwise be nearly 0. */
#ifndef DUNLIN_QUANT_ROTATION_H
#define DUNLIN_QUANT_ROTATION_H

#include <stddef.h>

enum { DN_ROTATED_VALUES = 64 };

/* Six of these make the transform. All have one shape, which compilers vectorise. */
static inline void dn_butterflies(float *restrict out, const float *restrict x, float scale)
{
    enum { HALF = DN_ROTATED_VALUES / 2 };
    for (size_t i = 0; i < HALF; i++) {
        out[2 * i] = (x[i] + x[HALF + i]) * scale;
        out[2 * i + 1] = (x[i] - x[HALF + i]) * scale;
    }
}

/* A remainder of fewer values stays as it is. Inline, so that each tier has it in its own vectors.
 */
static inline void dn_rotate(float *x, size_t count)
{
    for (; count >= DN_ROTATED_VALUES; count -= DN_ROTATED_VALUES, x += DN_ROTATED_VALUES) {
        float other[DN_ROTATED_VALUES];
        dn_butterflies(other, x, 0.125F);
        dn_butterflies(x, other, 1);
        dn_butterflies(other, x, 1);
        dn_butterflies(x, other, 1);
        dn_butterflies(other, x, 1);
        dn_butterflies(x, other, 1);
    }
}

#endif
