#include "api/check/miniature.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_KV_HEADS = 2,
    MOST_CHOSEN = 4,
    MOST_CLUSTERS = 4,
    MOST_INDEX_HEADS = 64,
    DRAFT_VOCAB = 160
};

static const float CACHE_SCALES[MOST_KV_HEADS + 1] = {0.5F, 0.03F, 0.2F};
static const float CLAMP = 1.5F;

typedef struct {
    const dn_model_setup *pattern;
    dn_miniature *out;
    size_t length;
    bool may_choose;
    size_t first_sparse_layer;
    /* Makes no weights, and only sums up what they would be. */
    bool is_rehearsal;
    uint64_t digest;
    dunlin_status status;
    dunlin_error *error;
} builder;

/* Where a matrix stands in its block. */
typedef struct {
    size_t rows, columns;
    dn_shard_axis axis;
    float mean, spread; /* a spread of 0: as its role has them */
} shape;

static shape by_rows(size_t rows, size_t columns)
{
    return (shape){rows, columns, DN_SHARD_ROWS};
}

static shape by_columns(size_t rows, size_t columns)
{
    return (shape){rows, columns, DN_SHARD_COLUMNS};
}

static shape uncut(size_t rows, size_t columns)
{
    return (shape){rows, columns, DN_SHARD_NOTHING};
}

static void note(builder *b, size_t trait)
{
    b->digest = dn_mix(b->digest ^ trait);
}

static void note_form(builder *b, const dn_weight_form *form)
{
    const dn_coding *coding = &form->coding;
    const size_t traits[] = {form->is_coded,      form->type,          coding->codes,
                             coding->scales,      coding->group,       coding->has_zeros,
                             coding->centre,      form->rounding.type, form->rounding.group,
                             form->order != NULL, form->rotated,       coding->has_multiples};
    for (size_t i = 0; i < DN_COUNT(traits); i++)
        note(b, traits[i]);
}

/* The embedding and each block then add about as much to the stream, so none hides another's fault.
 * Logits spread by about 1. */
static dn_weight_recipe recipe_for(const builder *b, dn_weight_id like, shape size)
{
    const dn_model *pattern = b->pattern->model;
    const dn_weight *weight = &pattern->weights[like];
    dn_weight_recipe recipe = {size.rows, size.columns, .spread = 1 / sqrtf((float)size.columns)};
    if (dn_is_vector(weight))
        recipe.spread = 0.15F;
    if (weight->role == DN_WEIGHT_NORM)
        recipe.mean = 1;
    if (weight->role == DN_WEIGHT_DOWN)
        recipe.spread /= 2;
    if (like == pattern->embedding && like != pattern->head)
        recipe.spread = 0.4F;
    if (size.spread != 0) {
        recipe.mean = size.mean;
        recipe.spread = size.spread;
    }
    recipe.seed = dn_mix(b->out->model.weight_count + (b->out->spec.target ? UINT32_MAX : 0));
    return recipe;
}

static dn_weight_id make_weight(builder *b, dn_weight_id like, const dn_weight_form *form,
                                shape size)
{
    dn_miniature *out = b->out;
    dn_weight_recipe recipe = recipe_for(b, like, size);
    recipe.like = form;
    size_t id = out->model.weight_count++;
    b->status = dn_random_weight_make(&out->made[id], recipe, b->error);
    out->values[id] = out->made[id].values_RC;
    out->weights[id] = b->pattern->model->weights[like];
    out->weights[id].rows = (dn_range){0, size.rows};
    out->weights[id].columns = (dn_range){0, size.columns};
    out->weights[id].axis = size.axis;
    out->weights[id].source = &out->made[id].source;
    return (dn_weight_id)id;
}

