#include "executor/cuda/forward/forward.h"

#include "executor/cuda/delta/delta.h"
#include "executor/cuda/encoder/encoder.h"
#include "executor/cuda/forward/attention.h"
#include "executor/cuda/forward/features.h"
#include "executor/cuda/forward/rows.h"

typedef struct {
    const dn_cuda_decoder *decoder;
    const dn_cuda_step *step;
    const dn_model_block *block;
    dn_cuda_input input;       /* of the block */
    dn_weight_id stream_scale; /* of a scale block that the block's branch takes along, or 0 */
    /* What the norm after the block will give, if there is one: a product's end may prepare it. */
    dn_cuda_input ahead;
} pass;

static float *embedding_rows(const dn_cuda_decoder *decoder)
{
    return decoder->mesh.slices > 1 ? dn_cuda_own_part(decoder->crossing) : decoder->stream_TD;
}

float *dn_cuda_embedded_place(const dn_cuda_decoder *decoder)
{
    if (decoder->embedded)
        return decoder->embedded;
    return decoder->mesh.stage == 0 && decoder->mesh.slice == 0 ? embedding_rows(decoder) : NULL;
}

/* Part 0 of the embedded tokens' rows starts their stream, and the others are added to it. */
static void take_embedded(const dn_cuda_decoder *decoder, const dn_cuda_step *step, size_t part)
{
    const dn_model *model = &decoder->model;
    dn_cuda_taking taking = {step->batch,
                             decoder->embedded + part * model->width,
                             part ? decoder->stream_TD : embedding_rows(decoder),
                             (uint32_t)dn_embedding_width(model),
                             (uint32_t)model->width,
                             part > 0};
    if (step->has_addends)
        dn_cuda_launch_named(decoder, "dn_take_embedded", dn_cuda_row_grid(decoder, step->tokens),
                             &taking, sizeof taking);
}

static const dn_cuda_decoder *embedding_owner(const dn_cuda_decoder *decoder)
{
    return decoder->model.borrows_embedding ? decoder->target : decoder;
}

static dn_range embedding_range(const dn_cuda_decoder *decoder)
{
    const dn_model *owner = &embedding_owner(decoder)->model;
    return owner->weights[owner->embedding].rows;
}

static void embed_tokens(const dn_cuda_decoder *decoder, const dn_cuda_step *step)
{
    const dn_model *model = &decoder->model;
    const dn_cuda_decoder *owner = embedding_owner(decoder);
    if (decoder->mesh.slice == 0)
        take_embedded(decoder, step, 0);
    dn_cuda_embed(owner->products, step->tokens, owner->model.embedding, decoder->id_T,
                  embedding_range(decoder).first,
                  model->embedding_scale != 0 ? model->embedding_scale : 1,
                  dn_cuda_floats(embedding_rows(decoder), model->width));
    if (decoder->mesh.slices > 1)
        dn_cuda_sum_slices(decoder->crossing, step->tokens.most * model->width, decoder->stream_TD,
                           false);
}

static void embed_patches(const dn_cuda_decoder *decoder, const dn_cuda_step *step)
{
    size_t columns = dn_embedding_width(&decoder->model);
    dn_cuda_input patches = {dn_cuda_floats(decoder->embedded, columns), columns};
    dn_cuda_multiply(decoder->products, step->tokens, &patches, &decoder->model.encoding.patches, 1,
                     (dn_cuda_output){dn_cuda_stream(decoder)});
}

static void begin(const dn_cuda_decoder *decoder, const dn_cuda_step *step)
{
    const dn_model *model = &decoder->model;
    /* A slice may hold more rows than its own, for a draft. */
    dn_range own = decoder->mesh.slices > 1 ? model->own_vocab : embedding_range(decoder);
    dn_cuda_beginning beginning = {
        .batch = step->batch,
        .coordinates_T3 = step->coordinates_T3,
        .drawn = decoder->drawn,
        .embedded_id = model->embedded_token,
        .id_T = decoder->id_T,
        .whole_id_T = decoder->whole_id_T,
        .first_id = (uint32_t)own.first,
        .ids = (uint32_t)own.count,
        .takes_embedded = decoder->mesh.slice == 0,
    };
    memcpy(beginning.ropes, decoder->ropes, sizeof beginning.ropes);
    dn_cuda_launch_named(decoder, "dn_begin_step",
                         (dn_cuda_grid){{step->tokens.most}, DN_CUDA_WARP}, &beginning,
                         sizeof beginning);
    if (decoder->mesh.stage > 0 || step->context_only)
        return;
    (model->encoding.patches.matrix ? embed_patches : embed_tokens)(decoder, step);
    dn_cuda_add_lookups(decoder->products, step->tokens, step->lookups_TL, dn_cuda_stream(decoder));
    dn_cuda_input entering = {dn_cuda_stream(decoder), model->width};
    dn_cuda_prepare_token_inputs(decoder->products, step->tokens, &entering, decoder->whole_id_T);
}

