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

void dn_scale_logits(dn_blueprint *blueprint, double factor)
{
    if (blueprint->is_headless)
        blueprint->logit_scale = (float)factor;
    else if (dn_drawing(blueprint))
        blueprint->sources[blueprint->model.final_norm.weight].adjustment.factor = (float)factor;
}

static bool is_tied(dn_blueprint *blueprint, const dn_tensor *embedding, const dn_tensor *head)
{
    const dn_tensors *tensors = blueprint->tensors;
    /* A wrapper's default is not always its text model's. */
    bool headless = blueprint->is_wrapped && tensors && !head;
    if (!dn_field_bool(&blueprint->config, "tie_word_embeddings",
                       headless || dn_default_for(blueprint, "tie_word_embeddings", 0) != 0))
        return false;
    if (!embedding || !head)
        return true;
    /* As in transformers, a stored head that differs wins over the config. Equal codes may
     * still have different scales. */
    char scale[NAME_BYTES];
    snprintf(scale, sizeof scale, "%s.weight_scale", blueprint->head);
    return !dn_tensors_find(tensors, scale) && dn_tensors_equal(tensors, embedding, head);
}

static const dn_tensor *find_module(const dn_blueprint *blueprint, const char *module)
{
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s.weight", module);
    return dn_find_weight(blueprint->tensors, name);
}

void dn_skip_heads(dn_blueprint *blueprint)
{
    static const char reason[] = "a head, which only pooling may read";
    static const char *const heads[] = {"classifier.", "score.", "cls.", "lm_head.",
                                        "language_model.lm_head."};
    dn_set_prefix(blueprint, "");
    dn_skip_tensors(blueprint, "pooler.", reason);
    blueprint->prefix[0] = '\0';
    for (size_t i = 0; i < DN_COUNT(heads); i++)
        dn_skip_tensors(blueprint, heads[i], reason);
}

void dn_bind_ends(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    char module[NAME_BYTES];
    snprintf(module, sizeof module, "%sembed_tokens", dn_decoder_prefix(blueprint));
    const dn_tensor *embedding = find_module(blueprint, module);
    const dn_tensor *head = find_module(blueprint, blueprint->head);
    bool tied = !blueprint->is_headless && is_tied(blueprint, embedding, head);

    model->embedding = dn_bind_end(blueprint, tied && head && !embedding ? blueprint->head : module,
                                   DN_WEIGHT_EMBEDDING, model->vocab);
    dn_set_prefix(blueprint, "");
    dn_bind_final_norm(blueprint, "norm.weight");
    blueprint->prefix[0] = '\0';
    if (blueprint->is_headless)
        dn_skip_heads(blueprint);
    else
        model->head = tied ? model->embedding
                           : dn_bind_end(blueprint, blueprint->head, DN_WEIGHT_HEAD, model->vocab);
    if (tied && head && embedding)
        dn_skip_tensors(blueprint, head->name, "the same as the embedding");
    dn_set_prefix(blueprint, "");
}

bool dn_begin_layer(dn_blueprint *blueprint, size_t index)
{
    char layer[32];
    snprintf(layer, sizeof layer, "layers.%zu.", index);
    dn_set_prefix(blueprint, layer);
    blueprint->layer = index;
    return dn_drawing(blueprint) && index < blueprint->model.layer_count;
}

dn_model_block *dn_add_block(dn_blueprint *blueprint, dn_block_kind kind)
{
    dn_layer *layer = &blueprint->model.layers[blueprint->layer];
    assert(layer->block_count < DN_MAX_BLOCKS);
    dn_model_block *block = &layer->blocks[layer->block_count++];
    block->kind = kind;
    if (kind != DN_NORM_BLOCK)
        block->branch.scale = blueprint->sizes.branch_scale;
    return block;
}

dn_branch *dn_last_branch(dn_blueprint *blueprint)
{
    dn_layer *layer = &blueprint->model.layers[blueprint->layer];
    return &layer->blocks[layer->block_count - 1].branch;
}

void dn_add_norm(dn_blueprint *blueprint, const char *name, dn_part part)
{
    blueprint->part = part;
    dn_add_block(blueprint, DN_NORM_BLOCK)->norm =
        dn_bind_norm(blueprint, name, blueprint->model.width);
}

void dn_add_attention_norm(dn_blueprint *blueprint)
{
    dn_add_norm(blueprint, "input_layernorm.weight", DN_PART_ATTENTION);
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

dn_mlp dn_bind_projections(dn_blueprint *blueprint, const char *name, const char *const *names,
                           size_t width, bool bias)
{
    size_t D = blueprint->model.width, F = width;
    char modules[DN_COUNT(MLP_NAMES)][2 * NAME_BYTES];
    for (size_t i = 0; i < DN_COUNT(modules); i++)
        snprintf(modules[i], sizeof modules[i], "%s.%s", name, (names ? names : MLP_NAMES)[i]);
    dn_mlp mlp;
    mlp.gate = dn_bind_linear(blueprint, modules[0], DN_TO_HIDDEN, F, D, bias);
    mlp.up = dn_bind_linear(blueprint, modules[1], DN_TO_HIDDEN, F, D, bias);
    mlp.down = dn_bind_linear(blueprint, modules[2], DN_FROM_HIDDEN, D, F, bias);
    return mlp;
}

dn_mlp dn_bind_mlp(dn_blueprint *blueprint, const char *name, size_t width, bool bias)
{
    blueprint->part = DN_PART_MLP;
    return dn_bind_projections(blueprint, name, NULL, width, bias);
}

dn_mlp dn_bind_fused_mlp(dn_blueprint *blueprint, const char *gate_up, const char *down,
                         size_t width)
{
    size_t D = blueprint->model.width, F = width;
    dn_module both = {gate_up, NULL, DN_TO_HIDDEN, 0, 2 * F, D};
    blueprint->part = DN_PART_MLP;
    dn_mlp mlp;
    mlp.gate = dn_bind_cut(blueprint, both, (dn_cut){.rows = F});
    mlp.up = dn_bind_cut(blueprint, both, (dn_cut){.first_row = F, .rows = F});
    mlp.down = dn_bind_cut(blueprint, (dn_module){down, NULL, DN_FROM_HIDDEN, 0, D, F},
                           (dn_cut){.rows = D});
    return mlp;
}

dn_model_block *dn_add_feed_forward(dn_blueprint *blueprint, dn_block_kind kind)
{
    const char *norm = blueprint->mlp_norm;
    dn_add_norm(blueprint, norm ? norm : "post_attention_layernorm.weight", DN_PART_MLP);
    return dn_add_block(blueprint, kind);
}

dn_mlp *dn_add_bare_mlp(dn_blueprint *blueprint)
{
    dn_mlp_block *block = &dn_add_feed_forward(blueprint, DN_MLP_BLOCK)->mlp;
    block->activation = blueprint->sizes.activation;
    return &block->weights;
}

void dn_add_mlp(dn_blueprint *blueprint, bool bias)
{
    dn_mlp *mlp = dn_add_bare_mlp(blueprint);
    *mlp = dn_bind_mlp(blueprint, "mlp", dn_read_size(blueprint, "intermediate_size", 0), bias);
}
