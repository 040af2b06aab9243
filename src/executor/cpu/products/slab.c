#include "executor/cpu/products/slab.h"

#include "executor/cpu/packing/compact.h"

enum {
    STRIP_PANELS = DN_STRIP_ROWS / DN_MIN_PANEL_ROWS,
    STREAM_AHEAD_BYTES = 2048,
    SHORT_PANEL_BYTES = 40 << 10,
    /* With few tokens, converted weights are read back from the first-level cache. */
    FEW_TOKENS = 24,
    FEW_TOKEN_BLOCKS = 2,
    /* With BF16 instructions, fewer tiles than this unpack compact weights sooner in registers. */
    UNPACK_ONCE_TILES = 4
};

typedef struct {
    const dn_kernels *kernels;
    const dn_strip *strip;
    const dn_matrix *matrix;
    const dn_input *input;
    bool converts;      /* weights become a slab of floats or bytes first */
    dn_float_type type; /* of the floats that are multiplied */
    size_t tiles, block_bytes, first_block, blocks;
    dn_panel_map map; /* of a coded matrix */
} slab;

static const char *panel_at(const slab *work, size_t panel)
{
    return work->matrix->panels + (work->strip->first_panel + panel) * work->matrix->panel_bytes;
}

/* From a panel's start to what a tile should prefetch beside it. */
static size_t ahead_offset(const slab *work, size_t tile)
{
    size_t start = work->first_block * work->block_bytes, bytes = work->blocks * work->block_bytes;
    if (work->tiles == 1 && !work->converts)
        return start + (work->matrix->is_coded ? 2 : 1) * STREAM_AHEAD_BYTES;
    bool last = work->first_block + work->blocks == work->input->operand.blocks;
    return (last ? work->strip->panels * work->matrix->panel_bytes : start + bytes) +
           tile * bytes / work->tiles;
}

static dn_coded_tile coded_tile(const slab *work)
{
    return (dn_coded_tile){.coding = &work->matrix->coding,
                           .map = work->map,
                           .first_block = work->first_block,
                           .blocks = work->blocks,
                           .chunk_blocks = work->matrix->integer_chunk / DN_BLOCK};
}

static size_t converted_block_bytes(const slab *work)
{
    return work->matrix->panel_rows * (work->matrix->integer_chunk
                                           ? DN_UNPACKED_BLOCK_BYTES
                                           : dn_float_bytes(work->type) * DN_BLOCK);
}

static float *converted_panel(const slab *work, size_t panel)
{
    return work->strip->floats + panel * work->blocks * converted_block_bytes(work) / sizeof(float);
}

static void convert(const slab *work)
{
    dn_coded_tile tile = coded_tile(work);
    for (size_t p = 0; p < work->strip->panels; p++) {
        tile.panel = panel_at(work, p);
        if (work->matrix->integer_chunk)
            work->kernels->unpack_integers(converted_panel(work, p), &tile);
        else if (work->matrix->is_coded)
            work->kernels->decode(converted_panel(work, p), &tile);
        else if (work->matrix->compact.escapes)
            work->kernels->unpack_compact(converted_panel(work, p), work->type,
                                          tile.panel + work->first_block * work->block_bytes,
                                          work->matrix->compact.high_bytes, work->blocks);
        else
            work->kernels->widen(converted_panel(work, p),
                                 tile.panel + work->first_block * work->block_bytes,
                                 work->matrix->type, work->blocks);
    }
}

static void multiply_floats(const slab *work, size_t tile, size_t token, float *sums)
{
    const dn_operand *operand = &work->input->operand;
    size_t read_per_block = work->converts ? converted_block_bytes(work) : work->block_bytes;
    size_t offset = ahead_offset(work, tile);
    const char *panels[STRIP_PANELS], *ahead[STRIP_PANELS];
    for (size_t p = 0; p < work->strip->panels; p++) {
        panels[p] = work->converts ? (const char *)converted_panel(work, p)
                                   : panel_at(work, p) + work->first_block * work->block_bytes;
        ahead[p] = panel_at(work, p) + offset;
    }
    dn_multiply *multiply = dn_multiply_for(work->kernels, work->type, operand->feed);
    if (work->matrix->compact.escapes && !work->converts)
        multiply = operand->feed == DN_FEED_BF16 ? work->kernels->multiply_compact_bf16
                                                 : work->kernels->multiply_compact;
    multiply(&(dn_tile){
        .panels = panels,
        .ahead = ahead,
        .ahead_step = dn_divide_up(64 * work->block_bytes, read_per_block * work->tiles),
        .panel_count = work->strip->panels,
        .runs = 1,
        .blocks_per_run = work->blocks,
        .x = dn_operand_tile(operand, token, work->first_block),
        .tokens = dn_operand_tile_tokens(operand, token),
        .sums = sums,
        .sums_stride = DN_SUMS_STRIDE,
        .resume = work->first_block > 0,
        .high_bytes = work->matrix->compact.high_bytes,
    });
}

