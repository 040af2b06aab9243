/* The blocks whose tensor names most families share. */
#include "families/family.h"

#include <assert.h>
#include <stdio.h>

enum { NAME_BYTES = 128 };
static const char *const MLP_NAMES[] = {"gate_proj", "up_proj", "down_proj"};

dn_weight_id dn_bind_end(dn_blueprint *blueprint, const char *name, dn_weight_role role,
                         size_t rows)
{
    blueprint->part = role == DN_WEIGHT_HEAD ? DN_PART_HEAD : DN_PART_EMBEDDING;
    return dn_bind_linear(blueprint, name, DN_BY_ROWS(role), rows, blueprint->model.width, false)
        .matrix;
}

void dn_bind_final_norm(dn_blueprint *blueprint, const char *name)
{
    blueprint->part = DN_PART_HEAD;
    blueprint->model.final_norm = dn_bind_norm(blueprint, name, blueprint->model.width);
}

void dn_bind_ends(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    const dn_tensors *tensors = blueprint->tensors;
    const dn_tensor *embedding = dn_find_weight(tensors, "model.embed_tokens.weight");
    const dn_tensor *head = dn_find_weight(tensors, "lm_head.weight");
    bool tied = dn_field_bool(&blueprint->config, "tie_word_embeddings", false);
    /* As in transformers, a stored head that differs wins over the config. Equal codes may
     * still have different scales. */
    if (tied && embedding && head)
        tied = !dn_tensors_find(tensors, "lm_head.weight_scale") &&
               dn_tensors_equal(tensors, embedding, head);

    model->embedding =
        dn_bind_end(blueprint, tied && head && !embedding ? "lm_head" : "model.embed_tokens",
                    DN_WEIGHT_EMBEDDING, model->vocab);
    dn_bind_final_norm(blueprint, "model.norm.weight");
    model->head =
        tied ? model->embedding : dn_bind_end(blueprint, "lm_head", DN_WEIGHT_HEAD, model->vocab);
}

bool dn_begin_layer(dn_blueprint *blueprint, size_t index)
{
    blueprint->layer = index;
    snprintf(blueprint->prefix, sizeof blueprint->prefix, "model.layers.%zu.", index);
    return dn_drawing(blueprint) && index < blueprint->model.layer_count;
}

dn_model_block *dn_add_block(dn_blueprint *blueprint, dn_block_kind kind)
{
    dn_layer *layer = &blueprint->model.layers[blueprint->layer];
    assert(layer->block_count < DN_MAX_BLOCKS);
    dn_model_block *block = &layer->blocks[layer->block_count++];
    block->kind = kind;
    return block;
}

static void add_norm(dn_blueprint *blueprint, const char *name, dn_part part)
{
    blueprint->part = part;
    dn_add_block(blueprint, DN_NORM_BLOCK)->norm =
        dn_bind_norm(blueprint, name, blueprint->model.width);
}

void dn_add_attention_norm(dn_blueprint *blueprint)
{
    add_norm(blueprint, "input_layernorm.weight", DN_PART_ATTENTION);
}

dn_attention_block *dn_add_bare_attention(dn_blueprint *blueprint)
{
    const dn_layer_sizes *sizes = &blueprint->sizes;
    bool windowed = blueprint->windowed && blueprint->windowed[blueprint->layer];
    dn_attention_block *block = &dn_add_block(blueprint, DN_ATTENTION_BLOCK)->attention;
    *block = (dn_attention_block){.heads = sizes->heads,
                                  .kv_heads = sizes->kv_heads,
                                  .head_dim = sizes->head_dim,
                                  .window = windowed ? sizes->window : 0,
                                  .scale = sizes->attention_scale};
    return block;
}

void dn_bind_attention(dn_blueprint *blueprint, dn_attention_block *block, size_t inputs,
                       bool qkv_bias, bool output_bias)
{
    size_t NH = block->heads * block->head_dim, KH = block->kv_heads * block->head_dim;
    block->query = dn_bind_linear(blueprint, "self_attn.q_proj", DN_TO_HEADS, NH, inputs, qkv_bias);
    block->key = dn_bind_linear(blueprint, "self_attn.k_proj", DN_TO_HEADS, KH, inputs, qkv_bias);
    block->value = dn_bind_linear(blueprint, "self_attn.v_proj", DN_TO_HEADS, KH, inputs, qkv_bias);
    block->output = dn_bind_linear(blueprint, "self_attn.o_proj", DN_FROM_HEADS,
                                   blueprint->model.width, NH, output_bias);
}

dn_attention_block *dn_add_attention(dn_blueprint *blueprint, bool qkv_bias, bool output_bias)
{
    dn_add_attention_norm(blueprint);
    dn_attention_block *block = dn_add_bare_attention(blueprint);
    dn_bind_attention(blueprint, block, blueprint->model.width, qkv_bias, output_bias);
    return block;
}

