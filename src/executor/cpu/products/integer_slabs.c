#include "executor/cpu/products/integer_slabs.h"

enum { SHORT_PANEL_BYTES = 40 << 10 };

/* Whether this many tokens repay unpacking the weights once for all of them. */
static bool unpacks(const dn_kernels *kernels, size_t tokens)
{
    return kernels->unpack_integers && tokens >= DN_MANY_TOKENS;
}

static size_t tile_tokens(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens)
{
    (void)matrix;
    return unpacks(kernels, tokens) ? kernels->unpacked_tile_tokens : kernels->tile_tokens;
}

static size_t plan(dn_slab *slab)
{
    const dn_operand *operand = &slab->input->operand;
    /* Beside a gate of floats, integer weights have its tile, which may be too tall. */
    if (unpacks(slab->kernels, operand->tokens) &&
        operand->tile_tokens <= slab->kernels->unpacked_tile_tokens)
        slab->unpacked_block_bytes = slab->matrix->panel_rows * DN_UNPACKED_BLOCK_BYTES;
    return dn_slab_depth(slab, slab->matrix->integer_chunk / DN_BLOCK);
}

static void unpack(const dn_slab *slab, size_t panel)
{
    dn_coded_tile tile = dn_slab_coded_tile(slab);
    tile.panel = dn_slab_panel(slab, panel);
    slab->kernels->unpack_integers(dn_slab_unpacked(slab, panel), &tile);
}

static void multiply(const dn_slab *slab, size_t tile_index, size_t token, float *sums)
{
    const dn_matrix *matrix = slab->matrix;
    const dn_operand *operand = &slab->input->operand;
    const dn_kernels *kernels = slab->kernels;
    bool unpacked = slab->unpacked_block_bytes != 0;
    dn_coded_tile tile = dn_slab_coded_tile(slab);
    size_t code_bytes =
        unpacked ? matrix->panel_rows * DN_BLOCK : tile.map.unit_bytes * DN_BLOCK / DN_GROUP_UNIT;
    size_t offset = dn_slab_ahead(slab, tile_index);
    tile.ahead_step = dn_divide_up(64 * slab->block_bytes, code_bytes * slab->tiles);
    tile.x = dn_operand_tile(operand, token, slab->first_block);
    tile.tokens = dn_operand_tile_tokens(operand, token);
    tile.chunks = dn_input_chunks(slab->input, token, slab->first_block);
    tile.sums_stride = DN_SUMS_STRIDE;
    tile.resume = slab->first_block > 0;
    bool small = matrix->has_small_levels && kernels->multiply_small_levels;
    dn_multiply_coded *kernel = unpacked ? kernels->multiply_unpacked
                                : small  ? kernels->multiply_small_levels
                                         : kernels->multiply_integers[matrix->coding.codes];
    bool pairs = tile.tokens == 1 && !unpacked && kernels->pairs_panels &&
                 (small || matrix->coding.codes == DN_CODES_BYTE);
    /* A little further on would lie the pair's own second panel, and never the next one's. */
    if (pairs && small && matrix->panel_bytes <= SHORT_PANEL_BYTES)
        offset = 2 * matrix->panel_bytes;
    for (size_t p = 0; p < slab->strip->panels; p += pairs ? 2 : 1) {
        tile.pair_offset = pairs && p + 1 < slab->strip->panels ? matrix->panel_bytes : 0;
        tile.panel = unpacked ? dn_slab_unpacked(slab, p) : dn_slab_panel(slab, p);
        tile.ahead = dn_slab_panel(slab, p) + offset;
        tile.sums = sums + p * matrix->panel_rows;
        kernel(&tile);
    }
}

static void add_zero_points(const dn_slab *slab, size_t token, float *sums)
{
    const dn_matrix *matrix = slab->matrix;
    if (!matrix->rounding.asymmetric && matrix->rounding.zero == 0)
        return;
    for (size_t t = 0; t < dn_operand_tile_tokens(&slab->input->operand, token); t++)
        for (size_t p = 0; p < slab->strip->panels; p++)
            slab->kernels->blend(sums + t * DN_SUMS_STRIDE + p * matrix->panel_rows, 1,
                                 dn_matrix_row_sums(matrix, slab->strip->first_panel + p),
                                 slab->input->shift_T[token + t], matrix->panel_rows);
}

const dn_slab_method dn_integer_slabs = {tile_tokens, plan, unpack, multiply, add_zero_points};
