/* BERT, and RoBERTa with XLM-R. Their norms follow their blocks, so each stands before the next
 * block here, and replaces the stream. */
#include "families/models/models.h"

#include <math.h>
#include <stdio.h>

static const dn_default DEFAULTS[] = {{"hidden_size", 768},
                                      {"intermediate_size", 3072},
                                      {"num_hidden_layers", 12},
                                      {"num_attention_heads", 12},
                                      {"max_position_embeddings", 512},
                                      {"type_vocab_size", 2},
                                      {NULL}};

/* A model with a head has the encoder under `name`. */
static void find_encoder(dn_blueprint *blueprint, const char *name)
{
    blueprint->is_bare = dn_is_stored(blueprint, "embeddings.word_embeddings.weight");
    snprintf(blueprint->decoder, sizeof blueprint->decoder, "%s", name);
}

static void read_encoder_sizes(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    dn_layer_sizes *sizes = &blueprint->sizes;
    dn_fields *config = &blueprint->config;
    dn_require_value(blueprint, "position_embedding_type", "absolute");
    dn_require_value(blueprint, "is_decoder", "false");
    dn_require_value(blueprint, "add_cross_attention", "false");
    model->vocab = dn_read_size(blueprint, "vocab_size", 0);
    model->width = dn_read_size(blueprint, "hidden_size", 0);
    blueprint->drawn_layers = dn_read_units(blueprint, "num_hidden_layers");
    sizes->heads = sizes->kv_heads = dn_read_units(blueprint, "num_attention_heads");
    if (model->width % sizes->heads)
        dn_fields_fail(config, "num_attention_heads",
                       "num_attention_heads (%zu) must divide hidden_size (%zu)", sizes->heads,
                       model->width);
    sizes->head_dim = dn_max(model->width / sizes->heads, 1);
    sizes->attention_scale = (float)(1 / sqrt((double)sizes->head_dim));
    sizes->norm_epsilon = (float)dn_field_number(config, "layer_norm_eps", 1e-12, 0, 1);
    sizes->activation.kind = dn_read_activation(blueprint, "hidden_act", "gelu");
    model->ropes[model->rope_count++] = (dn_rope){
        "none", .amplitude = 1, .frequencies = dn_blueprint_array(blueprint, 1, sizeof(float))};
    model->layer_count = blueprint->drawn_layers;
    model->layers = dn_blueprint_array(blueprint, model->layer_count, sizeof(dn_layer));
}

/* Old checkpoints have gamma and beta. */
static dn_norm bind_norm_of(dn_blueprint *blueprint, const char *module)
{
    char weight[64], bias[64];
    snprintf(weight, sizeof weight, "%s.LayerNorm.gamma", module);
    bool is_old = dn_is_stored(blueprint, weight);
    snprintf(weight, sizeof weight, "%s.LayerNorm.%s", module, is_old ? "gamma" : "weight");
    snprintf(bias, sizeof bias, "%s.LayerNorm.%s", module, is_old ? "beta" : "bias");
    dn_norm norm = dn_bind_norm(blueprint, weight, blueprint->model.width);
    norm.bias = dn_bind_vector(blueprint, bias, DN_UNCUT(DN_WEIGHT_BIAS), blueprint->model.width);
    return norm;
}

static dn_weight_id bind_table(dn_blueprint *blueprint, const char *name, size_t rows)
{
    dn_module table = {name, .purpose = DN_UNCUT(DN_WEIGHT_EMBEDDING), .rows = rows,
                       .columns = blueprint->model.width, .stays_float = true};
    return dn_bind_cut(blueprint, table, (dn_cut){.rows = rows}).matrix;
}

static void bind_embeddings(dn_blueprint *blueprint)
{
    static const char key[] = "max_position_embeddings";
    dn_model *model = &blueprint->model;
    size_t positions = dn_read_size(blueprint, key, 0);
    if (positions <= blueprint->first_position)
        dn_fields_fail(&blueprint->config, key, "%s (%zu) leaves no position behind pad_token_id",
                       key, positions);
    model->max_positions = positions - blueprint->first_position;
    model->embedding =
        dn_bind_end(blueprint, "embeddings.word_embeddings", DN_WEIGHT_EMBEDDING, model->vocab);
    model->encoding = (dn_encoding){true, .lookup_count = 2, .norms_replace_stream = true};
    model->encoding.lookups[0] = bind_table(blueprint, "embeddings.token_type_embeddings.weight",
                                            dn_read_size(blueprint, "type_vocab_size", 0));
    model->encoding.lookups[1] =
        bind_table(blueprint, "embeddings.position_embeddings.weight", positions);
    dn_skip_tensors(blueprint, "embeddings.position_ids", "no weight");
    dn_skip_tensors(blueprint, "embeddings.token_type_ids", "no weight");
}

/* Gives the norm that ends the layer. */
static dn_norm add_layer(dn_blueprint *blueprint, dn_norm entering)
{
    size_t D = blueprint->model.width, F = dn_read_size(blueprint, "intermediate_size", 0);
    blueprint->part = DN_PART_ATTENTION;
    dn_add_block(blueprint, DN_NORM_BLOCK)->norm = entering;
    dn_attention_block *heads = dn_add_bare_attention(blueprint);
    heads->sight = DN_SEES_OWN_SPAN;
    heads->query = dn_bind_linear(blueprint, "attention.self.query", DN_TO_HEADS, D, D, true);
    heads->key = dn_bind_linear(blueprint, "attention.self.key", DN_TO_HEADS, D, D, true);
    heads->value = dn_bind_linear(blueprint, "attention.self.value", DN_TO_HEADS, D, D, true);
    heads->output = dn_bind_linear(blueprint, "attention.output.dense", DN_FROM_HEADS, D, D, true);

    blueprint->part = DN_PART_MLP;
    dn_add_block(blueprint, DN_NORM_BLOCK)->norm = bind_norm_of(blueprint, "attention.output");
    dn_mlp_block *mlp = &dn_add_block(blueprint, DN_MLP_BLOCK)->mlp;
    mlp->activation = blueprint->sizes.activation;
    mlp->weights.up = dn_bind_linear(blueprint, "intermediate.dense", DN_TO_HIDDEN, F, D, true);
    mlp->weights.down = dn_bind_linear(blueprint, "output.dense", DN_FROM_HIDDEN, D, F, true);
    return bind_norm_of(blueprint, "output");
}

static void describe_encoder(dn_blueprint *blueprint, const char *name)
{
    blueprint->defaults = DEFAULTS;
    find_encoder(blueprint, name);
    read_encoder_sizes(blueprint);
    dn_skip_heads(blueprint);
    dn_set_prefix(blueprint, "");
    bind_embeddings(blueprint);
    dn_norm norm = bind_norm_of(blueprint, "embeddings");
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        char layer[40];
        snprintf(layer, sizeof layer, "encoder.layer.%zu.", i);
        dn_set_prefix(blueprint, layer);
        norm = add_layer(blueprint, norm);
    }
    blueprint->model.final_norm = norm;
}

void dn_describe_bert(dn_blueprint *blueprint)
{
    describe_encoder(blueprint, "bert.");
}

void dn_describe_roberta(dn_blueprint *blueprint)
{
    blueprint->first_position = dn_read_count(blueprint, "pad_token_id", 1) + 1;
    describe_encoder(blueprint, "roberta.");
}
