#include "executor/cpu/rope.h"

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

static inline void rotate_pairs(float *restrict first, float *restrict second, size_t stride,
                                const float *restrict turn, size_t half)
{
    for (size_t i = 0; i < half; i++) {
        float a = first[i * stride], b = second[i * stride], cosine = turn[i],
              sine = turn[half + i];
        first[i * stride] = a * cosine - b * sine;
        second[i * stride] = b * cosine + a * sine;
    }
}

void dn_rope_rotate(const dn_rope *rope, const float *turn, float *x)
{
    size_t half = rope->dims / 2;
    if (rope->interleaved)
        rotate_pairs(x, x + 1, 2, turn, half);
    else
        rotate_pairs(x, x + half, 1, turn, half);
}
