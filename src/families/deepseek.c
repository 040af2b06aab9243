/* DeepSeek-V2, V3 and R1, and Kimi-K2: latent attention, then routed and shared experts. */
#include "families/family.h"

#include <stdio.h>

enum { GREEDY, GROUP_LIMITED, CORRECTED };

static dn_family_defaults read_latent(dn_blueprint *blueprint)
{
    dn_latent_shape *shape = &blueprint->model.latent;
    if (dn_json_get(blueprint->config.object, "index_topk"))
        dn_refuse(blueprint, "index_topk",
                  "index_topk asks for DeepSeek-V3.2's sparse attention, which is not supported");
    shape->rank = dn_read_size(blueprint, "kv_lora_rank", 512);
    shape->query_rank = dn_read_count(blueprint, "q_lora_rank", 1536);
    shape->plain_dim = dn_read_size(blueprint, "qk_nope_head_dim", 128);
    shape->value_dim = dn_read_size(blueprint, "v_head_dim", 128);
    size_t rope_dims = dn_read_size(blueprint, "qk_rope_head_dim", 64);
    return (dn_family_defaults){.head_dim = shape->plain_dim + rope_dims,
                                .latent_rope_dims = rope_dims};
}

static void read_groups(dn_blueprint *blueprint, size_t method)
{
    dn_routing *routing = &blueprint->model.routing;
    routing->groups = dn_read_size(blueprint, "n_group", 0);
    routing->chosen_groups = dn_read_size(blueprint, "topk_group", 0);
    routing->group_leaders = method == CORRECTED ? 2 : 1;
    size_t size = routing->experts / routing->groups;
    if (routing->experts % routing->groups || size < routing->group_leaders)
        dn_fields_fail(
            &blueprint->config, "n_group",
            "n_group (%zu) must divide n_routed_experts (%zu) into groups of at least %zu",
            routing->groups, routing->experts, routing->group_leaders);
    if (routing->chosen_groups > routing->groups || routing->chosen_groups * size < routing->chosen)
        dn_fields_fail(&blueprint->config, "topk_group",
                       "topk_group (%zu) must be at most n_group (%zu) and hold "
                       "num_experts_per_tok (%zu) experts",
                       routing->chosen_groups, routing->groups, routing->chosen);
}

/* Returns the top-k method. */
static size_t read_router(dn_blueprint *blueprint, bool v3)
{
    static const char *const scorings[] = {"softmax", "sigmoid"};
    static const char *const methods[] = {"greedy", "group_limited_greedy", "noaux_tc"};
    dn_fields *config = &blueprint->config;
    dn_routing *routing = &blueprint->model.routing;
    dn_read_routing(blueprint, "n_routed_experts");
    routing->sigmoid = dn_field_choice(config, "scoring_func", v3, scorings, DN_COUNT(scorings));
    routing->normalize = dn_field_bool(config, "norm_topk_prob", v3);
    routing->scale = (float)dn_field_number(config, "routed_scaling_factor", v3 ? 2.5 : 1, 0, 1e6);
    /* No published V2 sets it, and DeepSeek's code and transformers disagree on its meaning. */
    if (!v3 && routing->normalize)
        dn_refuse(blueprint, "norm_topk_prob", "norm_topk_prob is not supported for deepseek_v2");
    size_t method =
        dn_field_choice(config, "topk_method", v3 ? CORRECTED : GREEDY, methods, DN_COUNT(methods));
    if (method != GREEDY)
        read_groups(blueprint, method);
    return method;
}

static void bind_latent_attention(dn_blueprint *blueprint, dn_layer *layer)
{
    const dn_model *model = &blueprint->model;
    const dn_latent_shape *shape = &model->latent;
    dn_latent_weights *weights = &layer->latent;
    size_t D = model->width, N = model->heads, R = shape->rank, Q = shape->query_rank;
    bool bias = dn_field_bool(&blueprint->config, "attention_bias", false);
    if (Q) {
        dn_bind_linear(blueprint, &weights->query_down, "self_attn.q_a_proj", Q, D, bias);
        dn_bind_vector(blueprint, &weights->query_norm, "self_attn.q_a_layernorm.weight", Q);
    }
    dn_bind_linear(blueprint, &weights->query, Q ? "self_attn.q_b_proj" : "self_attn.q_proj",
                   N * model->head_dim, Q ? Q : D, false);
    dn_bind_linear(blueprint, &weights->latent, "self_attn.kv_a_proj_with_mqa",
                   R + model->rope.dims, D, bias);
    dn_bind_vector(blueprint, &weights->latent_norm_R, "self_attn.kv_a_layernorm.weight", R);

    size_t per_head = shape->plain_dim + shape->value_dim;
    dn_module up = {"self_attn.kv_b_proj.weight", .rows = N * per_head, .columns = R,
                    .stays_float = true};
    weights->key_up_N = dn_blueprint_array(blueprint, N, sizeof(dn_linear));
    weights->value_up_N = dn_blueprint_array(blueprint, N, sizeof(dn_linear));
    for (size_t n = 0; n < N && dn_drawing(blueprint); n++)
        dn_bind_cut(blueprint, &weights->key_up_N[n], up,
                    (dn_cut){0, n * per_head, shape->plain_dim, .transposed = !shape->expanded});
    for (size_t n = 0; n < N && dn_drawing(blueprint); n++)
        dn_bind_cut(
            blueprint, &weights->value_up_N[n], up,
            (dn_cut){.first_row = n * per_head + shape->plain_dim, .rows = shape->value_dim});
    dn_bind_linear(blueprint, &layer->output, "self_attn.o_proj", D, N * shape->value_dim, bias);
}