void dn_bind_head_norms(dn_blueprint *blueprint, dn_attention_block *block)
{
    block->query_norm = dn_bind_norm(blueprint, "self_attn.q_norm.weight", block->head_dim);
    block->key_norm = dn_bind_norm(blueprint, "self_attn.k_norm.weight", block->head_dim);
}

static dn_mlp bind_projections(dn_blueprint *blueprint, const char *name, const char *const *names,
                               size_t F, bool bias)
{
    size_t D = blueprint->model.width;
    char modules[DN_COUNT(MLP_NAMES)][2 * NAME_BYTES];
    for (size_t i = 0; i < DN_COUNT(modules); i++)
        snprintf(modules[i], sizeof modules[i], "%s.%s", name, names[i]);
    dn_mlp mlp;
    mlp.gate = dn_bind_linear(blueprint, modules[0], DN_TO_HIDDEN, F, D, bias);
    mlp.up = dn_bind_linear(blueprint, modules[1], DN_TO_HIDDEN, F, D, bias);
    mlp.down = dn_bind_linear(blueprint, modules[2], DN_FROM_HIDDEN, D, F, bias);
    return mlp;
}

dn_mlp dn_bind_mlp(dn_blueprint *blueprint, const char *name, size_t width, bool bias)
{
    blueprint->part = DN_PART_MLP;
    return bind_projections(blueprint, name, MLP_NAMES, width, bias);
}

static dn_model_block *add_feed_forward(dn_blueprint *blueprint, dn_block_kind kind)
{
    add_norm(blueprint, "post_attention_layernorm.weight", DN_PART_MLP);
    return dn_add_block(blueprint, kind);
}

dn_mlp *dn_add_bare_mlp(dn_blueprint *blueprint)
{
    dn_mlp_block *block = &add_feed_forward(blueprint, DN_MLP_BLOCK)->mlp;
    block->activation = blueprint->sizes.activation;
    return &block->weights;
}

void dn_add_mlp(dn_blueprint *blueprint, bool bias)
{
    dn_mlp *mlp = dn_add_bare_mlp(blueprint);
    *mlp = dn_bind_mlp(blueprint, "mlp", dn_read_size(blueprint, "intermediate_size", 0), bias);
}

dn_experts_block *dn_add_bare_experts(dn_blueprint *blueprint, const char *router, bool bias)
{
    size_t E = blueprint->sizes.routing.experts;
    dn_experts_block *block = &add_feed_forward(blueprint, DN_EXPERTS_BLOCK)->experts;
    *block = (dn_experts_block){.activation = blueprint->sizes.activation,
                                .routing = blueprint->sizes.routing,
                                .held = {0, E}};
    block->router = dn_bind_linear(blueprint, router, DN_UNCUT(DN_WEIGHT_ROUTER), E,
                                   blueprint->model.width, bias);
    block->experts_E = dn_blueprint_array(blueprint, E, sizeof(dn_mlp));
    blueprint->part = DN_PART_EXPERTS;
    return block;
}

dn_experts_block *dn_add_experts(dn_blueprint *blueprint, const char *module,
                                 const char *const *names, size_t width)
{
    size_t E = blueprint->sizes.routing.experts, D = blueprint->model.width, F = width;
    char name[NAME_BYTES], gate_up_name[NAME_BYTES], down_name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.gate", module);
    dn_experts_block *block = dn_add_bare_experts(blueprint, name, false);
    snprintf(gate_up_name, sizeof gate_up_name, "%s.experts.gate_up_proj", module);
    snprintf(down_name, sizeof down_name, "%s.experts.down_proj", module);
    bool fused = dn_is_stored(blueprint, gate_up_name);
    dn_module gate_up = {gate_up_name, NULL, DN_TO_HIDDEN, E, 2 * F, D};
    dn_module down = {down_name, NULL, DN_FROM_HIDDEN, E, D, F};
    for (size_t e = 0; e < E && dn_drawing(blueprint); e++) {
        dn_mlp *expert = &block->experts_E[e];
        if (fused) {
            expert->gate = dn_bind_cut(blueprint, gate_up, (dn_cut){e, .rows = F});
            expert->up = dn_bind_cut(blueprint, gate_up, (dn_cut){e, .first_row = F, .rows = F});
            expert->down = dn_bind_cut(blueprint, down, (dn_cut){e, .rows = D});
        } else {
            snprintf(name, sizeof name, "%s.experts.%zu", module, e);
            *expert = bind_projections(blueprint, name, names ? names : MLP_NAMES, F, false);
        }
    }
    return block;
}
