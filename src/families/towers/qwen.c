/* Qwen2-VL, 2.5-VL, 3-VL and Qwen3.5: one tile of any shape, with RoPE along its two axes. The
 * decoder's RoPE has a time, a row and a column. */
#include "families/towers/parts.h"

#include <math.h>

static const char *const STARTS[] = {"model.visual.", "visual.", NULL};
static const char PATCHES[] = "patch_embed.proj.weight";
static const dn_default DEFAULTS_2[] = {{"embed_dim", 1280}, {"hidden_size", 3584}, {"depth", 32},
                                        {"num_heads", 16},   {"patch_size", 14},    {NULL}};
static const dn_default DEFAULTS_3[] = {
    {"hidden_size", 1152}, {"depth", 27}, {"num_heads", 16}, {"patch_size", 16}, {NULL}};

static void begin(dn_tower_drawing *tower, const char *width_key, const char *activation,
                  const char *patch_bias, int32_t token)
{
    enum { MOST_FRAMES = 16 };
    dn_blueprint *blueprint = tower->blueprint;
    dn_image_intake *intake = tower->intake;
    dn_patching *patching = &intake->patching;
    dn_read_tower_sizes(blueprint, (const char *[]){width_key, "depth", "num_heads"});
    dn_read_axial_rope(blueprint, 1e4, 0);
    blueprint->sizes.norm_epsilon = 1e-6F;
    blueprint->sizes.activation.kind = dn_read_activation(blueprint, "hidden_act", activation);
    intake->processor = DN_QWEN_PROCESSOR;
    intake->placeholder = intake->token = dn_read_token(tower, "image_token_id", token);
    patching->patch = dn_read_side(blueprint, "patch_size", 1, DN_MAX_PATCH_SIDE);
    patching->merge = dn_read_side(blueprint, "spatial_merge_size", 2, DN_MAX_MERGE_SIDE);
    patching->frames = dn_read_side(blueprint, "temporal_patch_size", 2, MOST_FRAMES);
    size_t D = blueprint->model.width, P = patching->patch;
    dn_find_tower(tower, STARTS, PATCHES);
    dn_bind_patches(blueprint, PATCHES, patch_bias, (dn_shape){5, {D, 3, patching->frames, P, P}});
}

/* With the norm after it. */
static void add_attention(dn_blueprint *blueprint, dn_sight sight, bool norms_have_bias)
{
    size_t D = blueprint->model.width;
    dn_module all = {"attn.qkv.weight", "attn.qkv.bias", DN_TO_HEADS, 0, 3 * D, D};
    dn_add_tower_norm(blueprint, "norm1", DN_PART_ATTENTION, norms_have_bias);
    dn_attention_block *block = dn_add_bare_attention(blueprint);
    block->sight = sight;
    block->query = dn_bind_cut(blueprint, all, (dn_cut){0, 0, D});
    block->key = dn_bind_cut(blueprint, all, (dn_cut){0, D, D});
    block->value = dn_bind_cut(blueprint, all, (dn_cut){0, 2 * D, D});
    block->output = dn_bind_linear(blueprint, "attn.proj", DN_FROM_HEADS, D, D, true);
    dn_add_tower_norm(blueprint, "norm2", DN_PART_MLP, norms_have_bias);
}

static void bind_merger(const dn_tower_drawing *tower, dn_merger *merger, const char *up,
                        const char *down)
{
    dn_blueprint *blueprint = tower->blueprint;
    size_t F = blueprint->model.encoding.merged * blueprint->model.width;
    merger->up = dn_bind_linear(blueprint, up, DN_UNCUT(DN_WEIGHT_GATE_UP), F, F, true);
    merger->activation.kind = DN_GELU;
    merger->down = dn_bind_linear(blueprint, down, DN_UNCUT(DN_WEIGHT_DOWN),
                                  tower->decoder->model.width, F, true);
}

static void add_qwen2_merger(const dn_tower_drawing *tower, bool norm_has_bias)
{
    dn_blueprint *blueprint = tower->blueprint;
    dn_enter_tower(tower, "merger.");
    dn_merger *merger = dn_add_merger(tower, blueprint->model.layer_count);
    merger->row_norm = dn_bind_tower_norm(blueprint, "ln_q", blueprint->model.width, norm_has_bias);
    bind_merger(tower, merger, "mlp.0", "mlp.2");
}

