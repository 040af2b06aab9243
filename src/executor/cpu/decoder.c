#include "executor/cpu/decoder.h"

#include "executor/cpu/attention/heads.h"
#include "executor/cpu/residual.h"

#include <math.h>

static size_t widest_input(const dn_model *model, size_t hidden)
{
    size_t widest =
        dn_max(dn_max(model->width, hidden), dn_max(model->latent.rank, model->head_dim));
    widest = dn_max(widest, dn_features_width(model));
    for (const dn_layer *layer = model->layers; layer < model->layers + model->layer_count;
         layer++) {
        widest = dn_max(widest, layer->mlp.down.matrix.columns);
        for (size_t e = 0; layer->experts_E && e < model->shard.experts.count; e++)
            widest = dn_max(widest, layer->experts_E[e].down.matrix.columns);
    }
    return widest;
}

static void lay_out_features(dn_decoder *decoder, dn_decoder_setup setup, dn_arena *arena)
{
    size_t row_bytes = setup.model->width * sizeof(float), T = setup.limits.tokens;
    decoder->reader = setup.reader;
    if (setup.reader)
        decoder->taps = dn_arena_take(arena, T * setup.reader->tap_count, row_bytes);
    if (setup.model->features.tap_count)
        decoder->joined = dn_arena_take(arena, 2 * T, row_bytes);
}

void dn_decoder_lay_out(dn_decoder *decoder, dn_decoder_setup setup, dn_arena *arena)
{
    const dn_model *model = setup.model;
    const dn_compute *compute = setup.compute;
    dn_step_limits limits = setup.limits;
    dn_workspace *work = &decoder->work;
    *work = (dn_workspace){.model = model, .compute = compute, .limits = limits};
    size_t T = limits.tokens, D = model->width, hidden = model->latent.query_rank;
    for (size_t i = 0; i < model->layer_count; i++) {
        const dn_layer *layer = &model->layers[i];
        hidden = dn_max(hidden, dn_max(layer->output.matrix.columns, layer->mlp.up.matrix.rows));
    }
    bool latent = model->latent.rank > 0;
    size_t projected =
        latent ? dn_latent_projected_floats(model) : dn_heads_projected_floats(model);
    dn_kv attended = latent ? dn_latent_largest_layout(work) : setup.cache.kv;

    /* One expert may get the tokens of every group. */
    size_t most_tokens = model->routing.experts ? T * model->shard.mesh.replicas : T;
    dn_multiplier_lay_out(&work->multiplier, compute, model->activation,
                          latent ? dn_max(most_tokens, DN_EXPANDED_KEYS) : most_tokens,
                          widest_input(model, hidden), arena);
    dn_attender_lay_out(&work->attender, compute, &attended, limits.spans, arena);
    work->products = dn_arena_take(arena, dn_max(2 * model->heads, model->routing.experts + 1),
                                   sizeof(dn_product));
    work->turns = dn_arena_take(arena, T * model->rope.dims, sizeof(float));
    work->runs = dn_arena_take(arena, T, sizeof(dn_page_run));
    work->thread_row_floats =
        dn_round_up(dn_max(dn_max(D, projected), 2 * model->routing.experts), DN_BLOCK);
    work->thread_rows =
        dn_arena_take(arena, compute->threads * work->thread_row_floats, sizeof(float));
    decoder->caches = dn_arena_take(arena, model->layer_count, sizeof(dn_layer_cache));
    dn_residual_lay_out(work, arena);
    work->input =
        dn_arena_take(arena, T, dn_operand_row_bytes(dn_max(D, dn_features_width(model))));
    work->hidden = dn_arena_take(arena, T, dn_operand_row_bytes(hidden));
    work->projected = dn_arena_take(arena, T, projected * sizeof(float));
    decoder->logits = dn_arena_take(arena, DN_LOGIT_ROWS * dn_logit_stride(model), sizeof(float));
    if (latent)
        dn_latent_lay_out(&decoder->latent, work, arena);
    if (model->routing.experts)
        dn_experts_lay_out(&decoder->experts, work, arena);
    lay_out_features(decoder, setup, arena);
    if (decoder->caches)
        dn_cache_place_layers(decoder->caches, model, &setup.cache, setup.pages);
}

static void cut_into_page_runs(dn_workspace *work)
{
    work->run_count = 0;
    for (uint32_t index = 0; index < work->step->span_count; index++) {
        const dn_span *span = &work->step->spans[index];
        for (uint32_t done = 0, tokens; done < span->tokens; done += tokens) {
            uint32_t position = span->first_position + done;
            tokens =
                (uint32_t)dn_min(span->tokens - done, DN_PAGE_TOKENS - position % DN_PAGE_TOKENS);
            work->runs[work->run_count++] =
                (dn_page_run){index, span->first_token + done, tokens, position};
        }
    }
}

/* An item is a page run, whose tokens get their RoPE angles for all layers. */
static void turn_runs(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const dn_workspace *work = context;
    const dn_rope *rope = &work->model->rope;
    for (const dn_page_run *run = work->runs + begin; run < work->runs + end; run++)
        for (size_t i = 0; i < run->tokens; i++)
            dn_rope_angles(rope, work->step->spans[run->span].rope_table, run->first_position + i,
                           work->turns + (run->first_token + i) * rope->dims);
}

typedef struct {
    const dn_workspace *work;
    float *x_TD;
} embedding;

