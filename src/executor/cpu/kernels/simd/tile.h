/* The loops of a tile product, with a copy for every shape that fits the registers: few tokens take
 * several panels at once, for more streams from memory and more independent sums. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_TILE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_TILE_H

#include "executor/cpu/kernels/simd/fp8.h"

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

/* GCC would load it again for each use, and loads are what these loops have least of. */
DN_INLINE ivec load_once(const char *at)
{
    ivec x = ivec_load(at);
#if defined(__x86_64__) && !defined(DN_UNTUNED_KERNELS)
    __asm__("" : "+v"(x));
#endif
    return x;
}

#ifndef DN_LOOK_UP_NIBBLES
#define DN_LOOK_UP_NIBBLES(table, at) ivec_look_up(table, ivec_load_nibbles(at))
#endif

/* One half of a compact panel's rows at a pair of k, as pairs of BF16s. */
DN_INLINE ivec load_compact(const char *pair, const uint8_t *table, size_t half)
{
    return ivec_zip(load_once(pair),
                    DN_LOOK_UP_NIBBLES(ivec_load_table(table), pair + sizeof(ivec)), half);
}

/* Puts sums[token][vectors] where the tile wants them, from its row `first` on. */
DN_INLINE void store_sums(const dn_tile *tile, size_t first, const vec *sums, size_t vectors,
                          size_t tokens)
{
    float *out = tile->sums + first;
    const size_t stride = tile->sums_stride;
    if (!tile->scales) {
        DN_UNROLL
        for (size_t i = 0; i < vectors * tokens; i++)
            vec_store(out + i / vectors * stride + i % vectors * LANES, sums[i]);
        return;
    }
    for (size_t t = 0; !tile->resume && t < tokens; t++) {
        DN_UNROLL
        for (size_t i = 0; i < vectors; i++)
            vec_store(out + t * stride + i * LANES, vec_all(0));
    }
    const float *scales = tile->scales + first;
    DN_UNROLL
    for (size_t i = 0; i < vectors * tokens; i++) {
        float *total = out + i / vectors * stride + i % vectors * LANES;
        vec_store(total,
                  vec_accumulate(vec_load(total), sums[i], vec_load(scales + i % vectors * LANES)));
    }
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
    const float *out = tile->sums + first * PANEL_ROWS;
    const size_t out_stride = tile->sums_stride;
    const bool resume = tile->resume && !tile->scales;
    vec sums[ACCUMULATORS];
    DN_UNROLL
    for (size_t i = 0; i < 2 * panels * tokens; i++)
        sums[i] = resume ? vec_load(out + i / (2 * panels) * out_stride + i % (2 * panels) * LANES)
                         : vec_all(0);

    const char *x = tile->x, *x_ahead = x + 2 * tokens * DN_BLOCK * x_bytes;
    const char *panel[MOST_PANELS], *ahead[MOST_PANELS];
    DN_UNROLL
    for (size_t p = 0; p < panels; p++) {
        panel[p] = tile->panels[first + p];
        ahead[p] = tile->ahead[first + p];
    }
    size_t offset = 0, ahead_offset = 0;
    for (size_t block = tile->blocks; block > 0; block--) {
        const char *end = x + DN_BLOCK * x_bytes;
        if (tokens >= DN_ERRAND_TOKENS)
            dn_run_errands(tile->errands, panels);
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
    store_sums(tile, first * PANEL_ROWS, sums, 2 * panels, tokens);
}

DN_INLINE void multiply_tokens(const dn_tile *tile, tile_form form, size_t tokens)
{
    /* Unpacking takes the registers that more sums would need. */
    const size_t most_sums =
        form.compact || form.type == DN_FP8 ? 2 * ACCUMULATORS / 3 : ACCUMULATORS;
    if (tokens >
        (form.type == DN_FP8 && form.x_bytes == sizeof(float) ? DN_FUSED_TOKENS : TILE_TOKENS))
        return;
    const size_t most = dn_min(MOST_PANELS, dn_max(most_sums / 2 / tokens, 1));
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