/* Replaces the id of a pattern's weight by that of a new one in the same form. */
static void shrink(builder *b, dn_weight_id *id, shape size)
{
    note(b, *id ? size.rows * size.columns : 0);
    if (!*id || b->status != DUNLIN_OK)
        return;
    const dn_weight *like = &b->pattern->model->weights[*id];
    dn_weight_part part;
    b->status = dn_weight_open(like->source, like->rows, like->columns, &b->pattern->conversion,
                               &part, b->error);
    if (b->status == DUNLIN_OK && b->is_rehearsal)
        note_form(b, &part.form);
    else if (b->status == DUNLIN_OK)
        *id = make_weight(b, *id, &part.form, size);
    dn_weight_close(&part);
}

static void shrink_linear(builder *b, dn_linear *linear, shape size)
{
    shrink(b, &linear->matrix, size);
    shrink(b, &linear->bias, (shape){size.rows, 1, size.axis});
}

static void shrink_norm(builder *b, dn_norm *norm, size_t count)
{
    shrink(b, &norm->weight, uncut(count, 1));
}

/* For a weight whose meaning needs other values than its role's. */
static void shrink_about(builder *b, dn_weight_id *id, shape size, float mean, float spread)
{
    size.mean = mean;
    size.spread = spread;
    shrink(b, id, size);
}

/* Sharper attention would magnify rounding, and flatter would hide a wrong key. */
static float scale_for(const builder *b, size_t rope, size_t head_dim)
{
    float amplitude = b->out->model.ropes[rope].amplitude;
    return 1 / (sqrtf((float)head_dim) * amplitude * amplitude);
}

/* The latest layer before `layer` whose cache the block can read. Since layers are picked in their
 * order, one like its lender is there. */
static size_t find_lender(const builder *b, const dn_attention_block *block, size_t layer)
{
    while (layer-- > 0) {
        const dn_model_block *other = dn_cached_block(&b->out->layers[layer]);
        const dn_attention_block *heads =
            other && other->kind == DN_ATTENTION_BLOCK ? &other->attention : NULL;
        if (heads && !heads->borrows_cache && heads->window == block->window &&
            heads->head_dim == block->head_dim && heads->kv_heads == block->kv_heads)
            return layer;
    }
    return 0;
}

static void shrink_attention(builder *b, dn_attention_block *block, size_t inputs, size_t layer)
{
    size_t K = dn_min(block->kv_heads, MOST_KV_HEADS), N = block->heads / block->kv_heads * K;
    size_t H = block->head_dim;
    block->heads = N;
    block->kv_heads = K;
    block->scale = scale_for(b, block->rope, H);
    block->window = dn_min(block->window, b->length / 3);
    block->key_scale_K = block->key_scale_K ? CACHE_SCALES : NULL;
    block->value_scale_K = block->value_scale_K ? CACHE_SCALES + 1 : NULL;
    if (block->growth.rate != 0)
        block->growth = (dn_query_growth){0.3F, block->growth.lead, (uint32_t)b->length / 4};
    if (block->borrows_cache)
        block->cache_layer = find_lender(b, block, layer);
    note(b, block->window);
    note(b, block->chunked);
    note(b, block->rope);
    shrink_linear(b, &block->query, by_rows(N * H, inputs));
    shrink_linear(b, &block->key, by_rows(K * H, inputs));
    shrink_linear(b, &block->value, by_rows(K * H, inputs));
    shrink_linear(b, &block->output, by_columns(b->out->model.width, N * H));
    shrink_linear(b, &block->gate, by_rows(N * H, inputs));
    shrink_norm(b, &block->query_norm, block->norms_span_heads ? N * H : H);
    shrink_norm(b, &block->key_norm, block->norms_span_heads ? K * H : H);
    shrink_norm(b, &block->value_norm, H);
    shrink(b, &block->sinks_N, by_rows(N, 1));
}

