#include "api/check/patterns.h"

#include <math.h>

/* A miniature takes only the role and the form from a pattern's weight, so one serves for many. */
enum {
    NORM = 1,
    BIAS,
    EMBEDDING,
    TABLE,
    HEAD,
    ROUTER,
    LATENT_UP,
    JOIN,
    QKV,
    OUTPUT,
    UP,
    DOWN,
    BOUNDED,
    WEIGHTS
};
enum { EXPERTS = DN_MINIATURE_EXPERTS, HEADS = DN_MINIATURE_LATENT_HEADS, ROTATED = 64 };
enum { HALVES, PAIRS, NO_ROPE };

static const dn_bounds SOME_BOUNDS;
static const dn_weight ROLES[WEIGHTS] = {
    [NORM] = {.role = DN_WEIGHT_NORM, .name = "a norm", .part = DN_PART_ATTENTION},
    [BIAS] = {.role = DN_WEIGHT_BIAS, .name = "a bias", .part = DN_PART_ATTENTION},
    [EMBEDDING] = {.role = DN_WEIGHT_EMBEDDING, .name = "the embedding"},
    [TABLE] = {.role = DN_WEIGHT_EMBEDDING, .name = "a layer's embedding"},
    [HEAD] = {.role = DN_WEIGHT_HEAD, .name = "the head", .part = DN_PART_HEAD},
    [ROUTER] = {.role = DN_WEIGHT_ROUTER, .name = "a router", .part = DN_PART_MLP},
    [LATENT_UP] = {.role = DN_WEIGHT_LATENT_UP, .name = "kv_b_proj", .part = DN_PART_ATTENTION},
    [JOIN] = {.role = DN_WEIGHT_JOIN, .name = "a draft's join", .part = DN_PART_MLP},
    [QKV] = {.role = DN_WEIGHT_INTO_ATTENTION, .name = "qkv_proj", .part = DN_PART_ATTENTION},
    [OUTPUT] = {.role = DN_WEIGHT_OUTPUT, .name = "o_proj", .part = DN_PART_ATTENTION},
    [UP] = {.role = DN_WEIGHT_GATE_UP, .name = "gate_up_proj", .part = DN_PART_MLP},
    [DOWN] = {.role = DN_WEIGHT_DOWN, .name = "down_proj", .part = DN_PART_MLP},
    [BOUNDED] = {.role = DN_WEIGHT_GATE_UP,
                 .name = "a clamped matrix",
                 .part = DN_PART_MLP,
                 .bounds = &SOME_BOUNDS},
};

static const dn_norm RMS = {NORM, 1e-5F}, LAYER_NORM = {NORM, 1e-5F, BIAS};
static const dn_mlp MLP = {{UP}, {UP}, {DOWN}}, BIASED_MLP = {{UP, BIAS}, {UP, BIAS}, {DOWN, BIAS}};
static const float SOME_SCALE = 1;

typedef struct {
    size_t width;
    dn_weight weights[WEIGHTS];
    dn_weight_form forms[WEIGHTS];
    dn_weight_source sources[WEIGHTS];
    dn_mlp experts_E[EXPERTS];
    dn_weight_id latent_up_N[HEADS];
    dn_layer layers[3], draft_layers[2];
    dn_model models[DN_MODELS];
    float frequencies[ROTATED / 2];
    uint8_t axes[ROTATED / 2];
    int32_t token_V[1];
} parts;

static bool is_latent(dn_pattern_family family)
{
    return family >= DN_LIKE_DEEPSEEK && family <= DN_LIKE_GLM5;
}

