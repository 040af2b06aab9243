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

#endif
