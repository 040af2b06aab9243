/* Qwen3.5 and 3.6, and Qwen3-Next: gated delta nets, with gated attention every few layers. */
#include "families/models/models.h"

static const dn_prediction_names PREDICTION = {
    .start = "mtp.",
    .layer = "layers.0.",
    .embedding_norm = "pre_fc_norm_embedding.weight",
    .state_norm = "pre_fc_norm_hidden.weight",
    .projection = "fc.weight",
    .final_norm = "norm.weight",
    .count_key = "mtp_num_hidden_layers",
};

#define SHARED_DEFAULTS                                                                            \
    {"num_attention_heads", 16}, {"head_dim", 256}, {"max_position_embeddings", 32768},            \
        {"partial_rotary_factor", 0.25}, {"linear_num_key_heads", 16},                             \
        {"linear_num_value_heads", 32}, {"moe_intermediate_size", 512},                            \
    {                                                                                              \
        NULL                                                                                       \
    }

static dn_delta_block read_delta(dn_blueprint *blueprint)
{
    dn_delta_block shape = {.key_heads = dn_read_units(blueprint, "linear_num_key_heads")};
    shape.value_heads = dn_read_units(blueprint, "linear_num_value_heads");
    shape.key_dim =
        (size_t)dn_field_integer(&blueprint->config, "linear_key_head_dim", 128, 1, 4096);
    shape.value_dim =
        (size_t)dn_field_integer(&blueprint->config, "linear_value_head_dim", 128, 1, 4096);
    shape.taps = (size_t)dn_field_integer(&blueprint->config, "linear_conv_kernel_dim", 4, 1, 64);
    if (shape.value_heads % shape.key_heads)
        dn_fields_fail(&blueprint->config, "linear_num_key_heads",
                       "linear_num_key_heads (%zu) must divide linear_num_value_heads (%zu)",
                       shape.key_heads, shape.value_heads);
    return shape;
}

/* Binds the parts that a module has side by side: all rows of each in turn, or with several `runs`
 * the first run of each, then the second of each. */
static void bind_parts(dn_blueprint *blueprint, dn_module module, size_t runs, size_t count,
                       dn_linear *const *parts, const size_t *rows)
{
    module.purpose = DN_TO_HEADS;
    module.columns = blueprint->model.width;
    for (size_t i = 0; i < count; i++)
        module.rows += rows[i];
    for (size_t i = 0, first = 0; i < count; first += rows[i++] / runs)
        *parts[i] = dn_bind_cut(blueprint, module,
                                (dn_cut){.first_row = first,
                                         .rows = rows[i],
                                         .run = rows[i] / runs,
                                         .run_stride = module.rows / runs});
}

static void bind_delta_inputs(dn_blueprint *blueprint, dn_delta_block *block, bool by_key_head)
{
    size_t N = block->value_heads, KH = block->key_heads * block->key_dim;
    dn_linear *wide[] = {&block->query, &block->key, &block->value, &block->gate};
    dn_linear *narrow[] = {&block->strength, &block->decay};
    size_t wide_rows[] = {KH, KH, N * block->value_dim, N * block->value_dim};
    size_t narrow_rows[] = {N, N};
    if (by_key_head) {
        dn_module ba = {"linear_attn.in_proj_ba.weight", .stays_float = true};
        bind_parts(blueprint, (dn_module){"linear_attn.in_proj_qkvz.weight"}, block->key_heads, 4,
                   wide, wide_rows);
        bind_parts(blueprint, ba, block->key_heads, 2, narrow, narrow_rows);
        return;
    }
    dn_module b = {"linear_attn.in_proj_b.weight", .stays_float = true};
    dn_module a = {"linear_attn.in_proj_a.weight", .stays_float = true};
    bind_parts(blueprint, (dn_module){"linear_attn.in_proj_qkv.weight"}, 1, 3, wide, wide_rows);
    bind_parts(blueprint, (dn_module){"linear_attn.in_proj_z.weight"}, 1, 1, wide + 3,
               wide_rows + 3);
    bind_parts(blueprint, b, 1, 1, narrow, narrow_rows);
    bind_parts(blueprint, a, 1, 1, narrow + 1, narrow_rows);
}

static void add_delta_net(dn_blueprint *blueprint, const dn_delta_block *shape, bool by_key_head)
{
    dn_add_attention_norm(blueprint);
    dn_delta_block *block = &dn_add_block(blueprint, DN_DELTA_BLOCK)->delta;
    *block = *shape;
    bind_delta_inputs(blueprint, block, by_key_head);

    size_t N = block->value_heads, NH = N * block->value_dim;
    size_t keys = block->key_heads * block->key_dim * block->taps, values = NH * block->taps;
    dn_purpose by_head = DN_BY_ROWS(DN_WEIGHT_BIAS);
    dn_module taps = {"linear_attn.conv1d.weight", .purpose = by_head, .rows = 2 * keys + values,
                      .columns = 1, .taps = block->taps};
    block->query_taps = dn_bind_cut(blueprint, taps, (dn_cut){0, 0, keys}).matrix;
    block->key_taps = dn_bind_cut(blueprint, taps, (dn_cut){0, keys, keys}).matrix;
    block->value_taps = dn_bind_cut(blueprint, taps, (dn_cut){0, 2 * keys, values}).matrix;
    block->decay.bias = dn_bind_vector(blueprint, "linear_attn.dt_bias", by_head, N);
    block->log_rate_N = dn_bind_vector(blueprint, "linear_attn.A_log", by_head, N);
    /* The one norm whose weights have no 1 added. */
    block->norm = (dn_norm){dn_bind_vector(blueprint, "linear_attn.norm.weight",
                                           DN_UNCUT(DN_WEIGHT_NORM), block->value_dim),
                            blueprint->sizes.norm_epsilon};
    block->output = dn_bind_linear(blueprint, "linear_attn.out_proj", DN_FROM_HEADS,
                                   blueprint->model.width, NH, false);
}

