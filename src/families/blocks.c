/* The blocks whose tensor names most families share. */
#include "families/family.h"

#include <stdio.h>

enum { NAME_BYTES = 128 };
static const char *const MLP_NAMES[] = {"gate_proj", "up_proj", "down_proj"};

void dn_bind_ends(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    const dn_tensors *tensors = blueprint->tensors;
    const dn_tensor *embedding = dn_find_weight(tensors, "model.embed_tokens.weight");
    const dn_tensor *head = dn_find_weight(tensors, "lm_head.weight");
    model->tied = dn_field_bool(&blueprint->config, "tie_word_embeddings", false);
    /* As in transformers, a stored head that differs wins over the config. Equal codes may
     * still have different scales. */
    if (model->tied && embedding && head)
        model->tied = !dn_tensors_find(tensors, "lm_head.weight_scale") &&
                      dn_tensors_equal(tensors, embedding, head);

    blueprint->part = DN_PART_EMBEDDING;
    dn_bind_linear(blueprint, &model->embedding,
                   model->tied && head && !embedding ? "lm_head" : "model.embed_tokens",
                   model->vocab, model->width, false);
    blueprint->part = DN_PART_HEAD;
    dn_bind_vector(blueprint, &model->final_norm_D, "model.norm.weight", model->width);
    if (!model->tied)
        dn_bind_linear(blueprint, &model->own_head, "lm_head", model->vocab, model->width, false);
}

void dn_bind_layer_norms(dn_blueprint *blueprint, dn_layer *layer)
{
    size_t D = blueprint->model.width;
    blueprint->part = DN_PART_MLP;
    dn_bind_vector(blueprint, &layer->mlp_norm_D, "post_attention_layernorm.weight", D);
    blueprint->part = DN_PART_ATTENTION;
    dn_bind_vector(blueprint, &layer->attention_norm_D, "input_layernorm.weight", D);
}

dn_layer *dn_begin_layer(dn_blueprint *blueprint, size_t index)
{
    dn_model *model = &blueprint->model;
    if (!dn_drawing(blueprint) || index >= model->layer_count)
        return NULL;
    snprintf(blueprint->prefix, sizeof blueprint->prefix, "model.layers.%zu.", index);
    blueprint->layer = &model->layers[index];
    dn_bind_layer_norms(blueprint, blueprint->layer);
    return blueprint->layer;
}

void dn_bind_wide_attention(dn_blueprint *blueprint, dn_layer *layer, size_t inputs, bool qkv_bias,
                            bool output_bias)
{
    const dn_model *model = &blueprint->model;
    size_t NH = model->heads * model->head_dim, KH = model->kv_heads * model->head_dim;
    dn_bind_linear(blueprint, &layer->heads.query, "self_attn.q_proj", NH, inputs, qkv_bias);
    dn_bind_linear(blueprint, &layer->heads.key, "self_attn.k_proj", KH, inputs, qkv_bias);
    dn_bind_linear(blueprint, &layer->heads.value, "self_attn.v_proj", KH, inputs, qkv_bias);
    dn_bind_linear(blueprint, &layer->output, "self_attn.o_proj", model->width, NH, output_bias);
}

void dn_bind_attention(dn_blueprint *blueprint, dn_layer *layer, bool qkv_bias, bool output_bias)
{
    dn_bind_wide_attention(blueprint, layer, blueprint->model.width, qkv_bias, output_bias);
}

void dn_bind_head_norms(dn_blueprint *blueprint, dn_layer *layer)
{
    size_t H = blueprint->model.head_dim;
    dn_bind_vector(blueprint, &layer->heads.query_norm_H, "self_attn.q_norm.weight", H);
    dn_bind_vector(blueprint, &layer->heads.key_norm_H, "self_attn.k_norm.weight", H);
}

static void bind_projections(dn_blueprint *blueprint, dn_mlp *mlp, const char *name,
                             const char *const *names, size_t F, bool bias)
{
    size_t D = blueprint->model.width;
    dn_linear *linears[] = {&mlp->gate, &mlp->up, &mlp->down};
    for (size_t i = 0; i < DN_COUNT(linears); i++) {
        char module[2 * NAME_BYTES];
        snprintf(module, sizeof module, "%s.%s", name, names[i]);
        bool down = linears[i] == &mlp->down;
        dn_bind_linear(blueprint, linears[i], module, down ? D : F, down ? F : D, bias);
    }
}

void dn_bind_mlp(dn_blueprint *blueprint, dn_mlp *mlp, const char *name, size_t width, bool bias)
{
    blueprint->part = DN_PART_MLP;
    bind_projections(blueprint, mlp, name, MLP_NAMES, width, bias);
}

bool dn_bind_router(dn_blueprint *blueprint, dn_layer *layer, const char *name, bool bias)
{
    size_t E = blueprint->model.routing.experts, slot = blueprint->slot_count;
    blueprint->part = DN_PART_MLP;
    dn_bind_linear(blueprint, &layer->router, name, E, blueprint->model.width, bias);
    if (dn_drawing(blueprint))
        blueprint->slots[slot].is_router = blueprint->slots[slot].stays_float = true;
    blueprint->part = DN_PART_EXPERTS;
    layer->experts_E = dn_blueprint_array(blueprint, E, sizeof(dn_mlp));
    return layer->experts_E != NULL;
}

void dn_bind_experts(dn_blueprint *blueprint, dn_layer *layer, const char *block,
                     const char *const *names, size_t width)
{
    size_t E = blueprint->model.routing.experts, D = blueprint->model.width, F = width;
    char name[NAME_BYTES], gate_up_name[NAME_BYTES], down_name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.gate", block);
    if (!dn_bind_router(blueprint, layer, name, false))
        return;
    snprintf(gate_up_name, sizeof gate_up_name, "%s.experts.gate_up_proj", block);
    snprintf(down_name, sizeof down_name, "%s.experts.down_proj", block);
    bool fused = dn_is_stored(blueprint, gate_up_name);
    dn_module gate_up = {gate_up_name, .experts = E, .rows = 2 * F, .columns = D};
    dn_module down = {down_name, .experts = E, .rows = D, .columns = F};
    for (size_t e = 0; e < E && dn_drawing(blueprint); e++) {
        dn_mlp *expert = &layer->experts_E[e];
        if (fused) {
            dn_bind_cut(blueprint, &expert->gate, gate_up, (dn_cut){e, .rows = F});
            dn_bind_cut(blueprint, &expert->up, gate_up, (dn_cut){e, .first_row = F, .rows = F});
            dn_bind_cut(blueprint, &expert->down, down, (dn_cut){e, .rows = D});
        } else {
            snprintf(name, sizeof name, "%s.experts.%zu", block, e);
            bind_projections(blueprint, expert, name, names ? names : MLP_NAMES, F, false);
        }
    }
}
