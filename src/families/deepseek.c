/* DeepSeek-V2, V3 and R1, and Kimi-K2: latent attention, then routed and shared experts. */
#include "families/family.h"

#include <stdio.h>

enum { GREEDY, GROUP_LIMITED, CORRECTED };

/* The two inner norms have this epsilon whatever the config says. */
static const float LATENT_EPSILON = 1e-6F;

static dn_family_defaults read_latent(dn_blueprint *blueprint, dn_latent_block *shape)
{
    if (dn_json_get(blueprint->config.object, "index_topk"))
        dn_refuse(blueprint, "index_topk",
                  "index_topk asks for DeepSeek-V3.2's sparse attention, which is not supported");
    *shape = (dn_latent_block){.expanded = blueprint->expands_latents};
    shape->rank = blueprint->sizes.latent_rank = dn_read_size(blueprint, "kv_lora_rank", 512);
    shape->query_rank = dn_read_count(blueprint, "q_lora_rank", 1536);
    shape->plain_dim = dn_read_size(blueprint, "qk_nope_head_dim", 128);
    shape->value_dim = dn_read_size(blueprint, "v_head_dim", 128);
    size_t rope_dims = dn_read_size(blueprint, "qk_rope_head_dim", 64);
    return (dn_family_defaults){.head_dim = shape->plain_dim + rope_dims,
                                .latent_rope_dims = rope_dims};
}

static void read_clusters(dn_blueprint *blueprint, size_t method)
{
    dn_routing *routing = &blueprint->sizes.routing;
    routing->clusters = dn_read_size(blueprint, "n_group", 0);
    routing->chosen_clusters = dn_read_size(blueprint, "topk_group", 0);
    routing->cluster_leaders = method == CORRECTED ? 2 : 1;
    size_t size = routing->experts / routing->clusters;
    if (routing->experts % routing->clusters || size < routing->cluster_leaders)
        dn_fields_fail(
            &blueprint->config, "n_group",
            "n_group (%zu) must divide n_routed_experts (%zu) into groups of at least %zu",
            routing->clusters, routing->experts, routing->cluster_leaders);
    if (routing->chosen_clusters > routing->clusters ||
        routing->chosen_clusters * size < routing->chosen)
        dn_fields_fail(&blueprint->config, "topk_group",
                       "topk_group (%zu) must be at most n_group (%zu) and hold "
                       "num_experts_per_tok (%zu) experts",
                       routing->chosen_clusters, routing->clusters, routing->chosen);
}

/* Returns the top-k method. */
static size_t read_router(dn_blueprint *blueprint, bool v3)
{
    static const char *const scorings[] = {"softmax", "sigmoid"};
    static const char *const methods[] = {"greedy", "group_limited_greedy", "noaux_tc"};
    dn_fields *config = &blueprint->config;
    dn_routing *routing = &blueprint->sizes.routing;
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
        read_clusters(blueprint, method);
    return method;
}

static dn_norm bind_inner_norm(dn_blueprint *blueprint, const char *name, size_t length)
{
    return (dn_norm){dn_bind_norm(blueprint, name, length).weight, LATENT_EPSILON};
}

static void bind_heads(dn_blueprint *blueprint, dn_latent_block *block)
{
    size_t N = block->heads, per_head = block->plain_dim + block->value_dim;
    dn_module up = {"self_attn.kv_b_proj.weight", .purpose = DN_UNCUT(DN_WEIGHT_LATENT_UP),
                    .rows = N * per_head, .columns = block->rank};
    block->key_up_N = dn_blueprint_array(blueprint, N, sizeof(dn_weight_id));
    block->value_up_N = dn_blueprint_array(blueprint, N, sizeof(dn_weight_id));
    for (size_t n = 0; n < N && dn_drawing(blueprint); n++) {
        dn_cut keys = {0, n * per_head, block->plain_dim, .transposed = !block->expanded};
        block->key_up_N[n] = dn_bind_cut(blueprint, up, keys).matrix;
    }
    for (size_t n = 0; n < N && dn_drawing(blueprint); n++) {
        dn_cut values = {0, n * per_head + block->plain_dim, block->value_dim};
        block->value_up_N[n] = dn_bind_cut(blueprint, up, values).matrix;
    }
}

