#include "executor/cpu/products/float_slabs.h"

#include "executor/cpu/packing/compact.h"

enum {
    STRIP_PANELS = DN_STRIP_ROWS / DN_MIN_PANEL_ROWS,
    /* With few tokens, converted weights are read back from the first-level cache. */
    FEW_TOKENS = 24,
    FEW_TOKEN_BLOCKS = 2,
    /* With BF16 instructions, fewer tiles than this unpack compact weights sooner in registers. */
    UNPACK_ONCE_TILES = 4
};

static size_t tile_tokens(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens)
{
    (void)matrix;
    return tokens < DN_MANY_TOKENS ? kernels->tile_tokens : kernels->wide_tile_tokens;
}

static dn_float_type unpacked_type(const dn_slab *slab)
{
    return slab->input->operand.feed == DN_FEED_BF16 ? DN_BF16 : DN_F32;
}

static bool should_unpack(const dn_slab *slab, size_t tokens)
{
    const dn_matrix *matrix = slab->matrix;
    const dn_operand *operand = &slab->input->operand;
    if (matrix->is_coded)
        return tokens > DN_FUSED_TOKENS || !slab->kernels->multiply_codes;
    if (matrix->compact.escapes)
        return operand->feed == DN_FEED_BF16 ? slab->tiles >= UNPACK_ONCE_TILES
                                             : operand->tile_tokens > DN_FUSED_TOKENS;
    return tokens >= DN_MANY_TOKENS / 2 && operand->tokens >= DN_MANY_TOKENS &&
           matrix->type != DN_F32 && operand->feed != DN_FEED_BF16;
}

static size_t plan(dn_slab *slab)
{
    size_t tokens = slab->strip->end_token - slab->strip->first_token;
    if (!should_unpack(slab, tokens))
        return dn_slab_depth(slab, 1);
    slab->unpacked_block_bytes =
        slab->matrix->panel_rows * DN_BLOCK * dn_float_bytes(unpacked_type(slab));
    return slab->matrix->is_coded && tokens <= FEW_TOKENS ? FEW_TOKEN_BLOCKS
                                                          : dn_slab_depth(slab, 1);
}

static void unpack(const dn_slab *slab, size_t panel)
{
    const dn_matrix *matrix = slab->matrix;
    void *out = dn_slab_unpacked(slab, panel);
    const char *from = dn_slab_panel(slab, panel) + slab->first_block * slab->block_bytes;
    if (matrix->is_coded) {
        dn_coded_tile tile = dn_slab_coded_tile(slab);
        tile.panel = dn_slab_panel(slab, panel);
        slab->kernels->decode(out, &tile);
    } else if (matrix->compact.escapes) {
        slab->kernels->unpack_compact(out, unpacked_type(slab), from, matrix->compact.high_bytes,
                                      slab->blocks);
    } else {
        slab->kernels->widen(out, from, matrix->type, slab->blocks);
    }
}

static void multiply_floats(const dn_slab *slab, size_t tile, size_t token, float *sums)
{
    const dn_operand *operand = &slab->input->operand;
    bool unpacked = slab->unpacked_block_bytes != 0;
    size_t read_per_block = unpacked ? slab->unpacked_block_bytes : slab->block_bytes;
    size_t offset = dn_slab_ahead(slab, tile);
    const char *panels[STRIP_PANELS], *ahead[STRIP_PANELS];
    for (size_t p = 0; p < slab->strip->panels; p++) {
        panels[p] = unpacked ? dn_slab_unpacked(slab, p)
                             : dn_slab_panel(slab, p) + slab->first_block * slab->block_bytes;
        ahead[p] = dn_slab_panel(slab, p) + offset;
    }
    dn_multiply *multiply = dn_multiply_for(
        slab->kernels, unpacked ? unpacked_type(slab) : slab->matrix->type, operand->feed);
    if (slab->matrix->compact.escapes && !unpacked)
        multiply = operand->feed == DN_FEED_BF16 ? slab->kernels->multiply_compact_bf16
                                                 : slab->kernels->multiply_compact;
    multiply(&(dn_tile){
        .panels = panels,
        .ahead = ahead,
        .ahead_step = dn_divide_up(64 * slab->block_bytes, read_per_block * slab->tiles),
        .panel_count = slab->strip->panels,
        .runs = 1,
        .blocks_per_run = slab->blocks,
        .x = dn_operand_tile(operand, token, slab->first_block),
        .tokens = dn_operand_tile_tokens(operand, token),
        .sums = sums,
        .sums_stride = DN_SUMS_STRIDE,
        .resume = slab->first_block > 0,
        .high_bytes = slab->matrix->compact.high_bytes,
    });
}

static void multiply_codes(const dn_slab *slab, size_t tile_index, size_t token, float *sums)
{
    const dn_operand *operand = &slab->input->operand;
    dn_coded_tile tile = dn_slab_coded_tile(slab);
    size_t code_bytes = tile.map.unit_bytes * DN_BLOCK / DN_GROUP_UNIT;
    size_t offset = dn_slab_ahead(slab, tile_index);
    tile.ahead_step = dn_divide_up(64 * slab->block_bytes, code_bytes * slab->tiles);
    tile.x = dn_operand_tile(operand, token, slab->first_block);
    tile.tokens = dn_operand_tile_tokens(operand, token);
    tile.sums_stride = DN_SUMS_STRIDE;
    tile.resume = slab->first_block > 0;
    for (size_t p = 0; p < slab->strip->panels; p++) {
        tile.panel = dn_slab_panel(slab, p);
        tile.ahead = tile.panel + offset;
        tile.sums = sums + p * slab->matrix->panel_rows;
        slab->kernels->multiply_codes(&tile);
    }
}

static void multiply(const dn_slab *slab, size_t tile, size_t token, float *sums)
{
    if (slab->matrix->is_coded && !slab->unpacked_block_bytes)
        multiply_codes(slab, tile, token, sums);
    else
        multiply_floats(slab, tile, token, sums);
}

static inline void add_escapes_as(const dn_slab *slab, dn_float_type type, size_t token,
                                  float *restrict sums)
{
    const dn_compaction *compact = &slab->matrix->compact;
    size_t tokens = dn_operand_tile_tokens(&slab->input->operand, token);
    const char *tile = dn_operand_tile(&slab->input->operand, token, 0);
    const uint32_t *first = compact->first_escape + slab->strip->first_panel;
    for (size_t p = 0; p < slab->strip->panels; p++, sums += slab->matrix->panel_rows)
        for (size_t i = first[p]; i < first[p + 1]; i++) {
            dn_escape escape = compact->escapes[i];
            float excess = dn_escape_excess(compact, escape);
            size_t at = escape.column / DN_BLOCK * tokens * DN_BLOCK + escape.column % DN_BLOCK;
            for (size_t t = 0; t < tokens; t++, at += DN_BLOCK)
                sums[t * DN_SUMS_STRIDE + escape.lane] += excess * dn_load_float(tile, at, type);
        }
}

static void add_escapes(const dn_slab *slab, size_t token, float *sums)
{
    if (!slab->matrix->compact.escapes)
        return;
    if (slab->input->operand.feed == DN_FEED_BF16)
        add_escapes_as(slab, DN_BF16, token, sums);
    else
        add_escapes_as(slab, DN_F32, token, sums);
}

const dn_slab_method dn_float_slabs = {tile_tokens, plan, unpack, multiply, add_escapes};
