/* The attention block with keys and values for each head: multi-head and grouped-query. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_HEADS_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_HEADS_H

#include "executor/cpu/workspace.h"

/* Floats of `projected` for one token. */
size_t dn_heads_projected_floats(const dn_model *model);
/* Returns the input of the layer's output projection. */
dn_operand dn_heads_attend(const dn_workspace *work, const dn_layer *layer,
                           const dn_layer_cache *cache, dn_operand input);

#endif
