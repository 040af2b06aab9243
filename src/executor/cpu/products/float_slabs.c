#include "executor/cpu/products/float_slabs.h"

#include "executor/cpu/products/escapes.h"

enum {
    STRIP_PANELS = DN_STRIP_ROWS / DN_MIN_PANEL_ROWS,
    /* With few tokens, unpacked weights are read back from the first-level cache (fp8/l2/16). */
    FEW_TOKENS = 24,
    FEW_TOKEN_SLAB_BYTES = 256, /* of a row */
    LONGEST_RUN_BLOCKS = 8,
    ESCAPE_BLOCKS = 32 /* of a tile's activations stay in the first-level cache */
};

bool dn_can_take_bf16(const dn_kernels *kernels, const dn_matrix *matrix)
{
    /* What a checkpoint's rounding leaves has more bits than BF16, and planes decode only to F32.
     */
    if (matrix->integer_chunk || matrix->rounding.type != DN_ROUND_NONE || matrix->coding.bits)
        return false;
    return matrix->is_coded ? kernels->unpack_codes_bf16 && matrix->coding.group % DN_BLOCK == 0
                            : kernels->multiply_bf16 && matrix->type == DN_BF16;
}

static size_t tile_tokens(const dn_kernels *kernels, const dn_matrix *matrix, size_t tokens)
{
    return dn_float_tile_tokens(kernels, dn_input_feed(matrix), tokens);
}

static bool is_fed_bf16(const dn_slab *slab)
{
    return slab->input->operand.feed == DN_FEED_BF16;
}

static bool is_fp8(const dn_matrix *matrix)
{
    return matrix->is_coded && matrix->coding.codes == DN_CODES_FP8;
}

/* The blocks whose sum is scaled at once, or 0 if any scales go into the weights. Runs lie within
 * groups, and at the same places for every count of tokens. */
static size_t run_blocks(const dn_slab *slab)
{
    const dn_matrix *matrix = slab->matrix;
    bool takes_values = is_fed_bf16(slab) || (is_fp8(matrix) && slab->kernels->unpack_fp8);
    if (!matrix->is_coded || !takes_values || matrix->coding.group % DN_BLOCK)
        return 0;
    size_t blocks = LONGEST_RUN_BLOCKS;
    while (matrix->coding.group / DN_BLOCK % blocks)
        blocks /= 2;
    return blocks;
}

static dn_float_type unpacked_type(const dn_slab *slab)
{
    return is_fed_bf16(slab) ? DN_BF16 : DN_F32;
}

/* The tile product that reads the matrix as it is stored, or NULL. */
static dn_multiply *direct_product(const dn_slab *slab)
{
    const dn_kernels *kernels = slab->kernels;
    const dn_matrix *matrix = slab->matrix;
    if (matrix->compact.escapes)
        return is_fed_bf16(slab) ? kernels->multiply_compact_bf16 : kernels->multiply_compact;
    if (!matrix->is_coded)
        return dn_multiply_for(kernels, matrix->type, slab->input->operand.feed);
    if (!is_fp8(matrix) || !run_blocks(slab))
        return NULL;
    return is_fed_bf16(slab) ? kernels->multiply_fp8_bf16 : kernels->multiply_fp8;
}

/* BF16 products are so quick that fetching the activations again for the escapes would show
 * (compact/memory/512). So they add those at fixed places on their way, and F32 ones at the end. */
static bool adds_escapes_early(const dn_slab *slab)
{
    return slab->matrix->compact.escapes && is_fed_bf16(slab) && direct_product(slab);
}

/* The blocks of one call of the tile product; 0: any. */
static size_t call_blocks(const dn_slab *slab)
{
    return adds_escapes_early(slab) ? ESCAPE_BLOCKS : run_blocks(slab);
}

/* Compact weights unpack on ports that BF16 products leave free, so no count of tokens gains from a
 * slab (compact/memory/512). */
