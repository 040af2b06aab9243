/* Gemma 4: layers like its decoder's over an image of any shape, averaged over squares of patches.
 * The small models clamp what enters and leaves each product. */
#include "families/towers/parts.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { NAME_BYTES = 64 };

static void read_bounds(dn_blueprint *blueprint, const char *module, dn_weight_id matrix)
{
    static const char *const ends[] = {"input_min", "input_max", "output_min", "output_max"};
    float values[] = {-INFINITY, INFINITY, -INFINITY, INFINITY};
    for (size_t i = 0; i < DN_COUNT(ends); i++) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%s.%s", module, ends[i]);
        dn_read_stored_floats(blueprint, name, 1, &values[i]);
    }
    dn_bounds *bounds = dn_blueprint_array(blueprint, 1, sizeof *bounds);
    if (!bounds)
        return;
    *bounds = (dn_bounds){values[0], values[1], values[2], values[3]};
    blueprint->model.weights[matrix].bounds = bounds;
}

static dn_linear bind_clamped(dn_blueprint *blueprint, const char *module, dn_purpose purpose,
                              dn_cut cut, size_t columns)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.linear.weight", module);
    dn_linear linear =
        dn_bind_cut(blueprint, (dn_module){name, NULL, purpose, 0, cut.rows, columns}, cut);
    if (dn_read_flag(blueprint, "use_clipped_linears", false))
        read_bounds(blueprint, module, linear.matrix);
    return linear;
}

/* Each half of a stored head has one axis, and pairs its own halves. In this order the pairs are
 * those of the usual RoPE, and a query times a key stays the same. */
static dn_cut in_rope_order(const dn_blueprint *blueprint, size_t heads)
{
    size_t H = blueprint->sizes.head_dim;
    return (dn_cut){.rows = heads * H, .run = H / 4, .run_stride = H / 4, .swaps_runs = true};
}

static dn_norm bind_head_norm(dn_blueprint *blueprint, const char *name)
{
    dn_module module = {name, NULL, DN_UNCUT(DN_WEIGHT_NORM), 0, blueprint->sizes.head_dim, 1};
    return (dn_norm){dn_bind_cut(blueprint, module, in_rope_order(blueprint, 1)).matrix,
                     blueprint->sizes.norm_epsilon};
}

static void add_attention(dn_blueprint *blueprint)
{
    dn_add_attention_norm(blueprint);
    dn_attention_block *block = dn_add_bare_attention(blueprint);
    size_t D = blueprint->model.width, N = block->heads, K = block->kv_heads, H = block->head_dim;
    block->sight = DN_SEES_OWN_SPAN;
    block->query =
        bind_clamped(blueprint, "self_attn.q_proj", DN_TO_HEADS, in_rope_order(blueprint, N), D);
    block->key =
        bind_clamped(blueprint, "self_attn.k_proj", DN_TO_HEADS, in_rope_order(blueprint, K), D);
    block->value =
        bind_clamped(blueprint, "self_attn.v_proj", DN_TO_HEADS, (dn_cut){.rows = K * H}, D);
    block->output =
        bind_clamped(blueprint, "self_attn.o_proj", DN_FROM_HEADS, (dn_cut){.rows = D}, N * H);
    block->query_norm = bind_head_norm(blueprint, "self_attn.q_norm.weight");
    block->key_norm = bind_head_norm(blueprint, "self_attn.k_norm.weight");
    block->value_norm = dn_weightless_norm(blueprint, "self_attn.v_norm", H);
    dn_last_branch(blueprint)->norm = dn_bind_norm(blueprint, "post_attention_layernorm.weight", D);
}

static void add_mlp(dn_blueprint *blueprint)
{
    size_t D = blueprint->model.width, F = dn_read_size(blueprint, "intermediate_size", 3072);
    dn_mlp *mlp = dn_add_bare_mlp(blueprint);
    mlp->gate = bind_clamped(blueprint, "mlp.gate_proj", DN_TO_HIDDEN, (dn_cut){.rows = F}, D);
    mlp->up = bind_clamped(blueprint, "mlp.up_proj", DN_TO_HIDDEN, (dn_cut){.rows = F}, D);
    mlp->down = bind_clamped(blueprint, "mlp.down_proj", DN_FROM_HIDDEN, (dn_cut){.rows = D}, F);
    dn_last_branch(blueprint)->norm =
        dn_bind_norm(blueprint, "post_feedforward_layernorm.weight", D);
}

/* (x sqrt(D) - bias) * scale, as a gain and a lift. */
static void standardize(dn_blueprint *blueprint, dn_merger *merger)
{
    size_t D = blueprint->model.width;
    float *lift_D = dn_blueprint_array(blueprint, 2 * D, sizeof(float));
    if (!lift_D)
        return;
    float *scale_D = lift_D + D;
    dn_read_stored_floats(blueprint, "std_bias", D, lift_D);
    dn_read_stored_floats(blueprint, "std_scale", D, scale_D);
    for (size_t i = 0; i < D; i++)
        lift_D[i] *= -scale_D[i];
    merger->gain = dn_bind_scaled_norm(blueprint, "std_scale", D, sqrtf((float)D)).weight;
    dn_module lift = {"std_bias", NULL, DN_UNCUT(DN_WEIGHT_BIAS),           0,
                      D,          1,    .adjustment = {.is_constant = true}};
    merger->lift = dn_bind_cut(blueprint, lift, (dn_cut){.rows = D}).matrix;
    if (!merger->lift) {
        free(lift_D);
        return;
    }
    blueprint->sources[merger->lift].constants = lift_D;
    blueprint->sources[merger->lift].type = DN_F32;
}

