/* Products of int8 activations with integer and table weights. A chunk's sum is exact in 32 bits,
 * and is then scaled into the floats in memory. A tier with a better dot product than
 * ivec_dot_pairs names it in DN_DOT_BYTES first, with DN_DOT_IS_SIGNED if both sides must be. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGERS_H

#include "executor/cpu/kernels/simd/groups.h"
#include "executor/cpu/kernels/simd/probe.h"

/* Assembly for the reason that vec_accumulate gives. */
DN_INLINE dn_dots add_dots(dn_dots sum, ivec more)
{
#if defined(__x86_64__) && !defined(DN_UNTUNED_KERNELS)
    __asm__ volatile("vpaddd %1, %0, %0" : "+v"(sum) : "v"(more));
    return sum;
#else
    return sum + (dn_dots)more;
#endif
}

#ifdef DN_DOT_BYTES
enum { DOTS_WHOLE_BYTES = 1 };
#else
enum { DOTS_WHOLE_BYTES = 0 };
#define DN_DOT_BYTES(sum, a, b) add_dots(sum, ivec_sum_pairs(ivec_dot_pairs(a, b)))
#endif

#ifdef DN_DOT_IS_SIGNED
enum { BYTE_BIAS = 128 };
#else
enum { BYTE_BIAS = 0 };
#endif

/* A token's block as 16-bit values: its even columns, then its odd ones. */
typedef int16_t block_words __attribute__((vector_size(DN_BLOCK)));
typedef uint16_t block_pairs __attribute__((vector_size(DN_BLOCK)));

DN_INLINE void split_into_words(block_words *words, const char *x, size_t tokens)
{
    DN_UNROLL
    for (size_t t = 0; t < tokens; t++) {
        block_pairs pairs;
        memcpy(&pairs, x + t * DN_BLOCK, sizeof pairs);
        words[2 * t] = (block_words)(pairs << 8) >> 8;
        words[2 * t + 1] = (block_words)pairs >> 8;
    }
}

/* ivec_dot_pairs would overflow on whole bytes, so they go two columns at a time. */
DN_INLINE void accumulate_words(dn_dots *dots, const char *unit, const char *words, size_t tokens)
{
    DN_UNROLL
    for (size_t pass = 0; pass < 4; pass++) {
        size_t second = pass / 2, odd = pass % 2;
        ivec weights[2];
        DN_UNROLL
        for (size_t half = 0; half < 2; half++)
            weights[half] = ivec_load_words(unit + (2 * second + half) * sizeof(ivec), odd);
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            int32_t two;
            memcpy(&two, words + (2 * t + odd) * DN_BLOCK + 4 * second, sizeof two);
            DN_UNROLL
            for (size_t half = 0; half < 2; half++)
                dots[2 * t + half] =
                    add_dots(dots[2 * t + half], ivec_dot_words(weights[half], ivec_all(two)));
        }
        __asm__ volatile("" ::: "memory");
    }
}

DN_INLINE void accumulate_unit(dn_dots *dots, const char *unit, dn_codes codes, ivec table,
                               const char *x, size_t tokens)
{
    DN_UNROLL
    for (size_t second = 0; second < 2; second++) {
        ivec low = load_four_columns(unit, codes, table, second, 0);
        ivec high = load_four_columns(unit, codes, table, second, 1);
        if (codes == DN_CODES_BYTE && BYTE_BIAS != 0) {
            low = (ivec)((dn_dots)low ^ -0x7f7f7f80);
            high = (ivec)((dn_dots)high ^ -0x7f7f7f80);
        }
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            int32_t four;
            memcpy(&four, x + t * DN_BLOCK + 4 * second, sizeof four);
            ivec values = ivec_all(four);
            dots[2 * t] = DN_DOT_BYTES(dots[2 * t], low, values);
            dots[2 * t + 1] = DN_DOT_BYTES(dots[2 * t + 1], high, values);
        }
    }
}

/* A tile's way through its panels' groups. Scales are converted as a group begins, so that the
 * products hide how long that takes. */
typedef struct {
    vec scale[4], shift[4];
    const char *header, *unit;
    size_t blocks_left; /* in the group */
    float *sums;
    size_t stride;
    bool has_zeros;
} group_walk;

