/* Multi-head latent attention. The cache holds one latent and one RoPE key for each token.
 *
 * Absorbed, queries are carried into the latent's space and all heads attend to the cache as it
 * is. Expanded, keys and values are rebuilt from the cache for a few heads at a time. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_LATENT_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_LATENT_H

#include "executor/cpu/workspace.h"

enum { DN_EXPANDED_KEYS = 12 * DN_PAGE_TOKENS }; /* rebuilt by one product */

typedef struct {
    dn_operand *operands_N;
    char *operand_data;
    float *rows; /* absorbed queries, or expanded keys and values */

    dn_kv expanded; /* of one head, with `base` at the pages' memory */
    size_t expanded_bytes;
    dn_page *expanded_pages; /* 0, 1, 2, ... */
} dn_latent_scratch;

size_t dn_latent_projected_floats(const dn_model *model);
/* A layout that bounds what either form attends to. */
dn_kv dn_latent_largest_layout(const dn_workspace *work);
void dn_latent_lay_out(dn_latent_scratch *scratch, const dn_workspace *work, dn_arena *arena);
/* Returns the input of the layer's output projection. */
dn_operand dn_latent_attend(const dn_workspace *work, const dn_latent_scratch *scratch,
                            const dn_layer *layer, const dn_layer_cache *cache, dn_operand input);

#endif