static void shrink_delta(builder *b, dn_delta_block *block, size_t inputs)
{
    size_t K = dn_min(block->key_heads, MOST_KV_HEADS);
    size_t N = block->value_heads / block->key_heads * K;
    size_t keys = K * block->key_dim, values = N * block->value_dim;
    block->key_heads = K;
    block->value_heads = N;
    shrink_linear(b, &block->query, by_rows(keys, inputs));
    shrink_linear(b, &block->key, by_rows(keys, inputs));
    shrink_linear(b, &block->value, by_rows(values, inputs));
    shrink_linear(b, &block->gate, by_rows(values, inputs));
    shrink_linear(b, &block->decay, by_rows(N, inputs));
    shrink_linear(b, &block->strength, by_rows(N, inputs));
    shrink_linear(b, &block->output, by_columns(b->out->model.width, values));
    shrink_about(b, &block->query_taps, by_rows(keys * block->taps, 1), 0, 0.5F);
    shrink_about(b, &block->key_taps, by_rows(keys * block->taps, 1), 0, 0.5F);
    shrink_about(b, &block->value_taps, by_rows(values * block->taps, 1), 0, 0.5F);
    shrink_about(b, &block->log_rate_N, by_rows(N, 1), -2, 1);
    shrink_norm(b, &block->norm, block->value_dim);
}

/* It chooses most keys, so that one which rounding tips weighs little. */
static void shrink_indexer(builder *b, dn_indexer *indexer, size_t inputs, size_t query_rank)
{
    size_t N = indexer->heads = dn_min(indexer->heads, MOST_INDEX_HEADS), H = indexer->head_dim;
    indexer->chosen = dn_min(indexer->chosen, b->length * 2 / 3);
    shrink_linear(b, &indexer->query, uncut(N * H, query_rank));
    shrink_linear(b, &indexer->key, uncut(H, inputs));
    shrink_linear(b, &indexer->weights, uncut(N, inputs));
    shrink_norm(b, &indexer->key_norm, H);
    shrink(b, &indexer->key_norm.bias, uncut(H, 1));
}

static void shrink_latent(builder *b, dn_latent_block *block, size_t inputs, size_t layer)
{
    size_t N = block->heads = dn_min(block->heads, DN_MINIATURE_LATENT_HEADS);
    size_t query_rank = block->query_rank = dn_min(block->query_rank, DN_MINIATURE_WIDTH);
    size_t R = block->rank, plain = block->plain_dim;
    size_t turned = b->out->model.ropes[block->rope].dims;
    block->scale = scale_for(b, block->rope, plain + turned);
    block->key_scale = block->key_scale ? CACHE_SCALES : NULL;
    shrink_linear(b, &block->query_down, uncut(query_rank, inputs));
    shrink_norm(b, &block->query_norm, query_rank);
    shrink_linear(b, &block->query,
                  by_rows(N * (plain + turned), query_rank ? query_rank : inputs));
    shrink_linear(b, &block->latent, uncut(R + turned, inputs));
    shrink_norm(b, &block->latent_norm, R);
    if (layer < b->first_sparse_layer)
        block->indexer = (dn_indexer){0};
    shrink_indexer(b, &block->indexer, inputs, query_rank);
    shrink_linear(b, &block->output, by_columns(b->out->model.width, N * block->value_dim));
    dn_weight_id *key_up_N = b->out->latent_ups[layer][0],
                 *value_up_N = b->out->latent_ups[layer][1];
    block->key_up_N = memcpy(key_up_N, block->key_up_N, N * sizeof *key_up_N);
    block->value_up_N = memcpy(value_up_N, block->value_up_N, N * sizeof *value_up_N);
    for (size_t n = 0; n < N; n++) {
        shrink(b, &key_up_N[n], block->expanded ? uncut(plain, R) : uncut(R, plain));
        shrink(b, &value_up_N[n], uncut(block->value_dim, R));
    }
}

static void shrink_mlp(builder *b, dn_mlp *mlp, size_t most_width)
{
    size_t D = b->out->model.width;
    size_t F = dn_min(b->pattern->model->weights[mlp->up.matrix].rows.count, most_width);
    shrink_linear(b, &mlp->gate, by_rows(F, D));
    shrink_linear(b, &mlp->up, by_rows(F, D));
    shrink_linear(b, &mlp->down, by_columns(D, F));
}

