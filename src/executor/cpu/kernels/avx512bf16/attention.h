/* What attention on BF16 instructions needs of this tier. Its file has defined byte_pairs. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_AVX512BF16_ATTENTION_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_AVX512BF16_ATTENTION_H

/* The low and high bytes of the BF16s of 0 to 127. */
#define POWER(n)                                                                                   \
    ((n) >= 64 ? 6 : (n) >= 32 ? 5 : (n) >= 16 ? 4 : (n) >= 8 ? 3 : (n) >= 4 ? 2 : (n) >= 2)
#define BITS(n) ((n) ? (126 + POWER(n)) * 128 + (n) * (128 >> POWER(n)) : 0)
#define FOUR(n, unit)                                                                              \
    BITS(n) / (unit) % 256, BITS((n) + 1) / (unit) % 256, BITS((n) + 2) / (unit) % 256,            \
        BITS((n) + 3) / (unit) % 256
#define SIXTEEN(n, unit)                                                                           \
    FOUR(n, unit), FOUR((n) + 4, unit), FOUR((n) + 8, unit), FOUR((n) + 12, unit)
#define SIXTY_FOUR(n, unit)                                                                        \
    SIXTEEN(n, unit), SIXTEEN((n) + 16, unit), SIXTEEN((n) + 32, unit), SIXTEEN((n) + 48, unit)
static const _Alignas(64) uint8_t INT8_LOW[] = {SIXTY_FOUR(0, 1), SIXTY_FOUR(64, 1)};
static const _Alignas(64) uint8_t INT8_HIGH[] = {SIXTY_FOUR(0, 256), SIXTY_FOUR(64, 256)};

#define DN_BYTE_PAIRS(codes, type, odd)                                                            \
    ((type) == DN_FP8 ? fp8_pairs_by_table(codes, odd)                                             \
                      : byte_pairs(codes, _mm512_abs_epi8(codes), INT8_LOW, INT8_HIGH, odd))
#include "executor/cpu/kernels/simd/attention/pairs.h"

/* Within 1e-4, a twentieth of what rounding to BF16 then loses. */
DN_INLINE vec weight_of(vec x)
{
    vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec series = vec_fma(fraction, vec_all(0.077067585F), vec_all(0.227644402F));
    series = vec_fma(series, fraction, vec_all(0.69511692F));
    return _mm512_scalef_ps(vec_fma(series, fraction, vec_all(1)), x);
}

DN_INLINE vec round_to_pairs(vec first, vec second)
{
    return ivec_as_floats((ivec)_mm512_cvtne2ps_pbh(second, first));
}

#endif
