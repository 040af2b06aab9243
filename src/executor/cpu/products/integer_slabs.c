#include "executor/cpu/products/integer_slabs.h"

#include "executor/cpu/products/integer_input.h"

enum {
    SHORT_PANEL_BYTES = 40 << 10,
    /* Half as far costs int4/memory/4 a sixteenth, and a quarter a fifth. */
    STREAM_AHEAD_BYTES = 12 << 10,
    /* For one lane that prefetches into the first-level cache (int8/memory/1). */
    NEAR_AHEAD_BYTES = 6 << 10,
    /* Few lanes soon finish a slab of bytes, and a product's first is never prefetched. Short
     * slabs gain int8/memory/16 a twelfth, and nothing from /32 on. */
    SHORT_SLAB_BYTES = 64 << 10,
    SHORT_SLAB_LANES = 24,
    /* For each row of an unpacked panel, at most: its factor and a short span's scale, and for each
     * block its codes, scale and zero. */
    UNPACKED_START_BYTES = 8,
    UNPACKED_BLOCK_BYTES = DN_BLOCK + 8
};

/* Bytes go to a matrix unit from more lanes than memory makes free, and nibbles from more than one
 * tile's. No benchmark has confirmed either. */
static bool is_tall(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens)
{
    size_t few =
        matrix->coding.codes == DN_CODES_BYTE ? DN_FUSED_TOKENS : kernels->integers.level_lanes;
    return kernels->integers.multiply_tall_bytes && !matrix->integers.scales_blocks &&
           matrix->integer_chunk % DN_LINE_COLUMNS == 0 && tokens * matrix->integers.planes > few;
}

/* Beside a dot-product instruction that waits for its blocks' scales, unpacking in registers is
 * free: see awq/memory/512. */
static bool unpacks(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens)
{
    return matrix->coding.codes == DN_CODES_NIBBLE && !matrix->coding.bits &&
           !(kernels->integers.dots_bytes && matrix->integers.scales_blocks) &&
           (tokens * matrix->integers.planes >= kernels->integers.many_lanes ||
            is_tall(kernels, matrix, tokens));
}

static bool multiplies_bytes(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens)
{
    return (matrix->coding.codes == DN_CODES_BYTE && !matrix->coding.bits) ||
           (unpacks(kernels, matrix, tokens) && kernels->integers.dots_bytes);
}

static size_t tile_tokens(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens)
{
    const dn_integer_kernels *own = &kernels->integers;
    bool splits = tokens * matrix->integers.planes > own->byte_lanes;
    size_t byte_lanes = splits ? own->split_byte_lanes : own->byte_lanes;
    size_t lanes = is_tall(kernels, matrix, tokens)            ? own->tall_lanes
                   : multiplies_bytes(kernels, matrix, tokens) ? byte_lanes
                   : matrix->integers.scales_blocks            ? own->scaled_block_lanes
                                                               : own->level_lanes;
    return lanes >> (matrix->integers.planes - 1);
}

static size_t lanes_of(const dn_slab *slab)
{
    return slab->input->operand.tokens * slab->matrix->integers.planes;
}

/* Slabs are whole spans. Their codes take a quarter of the cache, so that with their scales a depth
 * of a power of two is not cut in two. */
static size_t plan(dn_slab *slab)
{
    size_t blocks = slab->input->operand.blocks,
           rows = slab->strip->panels * slab->matrix->panel_rows;
    size_t span = DN_SPAN / DN_BLOCK, most = slab->compute->l2_bytes / 4 / DN_BLOCK / rows;
    if (unpacks(slab->kernels, slab->matrix, slab->input->operand.tokens)) {
        slab->unpacked_block_bytes = slab->matrix->panel_rows * UNPACKED_BLOCK_BYTES;
        size_t row_bytes = DN_SLAB_FLOATS * sizeof(float) / rows - UNPACKED_START_BYTES;
        most = dn_min(most, row_bytes / UNPACKED_BLOCK_BYTES);
    } else if (slab->tiles == 1) {
        return blocks;
    } else if (slab->matrix->coding.codes == DN_CODES_BYTE && slab->kernels->integers.dots_bytes &&
               lanes_of(slab) <= SHORT_SLAB_LANES) {
        most = dn_min(most, SHORT_SLAB_BYTES / DN_BLOCK / rows);
    }
    most = dn_max(most - most % span, span);
    return dn_round_up(dn_divide_up(blocks, dn_divide_up(blocks, most)), span);
}

static dn_coded_panels packed_panels(const dn_slab *slab, size_t first)
{
    return (dn_coded_panels){&slab->matrix->coding,
                             slab->map,
                             dn_slab_panel(slab, first),
                             slab->strip->panels - first,
                             slab->matrix->panel_bytes,
                             slab->first_block,
                             slab->blocks};
}

