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

static inline void rotate_pairs(float *restrict first, float *restrict second, size_t stride,
                                const float *restrict cosines, const float *restrict sines,
                                size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float a = first[i * stride], b = second[i * stride];
        first[i * stride] = a * cosines[i] - b * sines[i];
        second[i * stride] = b * cosines[i] + a * sines[i];
    }
}

/* At -O2, compilers vectorise only a loop whose length they know. */
static inline void rotate_in_fours(float *first, float *second, size_t stride, const float *turn,
                                   size_t half)
{
    size_t i = 0;
    for (; i + 4 <= half; i += 4)
        rotate_pairs(first + i * stride, second + i * stride, stride, turn + i, turn + half + i, 4);
    rotate_pairs(first + i * stride, second + i * stride, stride, turn + i, turn + half + i,
                 half - i);
}

void dn_rope_rotate(const dn_rope *rope, const float *turn, float *x)
{
    size_t half = rope->dims / 2;
    if (rope->interleaved)
        rotate_in_fours(x, x + 1, 2, turn, half);
    else
        rotate_in_fours(x, x + half, 1, turn, half);
}