static void shrink_token_input(builder *b, dn_token_input_block *block)
{
    size_t D = b->out->model.width;
    size_t F =
        dn_min(b->pattern->model->weights[block->gate.matrix].rows.count, DN_MINIATURE_WIDTH);
    block->table_scale = 2;
    shrink_about(b, &block->table, uncut(DN_MINIATURE_VOCAB, F), 0, 0.5F);
    shrink_linear(b, &block->projection, uncut(F, D));
    shrink_linear(b, &block->gate, uncut(F, D));
    shrink_linear(b, &block->down, uncut(D, F));
    shrink_norm(b, &block->norm, F);
}

static void shrink_branch(builder *b, dn_branch *branch)
{
    shape size = uncut(b->out->model.width, 1);
    branch->scale = branch->scale != 0 ? 0.7F : 0;
    shrink_about(b, &branch->norm.weight, size, 0.5F, 0.1F);
    shrink_about(b, &branch->sum_norm.weight, size, 0.5F, 0.1F);
}

static void shrink_routing(dn_routing *routing, bool chooses)
{
    routing->experts = dn_min(routing->experts, chooses ? DN_MINIATURE_EXPERTS : 2);
    routing->chosen = chooses ? dn_min(routing->chosen, MOST_CHOSEN) : routing->experts;
    if (!chooses)
        routing->clusters = routing->chosen_clusters = 1;
    if (routing->clusters > MOST_CLUSTERS || routing->experts % routing->clusters != 0) {
        routing->clusters = routing->experts % MOST_CLUSTERS == 0 ? MOST_CLUSTERS : 1;
        routing->chosen_clusters = dn_divide_up(routing->clusters, 2);
    }
    size_t eligible = routing->experts / routing->clusters * routing->chosen_clusters;
    routing->chosen = dn_min(routing->chosen, eligible);
}

static void shrink_experts(builder *b, dn_experts_block *block, size_t layer, bool chooses)
{
    size_t all = block->routing.experts;
    shrink_routing(&block->routing, chooses);
    size_t E = block->routing.experts;
    shrink_linear(b, &block->router, uncut(E, b->out->model.width));
    shrink(b, &block->correction_E, uncut(E, 1));
    shrink_about(b, &block->scale_E, uncut(E, 1), 1, 0.4F);
    shrink_norm(b, &block->router_norm, b->out->model.width);
    shrink_linear(b, &block->shared_gate, uncut(1, b->out->model.width));
    for (size_t e = 0; e < E; e++) {
        b->out->experts[layer][e] = block->experts_E[e * all / E];
        shrink_mlp(b, &b->out->experts[layer][e], DN_MINIATURE_WIDTH / 2);
    }
    shrink_mlp(b, &block->shared, DN_MINIATURE_WIDTH);
    block->experts_E = b->out->experts[layer];
    block->held = (dn_range){0, E};
    block->activation.limit = CLAMP;
    b->out->choosing = chooses ? block : NULL;
}

static void shrink_layer(builder *b, size_t from, size_t index, bool chooses)
{
    dn_layer *layer = &b->out->layers[index];
    *layer = b->pattern->model->layers[from];
    size_t D = b->out->model.width, inputs = D;
    for (size_t i = 0; i < layer->block_count; i++) {
        dn_model_block *block = &layer->blocks[i];
        note(b, block->kind);
        shrink_branch(b, &block->branch);
        switch (block->kind) {
        case DN_NORM_BLOCK:
            shrink_norm(b, &block->norm, inputs = D);
            break;
        case DN_JOIN_BLOCK:
            shrink_norm(b, &block->join.embedding_norm, D);
            shrink_norm(b, &block->join.state_norm, D);
            shrink_linear(b, &block->join.projection, uncut(D, inputs = 2 * D));
            break;
        case DN_ATTENTION_BLOCK:
            shrink_attention(b, &block->attention, inputs, index);
            break;
        case DN_LATENT_BLOCK:
            shrink_latent(b, &block->latent, inputs, index);
            break;
        case DN_MLP_BLOCK:
            shrink_mlp(b, &block->mlp.weights, DN_MINIATURE_WIDTH);
            block->mlp.activation.limit = CLAMP;
            break;
        case DN_DELTA_BLOCK:
            shrink_delta(b, &block->delta, inputs);
            break;
        case DN_TOKEN_INPUT_BLOCK:
            shrink_token_input(b, &block->token_input);
            break;
        case DN_ADDEND_BLOCK: /* UNBUILT */
        case DN_SCALE_BLOCK:
            shrink_about(b, &block->scale, uncut(1, 1), 0.7F, 0.1F);
            break;
        case DN_EXPERTS_BLOCK:
            shrink_experts(b, &block->experts, index, chooses);
            break;
        }
    }
}

