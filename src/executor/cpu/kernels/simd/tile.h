/* The loops of a tile product, with a copy for every shape that fits the registers: few tokens take
 * several panels at once, for more streams from memory and more independent sums. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_TILE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_TILE_H

#include "executor/cpu/kernels/simd/shape.h"

enum { MOST_PANELS = 4 };

/* How a copy of the loops reads its operands. */
typedef struct {
    dn_float_type type;
    bool compact;
    size_t x_bytes;
} tile_form;

/* Adds one pair of k to sums[token][2 * panels]. The includer defines it. */
DN_INLINE void accumulate_pair(vec *sums, const char *const *panel, size_t offset, const char *x,
                               tile_form form, const uint8_t *table, size_t panels, size_t tokens);

/* One half of a compact panel's rows at a pair of k, as pairs of BF16s. */
DN_INLINE ivec load_compact(const char *pair, const uint8_t *table, size_t half)
{
    return ivec_zip(ivec_load(pair),
                    ivec_look_up(ivec_load_table(table), ivec_load_nibbles(pair + sizeof(ivec))),
                    half);
}

DN_INLINE void multiply_shape(const dn_tile *tile, size_t first, tile_form form, size_t panels,
                              size_t tokens)
{
    if (2 * panels * tokens > ACCUMULATORS)
        return;
    const size_t x_bytes = form.x_bytes;
    const size_t pair_bytes =
        PANEL_ROWS * (form.compact ? DN_COMPACT_PAIR_BYTES : 2 * dn_float_bytes(form.type));
    const uint8_t *const high_bytes = tile->high_bytes;
    /* Two prefetches a pair are enough: hardware fetches each line's neighbour. */
    const size_t lines = pair_bytes > 64 ? 2 : 1, step = tile->ahead_step * pair_bytes / 64 / lines;
    const size_t x_lines = tokens > 4 ? (2 * tokens * x_bytes + 63) / 64 : 0;
    float *out = tile->sums + first * PANEL_ROWS;
    const size_t out_stride = tile->sums_stride;
    const bool resume = tile->resume;
    vec sums[ACCUMULATORS];
    DN_UNROLL
    for (size_t i = 0; i < 2 * panels * tokens; i++)
        sums[i] = resume ? vec_load(out + i / (2 * panels) * out_stride + i % (2 * panels) * LANES)
                         : vec_all(0);

    const char *x = tile->x, *x_ahead = x + 2 * tokens * DN_BLOCK * x_bytes;
    for (size_t run = 0; run < tile->runs; run++) {
        const char *panel[MOST_PANELS], *ahead[MOST_PANELS];
        DN_UNROLL
        for (size_t p = 0; p < panels; p++) {
            panel[p] = tile->panels[run * tile->panel_count + first + p];
            ahead[p] = tile->ahead[run * tile->panel_count + first + p];
        }
        size_t offset = 0, ahead_offset = 0;
        for (size_t block = tile->blocks_per_run; block > 0; block--) {
            const char *end = x + DN_BLOCK * x_bytes;
#pragma GCC unroll 1
            for (; x < end; x += 2 * x_bytes, offset += pair_bytes) {
                DN_UNROLL
                for (size_t line = 0; line < lines; line++, ahead_offset += step) {
                    DN_UNROLL
                    for (size_t p = 0; p < panels; p++)
                        __builtin_prefetch(ahead[p] + ahead_offset, 0, 2);
                }
                /* A block's lines are all first read at once, which no hardware foresees. */
                DN_UNROLL
                for (size_t line = 0; line < x_lines; line++)
                    __builtin_prefetch(x_ahead + line * 64, 0, 3);
                x_ahead += 2 * tokens * x_bytes;
                accumulate_pair(sums, panel, offset, x, form, high_bytes, panels, tokens);
            }
            x += (tokens - 1) * DN_BLOCK * x_bytes;
        }
    }
    DN_UNROLL
    for (size_t i = 0; i < 2 * panels * tokens; i++)
        vec_store(out + i / (2 * panels) * out_stride + i % (2 * panels) * LANES, sums[i]);
}

DN_INLINE void multiply_tokens(const dn_tile *tile, tile_form form, size_t tokens)
{
    /* Unpacking takes the registers and ports that more tokens would need. */
    if (tokens > (form.compact && form.x_bytes == sizeof(float) ? DN_FUSED_TOKENS : TILE_TOKENS))
        return;
    const size_t most = dn_min(
        MOST_PANELS,
        dn_max((form.compact && ACCUMULATORS < 16 ? DN_FUSED_TOKENS : TILE_TOKENS) / tokens, 1));
    for (size_t first = 0; first < tile->panel_count; first += most) {
        size_t panels = dn_min(most, tile->panel_count - first);
        if (panels == 1)
            multiply_shape(tile, first, form, 1, tokens);
        else if (panels == 2)
            multiply_shape(tile, first, form, 2, tokens);
        else if (panels == 3)
            multiply_shape(tile, first, form, 3, tokens);
        else
            multiply_shape(tile, first, form, 4, tokens);
    }
}

DN_INLINE void multiply_tile(const dn_tile *tile, tile_form form)
{
#define SHAPE(tokens) multiply_tokens(tile, form, tokens)
    DN_WITH_CONSTANT_TOKENS(tile->tokens, SHAPE)
#undef SHAPE
}

#endif
