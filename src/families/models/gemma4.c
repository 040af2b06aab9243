/* Gemma 4: full and sliding layers of different shapes, and by the model's size layers that borrow
 * a cache, an input for each layer, or experts beside the MLP. */
#include "families/models/gemma.h"

#include <math.h>
#include <stdio.h>

static const char SHAPES_KEY[] = "per_layer_config";

/* Of the full layers, or of the sliding ones. */
typedef struct {
    size_t head_dim, kv_heads, rope;
    size_t lender; /* the latest with a cache of its own, plus 1 */
} layer_type;

typedef struct {
    layer_type types[2]; /* by whether it slides */
    size_t layers;       /* in the checkpoint */
    size_t first_borrower, input_width;
} layer_plan;

/* Its key is the layer's number, padded with zeros. */
static json_object *find_own_shape(dn_blueprint *blueprint, json_object *shapes, size_t layer)
{
    json_object *own = NULL;
    for (int digits = 1; !own && digits <= 5; digits++) {
        char key[24];
        snprintf(key, sizeof key, "%0*zu", digits, layer);
        own = dn_json_get(shapes, key);
    }
    if (!json_object_is_type(own, json_type_object)) {
        if (own)
            dn_fields_reject(&blueprint->config, SHAPES_KEY, "an object of objects", own);
        return NULL;
    }
    json_object_iter entry;
    json_object_object_foreachC(own, entry)
    {
        if (!dn_among("head_dim|num_key_value_heads", entry.key))
            dn_refuse(blueprint, SHAPES_KEY, "%s sets %.60s, which is not supported", SHAPES_KEY,
                      entry.key);
    }
    return own;
}

static layer_type read_shape(dn_blueprint *blueprint, size_t layer, bool slides)
{
    dn_fields *config = &blueprint->config;
    const json_object *whole = config->object;
    layer_type type = {blueprint->sizes.head_dim, blueprint->sizes.kv_heads};
    json_object *shapes = dn_field_object(config, SHAPES_KEY);
    if (shapes) {
        config->object = find_own_shape(blueprint, shapes, layer);
        type.head_dim =
            (size_t)dn_field_integer(config, "head_dim", (int64_t)type.head_dim, 1, DN_MAX_SIZE);
        type.kv_heads = (size_t)dn_field_integer(config, "num_key_value_heads",
                                                 (int64_t)type.kv_heads, 1, DN_MAX_SIZE);
        config->object = whole;
    } else if (!slides) {
        type.head_dim = dn_read_size(blueprint, "global_head_dim", 512);
        if (dn_read_flag(blueprint, "attention_k_eq_v", false))
            type.kv_heads = dn_read_size(blueprint, "num_global_key_value_heads", type.kv_heads);
    }
    const char *key = shapes ? SHAPES_KEY : "num_global_key_value_heads";
    if (blueprint->sizes.heads % type.kv_heads)
        dn_fields_fail(config, key, "%s gives %zu KV heads, which must divide num_attention_heads",
                       key, type.kv_heads);
    return type;
}

static void read_types(dn_blueprint *blueprint, layer_type *types)
{
    for (size_t i = 0; i < blueprint->model.layer_count && dn_drawing(blueprint); i++) {
        bool slides = blueprint->windowed[i];
        layer_type shape = read_shape(blueprint, i, slides), *type = &types[slides];
        if (type->head_dim &&
            (type->head_dim != shape.head_dim || type->kv_heads != shape.kv_heads))
            dn_refuse(blueprint, SHAPES_KEY,
                      "%s gives layers of one type different shapes, which is not supported",
                      SHAPES_KEY);
        *type = shape;
    }
    if (types[false].head_dim)
        types[false].rope =
            dn_read_rope_of_type(blueprint, "full_attention", "rope_theta", types[false].head_dim);
    if (types[true].head_dim)
        types[true].rope = dn_read_rope_of_type(blueprint, "sliding_attention",
                                                "rope_local_base_freq", types[true].head_dim);
}

static void borrow_cache(dn_blueprint *blueprint, dn_attention_block *block, size_t lender)
{
    static const char *const stale[] = {"self_attn.k_", "self_attn.v_"};
    if (!lender)
        dn_fields_fail(&blueprint->config, "num_kv_shared_layers",
                       "num_kv_shared_layers leaves layer %zu no cache of its type to read",
                       blueprint->layer);
    block->borrows_cache = true;
    block->cache_layer = lender - 1;
    for (size_t i = 0; i < DN_COUNT(stale); i++)
        dn_skip_tensors(blueprint, stale[i], "its layer reads an earlier one's cache");
}