static dn_cuda_rows partial_rows(const dn_cuda_decoder *decoder)
{
    return dn_cuda_floats(dn_cuda_own_part(decoder->crossing), decoder->model.width);
}

/* If so, the block's output goes to the stream without a launch for its branch. */
static bool adds_directly(const dn_model_block *block)
{
    dn_branch rest = block->branch;
    if (block->kind != DN_EXPERTS_BLOCK)
        rest.scale = 0;
    return dn_is_plain_branch(&rest);
}

static bool is_partial(const pass *job)
{
    dn_block_kind kind = job->block->kind;
    return (job->decoder->mesh.slices > 1 && kind != DN_TOKEN_INPUT_BLOCK) ||
           (job->decoder->shares_experts && kind == DN_EXPERTS_BLOCK);
}

static dn_cuda_output into_stream(pass *job)
{
    bool prepares = job->ahead.columns && !job->decoder->shares_experts;
    return (dn_cuda_output){dn_cuda_stream(job->decoder), true, prepares ? &job->ahead : NULL};
}

/* For the block's output, once it is summed over ranks. */
static dn_cuda_output whole_output(pass *job)
{
    return adds_directly(job->block)
               ? into_stream(job)
               : (dn_cuda_output){dn_cuda_branch_rows(job->decoder->products)};
}

/* A block's last product goes here, and end_sum follows it. */
static dn_cuda_output begin_sum(pass *job)
{
    dn_cuda_output output =
        is_partial(job) ? (dn_cuda_output){partial_rows(job->decoder)} : whole_output(job);
    output.scale = adds_directly(job->block) ? job->block->branch.scale : 0;
    return output;
}

static void end_sum(pass *job)
{
    const dn_cuda_decoder *decoder = job->decoder;
    dn_cuda_tokens tokens = job->step->tokens;
    if (is_partial(job)) {
        dn_cuda_output whole = whole_output(job);
        dn_cuda_sum_slices(decoder->crossing, tokens.most * decoder->model.width, whole.rows.at,
                           whole.add);
    }
    if (!adds_directly(job->block))
        dn_cuda_end_branch(decoder->products, tokens, &job->block->branch, job->stream_scale,
                           into_stream(job));
}

static void add_product(pass *job, dn_cuda_input input, const dn_linear *linear)
{
    dn_cuda_multiply(job->decoder->products, job->step->tokens, &input, linear, 1, begin_sum(job));
}

static void run_experts(pass *job, const dn_experts_block *block)
{
    const dn_cuda_decoder *decoder = job->decoder;
    dn_cuda_tokens tokens = job->step->tokens;
    if (!decoder->shares_experts) {
        dn_cuda_run_experts(decoder->products, tokens, &job->input, block, true, begin_sum(job));
        return;
    }
    dn_cuda_share_experts(decoder->crossing, decoder->products, block, &job->input, tokens.most);
    if (block->shared.up.matrix)
        dn_cuda_run_shared_experts(decoder->products, tokens, &job->input, block,
                                   (dn_cuda_output){partial_rows(decoder), .add = true});
}

/* `next` is what runs after it on this rank, or NULL. */
static void run_block(pass *job, const dn_cuda_layer *layer, const dn_model_block *next)
{
    const dn_cuda_decoder *decoder = job->decoder;
    const dn_cuda_step *step = job->step;
    const dn_model_block *block = job->block;
    dn_cuda_input prepared = job->ahead, stream = {dn_cuda_stream(decoder), decoder->model.width};
    bool prepares =
        next && next->kind == DN_NORM_BLOCK && dn_cuda_may_wait(&decoder->model, next->norm);
    job->ahead = prepares ? dn_cuda_stream_under(decoder, next->norm) : (dn_cuda_input){0};
    switch (block->kind) {
    case DN_NORM_BLOCK:
        if (dn_cuda_may_wait(&decoder->model, block->norm))
            job->input = prepared.columns ? prepared : dn_cuda_stream_under(decoder, block->norm);
        else
            job->input = dn_cuda_run_norm(decoder, step, block->norm);
        return;
    case DN_JOIN_BLOCK:
        job->input = dn_cuda_join(decoder, step, &block->join);
        return;
    case DN_ADDEND_BLOCK:
        take_embedded(decoder, step, block->addend);
        return;
    case DN_SCALE_BLOCK:
        dn_cuda_end_branch(decoder->products, step->tokens, NULL, block->scale, into_stream(job));
        return;
    case DN_ATTENTION_BLOCK:
        add_product(job, dn_cuda_attend_heads(decoder, step, layer, &block->attention, &job->input),
                    &block->attention.output);
        break;
    case DN_LATENT_BLOCK:
        add_product(job, dn_cuda_attend_latents(decoder, step, layer, &block->latent, &job->input),
                    &block->latent.output);
        break;
    case DN_DELTA_BLOCK:
        add_product(job, dn_cuda_run_delta(decoder, step, layer, &block->delta, &job->input),
                    &block->delta.output);
        break;
    case DN_MLP_BLOCK:
        dn_cuda_run_mlp(decoder->products, step->tokens, &job->input, &block->mlp.weights,
                        block->mlp.activation, begin_sum(job));
        break;
    case DN_TOKEN_INPUT_BLOCK:
        dn_cuda_run_token_input(decoder->products, step->tokens, &stream, &block->token_input,
                                begin_sum(job));
        break;
    case DN_EXPERTS_BLOCK:
        run_experts(job, &block->experts);
        break;
    }
    end_sum(job);
}