static void multiply_codes(const slab *work, size_t tile_index, size_t token, float *sums)
{
    const dn_matrix *matrix = work->matrix;
    const dn_operand *operand = &work->input->operand;
    dn_coded_tile tile = coded_tile(work);
    size_t code_bytes = work->converts ? matrix->panel_rows * DN_BLOCK
                                       : tile.map.unit_bytes * DN_BLOCK / DN_GROUP_UNIT;
    size_t offset = ahead_offset(work, tile_index);
    tile.ahead_step = dn_divide_up(64 * work->block_bytes, code_bytes * work->tiles);
    tile.x = dn_operand_tile(operand, token, work->first_block);
    tile.tokens = dn_operand_tile_tokens(operand, token);
    tile.chunks =
        matrix->integer_chunk ? dn_input_chunks(work->input, token, work->first_block) : NULL;
    tile.sums_stride = DN_SUMS_STRIDE;
    tile.resume = work->first_block > 0;
    const dn_kernels *kernels = work->kernels;
    bool small = matrix->has_small_levels && kernels->multiply_small_levels;
    dn_multiply_coded *multiply = work->converts ? kernels->multiply_unpacked
                                  : small        ? kernels->multiply_small_levels
                                  : matrix->integer_chunk
                                      ? kernels->multiply_integers[matrix->coding.codes]
                                      : kernels->multiply_codes;
    bool pairs = tile.tokens == 1 && !work->converts && kernels->pairs_panels &&
                 (small || (matrix->integer_chunk && matrix->coding.codes == DN_CODES_BYTE));
    /* A little further on would lie the pair's own second panel, and never the next one's. */
    if (pairs && small && matrix->panel_bytes <= SHORT_PANEL_BYTES)
        offset = 2 * matrix->panel_bytes;
    for (size_t p = 0; p < work->strip->panels; p += pairs ? 2 : 1) {
        tile.pair_offset = pairs && p + 1 < work->strip->panels ? matrix->panel_bytes : 0;
        tile.panel = work->converts ? (const char *)converted_panel(work, p) : panel_at(work, p);
        tile.ahead = panel_at(work, p) + offset;
        tile.sums = sums + p * matrix->panel_rows;
        multiply(&tile);
    }
}

static void add_zero_points(const slab *work, size_t token, size_t tokens, float *sums)
{
    size_t rows = work->matrix->panel_rows;
    for (size_t t = 0; t < tokens; t++) {
        float shift = work->input->shift_T[token + t];
        for (size_t p = 0; p < work->strip->panels; p++)
            work->kernels->blend(sums + t * DN_SUMS_STRIDE + p * rows, 1,
                                 dn_matrix_row_sums(work->matrix, work->strip->first_panel + p),
                                 shift, rows);
    }
}

static inline void add_escapes_as(const slab *work, dn_float_type type, size_t token, size_t tokens,
                                  float *restrict sums)
{
    const dn_compaction *compact = &work->matrix->compact;
    const char *tile = dn_operand_tile(&work->input->operand, token, 0);
    const uint32_t *first = compact->first_escape + work->strip->first_panel;
    for (size_t p = 0; p < work->strip->panels; p++, sums += work->matrix->panel_rows)
        for (size_t i = first[p]; i < first[p + 1]; i++) {
            dn_escape escape = compact->escapes[i];
            float excess = dn_escape_excess(compact, escape);
            size_t at = escape.column / DN_BLOCK * tokens * DN_BLOCK + escape.column % DN_BLOCK;
            for (size_t t = 0; t < tokens; t++, at += DN_BLOCK)
                sums[t * DN_SUMS_STRIDE + escape.lane] += excess * dn_load_float(tile, at, type);
        }
}