static void add_merger(const dn_tower_drawing *tower)
{
    static const char *const starts[] = {"model.embed_vision.", "embed_vision.", NULL};
    dn_blueprint *blueprint = tower->blueprint;
    size_t D = blueprint->model.width;
    dn_enter_tower(tower, "");
    dn_merger *merger = dn_add_merger(tower, blueprint->model.layer_count);
    merger->averages = true;
    if (dn_read_flag(blueprint, "standardize", false))
        standardize(blueprint, merger);
    dn_find_start(blueprint, starts, "embedding_projection.weight");
    merger->norm = dn_weightless_norm(blueprint, "embedding_pre_projection_norm", D);
    /* The mean is multiplied by sqrt(D), which only the norm's epsilon notices. */
    if (!merger->gain)
        merger->norm.epsilon /= (float)D;
    merger->down = dn_bind_linear(blueprint, "embedding_projection", DN_UNCUT(DN_WEIGHT_DOWN),
                                  tower->decoder->model.width, D, false);
}

static void read_sizes(const dn_tower_drawing *tower)
{
    static const char *const keys[] = {"hidden_size", "num_hidden_layers", "num_attention_heads"};
    dn_blueprint *blueprint = tower->blueprint;
    dn_layer_sizes *sizes = &blueprint->sizes;
    dn_read_tower_sizes(blueprint, keys);
    sizes->head_dim = dn_read_size(blueprint, "head_dim", 64);
    sizes->kv_heads = dn_read_size(blueprint, "num_key_value_heads", 12);
    if (sizes->heads % sizes->kv_heads)
        dn_fields_fail(&blueprint->config, "num_key_value_heads",
                       "num_key_value_heads must divide num_attention_heads");
    sizes->attention_scale = 1;
    sizes->norm_epsilon = (float)dn_field_number(&blueprint->config, "rms_norm_eps", 1e-6, 0, 1);
    sizes->activation.kind =
        dn_read_activation(blueprint, "hidden_activation", "gelu_pytorch_tanh");
    blueprint->mlp_norm = "pre_feedforward_layernorm.weight";
    dn_read_axial_rope(blueprint, 100, 1);

    dn_image_intake *intake = tower->intake;
    intake->processor = DN_GEMMA4_PROCESSOR;
    intake->placeholder = intake->token = dn_read_token(tower, "image_token_id", 258880);
    intake->opening = dn_read_token(tower, "boi_token_id", 255999);
    intake->closing = dn_read_token(tower, "eoi_token_id", 258882);
    dn_patching *patching = &intake->patching;
    patching->patch = dn_read_side(blueprint, "patch_size", 16, DN_MAX_PATCH_SIDE);
    patching->merge = dn_read_side(blueprint, "pooling_kernel_size", 3, DN_MAX_MERGE_SIDE);
    patching->grid = dn_read_side(blueprint, "position_embedding_size", 10240, DN_MAX_SIZE);
    patching->places = DN_PLACE_EACH_AXIS;
    patching->colours_last = patching->is_centred = true;
}

void dn_draw_gemma4_tower(dn_tower_drawing *tower)
{
    static const dn_default defaults[] = {
        {"hidden_size", 768}, {"num_hidden_layers", 16}, {"num_attention_heads", 12}, {NULL}};
    static const char *const starts[] = {"model.vision_tower.", "vision_tower.", NULL};
    static const char patches[] = "patch_embedder.input_proj.weight";
    dn_blueprint *blueprint = tower->blueprint;
    blueprint->defaults = defaults;
    read_sizes(tower);
    size_t D = blueprint->model.width, P = tower->intake->patching.patch;
    dn_find_tower(tower, starts, patches);
    dn_bind_patches(blueprint, patches, NULL, (dn_shape){2, {D, 3 * P * P}});
    dn_module tables = {"patch_embedder.position_embedding_table",
                        NULL,
                        DN_UNCUT(DN_WEIGHT_EMBEDDING),
                        2,
                        tower->intake->patching.grid,
                        D};
    for (size_t axis = 0; axis < tables.experts; axis++)
        dn_add_lookup(blueprint,
                      dn_bind_cut(blueprint, tables, (dn_cut){axis, 0, tables.rows}).matrix);
    for (size_t i = 0; dn_begin_tower_layer(tower, "encoder.layers", i); i++) {
        add_attention(blueprint);
        add_mlp(blueprint);
    }
    add_merger(tower);
}

void dn_attach_gemma4_tower(dn_blueprint *decoder, const dn_model *tower)
{
    (void)tower;
    dn_model *model = &decoder->model;
    int64_t pad =
        dn_field_integer(&decoder->config, "pad_token_id", 0, 0, (int64_t)model->vocab - 1);
    const char *sight = dn_json_text(decoder->config.object, "use_bidirectional_attention");
    if (!dn_drawing(decoder))
        return;
    model->embedded_token = (int32_t)pad;
    if (sight && strcmp(sight, "vision") == 0)
        dn_let_layers_see_ahead(decoder, true);
}
