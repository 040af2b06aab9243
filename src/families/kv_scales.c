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

/* Beside the attention's `output` module. */
static const dn_tensor *find_scale(const dn_tensors *tensors, const char *output, bool of_values)
{
    const dn_tensor *tensor = NULL;
    int length = (int)(strlen(output) - strlen("o_proj.weight"));
    for (size_t i = 0; !tensor && i < DN_COUNT(SPELLINGS); i++) {
        dn_tensor_name name;
        snprintf(name.text, sizeof name.text, "%.*s%s", length, output, SPELLINGS[i][of_values]);
        tensor = dn_tensors_find(tensors, name.text);
    }
    return tensor;
}

static dunlin_status read_scale(const dn_blueprint *blueprint, const dn_tensor *tensor,
                                size_t heads, float *scale_K, dunlin_error *error)
{
    size_t count = dn_shape_elements(&tensor->shape);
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

/* Leaves *scales alone if the checkpoint has none, and else takes them from *room. */
static dunlin_status read_scales(const dn_blueprint *blueprint, dn_linear output, size_t heads,
                                 bool of_values, float **room, const float **scales,
                                 dunlin_error *error)
{
    const char *name = blueprint->model.weights[output.matrix].name;
    const dn_tensor *tensor = find_scale(blueprint->tensors, name, of_values);
    if (!tensor)
        return DUNLIN_OK;
    DN_TRY(read_scale(blueprint, tensor, heads, *room, error));
    *scales = *room;
    *room += heads;
    return DUNLIN_OK;
}

static dunlin_status give_scales(const dn_blueprint *blueprint, dn_model_block *block, float **room,
                                 dunlin_error *error)
{
    if (block->kind == DN_LATENT_BLOCK)
        return read_scales(blueprint, block->latent.output, 1, false, room,
                           &block->latent.key_scale, error);
    if (block->kind != DN_ATTENTION_BLOCK)
        return DUNLIN_OK;
    dn_attention_block *own = &block->attention;
    if (own->borrows_cache) {
        const dn_model_block *lender = dn_cached_block(&blueprint->model.layers[own->cache_layer]);
        own->key_scale_K = lender->attention.key_scale_K;
        own->value_scale_K = lender->attention.value_scale_K;
        return DUNLIN_OK;
    }
    DN_TRY(
        read_scales(blueprint, own->output, own->kv_heads, false, room, &own->key_scale_K, error));
    return read_scales(blueprint, own->output, own->kv_heads, true, room, &own->value_scale_K,
                       error);
}

dunlin_status dn_read_kv_scales(dn_blueprint *blueprint, dunlin_error *error)
{
    dn_model *model = &blueprint->model;
    /* No layer has more KV heads than query heads. */
    float *room = blueprint->kv_scales =
        calloc(2 * model->layer_count, blueprint->sizes.heads * sizeof(float));
    if (!room)
        return dn_fail_memory(error);
    for (dn_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        for (size_t i = 0; i < layer->block_count; i++)
            DN_TRY(give_scales(blueprint, &layer->blocks[i], &room, error));
    return DUNLIN_OK;
}
