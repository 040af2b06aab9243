#include "layers/rope.h"

#include <math.h>

void dn_rope_angles(const dn_rope *rope, size_t table, size_t position, float *turn)
{
    size_t half = rope->dims / 2;
    for (size_t i = 0; i < half; i++) {
        /* A float product, as in the code that the models were trained with. */
        float angle = (float)position * rope->frequencies[table * half + i];
        turn[i] = cosf(angle) * rope->amplitude;
        turn[half + i] = sinf(angle) * rope->amplitude;
    }
}

void dn_rope_rotate(const dn_rope *rope, const float *turn, float *x)
{
    size_t half = rope->dims / 2;
    size_t stride = rope->interleaved ? 2 : 1, partner = rope->interleaved ? 1 : half;
    for (size_t i = 0; i < half; i++, x += stride) {
        float a = x[0], b = x[partner], cosine = turn[i], sine = turn[half + i];
        x[0] = a * cosine - b * sine;
        x[partner] = b * cosine + a * sine;
    }
}