static dn_model_block latent_attention_of(dn_pattern_family family, size_t layer, parts *own)
{
    dn_latent_block latent = {HEADS, 512, 96, 128, 128, PAIRS};
    latent.expanded = family == DN_LIKE_EXPANDED_DEEPSEEK;
    latent.query_down = latent.query = latent.latent = (dn_linear){QKV};
    latent.output.matrix = OUTPUT;
    latent.query_norm = latent.latent_norm = RMS;
    latent.key_up_N = latent.value_up_N = own->latent_up_N;
    latent.key_scale = &SOME_SCALE;
    if (family == DN_LIKE_GLM5 && layer == 0)
        latent.indexer =
            (dn_indexer){2048, false, 32, 128, HALVES, {QKV}, {QKV}, {QKV}, LAYER_NORM};
    else if (family == DN_LIKE_GLM5)
        latent.indexer = (dn_indexer){2048, true, 32, 128};
    return (dn_model_block){DN_LATENT_BLOCK, .latent = latent};
}

static dn_model_block delta_net(void)
{
    dn_delta_block delta = {2, 4, 128, 128, 4, .output = {OUTPUT}, .norm = RMS};
    delta.query = delta.key = delta.value = delta.gate = delta.strength = (dn_linear){QKV};
    delta.decay = (dn_linear){QKV, BIAS};
    delta.query_taps = delta.key_taps = delta.value_taps = delta.log_rate_N = BIAS;
    return (dn_model_block){DN_DELTA_BLOCK, .delta = delta};
}

static void make_like_gemma4(dn_attention_block *heads, size_t layer)
{
    bool is_full = layer == 1;
    heads->heads = 2;
    heads->kv_heads = 1;
    heads->head_dim = is_full ? 512 : 256;
    heads->window = is_full ? 0 : 100;
    heads->rope = is_full ? PAIRS : HALVES;
    heads->query_norm = heads->key_norm = heads->value_norm = RMS;
    if (layer < 2)
        return;
    heads->borrows_cache = true;
    heads->key = heads->value = (dn_linear){0};
    heads->key_norm = heads->value_norm = (dn_norm){0};
}

static void make_like_llama4(dn_attention_block *heads, size_t layer)
{
    heads->heads = 6;
    heads->chunked = heads->norms_span_heads = layer == 0;
    heads->rope = layer == 0 ? PAIRS : NO_ROPE;
    if (layer == 0) {
        heads->window = 100;
        heads->query_norm = heads->key_norm = RMS;
    } else {
        heads->growth = (dn_query_growth){0.1F, 1, 8192};
    }
}

static dn_model_block attention_of(dn_pattern_family family, size_t layer, parts *own)
{
    if (is_latent(family))
        return latent_attention_of(family, layer, own);
    if (family == DN_LIKE_QWEN3_5 && layer == 0)
        return delta_net();
    dn_attention_block heads = {.heads = 8, .kv_heads = 2, .head_dim = 128};
    dn_weight_id bias = family == DN_LIKE_GPT_OSS ? BIAS : 0;
    heads.query = heads.key = heads.value = (dn_linear){QKV, bias};
    heads.output = (dn_linear){OUTPUT, bias};
    heads.key_scale_K = heads.value_scale_K = &SOME_SCALE;
    if (family == DN_LIKE_QWEN) {
        heads.heads = 4;
        heads.query_norm = heads.key_norm = RMS;
    } else if (family == DN_LIKE_GPT_OSS) {
        heads.head_dim = 64;
        heads.window = layer == 0 ? 100 : 0;
        heads.sinks_N = BIAS;
    } else if (family == DN_LIKE_QWEN3_5) {
        heads.heads = 4;
        heads.head_dim = 256;
        heads.query_norm = heads.key_norm = RMS;
        heads.gate = heads.query;
    } else if (family == DN_LIKE_GEMMA4) {
        make_like_gemma4(&heads, layer);
    } else {
        make_like_llama4(&heads, layer);
    }
    return (dn_model_block){DN_ATTENTION_BLOCK, .attention = heads};
}

