/* Nibbles without a dot-product instruction. Eight products of a small level and an int8 fit into
 * 16 bits, so half a block is summed there, at half the multiplications. Sums wrap around on the
 * way, and are right at the end because they start at minus what the centre adds. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_SMALL_LEVELS_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_SMALL_LEVELS_H

#include "executor/cpu/kernels/simd/integers.h"

typedef uint16_t word_sums __attribute__((vector_size(sizeof(ivec))));

DN_INLINE word_sums add_words(word_sums sum, ivec more)
{
#if defined(__x86_64__) && !defined(DN_UNTUNED_KERNELS)
    __asm__ volatile("vpaddw %1, %0, %0" : "+v"(sum) : "v"(more));
    return sum;
#else
    return sum + (word_sums)more;
#endif
}

/* The barrier has the table and the mask read again, where keeping them would spill sums. */
DN_INLINE void accumulate_levels(word_sums *sums, const char *unit, const ivec *constants,
                                 const char *x, size_t tokens)
{
    DN_UNROLL
    for (size_t second = 0; second < 2; second++) {
        ivec levels[2];
        DN_UNROLL
        for (size_t half = 0; half < 2; half++) {
            ivec pairs = ivec_load(unit + half * sizeof(ivec));
            levels[half] = ivec_look_up(
                constants[0], ivec_and(second ? ivec_shift_right(pairs, 4) : pairs, constants[1]));
        }
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++) {
            int32_t four;
            memcpy(&four, x + t * DN_BLOCK + 4 * second, sizeof four);
            ivec values = ivec_all(four);
            DN_UNROLL
            for (size_t half = 0; half < 2; half++)
                sums[2 * t + half] =
                    add_words(sums[2 * t + half], ivec_dot_pairs(levels[half], values));
        }
        if (2 * tokens + 2 >= ACCUMULATORS)
            __asm__ volatile("" : : "r"(constants) : "memory");
    }
}

DN_INLINE void sum_block(dn_dots *dots, const char *unit, const ivec *constants, const char *x,
                         const dn_chunk *chunks, size_t tokens)
{
    DN_UNROLL
    for (size_t half = 0; half < 2; half++) {
        word_sums sums[ACCUMULATORS];
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++) {
            int32_t starts;
            memcpy(&starts, chunks[i / 2].word_starts[half], sizeof starts);
            sums[i] = (word_sums)ivec_all(starts);
        }
        DN_UNROLL
        for (size_t i = 2 * half; i < 2 * half + 2; i++)
            accumulate_levels(sums, unit + i * unit_bytes(DN_CODES_NIBBLE), constants,
                              x + i * DN_GROUP_UNIT, tokens);
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++)
            dots[i] = (dn_dots)ivec_sum_pairs((ivec)sums[i]) + (half ? dots[i] : (dn_dots){0});
    }
}

DN_INLINE void multiply_levels_shape(const dn_coded_tile *tile, size_t panels, size_t tokens)
{
    if (tokens > TILE_TOKENS)
        return;
    const ivec constants[] = {ivec_load_table(tile->coding->table), ivec_all(0x0f0f0f0f)};
    const size_t step = tile->ahead_step, pair = tile->pair_offset,
                 units = DN_BLOCK / DN_GROUP_UNIT;
    const char *ahead = tile->ahead, *x = tile->x;
    const dn_chunk *chunks = tile->chunks;
    group_walk walk = begin_walk(tile, panels, tokens);
    for (size_t left = tile->blocks;; x += tokens * DN_BLOCK, chunks += tokens) {
        DN_UNROLL
        for (size_t i = 0; i < units; i++)
            ahead = prefetch_for_unit(ahead, step, DN_CODES_NIBBLE, panels > 1 ? pair : 0);
        DN_UNROLL
        for (size_t p = 0; p < panels; p++) {
            dn_dots dots[ACCUMULATORS];
            sum_block(dots, opaque(walk.unit + p * pair), constants, x, chunks, tokens);
            scale_into_sums(&walk, dots, chunks, p, tokens);
        }
        if (--left == 0)
            return;
        walk.unit += units * unit_bytes(DN_CODES_NIBBLE);
        walk_on(tile, &walk, 1, panels);
    }
}

static void multiply_small_levels(const dn_coded_tile *tile)
{
    if (tile->pair_offset) {
        multiply_levels_shape(tile, 2, 1);
        return;
    }
#define SHAPE(tokens) multiply_levels_shape(tile, 1, tokens)
    DN_WITH_CONSTANT_TOKENS(tile->tokens, SHAPE)
#undef SHAPE
}

#endif
