#include "api/check/shrink/shrink.h"
#include "model/shard.h"

#include <stdlib.h>

enum { DRAFT_VOCAB = 160, MOST_ADDENDS = 2 };

static bool has_experts(const dn_layer *layer)
{
    for (size_t i = 0; i < layer->block_count; i++)
        if (layer->blocks[i].kind == DN_EXPERTS_BLOCK)
            return true;
    return false;
}

/* The pattern's first distinct layers. One with experts goes last, where it may choose. */
static size_t pick_layers(dn_shrinking *b, size_t *picked)
{
    const dn_model *pattern = b->pattern->model;
    uint64_t digests[DN_MINIATURE_LAYERS];
    size_t count = 0;
    b->is_rehearsal = true;
    for (size_t layer = 0; layer < pattern->layer_count && count < DN_MINIATURE_LAYERS; layer++) {
        b->digest = 0;
        dn_shrink_layer(b, layer, 0, true);
        size_t same = 0;
        while (same < count && digests[same] != b->digest)
            same++;
        digests[same] = b->digest;
        if (same == count)
            picked[count++] = layer;
    }
    /* An encoder's second layer writes over the keys of its first. */
    if (pattern->encoding.is_encoder && count == 1)
        picked[count++] = 0;
    b->is_rehearsal = false;
    b->out->choosing = NULL;
    for (size_t i = 0; i + 1 < count; i++) {
        size_t layer = picked[i];
        const dn_layer *next = &pattern->layers[picked[i + 1]];
        if (has_experts(&pattern->layers[layer]) && !has_experts(next) &&
            dn_first_needed(pattern, picked[i + 1]) == picked[i + 1]) {
            picked[i] = picked[i + 1];
            picked[i + 1] = layer;
        }
    }
    return count;
}

static void shrink_ends(dn_shrinking *b)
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
    dn_shrink(b, &model->embedding, dn_by_rows(DN_MINIATURE_VOCAB, model->width));
    if (tied)
        model->head = model->embedding;
    else
        dn_shrink(b, &model->head, dn_by_rows(model->vocab, model->width));
    dn_shrink_norm(b, &model->final_norm, model->width);
}

static void shrink_features(dn_shrinking *b, const dn_model *whole_target, const dn_model *target)
{
    dn_features *features = &b->out->model.features;
    size_t width = features->tap_width = target->width;
    for (size_t i = 0; i < features->tap_count; i++) {
        bool at_end = features->tap_layers[i] == whole_target->layer_count;
        features->tap_layers[i] = at_end ? target->layer_count : dn_min(i, target->layer_count - 1);
        dn_shrink_norm(b, &features->tap_norms[i], width);
    }
    dn_shrink_norm(b, &features->all_taps_norm, features->tap_count * width);
    dn_shrink_norm(b, &features->context_norm, b->out->model.width);
    features->mask_token = 0;
    dn_shrink_linear(b, &features->mix, dn_uncut(b->out->model.width, features->tap_count * width));
}

static void copy_ropes(dn_shrinking *b)
{
    for (size_t i = 0; i < b->out->model.rope_count && b->status == DUNLIN_OK; i++) {
        dn_rope *rope = &b->out->model.ropes[i];
        size_t count = (dn_rope_table(rope, SIZE_MAX) + 1) * (rope->dims / 2);
        float *copy = b->out->frequencies[i] = calloc(2 * count + 1, sizeof *copy);
        if (!copy)
            b->status = dn_fail_memory(b->error);
        if (copy && count)
            rope->frequencies = memcpy(copy, rope->frequencies, count * sizeof *copy);
        if (copy && rope->axes)
            rope->axes = memcpy(copy + count, rope->axes, rope->dims / 2);
    }
}

/* Only the last indexer stays. A choice that rounding tips in an earlier one would change that
 * token's index key in the next, and so tip choices that are far from a tie. */
static size_t find_last_indexer(const dn_shrinking *b, const size_t *picked, size_t count)
{
    for (size_t i = count; b->may_choose && i-- > 0;) {
        const dn_model_block *block = dn_cached_block(&b->pattern->model->layers[picked[i]]);
        if (block && block->kind == DN_LATENT_BLOCK && block->latent.indexer.chosen &&
            !block->latent.indexer.reuses)
            return i;
    }
    return count;
}

static void shrink_model(dn_shrinking *b)
{
    dn_miniature *out = b->out;
    dn_model *model = &out->model;
    *model = *b->pattern->model;
    model->vocab = model->encoding.patches.matrix ? 0 : DN_MINIATURE_VOCAB;
    model->addend_count = dn_min(model->addend_count, MOST_ADDENDS);
    model->embedded_token %= DN_MINIATURE_VOCAB;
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
        dn_shrink_layer(b, picked[i], i, b->may_choose && i + 1 == model->layer_count);
    dn_shrink_encoding(b);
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
        out->setup.origin = (dn_weight_origin){0};
        out->setup.model = &out->model;
        out->setup.is_miniature = true;
        out->spec = (dn_spec_model){&out->model, out->values, out->setup.kv_type,
                                    which == DN_DRAFT ? &miniatures[DN_TARGET]->spec : NULL};
        dn_shrinking b = {&patterns[which], out, length, .error = error};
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