static bool should_unpack(const dn_slab *slab, size_t tokens)
{
    const dn_matrix *matrix = slab->matrix;
    bool many = slab->input->operand.tokens >= DN_MANY_TOKENS && tokens >= DN_MANY_TOKENS / 2;
    if (is_fed_bf16(slab))
        return !direct_product(slab) || (matrix->is_coded && many);
    if (matrix->is_coded)
        return tokens > DN_FUSED_TOKENS || !slab->kernels->multiply_codes || matrix->coding.bits;
    return many && matrix->type != DN_F32;
}

static size_t plan(dn_slab *slab)
{
    size_t tokens = slab->strip->end_token - slab->strip->first_token;
    size_t unit = dn_max(call_blocks(slab), 1);
    if (!should_unpack(slab, tokens))
        return dn_slab_depth(slab, unit);
    slab->unpacked_block_bytes =
        slab->matrix->panel_rows * DN_BLOCK * dn_float_bytes(unpacked_type(slab));
    size_t few_blocks = FEW_TOKEN_SLAB_BYTES / DN_BLOCK / dn_float_bytes(unpacked_type(slab));
    return tokens <= FEW_TOKENS ? dn_max(few_blocks, unit) : dn_slab_depth(slab, unit);
}

/* Of the strip's rows, for a run of the slab. */
static float *scales_of(const dn_slab *slab, size_t run_index)
{
    size_t rows = slab->strip->panels * slab->matrix->panel_rows;
    return slab->strip->floats + DN_SLAB_FLOATS + run_index * rows;
}

static void read_scales(const dn_slab *slab, size_t block, float *scales)
{
    dn_coded_tile group = dn_slab_coded_tile(slab);
    group.panel = dn_slab_panel(slab, 0);
    group.first_block = block;
    slab->kernels->read_scales(scales, &group, slab->input->operand.feed, slab->strip->panels,
                               slab->matrix->panel_bytes);
}

static void unpack_codes(const dn_slab *slab, size_t panel, void *out)
{
    const dn_kernels *kernels = slab->kernels;
    dn_coded_tile tile = dn_slab_coded_tile(slab);
    tile.panel = tile.ahead = dn_slab_panel(slab, panel);
    /* A lone tile is too brief to fetch the next slab by itself. */
    if (slab->tiles == 1) {
        tile.ahead += dn_slab_ahead(slab, 0);
        tile.ahead_step = 64;
    }
    size_t run = run_blocks(slab);
    if (!run) {
        (slab->matrix->coding.bits ? kernels->decode_planes : kernels->decode)(out, &tile);
        return;
    }
    (is_fed_bf16(slab) ? kernels->unpack_codes_bf16 : kernels->unpack_fp8)(out, &tile);
    for (size_t i = 0; panel + 1 == slab->strip->panels && i * run < slab->blocks; i++)
        read_scales(slab, slab->first_block + i * run, scales_of(slab, i));
}

static void unpack_compact(const dn_slab *slab, size_t panel, const char *from, void *out)
{
    const dn_compaction *compact = &slab->matrix->compact;
    slab->kernels->unpack_compact(out, unpacked_type(slab), from, compact->high_bytes,
                                  slab->blocks);
    /* Where every count of tokens takes a slab, escapes cost them nothing. */
    if (!direct_product(slab))
        dn_restore_escapes(slab, panel);
}

static void unpack(const dn_slab *slab, size_t panel)
{
    const dn_kernels *kernels = slab->kernels;
    const dn_matrix *matrix = slab->matrix;
    void *out = dn_slab_unpacked(slab, panel);
    const char *from = dn_slab_panel(slab, panel) + slab->first_block * slab->block_bytes;
    if (matrix->is_coded)
        unpack_codes(slab, panel, out);
    else if (matrix->compact.escapes)
        unpack_compact(slab, panel, from, out);
    else
        kernels->widen(out, from, matrix->type, slab->blocks);
}

/* Where a block of the slab's first panel is, for a tile product. */
static const char *weights_at(const dn_slab *slab, size_t block)
{
    if (slab->unpacked_block_bytes)
        return (const char *)dn_slab_unpacked(slab, 0) +
               (block - slab->first_block) * slab->unpacked_block_bytes;
    return dn_slab_panel(slab, 0) + (slab->matrix->is_coded
                                         ? dn_unit_offset(&slab->map, block * DN_BLOCK)
                                         : block * slab->block_bytes);
}

