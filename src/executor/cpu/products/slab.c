#include "executor/cpu/products/slab.h"

/* How far ahead a lone tile prefetches, in each of several streams or in its only one
 * (compact/memory/1 and /8). */
enum { STREAM_AHEAD_BYTES = 2048, LONE_STREAM_AHEAD_BYTES = 8192 };

dn_coded_tile dn_slab_coded_tile(const dn_slab *slab)
{
    return (dn_coded_tile){.coding = &slab->matrix->coding,
                           .map = slab->map,
                           .first_block = slab->first_block,
                           .blocks = slab->blocks};
}

/* Whether one tile reads the matrix as it comes from memory. */
static bool streams(const dn_slab *slab)
{
    return slab->tiles == 1 && !slab->unpacked_block_bytes;
}

/* Tall tiles take their panels one after another. */
static bool has_one_stream(const dn_slab *slab)
{
    return slab->strip->panels * slab->matrix->panel_rows <= DN_NARROW_STRIP_ROWS ||
           slab->input->operand.tile_tokens > DN_FUSED_TOKENS;
}

static size_t stream_ahead_bytes(const dn_slab *slab)
{
    if (has_one_stream(slab))
        return LONE_STREAM_AHEAD_BYTES;
    return (slab->matrix->is_coded ? 2 : 1) * (size_t)STREAM_AHEAD_BYTES;
}

size_t dn_slab_ahead(const dn_slab *slab, size_t tile)
{
    size_t start = slab->first_block * slab->block_bytes, bytes = slab->blocks * slab->block_bytes;
    if (streams(slab) && start == 0)
        return stream_ahead_bytes(slab);
    bool last = slab->first_block + slab->blocks == slab->input->operand.blocks;
    return (last ? slab->strip->panels * slab->matrix->panel_bytes : start + bytes) +
           tile * bytes / slab->tiles;
}

size_t dn_slab_depth(const dn_slab *slab, size_t unit)
{
    size_t blocks = slab->input->operand.blocks, unpacked = slab->unpacked_block_bytes;
    if (streams(slab) && has_one_stream(slab))
        return blocks;
    if (streams(slab)) {
        /* The end of the panels is a slab of its own, which prefetches the next strip's start. */
        size_t tail = dn_divide_up(stream_ahead_bytes(slab), slab->block_bytes);
        return blocks >= 2 * (tail + unit) ? (blocks - tail) / unit * unit : blocks;
    }
    size_t bytes = slab->compute->l2_bytes / 4;
    if (unpacked)
        bytes = dn_min(bytes, DN_SLAB_FLOATS * sizeof(float));
    size_t most = bytes / slab->strip->panels / (unpacked ? unpacked : slab->block_bytes);
    /* Rounded up to whole units, an unpacked slab must still fit its scratch. */
    if (unpacked)
        most -= most % unit;
    return dn_round_up(dn_divide_up(blocks, dn_divide_up(blocks, dn_max(most, 1))), unit);
}

void dn_multiply_strip(const dn_compute *compute, const dn_slab_method *method,
                       const dn_strip *strip, const dn_matrix *matrix, const dn_input *input,
                       float *sums, dn_tile_done *done, void *context)
{
    const dn_operand *operand = &input->operand;
    dn_slab slab = {.compute = compute,
                    .kernels = &compute->kernels,
                    .strip = strip,
                    .matrix = matrix,
                    .input = input,
                    .tiles =
                        dn_divide_up(strip->end_token - strip->first_token, operand->tile_tokens),
                    .block_bytes = matrix->panel_bytes / operand->blocks};
    if (matrix->is_coded)
        slab.map = dn_matrix_map(matrix);
    size_t most = method->plan(&slab);
    bool reuses_sums = done && most >= operand->blocks;

    for (; slab.first_block < operand->blocks; slab.first_block += most) {
        slab.blocks = dn_min(most, operand->blocks - slab.first_block);
        for (size_t panel = 0; slab.unpacked_block_bytes && panel < strip->panels; panel++)
            method->unpack(&slab, panel);
        for (size_t tile = 0; tile < slab.tiles; tile++) {
            size_t token = strip->first_token + tile * operand->tile_tokens;
            float *tile_sums =
                sums + (reuses_sums ? 0 : token - strip->first_token) * DN_SUMS_STRIDE;
            method->multiply(&slab, tile, token, tile_sums);
            if (slab.first_block + most < operand->blocks)
                continue;
            method->complete(&slab, token, tile_sums);
            if (done)
                done(context, token, dn_operand_tile_tokens(operand, token), tile_sums);
        }
    }
}
