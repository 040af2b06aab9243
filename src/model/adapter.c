#include "model/adapter.h"

static bool has_matrix(const dn_mlp *mlp, dn_weight_id id)
{
    return id == mlp->gate.matrix || id == mlp->up.matrix || id == mlp->down.matrix;
}

static bool adapts(const dn_model_block *block, dn_weight_id id)
{
    if (block->kind == DN_ATTENTION_BLOCK) {
        const dn_attention_block *b = &block->attention;
        return id == b->query.matrix || id == b->key.matrix || id == b->value.matrix ||
               id == b->gate.matrix || id == b->output.matrix;
    }
    if (block->kind == DN_LATENT_BLOCK) {
        const dn_latent_block *b = &block->latent;
        return id == b->query_down.matrix || id == b->query.matrix || id == b->latent.matrix ||
               id == b->output.matrix;
    }
    if (block->kind == DN_DELTA_BLOCK) {
        const dn_delta_block *b = &block->delta;
        return id == b->query.matrix || id == b->key.matrix || id == b->value.matrix ||
               id == b->gate.matrix || id == b->decay.matrix || id == b->strength.matrix ||
               id == b->output.matrix;
    }
    if (block->kind == DN_EXPERTS_BLOCK)
        return has_matrix(&block->experts.shared, id);
    return block->kind == DN_MLP_BLOCK && has_matrix(&block->mlp.weights, id);
}

bool dn_is_adaptable(const dn_model *model, dn_weight_id id)
{
    if (id == 0 || model->weights[id].part == DN_PART_EXPERTS)
        return false;
    for (const dn_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        for (size_t i = 0; i < layer->block_count; i++)
            if (adapts(&layer->blocks[i], id))
                return true;
    return false;
}
