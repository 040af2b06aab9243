#include "model/spec/operations.h"

#include <assert.h>
#include <math.h>

static dn_spec_cache lay_out_cache(const dn_model *model, const dn_layer *layer, size_t length,
                                   dn_arena *arena)
{
    size_t keys = 0, values = 0, index_keys = 0, channels = 0, state = 0;
    for (const dn_model_block *b = layer->blocks; b < layer->blocks + layer->block_count; b++) {
        if (b->kind == DN_ATTENTION_BLOCK)
            keys = values = b->attention.kv_heads * b->attention.head_dim;
        if (b->kind == DN_LATENT_BLOCK) {
            keys = b->latent.heads * (b->latent.plain_dim + model->ropes[b->latent.rope].dims);
            values = b->latent.heads * b->latent.value_dim;
            index_keys = b->latent.indexer.head_dim;
        }
        if (b->kind == DN_DELTA_BLOCK) {
            channels = dn_delta_channels(&b->delta);
            state = b->delta.value_heads * b->delta.value_dim * b->delta.key_dim;
        }
    }
    dn_spec_cache cache;
    cache.key_SKH = dn_arena_take(arena, length, keys * sizeof(float));
    cache.value_SKH = dn_arena_take(arena, length, values * sizeof(float));
    cache.index_key_SH = dn_arena_take(arena, length, index_keys * sizeof(float));
    cache.input_SC = dn_arena_take(arena, length, channels * sizeof(float));
    for (size_t i = 0; i < DN_COUNT(cache.states); i++)
        cache.states[i] = dn_arena_take(arena, state, sizeof(float));
    return cache;
}

static void lay_out(dn_spec_sequence *sequence, size_t length)
{
    const dn_model *model = sequence->spec->model;
    dn_arena *arena = &sequence->arena;
    size_t widest = dn_max(dn_max(length, model->vocab), 2 * model->width);
    for (size_t id = 0; id < model->weight_count; id++)
        widest =
            dn_max(widest, dn_max(model->weights[id].rows.count, model->weights[id].columns.count));
    sequence->scratch.row_floats = widest;
    sequence->scratch.next = dn_arena_take(arena, DN_SPEC_SCRATCH_ROWS * widest, sizeof(float));
    sequence->router_logit_E = dn_arena_take(arena, widest, sizeof(float));
    sequence->is_chosen_S = dn_arena_take(arena, length, sizeof(bool));
    sequence->stream_LD =
        dn_arena_take(arena, (model->layer_count + 1) * model->width, sizeof(float));
    sequence->caches = dn_arena_take(arena, model->layer_count, sizeof(dn_spec_cache));
    for (size_t i = 0; i < model->layer_count; i++) {
        dn_spec_cache cache = lay_out_cache(model, &model->layers[i], length, arena);
        if (sequence->caches)
            sequence->caches[i] = cache;
    }
}

dunlin_status dn_spec_start(dn_spec_sequence *sequence, const dn_spec_model *spec, size_t length,
                            dunlin_error *error)
{
    *sequence = (dn_spec_sequence){.spec = spec};
    lay_out(sequence, length);
    DN_TRY(dn_arena_commit(&sequence->arena, "the specification", error));
    lay_out(sequence, length);
    return DUNLIN_OK;
}

void dn_spec_free(dn_spec_sequence *sequence)
{
    dn_arena_free(&sequence->arena);
}

/* The stream comes in as the token's embedding. */
static void join(const dn_spec_model *spec, const dn_join_block *block, const float *state_D,
                 float *stream_D, float *pair)
{
    assert(state_D);
    size_t D = spec->model->width;
    dn_spec_norm(spec, block->embedding_norm, stream_D, pair, D);
    dn_spec_norm(spec, block->state_norm, state_D, pair + D, D);
    if (block->projection.matrix)
        dn_spec_linear(spec, block->projection, pair, stream_D);
    else
        memcpy(stream_D, block->norm_before_residual ? pair + D : state_D, D * sizeof *stream_D);
}

static void multiply(float *x, float factor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] *= factor;
}