void dn_draw_qwen2_tower(dn_tower_drawing *tower)
{
    dn_blueprint *blueprint = tower->blueprint;
    blueprint->defaults = DEFAULTS_2;
    begin(tower, "embed_dim", "quick_gelu", NULL, 151655);
    double ratio = dn_field_number(&blueprint->config, "mlp_ratio", 4, 1, 64);
    for (size_t i = 0; dn_begin_tower_layer(tower, "blocks", i); i++) {
        add_attention(blueprint, DN_SEES_OWN_SPAN, true);
        dn_add_plain_mlp(blueprint, "mlp.fc1", "mlp.fc2",
                         (size_t)(ratio * (double)blueprint->model.width));
    }
    add_qwen2_merger(tower, true);
}

/* Fills the blueprint's `listed`; without the key, with `count` layers that are 8 apart. */
static void read_layers(dn_blueprint *blueprint, const char *key, size_t first, size_t count)
{
    dn_read_listed_layers(blueprint, key);
    if (!dn_drawing(blueprint) || dn_json_get(blueprint->config.object, key))
        return;
    for (size_t i = first; i < dn_min(first + 8 * count, blueprint->model.layer_count); i += 8)
        blueprint->listed[i] = true;
}

void dn_draw_qwen2_5_tower(dn_tower_drawing *tower)
{
    dn_blueprint *blueprint = tower->blueprint;
    dn_patching *patching = &tower->intake->patching;
    blueprint->defaults = DEFAULTS_2;
    begin(tower, "hidden_size", "silu", NULL, 151655);
    patching->window = dn_read_side(blueprint, "window_size", 112, DN_MAX_SIZE) / patching->merge /
                       patching->patch;
    if (!patching->window)
        dn_fields_fail(&blueprint->config, "window_size", "window_size is less than one token");
    read_layers(blueprint, "fullatt_block_indexes", 7, 4);
    size_t F = dn_read_size(blueprint, "intermediate_size", 3420);
    for (size_t i = 0; dn_begin_tower_layer(tower, "blocks", i); i++) {
        add_attention(blueprint, blueprint->listed[i] ? DN_SEES_AHEAD : DN_SEES_OWN_SPAN, false);
        dn_add_block(blueprint, DN_MLP_BLOCK)->mlp =
            (dn_mlp_block){blueprint->sizes.activation, dn_bind_mlp(blueprint, "mlp", F, true)};
    }
    add_qwen2_merger(tower, false);
}

static void draw_qwen3(dn_tower_drawing *tower, int32_t token)
{
    dn_blueprint *blueprint = tower->blueprint;
    dn_patching *patching = &tower->intake->patching;
    blueprint->defaults = DEFAULTS_3;
    begin(tower, "hidden_size", "gelu_pytorch_tanh", "patch_embed.proj.bias", token);
    size_t D = blueprint->model.width, F = dn_read_size(blueprint, "intermediate_size", 4304);
    size_t places = dn_read_size(blueprint, "num_position_embeddings", 2304);
    patching->places = DN_PLACE_BETWEEN;
    patching->grid = (uint32_t)sqrt((double)places);
    dn_linear table =
        dn_bind_linear(blueprint, "pos_embed", DN_UNCUT(DN_WEIGHT_EMBEDDING), places, D, false);
    for (size_t corner = 0; corner < 4; corner++)
        dn_add_lookup(blueprint, table.matrix);
    for (size_t i = 0; dn_begin_tower_layer(tower, "blocks", i); i++) {
        add_attention(blueprint, DN_SEES_OWN_SPAN, true);
        dn_add_plain_mlp(blueprint, "mlp.linear_fc1", "mlp.linear_fc2", F);
    }
    dn_enter_tower(tower, "merger.");
    dn_merger *merger = dn_add_merger(tower, blueprint->model.layer_count);
    merger->row_norm = dn_bind_tower_norm(blueprint, "norm", D, true);
    bind_merger(tower, merger, "linear_fc1", "linear_fc2");
}

void dn_draw_qwen3_5_tower(dn_tower_drawing *tower)
{
    draw_qwen3(tower, 248056);
}

