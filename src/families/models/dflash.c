/* DFlash drafts: Qwen3 layers that guess a whole block in one pass. In the original layout and in
 * that of the speculators library. */
#include "families/building/drafts.h"
#include "families/catalog.h"

#include <math.h>
#include <stdio.h>

enum { MOST_BLOCK_SIZE = 256 };

bool dn_is_dflash_config(const json_object *config)
{
    json_object *names = dn_json_get(config, "architectures");
    const char *kind = dn_json_text(config, "speculators_model_type");
    return dn_json_get(config, "dflash_config") || (kind && strcasestr(kind, "dflash")) ||
           (names && strcasestr(dn_json_shown(names), "dflash"));
}

/* The part of the config that describes the draft's layers. */
static const json_object *check_layout(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    json_object *names = dn_field_array(config, "architectures");
    const char *name = names ? json_object_get_string(json_object_array_get_idx(names, 0)) : NULL;
    if (name && strcmp(name, "DFlashDraftModel") != 0)
        dn_refuse(blueprint, "architectures",
                  "architectures has %.60s, but of its kind only DFlashDraftModel is supported",
                  name);
    const json_object *own = dn_field_object(config, "dflash_config");
    if (own)
        dn_refuse_draft_features(blueprint, own,
                                 "target_layer_ids, mask_token_id, block_size, num_target_layers, "
                                 "use_aux_hidden_state, causal");
    if (!dn_field_bool(config, "is_neox_style", true))
        dn_refuse(blueprint, "is_neox_style", "is_neox_style must be true");
    return dn_read_draft_layout(blueprint, "dflash",
                                "aux_hidden_state_layer_ids, mask_token_id, block_size, "
                                "max_anchors, sliding_window_non_causal");
}

/* Settings may lie in dflash_config or beside it. */
static const json_object *holder_of(const json_object *config, const char *key)
{
    const json_object *own = dn_json_get(config, "dflash_config");
    return dn_json_get(own, key) ? own : config;
}

static int64_t read_setting(dn_blueprint *blueprint, const char *key, int64_t least, int64_t most)
{
    dn_fields *config = &blueprint->config;
    const json_object *whole = config->object;
    config->object = holder_of(whole, key);
    dn_field_require(config, key);
    int64_t value = dn_field_integer(config, key, least, least, most);
    config->object = whole;
    return value;
}

/* Without a list, there is one for each of the draft's layers. */
static void read_taps(dn_blueprint *blueprint)
{
    const json_object *config = blueprint->config.object;
    dn_features *features = &blueprint->model.features;
    size_t L = blueprint->target->layer_count, count = blueprint->model.layer_count;
    if (dn_json_get(holder_of(config, "num_target_layers"), "num_target_layers"))
        dn_check_draft_fit(blueprint, "num_target_layers",
                           (size_t)read_setting(blueprint, "num_target_layers", 1, DN_MAX_LAYERS),
                           L);
    json_object *inputs = dn_json_get(config, "aux_hidden_state_layer_ids");
    json_object *outputs = dn_json_get(holder_of(config, "target_layer_ids"), "target_layer_ids");
    if (inputs || outputs) {
        dn_read_taps(blueprint, inputs ? "aux_hidden_state_layer_ids" : "target_layer_ids",
                     inputs ? inputs : outputs, !inputs);
    } else if (count > DN_MAX_TAPS || (count > 1 && L < 4)) {
        dn_fields_fail(&blueprint->config, "target_layer_ids",
                       "a draft of %zu layers for a target of %zu needs target_layer_ids", count,
                       L);
    } else {
        features->tap_count = count;
        for (size_t i = 0; i < count; i++)
            features->tap_layers[i] =
                1 + (count == 1 ? L / 2
                                : (size_t)rint(1 + (double)(i * (L - 4)) / (double)(count - 1)));
    }
}

/* Layers with a window are causal, and the others see the whole block. */
static void check_causality(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    static const char *const keys[] = {"causal", "is_causal"};
    size_t layers = dn_drawing(blueprint) ? blueprint->model.layer_count : 0;
    for (size_t layer = 0; layer < layers; layer++) {
        bool windowed = blueprint->windowed[layer];
        for (size_t i = 0; i < DN_COUNT(keys); i++) {
            json_object *causal = dn_json_get(holder_of(config->object, keys[i]), keys[i]);
            if (causal && (bool)json_object_get_boolean(causal) != windowed)
                dn_refuse(blueprint, keys[i], "%s must not be %.20s in a draft with %s layers",
                          keys[i], dn_json_shown(causal), windowed ? "sliding" : "full");
        }
        if (windowed && dn_field_bool(config, "sliding_window_non_causal", false))
            dn_refuse(blueprint, "sliding_window_non_causal",
                      "sliding_window_non_causal is not supported");
    }
}

static void add_layers(dn_blueprint *blueprint)
{
    dn_fields *config = &blueprint->config;
    dn_field_require(config, "num_hidden_layers");
    dn_read_sizes(blueprint, (dn_family_defaults){0},
                  (size_t)dn_field_integer(config, "num_hidden_layers", 1, 1, DN_MAX_DRAFT_LAYERS));
    dn_check_draft_fit(blueprint, "vocab_size", blueprint->model.vocab, blueprint->target->vocab);
    dn_check_draft_fit(blueprint, "hidden_size", blueprint->model.width, blueprint->target->width);
    dn_read_windows(blueprint, dn_read_count(blueprint, "sliding_window", 0), SIZE_MAX, 1);
    bool bias = dn_field_bool(config, "attention_bias", false);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        snprintf(blueprint->prefix, sizeof blueprint->prefix, "layers.%zu.", i);
        dn_attention_block *attention = dn_add_attention(blueprint, bias, bias);
        dn_bind_head_norms(blueprint, attention);
        attention->sight = attention->window ? DN_SEES_EARLIER : DN_SEES_AHEAD;
        dn_add_mlp(blueprint, false);
    }
    blueprint->prefix[0] = '\0';
}

static void bind_features(dn_blueprint *blueprint)
{
    dn_features *features = &blueprint->model.features;
    size_t D = blueprint->model.width;
    read_taps(blueprint);
    features->tap_width = D;
    features->block_size = (size_t)read_setting(blueprint, "block_size", 2, MOST_BLOCK_SIZE);
    features->mask_token =
        (int32_t)read_setting(blueprint, "mask_token_id", 0, (int64_t)blueprint->target->vocab - 1);
    features->mix = dn_bind_linear(blueprint, "fc", DN_UNCUT(DN_WEIGHT_JOIN), D,
                                   features->tap_count * D, false);
    features->context_norm = dn_bind_norm(blueprint, "hidden_norm.weight", D);
}

dunlin_status dn_blueprint_draw_dflash(dn_blueprint *blueprint, const dn_config *config,
                                       const dn_tensors *tensors, const dn_model *target,
                                       dunlin_error *error)
{
    dn_begin_draft(blueprint, "dflash", config, tensors, target, error);
    blueprint->config.object = check_layout(blueprint);
    add_layers(blueprint);
    blueprint->config.object = config->json;
    check_causality(blueprint);
    bind_features(blueprint);
    bool has_head = dn_is_stored(blueprint, "lm_head.weight") ||
                    dn_read_size(blueprint, "draft_vocab_size", target->vocab) != target->vocab;
    dn_bind_draft_ends(blueprint, has_head);
    blueprint->model.embedding_scale = target->embedding_scale;
    blueprint->model.logit_cap = target->logit_cap;
    return dn_end_draft(blueprint);
}