static void add_output(const dn_spec_model *spec, const dn_branch *branch, float *y_D,
                       float *held_D, float *stream_D)
{
    size_t D = spec->model->width;
    dn_spec_norm(spec, branch->norm, y_D, y_D, D);
    if (branch->is_held) {
        memcpy(held_D, y_D, D * sizeof *held_D);
        return;
    }
    if (branch->sum_norm.weight) {
        dn_spec_add(y_D, 1, held_D, D);
        dn_spec_norm(spec, branch->sum_norm, y_D, y_D, D);
    }
    dn_spec_add(stream_D, branch->scale != 0 ? branch->scale : 1, y_D, D);
}

static const float *embedded_row(const dn_spec_sequence *sequence)
{
    return sequence->inputs.embedded_SD +
           sequence->position * dn_embedding_width(sequence->spec->model);
}

static void run_layer(dn_spec_sequence *sequence, size_t index, const float *state_D,
                      float *stream_D)
{
    const dn_spec_model *spec = sequence->spec;
    const dn_layer *layer = &spec->model->layers[index];
    dn_spec_cache cache = sequence->caches[index];
    dn_spec_scratch scratch = sequence->scratch;
    size_t D = spec->model->width;
    float *x = dn_spec_row(&scratch), *y_D = dn_spec_row(&scratch), *held_D = dn_spec_row(&scratch);
    for (const dn_model_block *b = layer->blocks; b < layer->blocks + layer->block_count; b++) {
        switch (b->kind) {
        case DN_NORM_BLOCK:
            dn_spec_norm(spec, b->norm, stream_D, x, D);
            if (spec->model->encoding.norms_replace_stream)
                memcpy(stream_D, x, D * sizeof *x);
            continue;
        case DN_JOIN_BLOCK:
            join(spec, &b->join, state_D, stream_D, x);
            continue;
        case DN_ATTENTION_BLOCK:
            if (b->attention.borrows_cache)
                cache = sequence->caches[b->attention.cache_layer];
            else
                dn_spec_cache_token(sequence, &b->attention, cache, x);
            dn_spec_attention(sequence, &b->attention, cache, x, y_D, scratch);
            break;
        case DN_LATENT_BLOCK:
            dn_spec_latent_attention(sequence, &b->latent, cache, x, y_D, scratch);
            break;
        case DN_MLP_BLOCK:
            dn_spec_mlp(spec, b->mlp.activation, &b->mlp.weights, x, y_D, scratch);
            break;
        case DN_DELTA_BLOCK:
            dn_spec_delta(sequence, &b->delta, cache, x, y_D, scratch);
            break;
        case DN_TOKEN_INPUT_BLOCK:
            dn_spec_token_input(sequence, &b->token_input, stream_D, y_D, scratch);
            break;
        case DN_ADDEND_BLOCK:
            if (sequence->token == DN_EMBEDDED_TOKEN)
                dn_spec_add(stream_D, 1, embedded_row(sequence) + b->addend * D, D);
            continue;
        case DN_SCALE_BLOCK:
            multiply(stream_D, *spec->values[b->scale], D);
            continue;
        case DN_EXPERTS_BLOCK:
            dn_spec_experts(sequence, &b->experts, stream_D, x, y_D, scratch);
            break;
        }
        add_output(spec, &b->branch, y_D, held_D, stream_D);
    }
}

static void embed(const dn_spec_sequence *sequence, int32_t token, float *stream_D)
{
    const dn_spec_model *spec = sequence->spec;
    const dn_model *model = spec->model;
    const dn_encoding *encoding = &model->encoding;
    size_t D = model->width;
    if (encoding->patches.matrix) {
        dn_spec_linear(spec, encoding->patches, embedded_row(sequence), stream_D);
    } else if (token == DN_EMBEDDED_TOKEN) {
        memcpy(stream_D, embedded_row(sequence), D * sizeof *stream_D);
    } else {
        const dn_spec_model *owner = model->borrows_embedding ? spec->target : spec;
        memcpy(stream_D, owner->values[owner->model->embedding] + (size_t)token * D,
               D * sizeof *stream_D);
        multiply(stream_D, model->embedding_scale != 0 ? model->embedding_scale : 1, D);
    }
    for (size_t i = 0; i < encoding->lookup_count; i++) {
        dn_lookup lookup =
            sequence->inputs.lookups_SL[sequence->position * encoding->lookup_count + i];
        dn_spec_add(stream_D, lookup.factor, spec->values[encoding->lookups[i]] + lookup.row * D,
                    D);
    }
}

