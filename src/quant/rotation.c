#include "quant/rotation.h"

enum { HALF = DN_ROTATED_VALUES / 2 };

/* Six of these make the transform. All have one shape, which compilers vectorise. */
static inline void butterflies(float *restrict out, const float *restrict x, float scale)
{
    for (size_t i = 0; i < HALF; i++) {
        out[2 * i] = (x[i] + x[HALF + i]) * scale;
        out[2 * i + 1] = (x[i] - x[HALF + i]) * scale;
    }
}

void dn_rotate(float *x, size_t count)
{
    for (; count >= DN_ROTATED_VALUES; count -= DN_ROTATED_VALUES, x += DN_ROTATED_VALUES) {
        float other[DN_ROTATED_VALUES];
        butterflies(other, x, 0.125F);
        butterflies(x, other, 1);
        butterflies(other, x, 1);
        butterflies(x, other, 1);
        butterflies(other, x, 1);
        butterflies(x, other, 1);
    }
}