static void add_gated_attention(dn_blueprint *blueprint)
{
    bool bias = dn_read_flag(blueprint, "attention_bias", false);
    dn_add_attention_norm(blueprint);
    dn_attention_block *block = dn_add_bare_attention(blueprint);
    size_t D = blueprint->model.width;
    size_t NH = block->heads * block->head_dim, KH = block->kv_heads * block->head_dim;
    dn_module both = {"self_attn.q_proj.weight", bias ? "self_attn.q_proj.bias" : NULL};
    bind_parts(blueprint, both, block->heads, 2, (dn_linear *[]){&block->query, &block->gate},
               (size_t[]){NH, NH});
    block->key = dn_bind_linear(blueprint, "self_attn.k_proj", DN_TO_HEADS, KH, D, bias);
    block->value = dn_bind_linear(blueprint, "self_attn.v_proj", DN_TO_HEADS, KH, D, bias);
    block->output = dn_bind_linear(blueprint, "self_attn.o_proj", DN_FROM_HEADS, D, NH, bias);
    dn_bind_head_norms(blueprint, block);
}

static void add_feed_forward(dn_blueprint *blueprint)
{
    dn_experts_block *block = dn_add_qwen_feed_forward(blueprint);
    if (!block)
        return;
    block->shared =
        dn_bind_mlp(blueprint, "mlp.shared_expert",
                    dn_read_size(blueprint, "shared_expert_intermediate_size", 512), false);
    block->shared_gate =
        dn_bind_linear(blueprint, "mlp.shared_expert_gate", DN_UNCUT(DN_WEIGHT_ROUTER), 1,
                       blueprint->model.width, false);
}

static void describe(dn_blueprint *blueprint, bool sparse, bool next)
{
    dn_family_defaults partial = {.partial_rotary = true};
    blueprint->sizes.norm_offset = 1;
    dn_require_value(blueprint, "attn_output_gate", "true");
    dn_require_value(blueprint, "output_gate_type", "swish, silu");
    /* transformers would use it in the convolution too. */
    dn_require_value(blueprint, "hidden_act", "silu, swish");
    if (blueprint->target)
        dn_read_sizes(blueprint, partial, 1);
    else
        dn_read_decoder(blueprint, partial);
    if (sparse)
        dn_read_qwen_routing(blueprint);
    if (next)
        blueprint->sizes.routing.normalize = dn_read_flag(blueprint, "norm_topk_prob", true);
    if (blueprint->target) {
        dn_require_value(blueprint, "mtp_use_dedicated_embeddings", "false");
        if (dn_begin_prediction(blueprint, &PREDICTION)) {
            add_gated_attention(blueprint);
            add_feed_forward(blueprint);
        }
        return;
    }
    dn_skip_prediction(blueprint, &PREDICTION);
    dn_delta_block shape = read_delta(blueprint);
    size_t period = dn_read_size(blueprint, "full_attention_interval", 4);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        if (dn_layer_is(blueprint, "layer_types", "full_attention", "linear_attention",
                        (i + 1) % period == 0))
            add_gated_attention(blueprint);
        else
            add_delta_net(blueprint, &shape, next);
        add_feed_forward(blueprint);
    }
}

void dn_describe_qwen3_5(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"vocab_size", 248320},       {"hidden_size", 4096},
                                          {"intermediate_size", 12288}, {"num_hidden_layers", 32},
                                          {"num_key_value_heads", 4},   SHARED_DEFAULTS};
    blueprint->defaults = defaults;
    describe(blueprint, false, false);
}

void dn_describe_qwen3_5_moe(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"vocab_size", 248320},
                                          {"hidden_size", 2048},
                                          {"num_hidden_layers", 40},
                                          {"num_key_value_heads", 2},
                                          {"num_experts", 256},
                                          {"num_experts_per_tok", 8},
                                          SHARED_DEFAULTS};
    blueprint->defaults = defaults;
    dn_require_value(blueprint, "norm_topk_prob", "true");
    describe(blueprint, true, false);
}

void dn_describe_qwen3_next(dn_blueprint *blueprint)
{
    static const dn_default defaults[] = {{"vocab_size", 151936},      {"hidden_size", 2048},
                                          {"intermediate_size", 5632}, {"num_hidden_layers", 48},
                                          {"num_key_value_heads", 2},  {"num_experts", 512},
                                          {"num_experts_per_tok", 10}, SHARED_DEFAULTS};
    blueprint->defaults = defaults;
    describe(blueprint, true, true);
}
