/* The loops of attention's two products, with a copy for every shape that fits the registers.
 *
 * They work on *strips* of two vectors of a panel's lanes, in *steps* of two depths, or of four
 * with an int8 operand. Few rows take several strips at once, for more independent sums. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_PRODUCT_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_ATTENTION_PRODUCT_H

#include "executor/cpu/kernels/simd/shape.h"

enum {
    STRIP_LANES = 2 * LANES,
    PANEL_STRIPS = DN_PAGE_LANES / STRIP_LANES,
    MOST_STRIPS = 4,
    PAGE_TILE_ROWS = ACCUMULATORS / 2
};

/* The includer defines these three. A float operand takes a step's two depths in turn. */
DN_INLINE vec load_lanes(const char *strip, dn_float_type type, size_t vector, size_t turn);
DN_INLINE vec add_lanes_times(vec sum, vec lanes, vec x);
/* What the sum of a row that began as zero bits stands for. */
DN_INLINE vec finish_sum(vec sum, const dn_query_grid *grids, size_t row);

DN_INLINE size_t step_depths(dn_float_type operand)
{
    return operand == DN_I8 ? 4 : 2;
}

DN_INLINE size_t strip_offset(dn_float_type type, dn_float_type operand, size_t strip)
{
    return dn_page_index(type, operand, strip * STRIP_LANES, 0) * dn_float_bytes(type);
}

DN_INLINE vec broadcast_word(const char *x)
{
    float word;
    memcpy(&word, x, sizeof word);
    return vec_all(word);
}

DN_INLINE void take_step(vec *sums, const char *const *strip, size_t offset, const char *x,
                         dn_float_type type, dn_float_type operand, size_t vectors, size_t rows)
{
    const size_t row_bytes = DN_PAGE_LANES * dn_float_bytes(operand);
    const size_t fewer = dn_min(vectors, rows), more = dn_max(vectors, rows);
    const size_t turns = operand == DN_F32 ? 2 : 1;
    /* The smaller side stays in registers while the other passes by. */
    const bool holds_lanes = vectors <= rows;
    DN_UNROLL
    for (size_t turn = 0; turn < turns; turn++, x += sizeof(float)) {
        vec held[MOST_STRIPS];
        DN_UNROLL
        for (size_t i = 0; i < fewer; i++)
            held[i] = holds_lanes ? load_lanes(strip[i / 2] + offset, type, i % 2, turn)
                                  : broadcast_word(x + i * row_bytes);
        DN_UNROLL
        for (size_t j = 0; j < more; j++) {
            vec passing = holds_lanes ? broadcast_word(x + j * row_bytes)
                                      : load_lanes(strip[j / 2] + offset, type, j % 2, turn);
            DN_UNROLL
            for (size_t i = 0; i < fewer; i++) {
                size_t at = holds_lanes ? j * vectors + i : i * vectors + j;
                sums[at] = holds_lanes ? add_lanes_times(sums[at], held[i], passing)
                                       : add_lanes_times(sums[at], passing, held[i]);
            }
        }
        /* Makes the compiler load pairs again, where keeping them would spill sums. */
        __asm__ volatile("" ::: "memory");
    }
}

DN_INLINE void multiply_strips(const dn_page_tile *tile, size_t first, dn_float_type type,
                               dn_float_type operand, size_t strips, size_t rows)
{
    const size_t vectors = 2 * strips, steps = DN_PAGE_LANES / step_depths(operand);
    const size_t block_bytes = DN_PAGE_BLOCK * dn_float_bytes(type),
                 step_bytes = block_bytes / steps;
    const size_t x_step = step_depths(operand) * dn_float_bytes(operand);
    const size_t lines = dn_divide_up(step_bytes / PANEL_STRIPS, 64);
    const size_t fetched = tile->ahead.block_bytes / PANEL_STRIPS >> tile->ahead.slowness;
    const size_t fetch_step = fetched / steps / lines;
    vec sums[ACCUMULATORS];
    DN_UNROLL
    for (size_t i = 0; i < vectors * rows; i++)
        sums[i] = vec_all(0);

    const char *x = tile->x;
    const size_t depths = tile->of_values ? tile->page_count : tile->blocks;
    for (size_t depth = 0; depth < depths; depth++) {
        const size_t idle_steps = depth + 1 < depths ? 0 : tile->padding / step_depths(operand);
        const size_t end = block_bytes - idle_steps * step_bytes;
        const char *strip[MOST_STRIPS], *ahead[MOST_STRIPS];
        DN_UNROLL
        for (size_t s = 0; s < strips; s++) {
            size_t panel = (first + s) / PANEL_STRIPS, inner = (first + s) % PANEL_STRIPS;
            size_t page = tile->of_values ? depth : panel, block = tile->of_values ? panel : depth;
            strip[s] = tile->pages[page] + block * block_bytes + strip_offset(type, operand, inner);
            ahead[s] = tile->ahead.pages[page] + block * tile->ahead.block_bytes +
                       ((size_t)tile->ahead.share * PANEL_STRIPS + inner) * fetched;
        }
#pragma GCC unroll 1
        for (size_t offset = 0, fetch = 0; offset < end; offset += step_bytes, x += x_step) {
            DN_UNROLL
            for (size_t line = 0; line < lines; line++, fetch += fetch_step) {
                DN_UNROLL
                for (size_t s = 0; s < strips; s++)
                    __builtin_prefetch(ahead[s] + fetch);
            }
            take_step(sums, strip, offset, x, type, operand, vectors, rows);
        }
        x += (rows - 1) * steps * x_step;
    }
    float *out = tile->sums + first * STRIP_LANES;
    const size_t stride = tile->sums_stride;
    const dn_query_grid *grids = tile->grids;
    DN_UNROLL
    for (size_t i = 0; i < vectors * rows; i++)
        vec_store(out + i / vectors * stride + i % vectors * LANES,
                  finish_sum(sums[i], grids, i / vectors));
}

DN_INLINE void multiply_rows(const dn_page_tile *tile, dn_float_type type, dn_float_type operand,
                             size_t rows)
{
    if (rows > PAGE_TILE_ROWS)
        return;
    const size_t most = PAGE_TILE_ROWS / rows;
    const size_t strips = (tile->of_values ? tile->blocks : tile->page_count) * PANEL_STRIPS;
    size_t first = 0;
    for (; most >= 4 && first + 4 <= strips; first += 4)
        multiply_strips(tile, first, type, operand, 4, rows);
    for (; most >= 2 && (most < 4 || PANEL_STRIPS < 4) && first + 2 <= strips; first += 2)
        multiply_strips(tile, first, type, operand, 2, rows);
    for (; (most < 2 || PANEL_STRIPS < 2) && first < strips; first++)
        multiply_strips(tile, first, type, operand, 1, rows);
}

DN_INLINE void multiply_pages(const dn_page_tile *tile, dn_float_type type, dn_float_type operand)
{
#define SHAPE(rows) multiply_rows(tile, type, operand, rows)
    DN_WITH_CONSTANT_TOKENS(tile->rows, SHAPE)
#undef SHAPE
}

#endif
