#include "executor/cpu/decoder.h"

#include "executor/cpu/attention/heads.h"
#include "executor/cpu/embedding.h"
#include "executor/cpu/residual.h"
#include "executor/cpu/step_rows.h"

static void add_block_needs(dn_needs *needs, const dn_workspace *work, const dn_model_block *block)
{
    dn_residual_need(needs, &block->branch);
    switch (block->kind) {
    case DN_NORM_BLOCK:
    case DN_ADDEND_BLOCK:
    case DN_SCALE_BLOCK:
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
        dn_delta_net_need(needs, &block->delta);
        break;
    case DN_TOKEN_INPUT_BLOCK:
        dn_token_inputs_need(needs, work->model, &block->token_input);
        break;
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

static bool has_addend(const dn_layer *layer)
{
    for (size_t i = 0; i < layer->block_count; i++)
        if (layer->blocks[i].kind == DN_ADDEND_BLOCK)
            return true;
    return false;
}

/* Whether taps or addends need the stream's rows in their places once the layer has attended. */
static bool needs_all_rows(const dn_decoder *decoder, size_t layer)
{
    if (has_addend(&decoder->work.model->layers[layer]))
        return true;
    for (size_t i = 0; decoder->reader && i < decoder->reader->tap_count; i++)
        if (decoder->reader->tap_layers[i] > layer)
            return true;
    return false;
}

static bool only_borrows(const dn_layer *layer)
{
    const dn_model_block *block = dn_cached_block(layer);
    return block && dn_borrows_cache(block);
}

static void plan_dropping(dn_decoder *decoder)
{
    const dn_model *model = decoder->work.model;
    size_t layer = model->layer_count - 1;
    decoder->last_writer = decoder->last_reader = SIZE_MAX;
    if (!dn_range_has(model->own_layers, layer) || needs_all_rows(decoder, layer))
        return;
    decoder->last_reader = layer;
    while (layer > model->own_layers.first && only_borrows(&model->layers[layer]) &&
           !needs_all_rows(decoder, layer - 1))
        decoder->last_writer = --layer;
}

void dn_decoder_lay_out(dn_decoder *decoder, dn_decoder_setup setup, dn_arena *arena)
{
    const dn_model *model = &setup.model->shard;
    const dn_compute *compute = &setup.model->compute;
    dn_workspace *work = &decoder->work;
    *work = (dn_workspace){
        .packed = setup.model, .model = model, .compute = compute, .limits = setup.limits};
    dn_needs needs = find_needs(work);

    dn_workspace_lay_out(work, &needs, setup.model->most_columns, arena);
    work->multiplier.low_ranks =
        dn_low_ranks_lay_out(compute, setup.model->adapter_limits, setup.limits.tokens, arena);
    dn_attender_lay_out(&work->attender, compute, needs.key_dim, needs.value_dim,
                        setup.limits.spans, arena);
    dn_step_rows_lay_out(work, &decoder->shortened, arena);
    decoder->caches = dn_cache_lay_out(model, compute, &setup.cache, setup.pages, arena);
    dn_residual_lay_out(work, &needs, arena);
    decoder->logits = dn_arena_take(arena, DN_LOGIT_ROWS * dn_logit_stride(model), sizeof(float));
    dn_latent_lay_out(&decoder->latent, work, &needs, arena);
    if (needs.experts.count)
        dn_experts_lay_out(&decoder->experts, work, &needs, arena);
    dn_delta_net_lay_out(&decoder->delta, work, &needs, setup.slots, arena);
    dn_token_inputs_lay_out(&decoder->token_inputs, work, &needs, arena);
    lay_out_features(decoder, setup, arena);
    plan_dropping(decoder);
}

static void add_attended(const dn_workspace *work, const dn_branch *branch, dn_linear output,
                         dn_operand attended)
{
    dn_lap(work->compute->profile, DN_OP_ATTENTION);
    dn_add_to_residual(work, branch, output, attended, DN_OP_OUTPUT);
}

static void tap(const dn_decoder *decoder, size_t layer)
{
    if (decoder->reader)
        dn_features_tap(&decoder->work, decoder->reader, layer, decoder->taps);
}

/* What one block leaves for the next one's input. */
typedef struct {
    dn_norm norm;
    dn_operand joined;
} pending_input;

/* A norm runs only when the next block asks for its input, so that it writes that at once in the
 * layout of the block's products. Without a norm, the input is what a join made. */
static dn_operand take_input(const dn_workspace *work, const pending_input *pending)
{
    return pending->norm.weight ? dn_feed_residual(work, pending->norm) : pending->joined;
}

static void run_block(dn_decoder *decoder, size_t layer, const dn_model_block *block,
                      pending_input *pending)
{
    const dn_workspace *work = &decoder->work;
    const dn_layer_cache *cache = &decoder->caches[layer];
    const dn_branch *branch = &block->branch;
    switch (block->kind) {
    case DN_NORM_BLOCK:
        pending->norm = block->norm;
        break;
    case DN_JOIN_BLOCK:
        pending->joined = dn_features_join(work, &block->join, decoder->joined);
        break;
    case DN_ATTENTION_BLOCK:
        add_attended(work, branch, block->attention.output,
                     dn_heads_attend(work, &block->attention, cache, take_input(work, pending)));
        break;
    case DN_LATENT_BLOCK:
        add_attended(work, branch, block->latent.output,
                     dn_latent_attend(work, &decoder->latent, &block->latent, cache,
                                      take_input(work, pending)));
        break;
    case DN_DELTA_BLOCK:
        add_attended(work, branch, block->delta.output,
                     dn_delta_net_run(work, &decoder->delta, &block->delta, layer,
                                      take_input(work, pending)));
        break;
    case DN_MLP_BLOCK:
        dn_add_mlp_to_residual(work, block, take_input(work, pending));
        break;
    case DN_EXPERTS_BLOCK:
        dn_experts_run(work, &decoder->experts, &block->experts, branch, pending->norm);
        break;
    case DN_TOKEN_INPUT_BLOCK:
        dn_token_input_run(work, &decoder->token_inputs, &block->token_input, branch);
        break;
    case DN_ADDEND_BLOCK:
        dn_add_addend(work, block->addend);
        break;
    case DN_SCALE_BLOCK:
        dn_scale_residual(work, *dn_packed_vector(work->packed, block->scale));
        break;
    }
}

static bool mixes_tokens(const dn_model_block *block)
{
    return block->kind == DN_ATTENTION_BLOCK || block->kind == DN_LATENT_BLOCK ||
           block->kind == DN_DELTA_BLOCK;
}

/* Returns whether only the wanted rows are left. */
static bool run_layer(dn_decoder *decoder, size_t index)
{
    dn_workspace *work = &decoder->work;
    const dn_layer *layer = &work->model->layers[index];
    pending_input pending = {0};
    bool has_dropped = false;
    for (const dn_model_block *block = layer->blocks; block < layer->blocks + layer->block_count;
         block++) {
        run_block(decoder, index, block, &pending);
        if (!mixes_tokens(block) || block->branch.is_held)
            continue;
        if (index == decoder->last_writer)
            dn_step_rows_shorten(work, &decoder->token_inputs, &decoder->shortened);
        has_dropped = index == decoder->last_reader;
        if (has_dropped)
            dn_step_rows_keep_wanted(work, &decoder->token_inputs);
    }
    return has_dropped;
}

/* Every layer of a block draft makes its keys and values from the same states. */
static void cache_context(const dn_decoder *decoder)
{
    const dn_workspace *work = &decoder->work;
    const dn_model *model = work->model;
    dn_operand input = dn_workspace_operand(work, work->input, work->tokens, model->width);
    dn_feed_rows(work, &input, work->step->embeddings, model->width, model->features.context_norm);
    for (size_t i = 0; i < model->layer_count; i++)
        dn_heads_cache(work, &dn_cached_block(&model->layers[i])->attention, &decoder->caches[i],
                       input);
}

void dn_decoder_forward(dn_decoder *decoder, const dn_step *step)
{
    dn_workspace *work = &decoder->work;
    dn_range layers = work->model->own_layers;
    size_t end = layers.first + layers.count;
    dn_step_rows_begin(work, step);
    dn_step_rows_turn(work);
    if (step->context_only) {
        cache_context(decoder);
        return;
    }
    if (layers.first == 0) {
        dn_embed(work);
        dn_token_inputs_keep(work, &decoder->token_inputs);
    }
    bool has_dropped = false;
    for (size_t i = layers.first; i < end; i++) {
        tap(decoder, i);
        has_dropped = run_layer(decoder, i);
    }
    dn_gather_residual(work);
    if (end == work->model->layer_count && !has_dropped) {
        tap(decoder, end);
        dn_step_rows_keep_wanted(work, &decoder->token_inputs);
    }
}

enum { CAPPED_AT_ONCE = 4096 };

typedef struct {
    const dn_workspace *work;
    const dn_product *head;
} capping;

static void cap_logits(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const capping *job = context;
    const dn_product *head = job->head;
    size_t first = begin * CAPPED_AT_ONCE;
    size_t count = dn_min(end * CAPPED_AT_ONCE, head->linear.matrix->rows) - first;
    for (size_t t = 0; t < head->input.tokens; t++)
        job->work->compute->kernels.cap(head->out + t * head->out_stride + first, count,
                                        job->work->model->logit_cap);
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
    if (model->logit_cap != 0)
        dn_pool_for(work->compute->pool, dn_divide_up(own.rows, CAPPED_AT_ONCE), 1, cap_logits,
                    &(capping){work, &head});
    dn_lap(work->compute->profile, DN_OP_HEAD);
}
