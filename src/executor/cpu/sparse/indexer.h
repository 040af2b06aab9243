/* The indexer of sparse attention. It caches an index key for each token, behind the layer's
 * latents and as panels with the tokens in the lanes, so a query's heads score them in one tile
 * product. Its result is a bit for each key that a token may see. */
#ifndef DUNLIN_EXECUTOR_CPU_SPARSE_INDEXER_H
#define DUNLIN_EXECUTOR_CPU_SPARSE_INDEXER_H

#include "executor/cpu/workspace.h"

/* As dn_attention takes it. No words: no token of the step sees more keys than are chosen. */
typedef struct {
    uint32_t *words;
    size_t stride;
} dn_key_choice;

typedef struct {
    dn_key_choice choice; /* the latest, which later layers may reuse */
    uint32_t *words;
    float *projected;
    struct dn_choosing_token *tokens;
    float *scores; /* for each of a batch of those */
    size_t batch, score_stride;
    char *queries; /* for each thread */
    size_t query_bytes;
} dn_indexer_scratch;

static inline bool dn_makes_choice(const dn_indexer *indexer)
{
    return indexer->chosen && !indexer->reuses;
}

/* Of the layer's index keys: in a page, and for one token without padding. */
size_t dn_index_page_bytes(const dn_indexer *indexer, const dn_compute *compute);
size_t dn_index_token_bytes(const dn_indexer *indexer, const dn_compute *compute);

void dn_indexer_need(dn_needs *needs, const dn_indexer *indexer);
void dn_indexer_lay_out(dn_indexer_scratch *scratch, const dn_workspace *work,
                        const dn_needs *needs, dn_arena *arena);
/* Caches the step's index keys, and gives the keys that each of its tokens may see. */
dn_key_choice dn_indexer_choose(const dn_workspace *work, dn_indexer_scratch *scratch,
                                const dn_indexer *indexer, const dn_layer_cache *cache,
                                dn_operand input, dn_operand low_query);

#endif