static bool has_experts(const dn_layer *layer)
{
    for (size_t i = 0; i < layer->block_count; i++)
        if (layer->blocks[i].kind == DN_EXPERTS_BLOCK)
            return true;
    return false;
}

static bool needs_earlier_layer(const dn_layer *layer)
{
    const dn_model_block *block = dn_cached_block(layer);
    return block && (block->kind == DN_LATENT_BLOCK ? block->latent.indexer.reuses
                                                    : block->attention.borrows_cache);
}

/* The pattern's first distinct layers. One with experts goes last, where it may choose. */
static size_t pick_layers(builder *b, size_t *picked)
{
    const dn_model *pattern = b->pattern->model;
    uint64_t digests[DN_MINIATURE_LAYERS];
    size_t count = 0;
    b->is_rehearsal = true;
    for (size_t layer = 0; layer < pattern->layer_count && count < DN_MINIATURE_LAYERS; layer++) {
        b->digest = 0;
        shrink_layer(b, layer, 0, true);
        size_t same = 0;
        while (same < count && digests[same] != b->digest)
            same++;
        digests[same] = b->digest;
        if (same == count)
            picked[count++] = layer;
    }
    b->is_rehearsal = false;
    b->out->choosing = NULL;
    for (size_t i = 0; i + 1 < count; i++) {
        size_t layer = picked[i];
        const dn_layer *next = &pattern->layers[picked[i + 1]];
        if (has_experts(&pattern->layers[layer]) && !has_experts(next) &&
            !needs_earlier_layer(next)) {
            picked[i] = picked[i + 1];
            picked[i + 1] = layer;
        }
    }
    return count;
}

static void shrink_ends(builder *b)
{
    dn_model *model = &b->out->model;
    bool tied = model->embedding == model->head;
    if (model->token_V) {
        model->vocab = DRAFT_VOCAB;
        model->token_V = b->out->token_V;
        for (size_t row = 0; row < DRAFT_VOCAB; row++)
            model->token_V[row] = (int32_t)(row * DN_MINIATURE_VOCAB / DRAFT_VOCAB);
    }
    if (model->embedding_scale != 0)
        model->embedding_scale = tied ? 8 : 1.5F;
    if (model->logit_cap != 0)
        model->logit_cap = 2;
    model->own_vocab = (dn_range){0, model->vocab};
    shrink(b, &model->embedding, by_rows(DN_MINIATURE_VOCAB, model->width));
    if (tied)
        model->head = model->embedding;
    else
        shrink(b, &model->head, by_rows(model->vocab, model->width));
    shrink_norm(b, &model->final_norm, model->width);
}

static void shrink_features(builder *b, const dn_model *whole_target, const dn_model *target)
{
    dn_features *features = &b->out->model.features;
    size_t width = features->tap_width = target->width;
    for (size_t i = 0; i < features->tap_count; i++) {
        bool at_end = features->tap_layers[i] == whole_target->layer_count;
        features->tap_layers[i] = at_end ? target->layer_count : dn_min(i, target->layer_count - 1);
        shrink_norm(b, &features->tap_norms[i], width);
    }
    shrink_norm(b, &features->all_taps_norm, features->tap_count * width);
    shrink_norm(b, &features->context_norm, b->out->model.width);
    features->mask_token = 0;
    shrink_linear(b, &features->mix, uncut(b->out->model.width, features->tap_count * width));
}