static dn_model_block feed_forward_of(dn_pattern_family family, size_t layer, parts *own)
{
    dn_experts_block experts = {.routing = {EXPERTS, 2, 1, 1, 1, .normalize = true, .scale = 1},
                                .router = {ROUTER},
                                .experts_E = own->experts_E};
    if (family == DN_LIKE_GPT_OSS) {
        experts.activation.kind = DN_CLAMPED_SWIGLU;
        experts.router.bias = BIAS;
    } else if (layer == 0 || (family == DN_LIKE_GEMMA4 && layer == 1)) {
        return (dn_model_block){DN_MLP_BLOCK, .mlp.weights = MLP};
    } else if (family == DN_LIKE_QWEN3_5) {
        experts.shared = MLP;
        experts.shared_gate.matrix = ROUTER;
    } else if (family == DN_LIKE_GEMMA4) {
        experts.activation.kind = DN_GELU_TANH;
        experts.router_norm = RMS;
        experts.scale_E = BIAS;
    } else if (family == DN_LIKE_LLAMA4) {
        experts.routing = (dn_routing){EXPERTS, 1, 1, 1, 1, .sigmoid = true, .scale = 1};
        experts.scales_input = true;
        experts.shared = MLP;
    } else if (is_latent(family)) {
        experts.routing = (dn_routing){EXPERTS, 4, 4, 2, 2, true, true, 2.5F};
        experts.correction_E = BIAS;
        experts.shared = MLP;
    }
    return (dn_model_block){DN_EXPERTS_BLOCK, .experts = experts};
}

static void add_block(dn_layer *layer, dn_model_block block, dn_branch branch)
{
    block.branch = branch;
    layer->blocks[layer->block_count++] = block;
}

static void draw_layer(dn_pattern_family family, size_t index, parts *own)
{
    dn_layer *layer = &own->layers[index];
    dn_model_block norm = {DN_NORM_BLOCK, .norm = RMS};
    dn_model_block feed_forward = feed_forward_of(family, index, own);
    bool is_gemma = family == DN_LIKE_GEMMA4;
    dn_branch plain = {0},
              branch = {is_gemma ? RMS : plain.norm, .scale = family == DN_LIKE_LLAMA4};
    add_block(layer, norm, plain);
    add_block(layer, attention_of(family, index, own), branch);
    add_block(layer, norm, plain);
    if (is_gemma && feed_forward.kind == DN_EXPERTS_BLOCK) {
        add_block(layer, feed_forward_of(family, 0, own), (dn_branch){RMS, .is_held = true});
        add_block(layer, norm, plain);
        branch.sum_norm = RMS;
    }
    add_block(layer, feed_forward, branch);
    if (!is_gemma)
        return;
    dn_token_input_block input = {TABLE, 1, {UP}, {UP}, {DOWN}, RMS, {DN_GELU_TANH}};
    add_block(layer, (dn_model_block){DN_TOKEN_INPUT_BLOCK, .token_input = input},
              (dn_branch){RMS});
    add_block(layer, (dn_model_block){DN_SCALE_BLOCK, .scale = BIAS}, plain);
}

static void draw_target(dn_pattern_family family, parts *own)
{
    for (size_t e = 0; e < EXPERTS; e++)
        own->experts_E[e] = family == DN_LIKE_GPT_OSS ? BIASED_MLP : MLP;
    for (size_t n = 0; n < HEADS; n++)
        own->latent_up_N[n] = LATENT_UP;
    bool is_gemma = family == DN_LIKE_GEMMA4;
    size_t layers = is_gemma ? 3 : 2;
    for (size_t i = 0; i < layers; i++)
        draw_layer(family, i, own);
    for (size_t i = 0; i < ROTATED / 2; i++)
        own->frequencies[i] = powf(1e4F, -2 * (float)i / ROTATED);
    own->models[DN_TARGET] = (dn_model){
        .width = own->width,
        .weights = own->weights,
        .weight_count = WEIGHTS,
        .layers = own->layers,
        .layer_count = layers,
        .ropes = {[HALVES] = {"default", ROTATED, false, 1.1F, own->frequencies},
                  [PAIRS] = {"default", ROTATED, true, 1.1F, own->frequencies},
                  [NO_ROPE] = {"none", .amplitude = 1}},
        .rope_count = DN_MAX_ROPES,
        .embedding_scale = is_gemma,
        .logit_cap = is_gemma,
        .embedding = EMBEDDING,
        .head = HEAD,
        .final_norm = RMS,
    };
}