/* They point at `coding`. */
static dn_coded_panels unpacked_panels(const dn_slab *slab, dn_coding *coding)
{
    const dn_matrix *matrix = slab->matrix;
    *coding = dn_unpacked_coding(matrix->coding, matrix->integer_chunk,
                                 slab->kernels->integers.dots_bytes);
    return (dn_coded_panels){
        .coding = coding,
        .map = dn_panel_map_for(coding, matrix->panel_rows, slab->blocks * DN_BLOCK),
        .first = (const char *)slab->strip->floats,
        .count = slab->strip->panels,
        .panel_bytes =
            matrix->panel_rows * UNPACKED_START_BYTES + slab->blocks * slab->unpacked_block_bytes,
        .blocks = slab->blocks};
}

static void unpack(const dn_slab *slab, size_t panel)
{
    dn_coding coding;
    dn_coded_panels from = packed_panels(slab, panel), to = unpacked_panels(slab, &coding);
    slab->kernels->integers.unpack((char *)slab->strip->floats + panel * to.panel_bytes, &to.map,
                                   &from);
}

/* From a panel's start to what a tile should prefetch beside it. */
static size_t ahead_of(const dn_slab *slab, size_t tile)
{
    const dn_matrix *matrix = slab->matrix;
    if (slab->tiles > 1 || slab->unpacked_block_bytes)
        return dn_slab_ahead(slab, tile);
    if (lanes_of(slab) > 1)
        return STREAM_AHEAD_BYTES;
    if (!slab->kernels->integers.pairs_panels || matrix->coding.bits)
        return slab->kernels->integers.prefetches_near ? NEAR_AHEAD_BYTES : STREAM_AHEAD_BYTES;
    /* A little further on would lie the pair's own second panel, and never the next one's. */
    bool is_short =
        matrix->coding.codes == DN_CODES_NIBBLE && matrix->panel_bytes <= SHORT_PANEL_BYTES;
    return is_short ? 2 * matrix->panel_bytes : dn_slab_ahead(slab, tile);
}

static void multiply(const dn_slab *slab, size_t tile_index, size_t token, float *sums)
{
    const dn_matrix *matrix = slab->matrix;
    const dn_operand *operand = &slab->input->operand;
    const dn_kernels *kernels = slab->kernels;
    size_t tokens = dn_operand_tile_tokens(operand, token);
    dn_coding coding;
    dn_multiply_integers *kernel =
        matrix->coding.bits                                  ? kernels->integers.multiply_planes
        : is_tall(kernels, matrix, operand->tokens)          ? kernels->integers.multiply_tall_bytes
        : multiplies_bytes(kernels, matrix, operand->tokens) ? kernels->integers.multiply_bytes
                                                             : kernels->integers.multiply_levels;
    /* Beside a gate of floats, integer weights have its tile, which may be too tall. */
    size_t most = tile_tokens(kernels, matrix, operand->tokens);
    for (size_t done = 0; done < tokens; done += most) {
        /* Made whole and in place, since clearing it and copying its parts is slow. */
        dn_integer_tile tile = {
            .weights = slab->unpacked_block_bytes ? unpacked_panels(slab, &coding)
                                                  : packed_panels(slab, 0),
            .ahead = dn_slab_panel(slab, 0) + ahead_of(slab, tile_index),
            .ahead_apart = matrix->panel_bytes,
            .ahead_step = dn_divide_up(slab->block_bytes, slab->tiles),
            .prefetches_near = kernels->integers.prefetches_near,
            .x = dn_integer_lanes(matrix, operand, token + done, slab->first_block),
            .lanes = dn_min(most, tokens - done) * matrix->integers.planes,
            .sums = sums + done * DN_SUMS_STRIDE,
            .sums_stride = DN_SUMS_STRIDE,
            .resume = slab->first_block > 0,
            .errands = slab->strip->errands};
        kernel(&tile);
    }
}

static void add_zero_points(const dn_slab *slab, size_t token, float *sums)
{
    const dn_matrix *matrix = slab->matrix;
    if (!matrix->rounding.asymmetric && matrix->rounding.zero == 0)
        return;
    const float *shifts = dn_integer_shifts(matrix, &slab->input->operand);
    for (size_t t = 0; t < dn_operand_tile_tokens(&slab->input->operand, token); t++)
        for (size_t p = 0; p < slab->strip->panels; p++)
            slab->kernels->blend(sums + t * DN_SUMS_STRIDE + p * matrix->panel_rows, 1,
                                 dn_matrix_row_sums(matrix, slab->strip->first_panel + p),
                                 shifts[token + t], matrix->panel_rows);
}

const dn_slab_method dn_integer_slabs = {tile_tokens, plan, unpack, multiply, add_zero_points};