static void copy_ropes(builder *b)
{
    for (size_t i = 0; i < b->out->model.rope_count && b->status == DUNLIN_OK; i++) {
        dn_rope *rope = &b->out->model.ropes[i];
        size_t count = (dn_rope_table(rope, SIZE_MAX) + 1) * (rope->dims / 2);
        float *copy = b->out->frequencies[i] = calloc(count + 1, sizeof *copy);
        if (!copy)
            b->status = dn_fail_memory(b->error);
        else if (count)
            rope->frequencies = memcpy(copy, rope->frequencies, count * sizeof *copy);
    }
}

/* Only the last indexer stays. A choice that rounding tips in an earlier one would change that
 * token's index key in the next, and so tip choices that are far from a tie. */
static size_t find_last_indexer(const builder *b, const size_t *picked, size_t count)
{
    for (size_t i = count; b->may_choose && i-- > 0;) {
        const dn_model_block *block = dn_cached_block(&b->pattern->model->layers[picked[i]]);
        if (block && block->kind == DN_LATENT_BLOCK && block->latent.indexer.chosen &&
            !block->latent.indexer.reuses)
            return i;
    }
    return count;
}

static void shrink_model(builder *b)
{
    dn_miniature *out = b->out;
    dn_model *model = &out->model;
    *model = *b->pattern->model;
    model->vocab = DN_MINIATURE_VOCAB;
    model->width = dn_min(model->width, DN_MINIATURE_WIDTH);
    model->max_positions = dn_round_up(b->length, DN_PAGE_TOKENS);
    model->weights = out->weights;
    model->weight_count = 1;
    model->layers = out->layers;
    copy_ropes(b);
    shrink_ends(b);

    size_t picked[DN_MINIATURE_LAYERS];
    model->layer_count = pick_layers(b, picked);
    model->own_layers = (dn_range){0, model->layer_count};
    b->first_sparse_layer = find_last_indexer(b, picked, model->layer_count);
    for (size_t i = 0; i < model->layer_count; i++)
        shrink_layer(b, picked[i], i, b->may_choose && i + 1 == model->layer_count);
}

static bool taps_the_end(const dn_model *draft, const dn_model *target)
{
    for (size_t i = 0; draft && i < draft->features.tap_count; i++)
        if (draft->features.tap_layers[i] == target->layer_count)
            return true;
    return false;
}

dunlin_status dn_miniatures_make(const dn_model_setup patterns[DN_MODELS], size_t length,
                                 dn_miniature *miniatures[DN_MODELS], dunlin_error *error)
{
    const dn_model *target = patterns[DN_TARGET].model;
    miniatures[DN_TARGET] = miniatures[DN_DRAFT] = NULL;
    for (size_t which = 0; which < DN_MODELS && patterns[which].model; which++) {
        dn_miniature *out = miniatures[which] = calloc(1, sizeof *out);
        if (!out)
            return dn_fail_memory(error);
        out->setup = patterns[which];
        out->setup.model = &out->model;
        out->setup.is_miniature = true;
        out->spec = (dn_spec_model){&out->model, out->values, out->setup.kv_type,
                                    which == DN_DRAFT ? &miniatures[DN_TARGET]->spec : NULL};
        builder b = {&patterns[which], out, length, .error = error};
        b.may_choose = out->setup.activation_quant != DN_ACTIVATIONS_CHECKPOINT &&
                       (which == DN_DRAFT || !taps_the_end(patterns[DN_DRAFT].model, target));
        shrink_model(&b);
        if (out->model.features.tap_count)
            shrink_features(&b, target, &miniatures[DN_TARGET]->model);
        DN_TRY(b.status);
    }
    return DUNLIN_OK;
}

void dn_miniature_free(dn_miniature *miniature)
{
    if (!miniature)
        return;
    for (size_t i = 0; i < DN_MAX_ROPES; i++)
        free(miniature->frequencies[i]);
    for (size_t id = 1; id < miniature->model.weight_count; id++)
        dn_random_weight_free(&miniature->made[id]);
    free(miniature);
}
