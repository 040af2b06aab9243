/* Integer products for many tokens, on a tier that has defined DN_DOT_BYTES. Codes become bytes and
 * scales floats once, for all tiles. A tile is then short enough to keep its float sums in
 * registers beside the integer ones. The bits are those of simd/integers.h.
 *
 * An unpacked panel has, for each chunk, its scales, any shifts, and then its units of bytes. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGER_SLAB_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_INTEGER_SLAB_H

#include "executor/cpu/kernels/simd/integers.h"

enum { SLAB_TILE_TOKENS = ACCUMULATORS / 4, BLOCK_UNITS = DN_BLOCK / DN_GROUP_UNIT };

DN_INLINE float *store_halves(float *out, const vec *halves)
{
    vec_store(out, halves[0]);
    vec_store(out + LANES, halves[1]);
    return out + PANEL_ROWS;
}

DN_INLINE void unpack_codes(float *out, const dn_coded_tile *tile, dn_codes codes)
{
    const ivec table = ivec_load_table(tile->coding->table);
    group_walk walk = begin_walk(tile, 1, 0);
    for (size_t left = tile->blocks;;) {
        size_t blocks = dn_min(tile->chunk_blocks, left);
        out = store_halves(out, walk.scale);
        if (walk.has_zeros)
            out = store_halves(out, walk.shift);
        for (size_t unit = 0; unit < blocks * BLOCK_UNITS; unit++, walk.unit += unit_bytes(codes)) {
            DN_UNROLL
            for (size_t i = 0; i < 4; i++, out += LANES)
                ivec_store(out, load_four_columns(walk.unit, codes, table, i / 2, i % 2));
        }
        left -= blocks;
        if (left == 0)
            return;
        walk_on(tile, &walk, blocks, 1);
    }
}

static void unpack_integers(float *out, const dn_coded_tile *tile)
{
    if (tile->coding->codes == DN_CODES_BYTE)
        unpack_codes(out, tile, DN_CODES_BYTE);
    else
        unpack_codes(out, tile, DN_CODES_NIBBLE);
}

DN_INLINE void multiply_unpacked_shape(const dn_coded_tile *tile, bool has_zeros, size_t tokens)
{
    const size_t chunk_blocks = tile->chunk_blocks;
    const size_t step = tile->ahead_step * unit_bytes(DN_CODES_BYTE) * BLOCK_UNITS / 64 / 2;
    const char *weights = tile->panel, *ahead = tile->ahead, *x = tile->x;
    const dn_chunk *chunks = tile->chunks;
    vec sums[2 * SLAB_TILE_TOKENS];
    DN_UNROLL
    for (size_t i = 0; i < 2 * tokens; i++)
        sums[i] = tile->resume ? vec_load(coded_sums(tile, i / 2, i % 2)) : vec_all(0);

    for (size_t left = tile->blocks, blocks; left > 0; left -= blocks, chunks += blocks * tokens) {
        const float *scales = (const void *)weights, *shifts = scales + PANEL_ROWS;
        weights += (has_zeros ? 4 : 2) * sizeof(vec);
        dn_dots dots[2 * SLAB_TILE_TOKENS];
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++)
            dots[i] = (dn_dots)ivec_all(chunks[i / 2].start);
        blocks = dn_min(chunk_blocks, left);
        const char *end = x + blocks * tokens * DN_BLOCK;
        do {
            __builtin_prefetch(ahead, 0, 2);
            __builtin_prefetch(ahead + step, 0, 2);
            ahead += 2 * step;
            DN_UNROLL
            for (size_t k = 0; k < DN_BLOCK; k += DN_GROUP_UNIT) {
                accumulate_unit(dots, weights, DN_CODES_BYTE, ivec_all(0), x + k, tokens);
                weights += unit_bytes(DN_CODES_BYTE);
            }
            x += tokens * DN_BLOCK;
        } while (x < end);
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++) {
            const dn_chunk *chunk = &chunks[i / 2];
            vec dot = ivec_to_floats((ivec)dots[i]);
            if (has_zeros)
                dot = vec_fma(vec_load(shifts + i % 2 * LANES), vec_all(chunk->sum), dot);
            vec scale = vec_mul(vec_load(scales + i % 2 * LANES), vec_all(chunk->scale));
            sums[i] = vec_accumulate(sums[i], dot, scale);
        }
    }
    DN_UNROLL
    for (size_t i = 0; i < 2 * tokens; i++)
        vec_store(coded_sums(tile, i / 2, i % 2), sums[i]);
}

DN_INLINE void multiply_unpacked_tokens(const dn_coded_tile *tile, size_t tokens)
{
    if (tokens > SLAB_TILE_TOKENS)
        return;
    if (tile->coding->has_zeros)
        multiply_unpacked_shape(tile, true, tokens);
    else
        multiply_unpacked_shape(tile, false, tokens);
}

static void multiply_unpacked(const dn_coded_tile *tile)
{
#define SHAPE(tokens) multiply_unpacked_tokens(tile, tokens)
    DN_WITH_CONSTANT_TOKENS(tile->tokens, SHAPE)
#undef SHAPE
}

static void add_integer_slab(dn_kernels *kernels)
{
    kernels->unpack_integers = unpack_integers;
    kernels->multiply_unpacked = multiply_unpacked;
    kernels->unpacked_tile_tokens = SLAB_TILE_TOKENS;
}

#endif
