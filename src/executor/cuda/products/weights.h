/* A model's weights on their way to a card, and the table that finds them there. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_WEIGHTS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_WEIGHTS_H

#include "executor/cuda/driver/context.h"
#include "executor/cuda/products/matrix.h"

typedef struct {
    const dn_model *shard;
    /* By id. Until the load, a recipe's order is the host's, and its clamps are not set. */
    dn_cuda_matrix *table;
    size_t count;
    size_t bytes;

    /* Those that have values, until the load. */
    dn_weight_part *parts;
    dn_weight_id *part_ids;
    size_t part_count;

    /* On the card. */
    uint8_t *memory;
    dn_cuda_matrix *card_table;
} dn_cuda_weights;

/* Free them also after a failure. */
dunlin_status dn_cuda_weights_plan(dn_cuda_weights *weights, const dn_model *shard,
                                   const dn_model_setup *setup, dunlin_error *error);
dunlin_status dn_cuda_weights_load(dn_cuda_weights *weights, dn_cuda_context *cuda, dn_pool *pool,
                                   dunlin_error *error);
/* What is on the card goes with its context. */
void dn_cuda_weights_free(dn_cuda_weights *weights);

/* With its order. */
size_t dn_cuda_stored_bytes(const dn_cuda_matrix *matrix);

static inline bool dn_cuda_has_recipe(const dn_cuda_matrix *matrix)
{
    const dn_input_recipe *recipe = &matrix->recipe;
    return recipe->order || recipe->rotated || recipe->is_bounded ||
           recipe->rounding.type != DN_ROUND_NONE;
}

/* Whether one launch can multiply one input by both. */
bool dn_cuda_matrices_agree(const dn_cuda_matrix *a, const dn_cuda_matrix *b);

#endif
