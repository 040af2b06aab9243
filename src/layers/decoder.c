#include "layers/decoder.h"

#include "layers/heads.h"

#include <math.h>

dn_cache_plan dn_cache_plan_for(const dn_model *model, const dn_compute *compute, bool one_group)
{
    size_t rank = model->latent.rank, windowed = 0;
    for (size_t i = 0; i < model->layer_count && !one_group; i++)
        windowed += model->layers[i].windowed;
    size_t full = model->layer_count - windowed;
    dn_cache_plan plan = {
        .kv = dn_kv_layout(compute->kv_type, compute->kernels.panel_rows,
                           rank ? rank + model->rope.dims : model->head_dim,
                           rank ? rank : model->head_dim, rank > 0),
        .heads = rank ? 1 : model->kv_heads,
        .layers_per_page = full && windowed ? dn_min(full, windowed) : model->layer_count,
    };
    plan.groups.full = dn_divide_up(full, plan.layers_per_page);
    plan.groups.count = plan.groups.full + dn_divide_up(windowed, plan.layers_per_page);
    plan.groups.window = windowed ? model->window : 0;
    plan.kv.page_bytes = dn_kv_page_stride(
        &plan.kv, dn_size_product(plan.layers_per_page * plan.heads, plan.kv.head_bytes));
    size_t values = plan.kv.key_dim * (rank ? 1 : 2);
    plan.bytes_per_token =
        model->layer_count * plan.heads *
        (values * dn_float_bytes(compute->kv_type) + dn_kv_scale_bytes(&plan.kv));
    return plan;
}

static void place_layers(dn_layer_cache *caches, const dn_model *model, const dn_cache_plan *plan,
                         char *pages)
{
    size_t seen[2] = {0, 0};
    for (size_t i = 0; i < model->layer_count; i++) {
        bool windowed = model->layers[i].windowed && plan->groups.window;
        size_t index = seen[windowed]++;
        caches[i].group = (windowed ? plan->groups.full : 0) + index / plan->layers_per_page;
        caches[i].kv = plan->kv;
        caches[i].kv.key_scale_K = model->layers[i].key_scale_K;
        caches[i].kv.value_scale_K = model->layers[i].value_scale_K;
        caches[i].kv.base =
            pages + index % plan->layers_per_page * plan->heads * plan->kv.head_bytes;
    }
}

static size_t widest_input(const dn_model *model, size_t hidden)
{
    size_t widest =
        dn_max(dn_max(model->width, hidden), dn_max(model->latent.rank, model->head_dim));
    widest = dn_max(widest, dn_features_width(model));
    for (size_t i = 0; i < model->layer_count; i++)
        if (model->layers[i].experts_E)
            widest = dn_max(widest, model->layers[i].experts_E[0].up.matrix.rows);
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

    dn_multiplier_lay_out(&work->multiplier, compute, model->activation,
                          latent ? dn_max(T, DN_EXPANDED_KEYS) : T, widest_input(model, hidden),
                          arena);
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
    work->residual_TD = dn_arena_take(arena, T * D, sizeof(float));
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
        place_layers(decoder->caches, model, &setup.cache, setup.pages);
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

/* An item is a page run: its tokens' embeddings, and their RoPE angles for all layers. */
static void embed_runs(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const dn_workspace *work = context;
    const dn_model *model = work->model;
    for (const dn_page_run *run = work->runs + begin; run < work->runs + end; run++)
        for (size_t i = 0; i < run->tokens; i++) {
            size_t t = run->first_token + i;
            float *x_D = work->residual_TD + t * model->width;
            if (work->step->token_T[t] == DN_EMBEDDED_TOKEN)
                memcpy(x_D, work->step->embeddings + t * model->width, model->width * sizeof *x_D);
            else
                dn_matrix_read_row(&model->embedding.matrix, (size_t)work->step->token_T[t], x_D);
            dn_rope_angles(&model->rope, work->step->spans[run->span].rope_table,
                           run->first_position + i, work->turns + t * model->rope.dims);
        }
}

static void keep_wanted_rows(dn_workspace *work)
{
    size_t D = work->model->width;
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
    dn_add_to_residual(work, &layer->mlp.down, gated.output);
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
    dn_pool_for(work->compute->pool, work->run_count, 1, embed_runs, work);

    for (size_t i = 0; i < model->layer_count; i++) {
        const dn_layer *layer = &model->layers[i];
        const dn_layer_cache *cache = &decoder->caches[i];
        tap(decoder, i);
        dn_operand input = i == 0 && model->features.tap_count
                               ? dn_features_join(work, decoder->joined)
                               : dn_feed_residual(work, layer->attention_norm_D);
        dn_operand attended = model->latent.rank
                                  ? dn_latent_attend(work, &decoder->latent, layer, cache, input)
                                  : dn_heads_attend(work, layer, cache, input);
        dn_add_to_residual(work, &layer->output, attended);
        /* Nothing reads the other rows after the last attention. */
        if (i + 1 == model->layer_count && !taps_the_end(decoder))
            keep_wanted_rows(work);
        if (layer->experts_E)
            dn_experts_run(work, &decoder->experts, layer);
        else
            run_mlp(work, layer);
    }
    if (taps_the_end(decoder)) {
        tap(decoder, model->layer_count);
        keep_wanted_rows(work);
    }
}

float *dn_decoder_logits(dn_decoder *decoder, size_t first, size_t count)
{
    const dn_workspace *work = &decoder->work;
    const dn_model *model = work->model;
    size_t D = model->width, stride = dn_logit_stride(model);
    dn_operand input = dn_workspace_operand(work, work->input, count, D);
    dn_feed_rows(work, &input, work->residual_TD + first * D, D, model->final_norm_D,
                 model->norm_epsilon);
    dn_product head = dn_product_to_rows(dn_model_head(model), input, decoder->logits, stride);
    dn_multiply_all(&work->multiplier, &head, 1);
    for (size_t row = 0; row < count; row++)
        for (size_t token = model->vocab; token < stride; token++)
            decoder->logits[row * stride + token] = -INFINITY;
    return decoder->logits;
}
