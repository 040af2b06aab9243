#include "executor/cpu/rope.h"

#include <math.h>

void dn_rope_angles(const dn_rope *rope, size_t table, size_t position, const uint32_t *coordinates,
                    float *turn)
{
    size_t half = rope->dims / 2;
    for (size_t i = 0; i < half; i++) {
        size_t place = coordinates ? coordinates[rope->axes[i]] : position;
        /* A float product, as in the code that the models were trained with. */
        float angle = (float)place * rope->frequencies[table * half + i];
        turn[rope->interleaved ? 2 * i : i] = cosf(angle) * rope->amplitude;
        turn[rope->interleaved ? 2 * i + 1 : half + i] = sinf(angle) * rope->amplitude;
    }
}
