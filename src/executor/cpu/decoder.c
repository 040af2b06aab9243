#include "executor/cpu/decoder.h"

#include "executor/cpu/attention/heads.h"
#include "executor/cpu/residual.h"
#include "executor/cpu/rope.h"

static void add_block_needs(dn_needs *needs, const dn_workspace *work, const dn_model_block *block)
{
    switch (block->kind) {
    case DN_NORM_BLOCK:
        break;
    case DN_JOIN_BLOCK:
        dn_need(&needs->input, 2 * work->model->width);
        break;
    case DN_ATTENTION_BLOCK:
        dn_heads_need(needs, &block->attention);
        break;
    case DN_LATENT_BLOCK:
        dn_latent_need(needs, work, &block->latent);
        break;
    case DN_MLP_BLOCK:
        dn_need(&needs->hidden, dn_mlp_width(work->model, &block->mlp.weights));
        break;
    case DN_DELTA_BLOCK:
    case DN_TOKEN_INPUT_BLOCK:
    case DN_SCALE_BLOCK:
        break; /* UNBUILT */
    case DN_EXPERTS_BLOCK:
        dn_experts_need(needs, work, &block->experts);
        break;
    }
}

static dn_needs find_needs(const dn_workspace *work)
{
    const dn_model *model = work->model;
    dn_needs needs = {.input = model->width, .product_tokens = work->limits.tokens};
    dn_need(&needs.input, model->features.tap_count * model->features.tap_width);
    const dn_layer *layers = model->layers + model->own_layers.first;
    for (const dn_layer *layer = layers; layer < layers + model->own_layers.count; layer++)
        for (size_t i = 0; i < layer->block_count; i++)
            add_block_needs(&needs, work, &layer->blocks[i]);
    dn_need(&needs.thread_row, dn_max(model->width, needs.projected));
    return needs;
}

/* A layout that bounds all that is attended to. Expanded latents are never of one byte. */
static dn_kv largest_layout(const dn_workspace *work, const dn_needs *needs)
{
    bool latent = needs->latent.heads || needs->latent.expanded_rank;
    return dn_kv_layout(latent ? dn_expanded_type(work->compute) : work->compute->kv_type,
                        work->compute->kernels.panel_rows, needs->key_dim, needs->value_dim, false);
}

static void lay_out_features(dn_decoder *decoder, dn_decoder_setup setup, dn_arena *arena)
{
    const dn_model *model = decoder->work.model;
    size_t row_bytes = model->width * sizeof(float), T = setup.limits.tokens;
    decoder->reader = setup.reader;
    if (setup.reader)
        decoder->taps = dn_arena_take(arena, T * setup.reader->tap_count, row_bytes);
    if (model->features.tap_count)
        decoder->joined = dn_arena_take(arena, 2 * T, row_bytes);
}