static void bind_keys_and_values(dn_blueprint *blueprint, dn_attention_block *block, bool bias)
{
    size_t D = blueprint->model.width, H = block->head_dim, KH = block->kv_heads * H;
    dn_module keys = {
        "self_attn.k_proj.weight", bias ? "self_attn.k_proj.bias" : NULL, DN_TO_HEADS, 0, KH, D};
    block->key = dn_bind_cut(blueprint, keys, (dn_cut){.rows = KH});
    keys.is_repeat = true;
    block->value = !block->window && dn_read_flag(blueprint, "attention_k_eq_v", false)
                       ? dn_bind_cut(blueprint, keys, (dn_cut){.rows = KH})
                       : dn_bind_linear(blueprint, "self_attn.v_proj", DN_TO_HEADS, KH, D, bias);
    block->key_norm = dn_bind_norm(blueprint, "self_attn.k_norm.weight", H);
    block->value_norm = dn_weightless_norm(blueprint, "self_attn.v_norm", H);
}

static void add_attention(dn_blueprint *blueprint, layer_plan *plan)
{
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    layer_type *type = &plan->types[blueprint->windowed[blueprint->layer]];
    dn_add_attention_norm(blueprint);
    dn_attention_block *block = dn_add_bare_attention(blueprint);
    block->head_dim = type->head_dim;
    block->kv_heads = type->kv_heads;
    block->rope = type->rope;
    size_t D = blueprint->model.width, NH = block->heads * block->head_dim;
    block->query = dn_bind_linear(blueprint, "self_attn.q_proj", DN_TO_HEADS, NH, D, bias);
    block->query_norm = dn_bind_norm(blueprint, "self_attn.q_norm.weight", block->head_dim);
    if (blueprint->layer >= plan->first_borrower) {
        borrow_cache(blueprint, block, type->lender);
    } else {
        bind_keys_and_values(blueprint, block, bias);
        type->lender = blueprint->layer + 1;
    }
    block->output = dn_bind_linear(blueprint, "self_attn.o_proj", DN_FROM_HEADS, D, NH, bias);
    dn_last_branch(blueprint)->norm = dn_bind_norm(blueprint, "post_attention_layernorm.weight", D);
}

static void add_experts(dn_blueprint *blueprint)
{
    size_t D = blueprint->model.width;
    blueprint->mlp_norm = "pre_feedforward_layernorm_2.weight";
    dn_experts_block *block = dn_add_bare_experts(blueprint, "router.proj", false);
    dn_bind_experts(blueprint, block, "experts", NULL,
                    dn_read_size(blueprint, "moe_intermediate_size", 0));
    block->router_norm = dn_bind_scaled_norm(blueprint, "router.scale", D, 1 / sqrtf((float)D));
    block->scale_E = dn_bind_vector(blueprint, "router.per_expert_scale", DN_UNCUT(DN_WEIGHT_NORM),
                                    block->routing.experts);
    dn_branch *branch = dn_last_branch(blueprint);
    branch->norm = dn_bind_norm(blueprint, "post_feedforward_layernorm_2.weight", D);
    branch->sum_norm = dn_bind_norm(blueprint, "post_feedforward_layernorm.weight", D);
}

static void add_feed_forward(dn_blueprint *blueprint, const layer_plan *plan)
{
    bool doubled = blueprint->layer >= plan->first_borrower &&
                   dn_read_flag(blueprint, "use_double_wide_mlp", false);
    size_t F = dn_read_size(blueprint, "intermediate_size", 0) * (doubled ? 2 : 1);
    blueprint->mlp_norm = "pre_feedforward_layernorm.weight";
    dn_mlp *mlp = dn_add_bare_mlp(blueprint);
    *mlp = dn_bind_mlp(blueprint, "mlp", F, false);
    dn_branch *branch = dn_last_branch(blueprint);
    branch->is_held = blueprint->sizes.routing.experts > 0;
    branch->norm = dn_bind_norm(blueprint,
                                branch->is_held ? "post_feedforward_layernorm_1.weight"
                                                : "post_feedforward_layernorm.weight",
                                blueprint->model.width);
    if (branch->is_held)
        add_experts(blueprint);
}