static void give_axes(parts *own)
{
    for (size_t i = 0; i < ROTATED / 2; i++)
        own->axes[i] = (uint8_t)(i % DN_ROPE_AXES);
    for (size_t i = 0; i < DN_MAX_ROPES; i++)
        own->models[DN_TARGET].ropes[i].axes = own->axes;
}

static void draw_encoder_layer(dn_pattern_family family, size_t index, dn_layer *layer)
{
    bool is_gemma = family == DN_LIKE_GEMMA4_TOWER, is_qwen = family == DN_LIKE_QWEN_TOWER;
    dn_linear bounded = {BOUNDED};
    dn_attention_block heads = {4, 4, 32, .sight = DN_SEES_AHEAD, .rope = NO_ROPE};
    dn_mlp_block mlp = {{DN_GELU}, {.up = BIASED_MLP.up, .down = BIASED_MLP.down}};
    heads.query = heads.key = heads.value = is_gemma ? bounded : (dn_linear){QKV, BIAS};
    heads.output = is_gemma ? bounded : (dn_linear){OUTPUT, BIAS};
    if (is_gemma || is_qwen) {
        heads.head_dim = is_gemma ? 64 : 72;
        heads.rope = HALVES;
        mlp.activation.kind = DN_GELU_TANH;
    }
    if (is_qwen && index == 0)
        heads.sight = DN_SEES_OWN_SPAN;
    if (is_gemma) {
        heads.query_norm = heads.key_norm = heads.value_norm = RMS;
        mlp.weights = (dn_mlp){bounded, bounded, bounded};
    }
    dn_model_block norm = {DN_NORM_BLOCK, .norm = is_gemma ? RMS : LAYER_NORM};
    dn_branch branch = {is_gemma ? RMS : (dn_norm){0}};
    *layer = (dn_layer){{norm,
                         {DN_ATTENTION_BLOCK, .attention = heads, .branch = branch},
                         norm,
                         {DN_MLP_BLOCK, .mlp = mlp, .branch = branch}},
                        4};
}

static dn_encoding encoding_of(dn_pattern_family family)
{
    if (family == DN_LIKE_BERT)
        return (dn_encoding){true, .lookups = {TABLE, EMBEDDING}, 2, .norms_replace_stream = true};
    if (family == DN_LIKE_GEMMA4_TOWER) {
        dn_merger average = {2, .averages = true, BIAS, BIAS, RMS, .down = {JOIN}};
        return (dn_encoding){true, {JOIN}, {TABLE, EMBEDDING}, 2, .mergers = {average}, 1, 9};
    }
    dn_merger last = {2, LAYER_NORM, .up = {UP, BIAS}, {DN_GELU}, {DOWN, BIAS}}, early = last;
    early.layer = 1;
    early.norm = early.row_norm;
    early.row_norm = (dn_norm){0};
    return (dn_encoding){
        true, {JOIN, BIAS}, {TABLE, TABLE, TABLE, TABLE}, 4, .mergers = {last, early}, 2, 4};
}

static void make_encoder(dn_pattern_family family, parts *own)
{
    dn_model *model = &own->models[DN_TARGET];
    for (size_t i = 0; i < model->layer_count; i++)
        draw_encoder_layer(family, i, &own->layers[i]);
    model->encoding = encoding_of(family);
    model->head = 0;
    model->final_norm = LAYER_NORM;
    if (family == DN_LIKE_BERT)
        return;
    model->embedding = 0;
    model->final_norm = (dn_norm){0};
    give_axes(own);
}

