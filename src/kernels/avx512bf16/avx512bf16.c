/* Adds to the AVX-512 tier a product that takes BF16 on both sides, two values of k at a time. */
#include "kernels/avx512/vector.h"

#include "kernels/simd/probe.h"
#include "kernels/simd/tile.h"

DN_INLINE vec dot_pairs(vec a, vec b, vec sum)
{
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}

DN_INLINE void accumulate_pair(vec *sums, const char *const *panel, size_t offset, const char *x,
                               dn_float_type type, size_t panels, size_t tokens)
{
    (void)type;
    DN_UNROLL
    for (size_t p = 0; p < panels; p++) {
        vec low = vec_load((const void *)(panel[p] + offset));
        vec high = vec_load((const void *)(panel[p] + offset + sizeof(vec)));
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            int32_t bits;
            memcpy(&bits, x + t * DN_BLOCK * sizeof(uint16_t), sizeof bits);
            vec values = _mm512_castsi512_ps(_mm512_set1_epi32(bits));
            vec *pair = &sums[2 * (t * panels + p)];
            pair[0] = dot_pairs(low, values, pair[0]);
            pair[1] = dot_pairs(high, values, pair[1]);
        }
    }
}

static void multiply_bf16(const dn_tile *tile)
{
    multiply_tile(tile, DN_BF16, sizeof(uint16_t));
}

static double probe_arithmetic(size_t rounds, dn_feed feed)
{
    return feed == DN_FEED_BF16 ? 4 * repeat_in_registers(rounds, dot_pairs)
                                : probe_multiply_add(rounds, feed);
}

void dn_kernels_add_avx512bf16(dn_kernels *kernels)
{
    kernels->name = "avx512bf16";
    kernels->multiply_bf16 = multiply_bf16;
    kernels->probe_arithmetic = probe_arithmetic;
}