static void multiply_floats(const dn_slab *slab, size_t tile_index, size_t token, float *sums)
{
    const dn_operand *operand = &slab->input->operand;
    const dn_matrix *matrix = slab->matrix;
    size_t unpacked = slab->unpacked_block_bytes, run = run_blocks(slab);
    size_t panel_bytes = unpacked ? slab->blocks * unpacked : matrix->panel_bytes;
    size_t block_bytes = unpacked           ? unpacked
                         : matrix->is_coded ? matrix->panel_rows * DN_BLOCK
                                            : slab->block_bytes;
    dn_multiply *multiply = unpacked
                                ? dn_multiply_for(slab->kernels, unpacked_type(slab), operand->feed)
                                : direct_product(slab);
    const char *panels[STRIP_PANELS], *ahead[STRIP_PANELS];
    dn_tile tile = {.panels = panels,
                    .ahead = ahead,
                    .ahead_step = dn_divide_up(64 * slab->block_bytes, block_bytes * slab->tiles),
                    .panel_count = slab->strip->panels,
                    .tokens = dn_operand_tile_tokens(operand, token),
                    .sums = sums,
                    .sums_stride = DN_SUMS_STRIDE,
                    .high_bytes = matrix->compact.high_bytes,
                    .x = dn_operand_tile(operand, token, slab->first_block),
                    .errands = slab->strip->errands};
    const char *next = dn_slab_panel(slab, 0) + dn_slab_ahead(slab, tile_index);
    size_t most = call_blocks(slab) ? call_blocks(slab) : slab->blocks;
    size_t next_step = most * slab->block_bytes / slab->tiles;
    size_t x_step = most * tile.tokens * dn_operand_block_bytes(operand);
    for (size_t i = 0, done = 0; done < slab->blocks; i++, done += tile.blocks) {
        size_t block = slab->first_block + done;
        const char *first = weights_at(slab, block);
        for (size_t p = 0; p < tile.panel_count; p++) {
            panels[p] = first + p * panel_bytes;
            ahead[p] = next + i * next_step + p * matrix->panel_bytes;
        }
        if (run && !unpacked)
            read_scales(slab, block, scales_of(slab, 0));
        tile.scales = run ? scales_of(slab, unpacked ? i : 0) : NULL;
        tile.blocks = dn_min(most, slab->blocks - done);
        tile.resume = block > 0;
        multiply(&tile);
        if (adds_escapes_early(slab))
            dn_add_escapes(slab, (dn_range){block, tile.blocks}, token, sums);
        tile.x = (const char *)tile.x + x_step;
    }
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
    if (!slab->unpacked_block_bytes && !direct_product(slab))
        multiply_codes(slab, tile, token, sums);
    else
        multiply_floats(slab, tile, token, sums);
}

static void complete(const dn_slab *slab, size_t token, float *sums)
{
    if (slab->matrix->compact.escapes && !is_fed_bf16(slab))
        dn_add_escapes(slab, (dn_range){0, slab->input->operand.blocks}, token, sums);
}

/* Each strip reads all the tokens again, so those must stay in cache (compact/memory/64). One or
 * two tokens of floats need several panels for enough independent sums (compact/memory/1 on avx2).
 */
static bool wants_narrow_strips(const dn_compute *compute, const dn_matrix *matrix,
                                const dn_input *input)
{
    const dn_operand *operand = &input->operand;
    if (operand->feed != DN_FEED_BF16 &&
        (operand->tokens <= 2 || (matrix->is_coded && operand->tokens > DN_FUSED_TOKENS)))
        return false;
    return operand->tokens < DN_MANY_TOKENS &&
           operand->tokens * operand->blocks * dn_operand_block_bytes(operand) <=
               compute->l2_bytes / 2;
}

const dn_slab_method dn_float_slabs = {tile_tokens, plan,     unpack,
                                       multiply,    complete, wants_narrow_strips};