/* A token's embedding is on one slice, and the others add zeros. */
static void embed_tokens(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const embedding *job = context;
    const dn_model *model = job->work->model;
    const dn_step *step = job->work->step;
    bool whole = model->shard.mesh.slices == 1;
    for (size_t t = begin; t < end; t++) {
        float *x_D = job->x_TD + t * model->width;
        size_t token = (size_t)step->token_T[t];
        if (step->token_T[t] != DN_EMBEDDED_TOKEN) {
            if (whole || dn_range_has(model->shard.vocab, token))
                dn_matrix_read_row(&model->embedding.matrix, token - model->shard.vocab.first, x_D);
        } else if (model->shard.mesh.slice == 0) {
            memcpy(x_D, step->embeddings + t * model->width, model->width * sizeof *x_D);
        }
    }
}

static void embed(const dn_workspace *work)
{
    memset(work->residual_TD, 0, work->tokens * work->model->width * sizeof(float));
    dn_pool_for(work->compute->pool, work->tokens, DN_PAGE_TOKENS, embed_tokens,
                &(embedding){work, dn_begin_sum(work)});
    dn_lap(work->compute->profile, DN_OP_EMBEDDING);
    dn_end_sum(work);
}

static void keep_wanted_rows(dn_workspace *work)
{
    size_t D = work->model->width;
    dn_gather_residual(work);
    work->tokens = work->step->wanted_count;
    for (size_t i = 0; i < work->tokens; i++)
        memmove(work->residual_TD + i * D, work->residual_TD + work->step->wanted[i] * D,
                D * sizeof(float));
}

static void run_mlp(const dn_workspace *work, const dn_layer *layer)
{
    dn_product gated = {
        .linear = &layer->mlp.up,
        .gate = &layer->mlp.gate,
        .input = dn_feed_residual(work, layer->mlp_norm_D),
        .output = dn_workspace_operand(work, work->hidden, work->tokens, layer->mlp.up.matrix.rows),
    };
    dn_multiply_all(&work->multiplier, &gated, 1);
    dn_lap(work->compute->profile, DN_OP_GATE_UP);
    dn_add_to_residual(work, &layer->mlp.down, gated.output, DN_OP_DOWN);
}

static void tap(const dn_decoder *decoder, size_t layer)
{
    if (decoder->reader)
        dn_features_tap(&decoder->work, decoder->reader, layer, decoder->taps);
}

static bool taps_the_end(const dn_decoder *decoder)
{
    for (size_t i = 0; decoder->reader && i < decoder->reader->tap_count; i++)
        if (decoder->reader->tap_layers[i] == decoder->work.model->layer_count)
            return true;
    return false;
}

void dn_decoder_forward(dn_decoder *decoder, const dn_step *step)
{
    dn_workspace *work = &decoder->work;
    const dn_model *model = work->model;
    work->step = step;
    work->tokens = step->token_count;
    cut_into_page_runs(work);
    dn_pool_for(work->compute->pool, work->run_count, 1, turn_runs, work);
    dn_range layers = model->shard.layers;
    if (layers.first == 0)
        embed(work);

    for (size_t i = layers.first; i < layers.first + layers.count; i++) {
        const dn_layer *layer = &model->layers[i];
        const dn_layer_cache *cache = &decoder->caches[i];
        tap(decoder, i);
        dn_operand input = i == 0 && model->features.tap_count
                               ? dn_features_join(work, decoder->joined)
                               : dn_feed_residual(work, layer->attention_norm_D);
        dn_operand attended = model->latent.rank
                                  ? dn_latent_attend(work, &decoder->latent, layer, cache, input)
                                  : dn_heads_attend(work, layer, cache, input);
        dn_lap(work->compute->profile, DN_OP_ATTENTION);
        dn_add_to_residual(work, &layer->output, attended, DN_OP_OUTPUT);
        /* Nothing reads the other rows after the last attention. */
        if (i + 1 == model->layer_count && !taps_the_end(decoder))
            keep_wanted_rows(work);
        if (layer->experts_E)
            dn_experts_run(work, &decoder->experts, layer);
        else
            run_mlp(work, layer);
    }
    dn_gather_residual(work);
    if (layers.first + layers.count == model->layer_count && taps_the_end(decoder)) {
        tap(decoder, model->layer_count);
        keep_wanted_rows(work);
    }
}

void dn_decoder_own_logits(dn_decoder *decoder, size_t first, size_t count, size_t stride)
{
    const dn_workspace *work = &decoder->work;
    const dn_model *model = work->model;
    size_t D = model->width;
    dn_operand input = dn_workspace_operand(work, work->input, count, D);
    dn_feed_rows(work, &input, work->residual_TD + first * D, D, model->final_norm_D,
                 model->norm_epsilon);
    /* Rank 0 may hold the other rows too, for a draft. */
    dn_linear own = *dn_model_head(model);
    own.matrix.rows = model->shard.vocab.count;
    dn_product head = dn_product_to_rows(&own, input, decoder->logits, stride);
    dn_multiply_all(&work->multiplier, &head, 1);
    dn_lap(work->compute->profile, DN_OP_HEAD);
}

float *dn_decoder_pad_logits(dn_decoder *decoder, size_t count)
{
    const dn_model *model = decoder->work.model;
    size_t stride = dn_logit_stride(model);
    for (size_t row = 0; row < count; row++)
        for (size_t token = model->vocab; token < stride; token++)
            decoder->logits[row * stride + token] = -INFINITY;
    return decoder->logits;
}