/* By their tensors and not by num_nextn_predict_layers, which re-saved checkpoints keep without the
 * layer: an ordinary layer past the config's last is then refused, not skipped. */
static size_t count_prediction_layers(const dn_blueprint *blueprint)
{
    for (size_t count = 0;; count++) {
        char name[64];
        snprintf(name, sizeof name, "model.layers.%zu.eh_proj.weight",
                 blueprint->stored_layers + count);
        if (!blueprint->tensors || !dn_tensors_find(blueprint->tensors, name))
            return count;
    }
}

/* What the layers have in common. */
typedef struct {
    size_t method, expert_width, shared, first_sparse, period;
    bool mlp_bias;
} layer_plan;

static layer_plan read_layer_plan(dn_blueprint *blueprint, bool v3)
{
    blueprint->model.rope.interleaved = dn_field_bool(&blueprint->config, "rope_interleave", true);
    layer_plan plan = {.method = read_router(blueprint, v3)};
    plan.expert_width = dn_read_size(blueprint, "moe_intermediate_size", 0);
    plan.shared = dn_read_count(blueprint, "n_shared_experts", v3 ? 1 : 2);
    plan.first_sparse = dn_read_count(blueprint, "first_k_dense_replace", v3 ? 3 : 0);
    plan.period = dn_read_size(blueprint, "moe_layer_freq", 1);
    plan.mlp_bias = dn_field_bool(&blueprint->config, "mlp_bias", false);
    return plan;
}

static void bind_layer(dn_blueprint *blueprint, dn_layer *layer, size_t index, layer_plan plan)
{
    bind_latent_attention(blueprint, layer);
    if (index < plan.first_sparse || index % plan.period) {
        dn_bind_mlp(blueprint, &layer->mlp, "mlp", dn_read_size(blueprint, "intermediate_size", 0),
                    plan.mlp_bias);
        return;
    }
    dn_bind_experts(blueprint, layer, "mlp", NULL, plan.expert_width);
    blueprint->part = DN_PART_MLP;
    if (plan.method == CORRECTED)
        dn_bind_vector(blueprint, &layer->correction_E, "mlp.gate.e_score_correction_bias",
                       blueprint->model.routing.experts);
    if (plan.shared)
        dn_bind_mlp(blueprint, &layer->mlp, "mlp.shared_experts", plan.shared * plan.expert_width,
                    plan.mlp_bias);
}

static void describe(dn_blueprint *blueprint, bool v3)
{
    dn_read_decoder(blueprint, read_latent(blueprint));
    layer_plan plan = read_layer_plan(blueprint, v3);
    blueprint->prediction_layers = count_prediction_layers(blueprint);
    dn_layer *layer;
    for (size_t i = 0; (layer = dn_begin_layer(blueprint, i)); i++)
        bind_layer(blueprint, layer, i, plan);
}

void dn_describe_prediction(dn_blueprint *blueprint, bool v3)
{
    dn_model *model = &blueprint->model;
    dn_features *features = &model->features;
    dn_read_sizes(blueprint, read_latent(blueprint), 1);
    layer_plan plan = read_layer_plan(blueprint, v3);
    if (!dn_drawing(blueprint))
        return;
    size_t D = model->width, index = blueprint->stored_layers;
    *features = (dn_features){.tap_count = 1,
                              .tap_layers = {blueprint->target->layer_count},
                              .tap_width = D,
                              .feeds_back_normed = true};
    blueprint->borrows_embedding = blueprint->borrows_head = true;
    snprintf(blueprint->own_tensors, sizeof blueprint->own_tensors, "model.layers.%zu.", index);
    memcpy(blueprint->prefix, blueprint->own_tensors, sizeof blueprint->prefix);
    dn_bind_layer_norms(blueprint, model->layers);
    bind_layer(blueprint, model->layers, index, plan);
    blueprint->part = DN_PART_MLP;
    dn_bind_vector(blueprint, &features->embedding_norm_D, "enorm.weight", D);
    dn_bind_vector(blueprint, &features->state_norm_D, "hnorm.weight", D);
    dn_bind_linear(blueprint, &features->projection, "eh_proj", D, 2 * D, false);
    dn_bind_vector(blueprint, &model->final_norm_D, "shared_head.norm.weight", D);
}

void dn_describe_deepseek_v2(dn_blueprint *blueprint)
{
    describe(blueprint, false);
}

void dn_describe_deepseek_v3(dn_blueprint *blueprint)
{
    describe(blueprint, true);
}
