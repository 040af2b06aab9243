/* Routed experts: the layouts of their tensors, and the routers that several families share. */
#include "families/family.h"

#include <stdio.h>

enum { NAME_BYTES = 128 };
enum { GREEDY, GROUP_LIMITED, CORRECTED };

dn_experts_block *dn_add_bare_experts(dn_blueprint *blueprint, const char *router, bool bias)
{
    size_t E = blueprint->sizes.routing.experts;
    dn_experts_block *block = &dn_add_feed_forward(blueprint, DN_EXPERTS_BLOCK)->experts;
    *block = (dn_experts_block){.activation = blueprint->sizes.activation,
                                .routing = blueprint->sizes.routing,
                                .held = {0, E}};
    block->router = dn_bind_linear(blueprint, router, DN_UNCUT(DN_WEIGHT_ROUTER), E,
                                   blueprint->model.width, bias);
    block->experts_E = dn_blueprint_array(blueprint, E, sizeof(dn_mlp));
    blueprint->part = DN_PART_EXPERTS;
    return block;
}

/* Whether the stack's rows, which no format packs, are its last axis and not the one before. */
static bool has_rows_last(const dn_blueprint *blueprint, dn_module stack)
{
    char name[sizeof blueprint->prefix + NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", blueprint->prefix, stack.weight);
    const dn_tensor *tensor = dn_find_weight(blueprint->tensors, name);
    return tensor && tensor->shape.axes == 3 && tensor->shape.sizes[1] != stack.rows &&
           tensor->shape.sizes[2] == stack.rows;
}

void dn_bind_stacked_experts(dn_blueprint *blueprint, dn_experts_block *block, const char *gate_up,
                             const char *down, size_t width)
{
    size_t E = block->routing.experts, D = blueprint->model.width, F = width;
    dn_module in = {gate_up, NULL, DN_TO_HIDDEN, E, 2 * F, D};
    dn_module out = {down, NULL, DN_FROM_HIDDEN, E, D, F};
    /* One of the two may be square, but never both. */
    in.input_major = out.input_major =
        has_rows_last(blueprint, in) || has_rows_last(blueprint, out);
    blueprint->part = DN_PART_EXPERTS;
    for (size_t e = 0; e < E && dn_drawing(blueprint); e++) {
        dn_mlp *expert = &block->experts_E[e];
        expert->gate = dn_bind_cut(blueprint, in, (dn_cut){e, .rows = F});
        expert->up = dn_bind_cut(blueprint, in, (dn_cut){e, .first_row = F, .rows = F});
        expert->down = dn_bind_cut(blueprint, out, (dn_cut){e, .rows = D});
    }
    blueprint->part = DN_PART_MLP;
}

void dn_bind_experts(dn_blueprint *blueprint, dn_experts_block *block, const char *module,
                     const char *const *names, size_t width)
{
    char name[NAME_BYTES], down[NAME_BYTES];
    snprintf(name, sizeof name, "%s.gate_up_proj", module);
    snprintf(down, sizeof down, "%s.down_proj", module);
    if (dn_is_stored(blueprint, name)) {
        dn_bind_stacked_experts(blueprint, block, name, down, width);
        return;
    }
    blueprint->part = DN_PART_EXPERTS;
    for (size_t e = 0; e < block->routing.experts && dn_drawing(blueprint); e++) {
        snprintf(name, sizeof name, "%s.%zu", module, e);
        block->experts_E[e] = dn_bind_projections(blueprint, name, names, width, false);
    }
    blueprint->part = DN_PART_MLP;
}

dn_experts_block *dn_add_experts(dn_blueprint *blueprint, const char *module,
                                 const char *const *names, size_t width)
{
    char name[NAME_BYTES / 2];
    snprintf(name, sizeof name, "%s.gate", module);
    dn_experts_block *block = dn_add_bare_experts(blueprint, name, false);
    snprintf(name, sizeof name, "%s.experts", module);
    dn_bind_experts(blueprint, block, name, names, width);
    return block;
}

dn_experts_block *dn_add_mixtral_experts(dn_blueprint *blueprint, const char **module)
{
    static const char *const projections[] = {"w1", "w3", "w2"};
    /* transformers 5 renames the module when it saves the experts fused. */
    *module = dn_is_stored(blueprint, "mlp.gate.weight") ? "mlp" : "block_sparse_moe";
    return dn_add_experts(blueprint, *module, projections,
                          dn_read_size(blueprint, "intermediate_size", 0));
}

void dn_read_qwen_routing(dn_blueprint *blueprint)
{
    const json_object *config = blueprint->config.object;
    bool renamed = !dn_json_get(config, "num_experts") && dn_json_get(config, "num_local_experts");
    dn_read_routing(blueprint, renamed ? "num_local_experts" : "num_experts");
    dn_read_listed_layers(blueprint, "mlp_only_layers");
}

dn_experts_block *dn_add_qwen_feed_forward(dn_blueprint *blueprint)
{
    size_t layer = blueprint->layer;
    bool sparse = blueprint->sizes.routing.experts > 0;
    /* The keys say nothing of a prediction layer. */
    if (sparse && !blueprint->target)
        sparse = (layer + 1) % dn_read_size(blueprint, "decoder_sparse_step", 1) == 0 &&
                 !blueprint->listed[layer];
    if (sparse)
        return dn_add_experts(blueprint, "mlp", NULL,
                              dn_read_size(blueprint, "moe_intermediate_size", 0));
    dn_add_mlp(blueprint, false);
    return NULL;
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
    routing->normalize = dn_read_flag(blueprint, "norm_topk_prob", v3);
    routing->scale = (float)dn_read_factor(blueprint, "routed_scaling_factor", v3 ? 2.5 : 1);
    /* No published V2 sets it, and DeepSeek's code and transformers disagree on its meaning. */
    if (!v3 && routing->normalize)
        dn_refuse(blueprint, "norm_topk_prob", "norm_topk_prob is not supported for deepseek_v2");
    size_t method =
        dn_field_choice(config, "topk_method", v3 ? CORRECTED : GREEDY, methods, DN_COUNT(methods));
    if (method != GREEDY)
        read_clusters(blueprint, method);
    return method;
}

dn_deepseek_experts dn_read_deepseek_experts(dn_blueprint *blueprint, bool v3)
{
    dn_deepseek_experts plan = {.corrected = read_router(blueprint, v3) == CORRECTED};
    plan.expert_width = dn_read_size(blueprint, "moe_intermediate_size", 0);
    plan.shared = dn_read_count(blueprint, "n_shared_experts", v3 ? 1 : 2);
    plan.first_sparse = dn_read_count(blueprint, "first_k_dense_replace", v3 ? 3 : 0);
    plan.period = dn_read_size(blueprint, "moe_layer_freq", 1);
    plan.mlp_bias = dn_read_flag(blueprint, "mlp_bias", false);
    return plan;
}

void dn_add_deepseek_feed_forward(dn_blueprint *blueprint, dn_deepseek_experts plan)
{
    size_t index = blueprint->target ? blueprint->stored_layers : blueprint->layer;
    bool sparse = index >= plan.first_sparse && index % plan.period == 0;
    if (!blueprint->target)
        sparse = dn_layer_is(blueprint, "mlp_layer_types", "sparse", "dense", sparse);
    if (!sparse) {
        dn_add_mlp(blueprint, plan.mlp_bias);
        return;
    }
    dn_experts_block *block = dn_add_experts(blueprint, "mlp", NULL, plan.expert_width);
    if (plan.corrected)
        block->correction_E = dn_bind_vector(blueprint, "mlp.gate.e_score_correction_bias",
                                             DN_UNCUT(DN_WEIGHT_BIAS), block->routing.experts);
    if (plan.shared)
        block->shared = dn_bind_mlp(blueprint, "mlp.shared_experts",
                                    plan.shared * plan.expert_width, plan.mlp_bias);
}
