/* The scales that a checkpoint supplies for an FP8 KV cache. */
#include "families/weights.h"

#include <stdio.h>
#include <stdlib.h>

/* Under self_attn, for keys and for values. */
static const char *const SPELLINGS[][2] = {
    {"k_scale", "v_scale"},
    {"k_proj.k_scale", "v_proj.v_scale"},
    {"k_proj.output_scale", "v_proj.output_scale"},
    {"attn.k_scale", "attn.v_scale"},
    {"kv_scale", "kv_scale"},
};

static const dn_tensor *find_scale(const dn_tensors *tensors, size_t layer, bool of_values)
{
    const dn_tensor *tensor = NULL;
    for (size_t i = 0; !tensor && i < DN_COUNT(SPELLINGS); i++) {
        char name[96];
        snprintf(name, sizeof name, "model.layers.%zu.self_attn.%s", layer,
                 SPELLINGS[i][of_values]);
        tensor = dn_tensors_find(tensors, name);
    }
    return tensor;
}

static dunlin_status read_scale(const dn_blueprint *blueprint, const dn_tensor *tensor,
                                float *scale_K, dunlin_error *error)
{
    size_t count = dn_shape_elements(&tensor->shape);
    size_t heads = blueprint->sizes.kv_heads;
    if (count != 1 && count != heads)
        return dn_fail_tensor(blueprint->tensors, tensor, error,
                              "has shape %s, but must hold one scale, or one for each of the "
                              "cache's heads (%zu)",
                              dn_shape_describe(&tensor->shape).text, heads);
    for (size_t k = 0; k < heads; k++) {
        if (k < count)
            DN_TRY(dn_tensor_scale(blueprint->tensors, tensor, k, &scale_K[k], error));
        else
            scale_K[k] = scale_K[0];
    }
    return DUNLIN_OK;
}

static void give_scale(dn_layer *layer, bool of_values, const float *scale_K)
{
    for (dn_model_block *block = layer->blocks; block < layer->blocks + layer->block_count; block++)
        if (block->kind == DN_ATTENTION_BLOCK)
            *(of_values ? &block->attention.value_scale_K : &block->attention.key_scale_K) =
                scale_K;
        else if (block->kind == DN_LATENT_BLOCK && !of_values)
            block->latent.key_scale = scale_K;
}

dunlin_status dn_read_kv_scales(dn_blueprint *blueprint, dunlin_error *error)
{
    dn_model *model = &blueprint->model;
    blueprint->kv_scales =
        calloc(2 * model->layer_count, blueprint->sizes.kv_heads * sizeof(float));
    if (!blueprint->kv_scales)
        return dn_fail_memory(error);
    for (size_t i = 0; i < 2 * model->layer_count; i++) {
        bool of_values = i % 2;
        const dn_tensor *tensor = find_scale(blueprint->tensors, i / 2, of_values);
        if (!tensor)
            continue;
        float *scale_K = blueprint->kv_scales + i * blueprint->sizes.kv_heads;
        DN_TRY(read_scale(blueprint, tensor, scale_K, error));
        give_scale(&model->layers[i / 2], of_values, scale_K);
    }
    return DUNLIN_OK;
}