/* Returns the stream after the last. */
static const float *run_layers(dn_spec_sequence *sequence, int32_t token, const float *state_D)
{
    const dn_model *model = sequence->spec->model;
    size_t D = model->width;
    float *stream_D = sequence->stream_LD;
    embed(sequence, token, stream_D);
    sequence->token = token;
    sequence->index_margin = INFINITY;
    for (size_t layer = 0; layer < model->layer_count; layer++) {
        stream_D = memcpy(stream_D + D, stream_D, D * sizeof *stream_D);
        run_layer(sequence, layer, state_D, stream_D);
    }
    return stream_D;
}

void dn_spec_forward(dn_spec_sequence *sequence, int32_t token, const float *state_D,
                     float *logit_V)
{
    const dn_spec_model *spec = sequence->spec;
    const dn_model *model = spec->model;
    const dn_spec_model *scorer = model->borrows_head ? spec->target : spec;
    const float *stream_D = run_layers(sequence, token, state_D);
    sequence->position++;

    float *x_D = scorer->model->head ? sequence->scratch.next : logit_V;
    dn_spec_norm(spec, model->final_norm, stream_D, x_D, model->width);
    if (!scorer->model->head)
        return;
    dn_spec_linear(scorer, (dn_linear){scorer->model->head, 0}, x_D, logit_V);
    for (size_t v = 0; model->logit_cap != 0 && v < model->vocab; v++)
        logit_V[v] = model->logit_cap * tanhf(logit_V[v] / model->logit_cap);
}

void dn_spec_context(dn_spec_sequence *draft, const float *state_D)
{
    const dn_model *model = draft->spec->model;
    float *x_D = draft->scratch.next;
    dn_spec_norm(draft->spec, model->features.context_norm, state_D, x_D, model->width);
    for (size_t i = 0; i < model->layer_count; i++)
        dn_spec_cache_token(draft, &dn_cached_block(&model->layers[i])->attention, draft->caches[i],
                            x_D);
    draft->position++;
}

/* A token needs the keys of later ones. Each pass over them gets those of one more layer right. */
void dn_spec_look_ahead(dn_spec_sequence *sequence, const int32_t *tokens, size_t count)
{
    size_t first = sequence->position;
    sequence->sees_until = first + count;
    for (size_t pass = 0; pass < sequence->spec->model->layer_count; pass++) {
        for (; sequence->position < first + count; sequence->position++)
            run_layers(sequence, tokens[sequence->position - first], NULL);
        sequence->position = first;
    }
}

void dn_spec_target_state(const dn_spec_sequence *draft, const dn_spec_sequence *target,
                          float *state_D)
{
    const dn_features *features = &draft->spec->model->features;
    size_t width = features->tap_width;
    float *taps = draft->scratch.next;
    for (size_t i = 0; i < features->tap_count; i++)
        memcpy(taps + i * width, target->stream_LD + features->tap_layers[i] * width,
               width * sizeof *taps);
    dn_spec_norm(draft->spec, features->all_taps_norm, taps, taps, features->tap_count * width);
    for (size_t i = 0; i < features->tap_count; i++)
        dn_spec_norm(draft->spec, features->tap_norms[i], taps + i * width, taps + i * width,
                     width);
    if (features->mix.matrix)
        dn_spec_linear(draft->spec, features->mix, taps, state_D);
    else
        memcpy(state_D, taps, width * sizeof *state_D);
}

void dn_spec_own_state(const dn_spec_sequence *draft, float *state_D)
{
    const dn_model *model = draft->spec->model;
    dn_norm norm = model->features.feeds_back_normed ? model->final_norm : (dn_norm){0};
    dn_spec_norm(draft->spec, norm, draft->stream_LD + model->layer_count * model->width, state_D,
                 model->width);
}