/* `scales` are the group's, if they have been loaded. */
DN_INLINE void read_group(const dn_coded_tile *tile, group_walk *walk, const float *scales,
                          size_t panels)
{
    DN_UNROLL
    for (size_t i = 0; i < 2 * panels; i++) {
        walk->scale[i] =
            scales ? vec_load(scales + i * LANES) : load_group_scales(tile, walk->header, i);
        /* The sums start as if every zero were the centre. */
        if (walk->has_zeros)
            walk->shift[i] =
                vec_sub(vec_all(tile->coding->centre), load_group_zeros(tile, walk->header, i));
    }
}

/* One copy serves all shapes but that of one token, where a call would cost 6% on a small model. */
static __attribute__((noinline)) void load_first_scales(float *out, const dn_coded_tile *tile,
                                                        const char *header, size_t panels)
{
    for (size_t i = 0; i < 2 * panels; i++)
        vec_store(out + i * LANES, load_group_scales(tile, header, i));
}

DN_INLINE group_walk begin_walk(const dn_coded_tile *tile, size_t panels, size_t tokens)
{
    size_t group_blocks = tile->map.group / DN_BLOCK;
    group_walk walk = {
        .header = tile->panel + tile->map.first_group +
                  tile->first_block / group_blocks * tile->map.group_bytes,
        .unit = tile->panel + dn_unit_offset(&tile->map, tile->first_block * DN_BLOCK),
        .blocks_left = group_blocks - tile->first_block % group_blocks,
        .sums = tile->sums,
        .stride = tile->sums_stride,
        .has_zeros = tile->coding->has_zeros,
    };
    for (size_t i = 0; i < 2 * panels * tokens && !tile->resume; i++)
        vec_store(coded_sums(tile, i / (2 * panels), i % (2 * panels)), vec_all(0));
    float scales[2 * PANEL_ROWS];
    if (tokens > 1)
        load_first_scales(scales, tile, walk.header, panels);
    read_group(tile, &walk, tokens > 1 ? scales : NULL, panels);
    return walk;
}

/* Only if more blocks follow. */
DN_INLINE void walk_on(const dn_coded_tile *tile, group_walk *walk, size_t blocks, size_t panels)
{
    walk->blocks_left -= blocks;
    if (walk->blocks_left > 0)
        return;
    walk->blocks_left = tile->map.group / DN_BLOCK;
    walk->header += tile->map.group_bytes;
    walk->unit += tile->map.codes;
    read_group(tile, walk, NULL, panels);
}

DN_INLINE void scale_with_zeros(const group_walk *walk, const dn_dots *dots, const dn_chunk *chunks,
                                bool has_zeros, size_t panel, size_t tokens)
{
    float *out = walk->sums + panel * PANEL_ROWS;
    DN_UNROLL
    for (size_t t = 0; t < tokens; t++, out += walk->stride) {
        vec x_scale = vec_all(chunks[t].scale);
        DN_UNROLL
        for (size_t half = 0; half < 2; half++) {
            vec dot = ivec_to_floats((ivec)dots[2 * t + half]);
            if (has_zeros)
                dot = vec_fma(walk->shift[2 * panel + half], vec_all(chunks[t].sum), dot);
            vec_store(out + half * LANES,
                      vec_fma(dot, vec_mul(walk->scale[2 * panel + half], x_scale),
                              vec_load(out + half * LANES)));
        }
    }
}

DN_INLINE void scale_into_sums(const group_walk *walk, const dn_dots *dots, const dn_chunk *chunks,
                               size_t panel, size_t tokens)
{
    if (walk->has_zeros)
        scale_with_zeros(walk, dots, chunks, true, panel, tokens);
    else
        scale_with_zeros(walk, dots, chunks, false, panel, tokens);
}

