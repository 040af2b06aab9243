/* Activations laid out for the tile kernels: [tile][block][token of the tile][DN_BLOCK]. A kernel
 * reads one stream, and whoever produces a token's values writes whole cache lines. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_OPERAND_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_OPERAND_H

#include "executor/cpu/kernels/kernels.h"

typedef struct {
    char *data;
    size_t tokens, columns, blocks;
    size_t tile_tokens; /* the last tile may have fewer */
    dn_feed feed;
} dn_operand;

/* Enough for one token under any feed. */
static inline size_t dn_operand_row_bytes(size_t columns)
{
    return dn_round_up(columns, DN_BLOCK) * sizeof(float);
}

static inline size_t dn_operand_block_bytes(const dn_operand *operand)
{
    return DN_BLOCK * dn_feed_bytes(operand->feed);
}

/* The size of the tile that starts at token `first`. */
static inline size_t dn_operand_tile_tokens(const dn_operand *operand, size_t first)
{
    return dn_min(operand->tile_tokens, operand->tokens - first);
}

/* A block of the tile that starts at token `first`. */
static inline char *dn_operand_tile(const dn_operand *operand, size_t first, size_t block)
{
    size_t blocks_before = first * operand->blocks + block * dn_operand_tile_tokens(operand, first);
    return operand->data + blocks_before * dn_operand_block_bytes(operand);
}

/* From this many tokens on it pays to unpack weights once, for all of them (fp8/memory/64
 * and /512). */
enum { DN_MANY_TOKENS = 96 };

/* Cuts the tokens into tiles of nearly equal size, since a small tile is a slow one. */
dn_operand dn_operand_tiled(void *data, size_t tokens, size_t columns, dn_feed feed,
                            size_t most_tile_tokens);
/* The most tokens in a tile of a product with float activations, for an operand of this many. */
size_t dn_float_tile_tokens(const dn_kernels *kernels, dn_feed feed, size_t tokens);
/* With the tiles that suit a product with weights. */
dn_operand dn_operand_make(const dn_kernels *kernels, void *data, size_t tokens, size_t columns,
                           dn_feed feed);

/* A token's first block, and in *stride the bytes from one of its blocks to the next. */
char *dn_operand_row(const dn_operand *operand, size_t token, size_t *stride);

/* Writes some of one token's values. Whoever writes its last column also clears the padding. */
void dn_operand_write(const dn_kernels *kernels, const dn_operand *operand, size_t token,
                      size_t column, const float *values, size_t count);

#endif
