/* Multi-head latent attention. The cache holds one latent and one RoPE key for each token.
 *
 * Absorbed, queries are carried into the latent's space and all heads attend to the cache as it
 * is. Expanded, keys and values are rebuilt from the cache for a few heads at a time. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_LATENT_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_LATENT_H

#include "executor/cpu/sparse/indexer.h"

typedef struct {
    dn_operand *operands_N;
    char *operand_data;
    float *rows; /* absorbed queries, or expanded keys and values */

    char *expanded; /* pages of keys and values */
    size_t expanded_bytes;
    dn_page *expanded_pages; /* 0, 1, 2, ... */

    dn_indexer_scratch indexer;
} dn_latent_scratch;

/* What is rebuilt from a one-byte cache is not rounded again. */
static inline dn_float_type dn_expanded_type(const dn_compute *compute)
{
    return compute->kv_type == DN_BF16 ? DN_BF16 : DN_F32;
}

void dn_latent_need(dn_needs *needs, const dn_workspace *work, const dn_latent_block *block);
void dn_latent_lay_out(dn_latent_scratch *scratch, const dn_workspace *work, const dn_needs *needs,
                       dn_arena *arena);
/* Returns the input of the block's output projection. */
dn_operand dn_latent_attend(const dn_workspace *work, dn_latent_scratch *scratch,
                            const dn_latent_block *block, const dn_layer_cache *cache,
                            dn_operand input);

#endif
