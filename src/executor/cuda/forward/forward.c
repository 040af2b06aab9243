#include "executor/cuda/forward/forward.h"

#include "executor/cuda/forward/attention.h"
#include "executor/cuda/forward/features.h"
#include "executor/cuda/forward/rows.h"

typedef struct {
    const dn_cuda_decoder *decoder;
    const dn_cuda_step *step;
    dn_cuda_input input; /* of the block */
    /* What the norm after the block will give, if there is one: a product's end may prepare it. */
    dn_cuda_input ahead;
} pass;

float *dn_cuda_embedding_rows(const dn_cuda_decoder *decoder)
{
    return decoder->mesh.slices > 1 ? dn_cuda_own_part(decoder->crossing) : decoder->stream_TD;
}

static void begin(const dn_cuda_decoder *decoder, const dn_cuda_step *step)
{
    const dn_model *model = &decoder->model;
    const dn_cuda_decoder *owner = model->borrows_embedding ? decoder->target : decoder;
    dn_weight_id embedding = owner->model.embedding;
    dn_range rows = owner->model.weights[embedding].rows;
    /* A slice may hold more rows than its own, for a draft. */
    dn_range own = decoder->mesh.slices > 1 ? model->own_vocab : rows;
    dn_cuda_beginning beginning = {
        .batch = step->batch,
        .drawn = decoder->drawn,
        .id_T = decoder->id_T,
        .first_id = (uint32_t)own.first,
        .ids = (uint32_t)own.count,
        .takes_embedded = decoder->mesh.slice == 0,
    };
    memcpy(beginning.ropes, decoder->ropes, sizeof beginning.ropes);
    dn_cuda_launch_named(decoder, "dn_begin_step",
                         (dn_cuda_grid){{step->tokens.most}, DN_CUDA_WARP}, &beginning,
                         sizeof beginning);
    if (decoder->mesh.stage > 0)
        return;
    dn_cuda_embed(owner->products, step->tokens, embedding, decoder->id_T, rows.first, 1,
                  dn_cuda_floats(dn_cuda_embedding_rows(decoder), model->width));
    if (decoder->mesh.slices > 1)
        dn_cuda_sum_slices(decoder->crossing, step->tokens.most, decoder->stream_TD, false);
}

static dn_cuda_rows partial_rows(const dn_cuda_decoder *decoder)
{
    return dn_cuda_floats(dn_cuda_own_part(decoder->crossing), decoder->model.width);
}

static void add_partials(const pass *job)
{
    const dn_cuda_decoder *decoder = job->decoder;
    dn_cuda_sum_slices(decoder->crossing, job->step->tokens.most, decoder->stream_TD, true);
}

/* A block's last product goes here, and end_sum follows it. */
static dn_cuda_output begin_sum(pass *job)
{
    const dn_cuda_decoder *decoder = job->decoder;
    if (decoder->mesh.slices > 1)
        return (dn_cuda_output){partial_rows(decoder)};
    bool prepares = job->ahead.columns && !decoder->shares_experts;
    return (dn_cuda_output){dn_cuda_stream(decoder), true, prepares ? &job->ahead : NULL};
}

static void end_sum(const pass *job)
{
    if (job->decoder->mesh.slices > 1)
        add_partials(job);
}

static void add_product(pass *job, dn_cuda_input input, const dn_linear *linear)
{
    dn_cuda_multiply(job->decoder->products, job->step->tokens, &input, linear, 1, begin_sum(job));
    end_sum(job);
}

static void run_experts(pass *job, const dn_experts_block *block)
{
    const dn_cuda_decoder *decoder = job->decoder;
    dn_cuda_tokens tokens = job->step->tokens;
    if (!decoder->shares_experts) {
        dn_cuda_run_experts(decoder->products, tokens, &job->input, block, true, begin_sum(job));
        end_sum(job);
        return;
    }
    dn_cuda_share_experts(decoder->crossing, decoder->products, block, &job->input, tokens.most);
    if (block->shared.up.matrix)
        dn_cuda_run_mlp(decoder->products, tokens, &job->input, &block->shared, block->activation,
                        (dn_cuda_output){partial_rows(decoder), .add = true});
    add_partials(job);
}

/* `next` is the block after it on this rank, or NULL. */
static void run_block(pass *job, const dn_cuda_layer *layer, const dn_model_block *block,
                      const dn_model_block *next)
{
    const dn_cuda_decoder *decoder = job->decoder;
    const dn_cuda_step *step = job->step;
    dn_cuda_input prepared = job->ahead;
    job->ahead = next && next->kind == DN_NORM_BLOCK ? dn_cuda_stream_under(decoder, next->norm)
                                                     : (dn_cuda_input){0};
    switch (block->kind) {
    case DN_NORM_BLOCK:
        job->input = prepared.columns ? prepared : dn_cuda_stream_under(decoder, block->norm);
        break;
    case DN_JOIN_BLOCK:
        job->input = dn_cuda_join(decoder, step, &block->join);
        break;
    case DN_ATTENTION_BLOCK:
        add_product(job, dn_cuda_attend_heads(decoder, step, layer, &block->attention, &job->input),
                    &block->attention.output);
        break;
    case DN_LATENT_BLOCK:
        add_product(job, dn_cuda_attend_latents(decoder, step, layer, &block->latent, &job->input),
                    &block->latent.output);
        break;
    case DN_MLP_BLOCK:
        dn_cuda_run_mlp(decoder->products, step->tokens, &job->input, &block->mlp.weights,
                        block->mlp.activation, begin_sum(job));
        end_sum(job);
        break;
    case DN_DELTA_BLOCK:
    case DN_TOKEN_INPUT_BLOCK:
    case DN_SCALE_BLOCK:
        break; /* UNBUILT */
    case DN_EXPERTS_BLOCK:
        run_experts(job, &block->experts);
        break;
    }
}

void dn_cuda_forward(const dn_cuda_decoder *decoder, const dn_cuda_step *step)
{
    const dn_model *model = &decoder->model;
    size_t end = model->own_layers.first + model->own_layers.count;
    pass job = {decoder, step};
    begin(decoder, step);
    for (size_t i = model->own_layers.first; i < end; i++) {
        const dn_layer *layer = &model->layers[i];
        dn_cuda_tap(decoder, step, i);
        for (size_t j = 0; j < layer->block_count; j++)
            run_block(&job, &decoder->layers[i], &layer->blocks[j],
                      j + 1 < layer->block_count ? &layer->blocks[j + 1]
                      : i + 1 < end              ? layer[1].blocks
                                                 : NULL);
    }
    if (end == model->layer_count)
        dn_cuda_tap(decoder, step, end);
    if (model->features.tap_count)
        dn_cuda_feed_back(decoder, step);
}

void dn_cuda_forward_nothing(const dn_cuda_decoder *decoder)
{
    const dn_model *model = &decoder->model;
    for (size_t i = 0; decoder->shares_experts && i < model->own_layers.count; i++) {
        const dn_layer *layer = &model->layers[model->own_layers.first + i];
        for (size_t j = 0; j < layer->block_count; j++)
            if (layer->blocks[j].kind == DN_EXPERTS_BLOCK)
                dn_cuda_share_experts(decoder->crossing, decoder->products,
                                      &layer->blocks[j].experts, NULL, 0);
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
}