DN_INLINE void multiply_integer_shape(const dn_coded_tile *tile, dn_codes codes, size_t panels,
                                      size_t tokens)
{
    if (tokens > TILE_TOKENS)
        return;
    const bool by_words = codes == DN_CODES_BYTE && !DOTS_WHOLE_BYTES;
    const int32_t bias = codes == DN_CODES_BYTE ? BYTE_BIAS : 0;
    const ivec table = ivec_load_table(tile->coding->table);
    const size_t step = tile->ahead_step, pair = tile->pair_offset;
    const char *ahead = tile->ahead, *x = tile->x;
    group_walk walk = begin_walk(tile, panels, tokens);
    for (size_t block = 0;;) {
        const dn_chunk *chunks = tile->chunks + block * tokens;
        dn_dots dots[ACCUMULATORS]; /* [panel][token][half] */
        DN_UNROLL
        for (size_t i = 0; i < 2 * panels * tokens; i++) {
            const dn_chunk *chunk = &chunks[i / 2 % tokens];
            dots[i] = (dn_dots)ivec_all(chunk->start + (bias ? bias * (int32_t)chunk->sum : 0));
        }
        size_t blocks = dn_min(tile->chunk_blocks, tile->blocks - block);
        for (size_t left = blocks; left > 0; left--, x += tokens * DN_BLOCK) {
            block_words words[2 * TILE_TOKENS];
            if (by_words)
                split_into_words(words, x, tokens);
#pragma GCC unroll 1
            for (size_t k = 0; k < DN_BLOCK; k += DN_GROUP_UNIT, walk.unit += unit_bytes(codes)) {
                ahead = prefetch_for_unit(ahead, step, codes, panels > 1 ? pair : 0);
                DN_UNROLL
                for (size_t p = 0; p < panels; p++) {
                    if (by_words)
                        accumulate_words(dots + 2 * p * tokens, walk.unit + p * pair,
                                         (const char *)words + k, tokens);
                    else
                        accumulate_unit(dots + 2 * p * tokens, walk.unit + p * pair, codes, table,
                                        x + k, tokens);
                }
            }
        }
        DN_UNROLL
        for (size_t p = 0; p < panels; p++)
            scale_into_sums(&walk, dots + 2 * p * tokens, chunks, p, tokens);
        block += blocks;
        if (block == tile->blocks)
            return;
        walk_on(tile, &walk, blocks, panels);
    }
}

DN_INLINE void multiply_integers(const dn_coded_tile *tile, dn_codes codes)
{
    if (codes == DN_CODES_BYTE && tile->pair_offset) {
        multiply_integer_shape(tile, codes, 2, 1);
        return;
    }
#define SHAPE(tokens) multiply_integer_shape(tile, codes, 1, tokens)
    DN_WITH_CONSTANT_TOKENS(tile->tokens, SHAPE)
#undef SHAPE
}

static void multiply_nibbles(const dn_coded_tile *tile)
{
    multiply_integers(tile, DN_CODES_NIBBLE);
}

static void multiply_bytes(const dn_coded_tile *tile)
{
    multiply_integers(tile, DN_CODES_BYTE);
}

DN_INLINE vec dot_bytes_once(vec a, vec b, vec sum)
{
    (void)b;
    return (vec)(DOTS_WHOLE_BYTES ? DN_DOT_BYTES((dn_dots)sum, (ivec)a, (ivec)a)
                                  : add_dots((dn_dots)sum, ivec_dot_words((ivec)a, (ivec)sum)));
}

DN_INLINE vec dot_levels_once(vec a, vec b, vec sum)
{
    (void)b;
    return (vec)add_dots((dn_dots)sum, ivec_dot_pairs((ivec)a, (ivec)sum));
}

static double probe_integers(size_t rounds, dn_codes codes)
{
    if (codes == DN_CODES_NIBBLE && !DOTS_WHOLE_BYTES)
        return 8 * repeat_in_registers(rounds, dot_levels_once);
    return (DOTS_WHOLE_BYTES ? 8 : 4) * repeat_in_registers(rounds, dot_bytes_once);
}

static void add_integers(dn_kernels *kernels)
{
    kernels->probe_integers = probe_integers;
    kernels->multiply_integers[DN_CODES_BYTE] = multiply_bytes;
    kernels->multiply_integers[DN_CODES_NIBBLE] = multiply_nibbles;
    kernels->multiply_small_levels = NULL;
}

#endif