static void add_token_input(dn_blueprint *blueprint, const layer_plan *plan)
{
    size_t D = blueprint->model.width, V = blueprint->model.vocab, P = plan->input_width;
    size_t layer = blueprint->layer, LP = plan->layers * P;
    dn_token_input_block *block = &dn_add_block(blueprint, DN_TOKEN_INPUT_BLOCK)->token_input;
    dn_purpose in = DN_UNCUT(DN_WEIGHT_GATE_UP);
    block->activation = blueprint->sizes.activation;
    block->table_scale = sqrtf((float)P);
    block->gate = dn_bind_linear(blueprint, "per_layer_input_gate", in, P, D, false);
    block->down =
        dn_bind_linear(blueprint, "per_layer_projection", DN_UNCUT(DN_WEIGHT_DOWN), D, P, false);
    dn_last_branch(blueprint)->norm =
        dn_bind_norm(blueprint, "post_per_layer_input_norm.weight", D);

    dn_set_prefix(blueprint, "");
    dn_module projection = {"per_layer_model_projection.weight", NULL, in, 0, LP, D};
    block->projection = dn_bind_cut(blueprint, projection, (dn_cut){0, layer * P, P});
    dn_module norm = {"per_layer_projection_norm.weight",
                      NULL,
                      DN_UNCUT(DN_WEIGHT_NORM),
                      0,
                      P,
                      1,
                      .is_repeat = layer > 0};
    /* The projection is divided by sqrt(D), which only the norm's epsilon notices. */
    block->norm = (dn_norm){dn_bind_cut(blueprint, norm, (dn_cut){.rows = P}).matrix,
                            blueprint->sizes.norm_epsilon * (float)D};
    dn_module table = {"embed_tokens_per_layer.weight",
                       NULL,
                       DN_UNCUT(DN_WEIGHT_EMBEDDING),
                       0,
                       dn_read_size(blueprint, "vocab_size_per_layer_input", 262144),
                       LP};
    if (table.rows < V)
        dn_refuse(blueprint, "vocab_size_per_layer_input",
                  "a vocab_size_per_layer_input below vocab_size is not supported");
    blueprint->part = DN_PART_EMBEDDING;
    block->table =
        dn_bind_cut(blueprint, table, (dn_cut){.rows = V, .columns = {layer * P, P}}).matrix;
    blueprint->part = DN_PART_MLP;
    dn_begin_layer(blueprint, layer);
}

static void describe(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    dn_read_gemma(blueprint);
    blueprint->sizes.attention_scale = 1;
    layer_plan plan = {.layers = dn_max(blueprint->stored_layers, model->layer_count)};
    if (dn_drawing(blueprint) && plan.layers == model->layer_count)
        blueprint->windowed[plan.layers - 1] = false;
    read_types(blueprint, plan.types);
    plan.first_borrower =
        plan.layers - dn_min(dn_read_count(blueprint, "num_kv_shared_layers", 0), plan.layers);
    plan.input_width = dn_read_count(blueprint, "hidden_size_per_layer_input", 0);
    if (dn_read_flag(blueprint, "enable_moe_block", false))
        dn_read_routing_by(blueprint, "num_experts", "top_k_experts");
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        add_attention(blueprint, &plan);
        add_feed_forward(blueprint, &plan);
        if (plan.input_width)
            add_token_input(blueprint, &plan);
        dn_add_block(blueprint, DN_SCALE_BLOCK)->scale =
            dn_bind_vector(blueprint, "layer_scalar", DN_UNCUT(DN_WEIGHT_NORM), 1);
    }
}

void dn_describe_gemma4(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"vocab_size", 262144},
                                          {"num_hidden_layers", 30},
                                          {"max_position_embeddings", 131072},
                                          {"sliding_window", 512},
                                          {"partial_rotary_factor", 0.25},
                                          {"hidden_size_per_layer_input", 256},
                                          DN_GEMMA_DEFAULTS};
    blueprint->defaults = defaults;
    describe(blueprint);
}

void dn_describe_gemma4_unified(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"vocab_size", 262144},
                                          {"num_hidden_layers", 30},
                                          {"max_position_embeddings", 262144},
                                          {"sliding_window", 1024},
                                          {"partial_rotary_factor", 0.25},
                                          DN_GEMMA_DEFAULTS};
    blueprint->defaults = defaults;
    describe(blueprint);
}