static void add_escapes(const slab *work, size_t token, size_t tokens, float *sums)
{
    if (work->input->operand.feed == DN_FEED_BF16)
        add_escapes_as(work, DN_BF16, token, tokens, sums);
    else
        add_escapes_as(work, DN_F32, token, tokens, sums);
}

static bool should_convert(const slab *work, size_t tokens)
{
    const dn_matrix *matrix = work->matrix;
    const dn_operand *operand = &work->input->operand;
    /* Beside a gate of floats, integer weights have its tile, which may be too tall. */
    if (matrix->integer_chunk)
        return dn_unpacks_integers(work->kernels, operand->tokens) &&
               operand->tile_tokens <= work->kernels->unpacked_tile_tokens;
    if (matrix->is_coded)
        return tokens > DN_FUSED_TOKENS || !work->kernels->multiply_codes;
    if (matrix->compact.escapes)
        return operand->feed == DN_FEED_BF16 ? work->tiles >= UNPACK_ONCE_TILES
                                             : operand->tile_tokens > DN_FUSED_TOKENS;
    return tokens >= DN_MANY_TOKENS / 2 && operand->tokens >= DN_MANY_TOKENS &&
           matrix->type != DN_F32 && operand->feed != DN_FEED_BF16;
}

/* Slabs of equal depth that, with the prefetched next one, leave room for the activations. */
static size_t slab_blocks(const slab *work, size_t tokens, size_t l2_bytes)
{
    size_t blocks = work->input->operand.blocks;
    if (work->matrix->is_coded && !work->matrix->integer_chunk && work->converts &&
        tokens <= FEW_TOKENS)
        return FEW_TOKEN_BLOCKS;
    if (!work->converts && work->tiles == 1)
        return blocks;
    size_t bytes =
        work->converts ? dn_min(l2_bytes / 4, DN_SLAB_FLOATS * sizeof(float)) : l2_bytes / 4;
    size_t most = bytes / work->strip->panels /
                  (work->converts ? converted_block_bytes(work) : work->block_bytes);
    size_t chunk = dn_max(work->matrix->integer_chunk / DN_BLOCK, 1);
    /* Rounded up to whole chunks, a converted slab must still fit its scratch. */
    if (work->converts)
        most -= most % chunk;
    return dn_round_up(dn_divide_up(blocks, dn_divide_up(blocks, dn_max(most, 1))), chunk);
}

void dn_multiply_strip(const dn_compute *compute, const dn_strip *strip, const dn_matrix *matrix,
                       const dn_input *input, float *sums, dn_tile_done *done, void *context)
{
    const dn_operand *operand = &input->operand;
    size_t tokens = strip->end_token - strip->first_token;
    slab work = {.kernels = &compute->kernels,
                 .strip = strip,
                 .matrix = matrix,
                 .input = input,
                 .tiles = dn_divide_up(tokens, operand->tile_tokens),
                 .block_bytes = matrix->panel_bytes / operand->blocks};
    if (matrix->is_coded)
        work.map = dn_matrix_map(matrix);
    work.converts = should_convert(&work, tokens);
    work.type = work.converts && operand->feed != DN_FEED_BF16 ? DN_F32 : matrix->type;
    size_t most = slab_blocks(&work, tokens, compute->l2_bytes);
    bool reuses_sums = done && most >= operand->blocks;
    bool shifted =
        matrix->integer_chunk && (matrix->rounding.asymmetric || matrix->rounding.zero != 0);

    for (; work.first_block < operand->blocks; work.first_block += most) {
        work.blocks = dn_min(most, operand->blocks - work.first_block);
        if (work.converts)
            convert(&work);
        for (size_t tile = 0; tile < work.tiles; tile++) {
            size_t token = strip->first_token + tile * operand->tile_tokens;
            float *tile_sums =
                sums + (reuses_sums ? 0 : token - strip->first_token) * DN_SUMS_STRIDE;
            if (matrix->integer_chunk || (matrix->is_coded && !work.converts))
                multiply_codes(&work, tile, token, tile_sums);
            else
                multiply_floats(&work, tile, token, tile_sums);
            if (work.first_block + most < operand->blocks)
                continue;
            if (shifted)
                add_zero_points(&work, token, dn_operand_tile_tokens(operand, token), tile_sums);
            if (matrix->compact.escapes)
                add_escapes(&work, token, dn_operand_tile_tokens(operand, token), tile_sums);
            if (done)
                done(context, token, dn_operand_tile_tokens(operand, token), tile_sums);
        }
    }
}
