#include "model/model.h"

const char *const dn_part_names[DN_PARTS] = {"embedding", "attention", "mlp", "experts", "head"};

const dn_model_block *dn_cached_block(const dn_layer *layer)
{
    for (size_t i = 0; i < layer->block_count; i++)
        if (layer->blocks[i].kind == DN_ATTENTION_BLOCK || layer->blocks[i].kind == DN_LATENT_BLOCK)
            return &layer->blocks[i];
    return NULL;
}

const dn_delta_block *dn_recurrent_block(const dn_layer *layer)
{
    for (size_t i = 0; i < layer->block_count; i++)
        if (layer->blocks[i].kind == DN_DELTA_BLOCK)
            return &layer->blocks[i].delta;
    return NULL;
}

bool dn_is_recurrent(const dn_model *model)
{
    for (size_t i = 0; i < model->layer_count; i++)
        if (dn_recurrent_block(&model->layers[i]))
            return true;
    return false;
}

size_t dn_count_blocks(const dn_model *model, dn_range layers, dn_block_kind kind)
{
    size_t count = 0;
    for (size_t layer = layers.first; layer < layers.first + layers.count; layer++)
        for (size_t i = 0; i < model->layers[layer].block_count; i++)
            count += model->layers[layer].blocks[i].kind == kind;
    return count;
}

size_t dn_embedding_width(const dn_model *model)
{
    dn_weight_id patches = model->encoding.patches.matrix;
    return patches ? model->weights[patches].columns.count
                   : (1 + model->addend_count) * model->width;
}

size_t dn_state_width(const dn_model *model)
{
    const dn_encoding *encoding = &model->encoding;
    if (encoding->merger_count == 0)
        return model->width;
    return encoding->merger_count * model->weights[encoding->mergers[0].down.matrix].rows.count;
}