/* Some layers' outputs are also merged, and added after the decoder's first layers. */
void dn_draw_qwen3_tower(dn_tower_drawing *tower)
{
    static const char key[] = "deepstack_visual_indexes";
    dn_blueprint *blueprint = tower->blueprint;
    const dn_model *model = &blueprint->model;
    draw_qwen3(tower, 151655);
    read_layers(blueprint, key, 8, 3);
    json_object *list = dn_json_get(blueprint->config.object, key);
    for (size_t i = 0, n = 0; dn_drawing(blueprint) && i < model->layer_count; i++) {
        if (!blueprint->listed[i])
            continue;
        if (n + 1 == DN_MAX_MERGERS ||
            (list && json_object_get_uint64(json_object_array_get_idx(list, n)) != i)) {
            dn_refuse(blueprint, key, "%s must be at most %d layers in rising order", key,
                      DN_MAX_MERGERS - 1);
            return;
        }
        dn_begin_tower_layer(tower, "deepstack_merger_list", n++);
        dn_merger *merger = dn_add_merger(tower, i + 1);
        merger->norm =
            dn_bind_tower_norm(blueprint, "norm", model->encoding.merged * model->width, true);
        bind_merger(tower, merger, "linear_fc1", "linear_fc2");
    }
}

/* How many of the decoder's frequencies each axis has. */
static void read_sections(dn_blueprint *decoder, size_t sections[DN_ROPE_AXES])
{
    static const char key[] = "mrope_section";
    const json_object *config = decoder->config.object;
    json_object *list = dn_json_get(dn_json_get(config, "rope_scaling"), key);
    list = list ? list : dn_json_get(dn_json_get(config, "rope_parameters"), key);
    for (size_t i = 0; list && i < DN_ROPE_AXES; i++) {
        json_object *entry =
            dn_json_length(list) == DN_ROPE_AXES ? json_object_array_get_idx(list, i) : NULL;
        sections[i] = (size_t)json_object_get_int(entry);
        if (!json_object_is_type(entry, json_type_int) || sections[i] > DN_MAX_SIZE)
            dn_fields_reject(&decoder->config, key, "a list of three counts", list);
    }
}

static void give_rope_axes(dn_blueprint *decoder, size_t sections[DN_ROPE_AXES], bool alternate)
{
    dn_rope *rope = &decoder->model.ropes[0];
    size_t pairs = rope->dims / 2;
    read_sections(decoder, sections);
    if (decoder->model.rope_count != 1)
        dn_refuse(decoder, "text_config", "images need a text model with one RoPE");
    if (!alternate && sections[0] + sections[1] + sections[2] != pairs)
        dn_fields_fail(&decoder->config, "mrope_section", "mrope_section must add up to %zu",
                       pairs);
    rope->axes = dn_blueprint_array(decoder, pairs, 1);
    for (size_t i = 0; rope->axes && i < pairs; i++) {
        size_t axis = i % DN_ROPE_AXES;
        if (alternate)
            rope->axes[i] = (uint8_t)(i / DN_ROPE_AXES < sections[axis] ? axis : 0);
        else
            rope->axes[i] = (uint8_t)((i >= sections[0]) + (i >= sections[0] + sections[1]));
    }
}

void dn_attach_qwen2_tower(dn_blueprint *decoder, const dn_model *tower)
{
    (void)tower;
    give_rope_axes(decoder, (size_t[]){16, 24, 24}, false);
}

void dn_attach_qwen3_5_tower(dn_blueprint *decoder, const dn_model *tower)
{
    (void)tower;
    give_rope_axes(decoder, (size_t[]){11, 11, 10}, true);
}

void dn_attach_qwen3_tower(dn_blueprint *decoder, const dn_model *tower)
{
    dn_model *model = &decoder->model;
    size_t addends = tower->encoding.merger_count - 1;
    for (size_t i = 0; i < dn_min(addends, model->layer_count); i++)
        if (model->layers[i].block_count == DN_MAX_BLOCKS)
            dn_refuse(decoder, "text_config", "this text model cannot take Qwen3-VL's images");
    give_rope_axes(decoder, (size_t[]){24, 20, 20}, true);
    if (!dn_drawing(decoder))
        return;
    model->addend_count = addends;
    for (size_t i = 0; i < addends && dn_begin_layer(decoder, i); i++)
        dn_add_block(decoder, DN_ADDEND_BLOCK)->addend = i + 1;
}
