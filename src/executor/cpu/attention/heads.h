/* The attention block with keys and values for each head: multi-head and grouped-query. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_HEADS_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_HEADS_H

#include "executor/cpu/workspace.h"

void dn_heads_need(dn_needs *needs, const dn_attention_block *block);
/* Only fills the cache, for a step that is `context_only`. */
void dn_heads_cache(const dn_workspace *work, const dn_attention_block *block,
                    const dn_layer_cache *cache, dn_operand input);
/* Returns the input of the block's output projection. */
dn_operand dn_heads_attend(const dn_workspace *work, const dn_attention_block *block,
                           const dn_layer_cache *cache, dn_operand input);

/* The same in two parts, between which only the cache and rows of queries must last. The first
 * fills both, and the second describes the attention. */
void dn_heads_prepare(const dn_workspace *work, const dn_attention_block *block,
                      const dn_layer_cache *cache, dn_operand input, float *queries, size_t stride);
dn_attention dn_heads_attention(const dn_workspace *work, const dn_attention_block *block,
                                const dn_layer_cache *cache, const float *queries, size_t stride,
                                const dn_operand *output);

/* Of such a row, which also has the gates. */
static inline size_t dn_query_floats(const dn_attention_block *block)
{
    return (block->gate.matrix ? 2 : 1) * block->heads * block->head_dim;
}

#endif
