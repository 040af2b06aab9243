/* Adds to the AVX-512 tier products that take BF16 on both sides, two values of k at a time. Its
 * CPUs also have VBMI, whose tables of bytes unpack weights on the ports that products leave free.
 */
#include "executor/cpu/kernels/avx512/vector.h"

/* Assembly for the reason that vec_accumulate gives. */
DN_INLINE vec dot_pairs(vec a, vec b, vec sum)
{
#ifdef DN_UNTUNED_KERNELS
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
#else
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#endif
}

/* The low and high bytes of the BF16s of E4M3's magnitudes: subnormal ones, and then by exponent.
 */
#define LOW_ODD 0x80, 0x90, 0xa0, 0xb0, 0xc0, 0xd0, 0xe0, 0xf0
#define LOW_TWO 0x00, 0x10, 0x20, 0x30, 0x40, 0x50, 0x60, 0x70, LOW_ODD
#define EIGHT(x) x, x, x, x, x, x, x, x
#define HIGH_TWO(x) EIGHT(x), EIGHT(x)
static const _Alignas(64) uint8_t FP8_LOW[] = {0x00,    0x00,    0x80,    0xc0,    0x00,    0x20,
                                               0x40,    0x60,    LOW_ODD, LOW_TWO, LOW_TWO, LOW_TWO,
                                               LOW_TWO, LOW_TWO, LOW_TWO, LOW_TWO};
static const _Alignas(64) uint8_t FP8_HIGH[] = {
    0x00,           0x3b,           0x3b,           0x3b,           0x3c,           0x3c,
    0x3c,           0x3c,           EIGHT(0x3c),    HIGH_TWO(0x3d), HIGH_TWO(0x3e), HIGH_TWO(0x3f),
    HIGH_TWO(0x40), HIGH_TWO(0x41), HIGH_TWO(0x42), HIGH_TWO(0x43)};

DN_INLINE ivec look_up_bytes(ivec codes, const uint8_t *table)
{
    return _mm512_permutex2var_epi8(ivec_load(table), codes, ivec_load(table + sizeof(ivec)));
}

/* The even or odd bytes as BF16s, from tables of their magnitudes. */
DN_INLINE ivec byte_pairs(ivec codes, ivec sizes, const uint8_t *lows, const uint8_t *highs,
                          size_t odd)
{
    const ivec swap = _mm512_set4_epi32(0x0e0f0c0d, 0x0a0b0809, 0x06070405, 0x02030001);
    const uint64_t even_bytes = 0x5555555555555555;
    ivec low = look_up_bytes(sizes, lows);
    ivec high = ivec_or(look_up_bytes(sizes, highs), ivec_and(codes, _mm512_set1_epi8(INT8_MIN)));
    return odd ? _mm512_mask_shuffle_epi8(high, even_bytes, low, swap)
               : _mm512_mask_shuffle_epi8(low, ~even_bytes, high, swap);
}

DN_INLINE ivec fp8_pairs_by_table(ivec codes, size_t odd)
{
    return byte_pairs(codes, codes, FP8_LOW, FP8_HIGH, odd);
}

#undef DN_FP8_PAIRS
#define DN_FP8_PAIRS fp8_pairs_by_table
/* The table repeats, so the bits above a nibble do not matter. */
#define DN_LOOK_UP_NIBBLES(table, at) _mm512_permutexvar_epi8(ivec_spread_nibbles(at), table)

#include "executor/cpu/kernels/avx512bf16/attention.h"
#include "executor/cpu/kernels/avx512bf16/low_rank.h"
#define DN_ROUND_TO_PAIRS round_to_pairs
#include "executor/cpu/kernels/simd/finish.h"
#include "executor/cpu/kernels/simd/pairs.h"
#include "executor/cpu/kernels/simd/values.h"

static void multiply_compact_bf16(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_BF16, true, sizeof(uint16_t)});
}

static void multiply_fp8_bf16(const dn_tile *tile)
{
    multiply_tile(tile, (tile_form){DN_FP8, .x_bytes = sizeof(uint16_t)});
}

static void unpack_codes_bf16(void *out, const dn_coded_tile *tile)
{
    if (tile->coding->codes == DN_CODES_FP8)
        unpack_values(out, tile, DN_CODES_FP8, DN_BF16);
    else if (tile->coding->codes == DN_CODES_BYTE)
        unpack_values(out, tile, DN_CODES_BYTE, DN_BF16);
    else
        unpack_values(out, tile, DN_CODES_NIBBLE, DN_BF16);
}

/* The instruction rounds denormals to 0, as the products would take them. */
static void feed_bf16(void *out, size_t stride, const float *x, size_t blocks)
{
    for (size_t block = 0; block < blocks; block++, x += DN_BLOCK)
        ivec_store((char *)out + block * stride,
                   (ivec)_mm512_cvtne2ps_pbh(vec_load(x + LANES), vec_load(x)));
}

void dn_kernels_add_avx512bf16(dn_kernels *kernels)
{
    kernels->name = "avx512bf16";
    add_pairs(kernels);
    add_attention_in_pairs(kernels);
    kernels->multiply_compact_bf16 = multiply_compact_bf16;
    kernels->multiply_fp8_bf16 = multiply_fp8_bf16;
    kernels->unpack_codes_bf16 = unpack_codes_bf16;
    kernels->feed_bf16 = feed_bf16;
    kernels->finish = finish_tile;
    kernels->low_rank.narrow_bf16 = narrow_pairs;
    kernels->low_rank.widen_bf16 = widen_pairs_from_rank;
}