void dn_decoder_lay_out(dn_decoder *decoder, dn_decoder_setup setup, dn_arena *arena)
{
    const dn_model *model = &setup.model->shard;
    const dn_compute *compute = &setup.model->compute;
    dn_workspace *work = &decoder->work;
    *work = (dn_workspace){
        .packed = setup.model, .model = model, .compute = compute, .limits = setup.limits};
    size_t T = setup.limits.tokens;
    dn_needs needs = find_needs(work);
    dn_kv attended = largest_layout(work, &needs);

    dn_multiplier_lay_out(&work->multiplier, compute, needs.product_tokens,
                          setup.model->most_columns, arena);
    dn_attender_lay_out(&work->attender, compute, &attended, setup.limits.spans, arena);
    work->products = dn_arena_take(arena, needs.products, sizeof(dn_product));
    for (size_t i = 0; i < model->rope_count; i++)
        work->turns[i] = dn_arena_take(arena, T * model->ropes[i].dims, sizeof(float));
    work->runs = dn_arena_take(arena, T, sizeof(dn_page_run));
    work->thread_row_floats = dn_round_up(needs.thread_row, DN_BLOCK);
    work->thread_rows =
        dn_arena_take(arena, compute->threads * work->thread_row_floats, sizeof(float));
    decoder->caches = dn_cache_lay_out(model, compute, &setup.cache, setup.pages, arena);
    dn_residual_lay_out(work, arena);
    work->input = dn_arena_take(arena, T, dn_operand_row_bytes(needs.input));
    work->hidden = dn_arena_take(arena, T, dn_operand_row_bytes(needs.hidden));
    work->projected = dn_arena_take(arena, T, needs.projected * sizeof(float));
    decoder->logits = dn_arena_take(arena, DN_LOGIT_ROWS * dn_logit_stride(model), sizeof(float));
    dn_latent_lay_out(&decoder->latent, work, &needs, arena);
    if (needs.experts.count)
        dn_experts_lay_out(&decoder->experts, work, &needs, arena);
    lay_out_features(decoder, setup, arena);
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
    for (const dn_page_run *run = work->runs + begin; run < work->runs + end; run++)
        for (size_t rope = 0; rope < work->model->rope_count; rope++) {
            const dn_rope *angles = &work->model->ropes[rope];
            size_t table = angles->short_length ? work->step->spans[run->span].rope_table : 0;
            for (size_t i = 0; i < run->tokens; i++)
                dn_rope_angles(angles, table, run->first_position + i,
                               dn_turn(work, rope, run->first_token + i));
        }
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
    const dn_packed_model *packed = job->work->packed;
    bool whole = packed->mesh.slices == 1;
    for (size_t t = begin; t < end; t++) {
        float *x_D = job->x_TD + t * model->width;
        size_t token = (size_t)step->token_T[t];
        if (step->token_T[t] != DN_EMBEDDED_TOKEN) {
            if (whole || dn_range_has(model->own_vocab, token))
                dn_matrix_read_row(packed->embedding, token - model->own_vocab.first, x_D);
        } else if (packed->mesh.slice == 0) {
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

static void run_mlp(const dn_workspace *work, const dn_mlp_block *block, dn_operand input)
{
    dn_product gated =
        dn_gated_product(work, &block->weights, block->activation, input, work->hidden);
    dn_multiply_all(&work->multiplier, &gated, 1);
    dn_lap(work->compute->profile, DN_OP_GATE_UP);
    dn_add_to_residual(work, block->weights.down, gated.output, DN_OP_DOWN);
}

static void add_attended(const dn_workspace *work, dn_linear output, dn_operand attended)
{
    dn_lap(work->compute->profile, DN_OP_ATTENTION);
    dn_add_to_residual(work, output, attended, DN_OP_OUTPUT);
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

/* A norm runs only when the next block asks for its input, so that it writes that at once in the
 * layout of the block's products. Without a norm, the input is what a join made. */
static dn_operand take_input(const dn_workspace *work, dn_norm norm, dn_operand joined)
{
    return norm.weight ? dn_feed_residual(work, norm) : joined;
}

static void run_layer(dn_decoder *decoder, size_t index)
{
    dn_workspace *work = &decoder->work;
    const dn_layer *layer = &work->model->layers[index];
    const dn_layer_cache *cache = &decoder->caches[index];
    /* Nothing reads the other rows after the last attention. */
    bool drops_rows = index + 1 == work->model->layer_count && !taps_the_end(decoder);
    dn_norm norm = DN_NO_NORM;
    dn_operand joined = {0};
    for (size_t i = 0; i < layer->block_count; i++) {
        const dn_model_block *block = &layer->blocks[i];
        switch (block->kind) {
        case DN_NORM_BLOCK:
            norm = block->norm;
            break;
        case DN_JOIN_BLOCK:
            joined = dn_features_join(work, &block->join, decoder->joined);
            break;
        case DN_ATTENTION_BLOCK:
            add_attended(
                work, block->attention.output,
                dn_heads_attend(work, &block->attention, cache, take_input(work, norm, joined)));
            break;
        case DN_LATENT_BLOCK:
            add_attended(work, block->latent.output,
                         dn_latent_attend(work, &decoder->latent, &block->latent, cache,
                                          take_input(work, norm, joined)));
            break;
        case DN_MLP_BLOCK:
            run_mlp(work, &block->mlp, take_input(work, norm, joined));
            break;
        case DN_DELTA_BLOCK:
        case DN_TOKEN_INPUT_BLOCK:
        case DN_SCALE_BLOCK:
            break; /* UNBUILT */
        case DN_EXPERTS_BLOCK:
            dn_experts_run(work, &decoder->experts, &block->experts, norm);
            break;
        }
        if (drops_rows && block == dn_cached_block(layer))
            keep_wanted_rows(work);
    }
}

void dn_decoder_forward(dn_decoder *decoder, const dn_step *step)
{
    dn_workspace *work = &decoder->work;
    const dn_model *model = work->model;
    work->step = step;
    work->tokens = step->token_count;
    cut_into_page_runs(work);
    dn_pool_for(work->compute->pool, work->run_count, 1, turn_runs, work);
    dn_range layers = model->own_layers;
    if (layers.first == 0)
        embed(work);

    for (size_t i = layers.first; i < layers.first + layers.count; i++) {
        tap(decoder, i);
        run_layer(decoder, i);
    }
    dn_gather_residual(work);
    if (layers.first + layers.count == model->layer_count && taps_the_end(decoder)) {
        tap(decoder, model->layer_count);
        keep_wanted_rows(work);
    }
}

void dn_decoder_own_logits(dn_decoder *decoder, size_t first, size_t count, float *out,
                           size_t stride)
{
    const dn_workspace *work = &decoder->work;
    const dn_model *model = work->model;
    size_t D = model->width;
    dn_operand input = dn_workspace_operand(work, work->input, count, D);
    dn_feed_rows(work, &input, work->residual_TD + first * D, D, model->final_norm);
    /* The first slice may hold the other rows too, for a draft. */
    dn_matrix own = *work->packed->head;
    own.rows = model->own_vocab.count;
    dn_product head = dn_product_to_rows((dn_packed_linear){&own}, input, out, stride);
    dn_multiply_all(&work->multiplier, &head, 1);
    dn_lap(work->compute->profile, DN_OP_HEAD);
}