static void run_layer(pass *job, size_t index)
{
    const dn_model *model = &job->decoder->model;
    const dn_layer *layer = &model->layers[index];
    const dn_model_block *end = layer->blocks + layer->block_count;
    const dn_model_block *beyond =
        dn_range_has(model->own_layers, index + 1) ? layer[1].blocks : NULL;
    for (const dn_model_block *next = layer->blocks; next < end;) {
        job->block = next++;
        bool takes_scale = next < end && next->kind == DN_SCALE_BLOCK && !adds_directly(job->block);
        job->stream_scale = takes_scale ? next++->scale : 0;
        if (next < end && next->kind == DN_ADDEND_BLOCK && !job->step->has_addends)
            next++;
        run_block(job, &job->decoder->layers[index], next < end ? next : beyond);
    }
}

static void cache_context(const dn_cuda_decoder *draft, const dn_cuda_step *step)
{
    dn_cuda_input context = dn_cuda_context_rows(draft, step);
    for (size_t i = 0; i < draft->model.layer_count; i++)
        dn_cuda_cache_heads(draft, step, &draft->layers[i],
                            dn_cached_block(&draft->model.layers[i])->attention, &context);
}

void dn_cuda_forward(const dn_cuda_decoder *decoder, const dn_cuda_step *step)
{
    const dn_model *model = &decoder->model;
    size_t end = model->own_layers.first + model->own_layers.count;
    pass job = {decoder, step};
    dn_cuda_adapt(decoder->products, step->adapted);
    begin(decoder, step);
    if (step->context_only) {
        cache_context(decoder, step);
        return;
    }
    for (size_t i = model->own_layers.first; i < end; i++) {
        dn_cuda_tap(decoder, step, i);
        dn_cuda_merge(decoder, step, i);
        run_layer(&job, i);
    }
    dn_cuda_merge(decoder, step, end);
    if (end == model->layer_count)
        dn_cuda_tap(decoder, step, end);
    if (dn_cuda_feeds_back(decoder))
        dn_cuda_feed_back(decoder, step);
}

void dn_cuda_forward_nothing(const dn_cuda_decoder *decoder)
{
    const dn_model *model = &decoder->model;
    dn_cuda_input input = {0};
    for (size_t i = 0; decoder->shares_experts && i < model->own_layers.count; i++) {
        const dn_layer *layer = &model->layers[model->own_layers.first + i];
        for (const dn_model_block *block = layer->blocks;
             block < layer->blocks + layer->block_count; block++)
            if (block->kind == DN_NORM_BLOCK)
                input = dn_cuda_stream_under(decoder, block->norm);
            else if (block->kind == DN_EXPERTS_BLOCK)
                dn_cuda_share_experts(decoder->crossing, decoder->products, &block->experts, &input,
                                      0);
    }
}

void dn_cuda_run_head(const dn_cuda_decoder *decoder, const uint32_t *pick, dn_range rows)
{
    const dn_cuda_decoder *owner = dn_cuda_head_owner(decoder);
    dn_cuda_tokens tokens = {rows.count};
    dn_cuda_input input = dn_cuda_stream_under(decoder, decoder->model.final_norm);
    if (pick)
        input.pick = pick + rows.first;
    else
        input.rows.at = decoder->stream_TD + rows.first * decoder->model.width;
    if (owner != decoder) {
        dn_cuda_rows normed = dn_cuda_floats(decoder->projected, decoder->projected_stride);
        dn_cuda_normalize(decoder->products, tokens, &input, normed);
        input = (dn_cuda_input){normed, input.columns};
    }
    dn_cuda_multiply(owner->products, tokens, &input, &(dn_linear){owner->model.head}, 1,
                     (dn_cuda_output){dn_cuda_floats(decoder->logits, decoder->logit_stride)});
    dn_cuda_capping capping = {decoder->logits, (uint32_t)decoder->logit_stride,
                               decoder->model.logit_cap};
    if (capping.cap != 0)
        dn_cuda_launch_named(
            decoder, "dn_cap_logits",
            (dn_cuda_grid){{dn_divide_up(capping.stride, DN_CUDA_CAPPED_LOGITS), rows.count},
                           DN_CUDA_ROW_THREADS,
                           .overlaps = true},
            &capping, sizeof capping);
}