/* The later families are changes to an earlier one. */
static void draw_family(dn_pattern_family family, parts *own)
{
    dn_model *model = &own->models[DN_TARGET];
    dn_pattern_family base = family == DN_LIKE_GEMMA4_VL ? DN_LIKE_GEMMA4 : DN_LIKE_QWEN;
    draw_target(family <= DN_LIKE_LLAMA4 ? family : base, own);
    if (family >= DN_LIKE_BERT) {
        make_encoder(family, own);
    } else if (family == DN_LIKE_QWEN_EMBEDDING) {
        model->head = 0;
    } else if (family == DN_LIKE_GEMMA4_VL) {
        model->embedded_token = 7;
        own->layers[0].blocks[1].attention.sight = DN_SEES_AHEAD;
        own->layers[2].blocks[1].attention.sight = DN_SEES_AHEAD;
    } else if (family == DN_LIKE_QWEN_VL) {
        model->addend_count = 3;
        add_block(&own->layers[0], (dn_model_block){DN_ADDEND_BLOCK, .addend = 1}, (dn_branch){0});
        give_axes(own);
    }
}

static void draw_draft(dn_pattern_draft kind, parts *own)
{
    dn_model *draft = &own->models[DN_DRAFT];
    const dn_model_block *blocks = own->layers[kind == DN_LIKE_MTP].blocks;
    dn_model_block join = {DN_JOIN_BLOCK, .join = {RMS, RMS}};
    *draft = own->models[DN_TARGET];
    draft->layers = own->draft_layers;
    draft->layer_count = 1;
    draft->borrows_embedding = true;
    draft->addend_count = 0;
    draft->embedding = 0;
    if (kind == DN_LIKE_EAGLE3) {
        own->draft_layers[0] = (dn_layer){{join, blocks[1], blocks[2], blocks[3]}, 4};
        draft->features = (dn_features){.tap_count = 3, .mix = {JOIN}};
        draft->token_V = own->token_V;
        return;
    }
    draft->borrows_head = true;
    draft->head = 0;
    if (kind == DN_LIKE_DFLASH) {
        own->draft_layers[0] = own->layers[0];
        own->draft_layers[0].blocks[1].attention.sight = DN_SEES_AHEAD;
        own->draft_layers[1] = own->draft_layers[0];
        own->draft_layers[1].blocks[3].mlp.weights = BIASED_MLP; /* or it would count as the same */
        draft->layer_count = 2;
        draft->features = (dn_features){2, .mix = {JOIN}, .block_size = 16, .context_norm = RMS};
        return;
    }
    join.join.projection.matrix = JOIN;
    own->draft_layers[0] = (dn_layer){{join, blocks[0], blocks[1], blocks[2], blocks[3]}, 5};
    draft->features = (dn_features){
        1, {own->models[DN_TARGET].layer_count}, .all_taps_norm = RMS, .feeds_back_normed = true};
}

static void describe_weights(const dn_weight_form *matrices, parts *own)
{
    static const dn_weight_form vector = {.type = DN_F32, .format = "f32"};
    static const dn_weight_form floats = {.type = DN_BF16, .format = "bf16"};
    for (size_t id = 1; id < WEIGHTS; id++) {
        dn_weight *weight = &own->weights[id];
        *weight = ROLES[id];
        dn_weight_form form = dn_is_vector(weight)             ? vector
                              : id < QKV && matrices->is_coded ? floats
                                                               : *matrices;
        weight->rows.count = weight->columns.count = form.rows = form.columns = own->width;
        own->forms[id] = form;
        own->sources[id].form = &own->forms[id];
        weight->source = &own->sources[id];
    }
}

dunlin_status dn_pattern_prepare(const dn_model_pattern *pattern, dn_trial *trial,
                                 dunlin_error *error)
{
    parts own = {.width = pattern->width ? pattern->width : DN_MINIATURE_WIDTH};
    draw_family(pattern->family, &own);
    if (pattern->draft)
        draw_draft(pattern->draft, &own);
    dn_executor_setup setup = {.adapters = {pattern->adapter_rank > 0, pattern->adapter_rank}};
    for (size_t which = 0; which < DN_MODELS && own.models[which].layers; which++)
        setup.models[which] = (dn_model_setup){&own.models[which], .dtype = pattern->dtype,
                                               .kv_type = pattern->kv_type};
    describe_weights(pattern->form, &own);
    return dn_trial_prepare(trial, &setup, pattern->length, error);
}
