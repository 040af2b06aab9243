#include "executor/cpu/products/operand.h"

dn_operand dn_operand_tiled(void *data, size_t tokens, size_t columns, dn_feed feed,
                            size_t most_tile_tokens)
{
    return (dn_operand){
        .data = data,
        .tokens = tokens,
        .columns = columns,
        .blocks = dn_divide_up(columns, DN_BLOCK),
        .tile_tokens = tokens ? dn_divide_up(tokens, dn_divide_up(tokens, most_tile_tokens)) : 1,
        .feed = feed,
    };
}

size_t dn_float_tile_tokens(const dn_kernels *kernels, dn_feed feed, size_t tokens)
{
    if (feed == DN_FEED_BF16)
        return kernels->bf16_tile_tokens;
    return tokens < DN_MANY_TOKENS ? kernels->tile_tokens : kernels->wide_tile_tokens;
}

dn_operand dn_operand_make(const dn_kernels *kernels, void *data, size_t tokens, size_t columns,
                           dn_feed feed)
{
    return dn_operand_tiled(data, tokens, columns, feed,
                            dn_float_tile_tokens(kernels, feed, tokens));
}

char *dn_operand_row(const dn_operand *operand, size_t token, size_t *stride)
{
    size_t lane = token % operand->tile_tokens, block_bytes = dn_operand_block_bytes(operand);
    *stride = dn_operand_tile_tokens(operand, token - lane) * block_bytes;
    return dn_operand_tile(operand, token - lane, 0) + lane * block_bytes;
}

static void feed_blocks(const dn_kernels *kernels, void *out, size_t stride, dn_feed feed,
                        const float *x, size_t blocks)
{
    if (feed == DN_FEED_BF16 && kernels->feed_bf16)
        kernels->feed_bf16(out, stride, x, blocks);
    else
        kernels->feed(out, stride, feed, x, blocks);
}

void dn_operand_write(const dn_kernels *kernels, const dn_operand *operand, size_t token,
                      size_t column, const float *values, size_t count)
{
    size_t stride, bytes = dn_feed_bytes(operand->feed);
    char *row = dn_operand_row(operand, token, &stride);
    for (size_t end = column + count, taken; column < end; column += taken, values += taken) {
        size_t inside = column % DN_BLOCK;
        char *block = row + column / DN_BLOCK * stride;
        if (inside == 0 && end - column >= DN_BLOCK) {
            taken = (end - column) / DN_BLOCK * DN_BLOCK;
            feed_blocks(kernels, block, stride, operand->feed, values, taken / DN_BLOCK);
            continue;
        }
        /* Part of a block, whose other columns another thread may be writing. */
        float padded[DN_BLOCK] = {0}, fed[DN_BLOCK];
        taken = dn_min(end - column, DN_BLOCK - inside);
        memcpy(padded, values, taken * sizeof *values);
        feed_blocks(kernels, fed, 0, operand->feed, padded, 1);
        size_t written = column + taken == operand->columns ? DN_BLOCK - inside : taken;
        memcpy(block + inside * bytes, fed, written * bytes);
    }
}