static void add_latent_attention(dn_blueprint *blueprint, const dn_latent_block *shape)
{
    size_t D = blueprint->model.width, N = blueprint->sizes.heads;
    size_t R = shape->rank, Q = shape->query_rank;
    bool bias = dn_field_bool(&blueprint->config, "attention_bias", false);
    dn_purpose to_latent = DN_UNCUT(DN_WEIGHT_INTO_ATTENTION);
    dn_add_attention_norm(blueprint);
    dn_latent_block *block = &dn_add_block(blueprint, DN_LATENT_BLOCK)->latent;
    *block = *shape;
    block->heads = N;
    block->scale = blueprint->sizes.attention_scale;
    if (Q) {
        block->query_down = dn_bind_linear(blueprint, "self_attn.q_a_proj", to_latent, Q, D, bias);
        block->query_norm = bind_inner_norm(blueprint, "self_attn.q_a_layernorm.weight", Q);
    }
    block->query = dn_bind_linear(blueprint, Q ? "self_attn.q_b_proj" : "self_attn.q_proj",
                                  DN_TO_HEADS, N * blueprint->sizes.head_dim, Q ? Q : D, false);
    block->latent = dn_bind_linear(blueprint, "self_attn.kv_a_proj_with_mqa", to_latent,
                                   R + blueprint->model.ropes[0].dims, D, bias);
    block->latent_norm = bind_inner_norm(blueprint, "self_attn.kv_a_layernorm.weight", R);
    bind_heads(blueprint, block);
    block->output =
        dn_bind_linear(blueprint, "self_attn.o_proj", DN_FROM_HEADS, D, N * block->value_dim, bias);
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
    blueprint->model.ropes[0].interleaved =
        dn_field_bool(&blueprint->config, "rope_interleave", true);
    layer_plan plan = {.method = read_router(blueprint, v3)};
    plan.expert_width = dn_read_size(blueprint, "moe_intermediate_size", 0);
    plan.shared = dn_read_count(blueprint, "n_shared_experts", v3 ? 1 : 2);
    plan.first_sparse = dn_read_count(blueprint, "first_k_dense_replace", v3 ? 3 : 0);
    plan.period = dn_read_size(blueprint, "moe_layer_freq", 1);
    plan.mlp_bias = dn_field_bool(&blueprint->config, "mlp_bias", false);
    return plan;
}

static void add_feed_forward(dn_blueprint *blueprint, size_t index, layer_plan plan)
{
    if (index < plan.first_sparse || index % plan.period) {
        dn_add_mlp(blueprint, plan.mlp_bias);
        return;
    }
    dn_experts_block *block = dn_add_experts(blueprint, "mlp", NULL, plan.expert_width);
    blueprint->part = DN_PART_MLP;
    if (plan.method == CORRECTED)
        block->correction_E = dn_bind_vector(blueprint, "mlp.gate.e_score_correction_bias",
                                             DN_UNCUT(DN_WEIGHT_BIAS), block->routing.experts);
    if (plan.shared)
        block->shared = dn_bind_mlp(blueprint, "mlp.shared_experts",
                                    plan.shared * plan.expert_width, plan.mlp_bias);
}

static void describe(dn_blueprint *blueprint, bool v3)
{
    dn_latent_block shape;
    dn_read_decoder(blueprint, read_latent(blueprint, &shape));
    layer_plan plan = read_layer_plan(blueprint, v3);
    blueprint->prediction_layers = count_prediction_layers(blueprint);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_latent_attention(blueprint, &shape);
        add_feed_forward(blueprint, i, plan);
    }
}

void dn_describe_prediction(dn_blueprint *blueprint, bool v3)
{
    dn_model *model = &blueprint->model;
    dn_latent_block shape;
    dn_read_sizes(blueprint, read_latent(blueprint, &shape), 1);
    layer_plan plan = read_layer_plan(blueprint, v3);
    if (!dn_drawing(blueprint))
        return;
    size_t D = model->width, index = blueprint->stored_layers;
    model->borrows_embedding = model->borrows_head = true;
    blueprint->part = DN_PART_MLP;
    /* It reads what the target's head does. */
    model->features =
        (dn_features){.tap_count = 1,
                      .tap_layers = {blueprint->target->layer_count},
                      .tap_width = D,
                      .all_taps_norm = dn_bind_norm(blueprint, "model.norm.weight", D),
                      .feeds_back_normed = true};
    snprintf(blueprint->own_tensors, sizeof blueprint->own_tensors, "model.layers.%zu.", index);
    memcpy(blueprint->prefix, blueprint->own_tensors, sizeof blueprint->prefix);
    dn_join_block *join = &dn_add_block(blueprint, DN_JOIN_BLOCK)->join;
    join->embedding_norm = dn_bind_norm(blueprint, "enorm.weight", D);
    join->state_norm = dn_bind_norm(blueprint, "hnorm.weight", D);
    join->projection =
        dn_bind_linear(blueprint, "eh_proj", DN_UNCUT(DN_WEIGHT_JOIN), D, 2 * D, false);
    add_latent_attention(blueprint, &shape);
    add_feed_forward(blueprint, index, plan);
    dn_bind_final_norm(blueprint, "shared_head.norm.weight");
}

void dn_describe_deepseek_v2(dn_blueprint *blueprint)
{
    describe(blueprint, false);
}

void dn_describe_deepseek_v3(dn_blueprint *blueprint)
{
    describe(blueprint, true);
}
