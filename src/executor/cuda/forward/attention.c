#include "executor/cuda/forward/attention.h"

#include "executor/cuda/forward/rows.h"

static size_t rows_of(const dn_model *model, dn_linear linear)
{
    return model->weights[linear.matrix].rows.count;
}

/* The columns of a latent block's projections. Those from its input start the row. */
typedef struct {
    size_t latent, index_key, index_weights, query, index_query, absorbed, end;
} latent_columns;

static latent_columns latent_columns_of(const dn_model *model, const dn_latent_block *latent)
{
    size_t turned = model->ropes[latent->rope].dims;
    size_t queries = latent->heads * (latent->plain_dim + turned);
    const dn_indexer *indexer = &latent->indexer;
    latent_columns at = {.latent = latent->query_rank ? latent->query_rank : queries};
    at.index_key = at.latent + latent->rank + turned;
    at.index_weights = at.index_key + rows_of(model, indexer->key);
    at.absorbed =
        dn_round_up(at.index_weights + rows_of(model, indexer->weights), DN_CUDA_ROW_UNIT);
    if (latent->query_rank) {
        at.query = at.absorbed;
        at.index_query = at.query + queries;
        at.absorbed =
            dn_round_up(at.index_query + rows_of(model, indexer->query), DN_CUDA_ROW_UNIT);
    }
    at.end = at.absorbed + latent->heads * latent->rank;
    return at;
}

size_t dn_cuda_projected_columns(const dn_model *model, const dn_model_block *block)
{
    const dn_attention_block *heads = &block->attention;
    if (block->kind == DN_ATTENTION_BLOCK)
        return rows_of(model, heads->query) + rows_of(model, heads->key) +
               rows_of(model, heads->value) + rows_of(model, heads->gate);
    return dn_max(latent_columns_of(model, &block->latent).end,
                  block->latent.heads * block->latent.value_dim);
}

static dn_cuda_grid warp_for_each(size_t heads, size_t shared_floats)
{
    return (dn_cuda_grid){{dn_divide_up(heads, DN_CUDA_HEAD_WARPS)},
                          (size_t)DN_CUDA_HEAD_WARPS * DN_CUDA_WARP,
                          DN_CUDA_HEAD_WARPS * shared_floats * sizeof(float),
                          .overlaps = true};
}

static dn_cuda_rows projected_from(const dn_cuda_decoder *decoder, size_t column)
{
    return dn_cuda_floats(decoder->projected + column, decoder->projected_stride);
}

static dn_cuda_heads heads_from(const dn_cuda_decoder *decoder, size_t column, size_t step)
{
    return (dn_cuda_heads){decoder->projected + column, (uint32_t)decoder->projected_stride,
                           (uint32_t)step};
}

static dn_cuda_head_parts parts_of(const dn_cuda_decoder *decoder, dn_cuda_heads front,
                                   dn_norm norm, dn_cuda_heads back)
{
    return (dn_cuda_head_parts){front, back, dn_cuda_vector(decoder->products, norm.weight),
                                norm.epsilon};
}

/* Multiplies by those of the linears that there are, from `column` on. */
static void project(const dn_cuda_decoder *decoder, dn_cuda_tokens tokens,
                    const dn_cuda_input *input, dn_linear *linears, size_t count, size_t column)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (linears[i].matrix)
            linears[kept++] = linears[i];
    dn_cuda_multiply(decoder->products, tokens, input, linears, kept,
                     (dn_cuda_output){projected_from(decoder, column)});
}

static bool places_quickly(const dn_cuda_decoder *decoder, const dn_cuda_placing *placing)
{
    return decoder->model.encoding.is_encoder && placing->cache.type == DN_BF16 &&
           placing->query_type == DN_BF16 && placing->cache.dims <= DN_CUDA_QUICK_DIMS &&
           placing->key_dims % 4 == 0 && placing->turned_dims % 8 == 0 && !placing->interleaved &&
           !placing->query.norm && !placing->key.norm && !placing->value.norm &&
           placing->growth_rate == 0;
}

/* `placing` comes with the heads, and with where they go. */
static void launch_placing(const dn_cuda_decoder *decoder, const dn_cuda_step *step, size_t rope,
                           dn_cuda_placing placing)
{
    placing.batch = step->batch;
    placing.turns = decoder->ropes[rope].turns;
    placing.turned_dims = decoder->ropes[rope].dims;
    placing.interleaved = decoder->model.ropes[rope].interleaved;
    placing.queries = decoder->queries;
    size_t heads = step->tokens.most * (placing.heads + placing.kv_heads);
    dn_cuda_grid quick = {{dn_divide_up(heads * DN_CUDA_QUICK_LANES, DN_CUDA_QUICK_THREADS)},
                          DN_CUDA_QUICK_THREADS,
                          .overlaps = true};
    if (places_quickly(decoder, &placing))
        dn_cuda_launch_named(decoder, "dn_place_heads_quickly", quick, &placing, sizeof placing);
    else
        dn_cuda_launch_named(decoder, "dn_place_heads", warp_for_each(heads, 0), &placing,
                             sizeof placing);
}

/* `placing` comes with the heads. */
static void place(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                  const dn_cuda_layer *layer, size_t rope, dn_cuda_placing placing)
{
    const dn_cuda_attention_shape *shape = &decoder->shapes[layer->shape];
    placing.cache = layer->cache;
    placing.front_dims = (uint32_t)shape->value_dims;
    placing.key_dims = (uint32_t)shape->key_dims;
    placing.first_turned = shape->is_latent ? placing.front_dims : 0;
    placing.query_type = dn_cuda_query_type(shape);
    launch_placing(decoder, step, rope, placing);
}

/* Into `attended`, with heads `out_step` apart. `gates` is among `projected`, or NULL. */
static void attend(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                   const dn_cuda_layer *layer, float scale, dn_weight_id sinks_N,
                   const float *gates, size_t out_step)
{
    const dn_cuda_attention_shape *shape = &decoder->shapes[layer->shape];
    dn_cuda_attending attending = {
        .batch = step->batch,
        .cache = layer->cache,
        .queries = decoder->queries,
        .heads = (uint32_t)shape->heads,
        .window = shape->window,
        .scale = scale,
        .sinks_N = dn_cuda_vector(decoder->products, sinks_N),
        .chosen = (uint32_t)shape->chosen,
        .chosen_TS = decoder->chosen_TS,
        .gates = gates,
        .gate_stride = (uint32_t)decoder->projected_stride,
        .out = decoder->attended.at,
        .out_stride = (uint32_t)decoder->attended.stride,
        .out_step = (uint32_t)out_step,
        .value_dims = (uint32_t)shape->value_dims,
        .out_type = decoder->attended.type,
        .states = decoder->attention_states,
        .arrivals = decoder->arrivals,
        .totals = decoder->attention_totals,
    };
    if (dn_cuda_attends_plainly(shape)) {
        dn_cuda_launch_named(decoder, "dn_attend_plainly",
                             warp_for_each(step->tokens.most * shape->heads,
                                           (size_t)2 * DN_PAGE_TOKENS + shape->value_dims),
                             &attending, sizeof attending);
        return;
    }
    for (size_t i = 0; i < DN_CUDA_FORMS; i++) {
        const dn_cuda_attention_form *form = &shape->forms[i];
        attending.items = step->lists + layer->shape * DN_CUDA_FORMS + i;
        if (form->kernel && step->forms >> i & 1)
            dn_cuda_launch_named(decoder, form->kernel, form->grid, &attending, sizeof attending);
    }
}

/* Makes the queries' and the keys' norms span all heads. The projections have all keys. */
static void span_heads(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                       const dn_attention_block *block, dn_cuda_placing *placing)
{
    size_t H = block->head_dim, first_key = block->first_kv_head * H;
    dn_cuda_head_parts *query = &placing->query, *key = &placing->key;
    bool is_sliced = decoder->mesh.slices > 1;
    query->squares_T = decoder->query_squares_T;
    query->spanned = (uint32_t)(block->whole_heads * H);
    key->squares_T = decoder->key_squares_T;
    key->spanned = (uint32_t)rows_of(&decoder->model, block->key);
    dn_cuda_squaring squaring = {
        step->batch.count,
        query->front.stride,
        {{query->front.at, (uint32_t)(placing->heads * H),
          is_sliced ? dn_cuda_own_part(decoder->crossing) : decoder->query_squares_T},
         {key->front.at, key->spanned, decoder->key_squares_T}}};
    dn_cuda_grid grid = {{step->tokens.most, DN_COUNT(squaring.parts)},
                         DN_CUDA_SQUARING_THREADS,
                         DN_CUDA_SQUARING_THREADS / DN_CUDA_WARP * sizeof(float),
                         .overlaps = true};
    dn_cuda_launch_named(decoder, "dn_square_heads", grid, &squaring, sizeof squaring);
    if (is_sliced)
        dn_cuda_sum_slices(decoder->crossing, step->tokens.most, decoder->query_squares_T, false);
    key->front.at += first_key;
    if (key->norm)
        key->norm += first_key;
    if (query->norm)
        query->norm += block->first_head * H;
}

/* Leaves the queries, and caches the keys and values, if the block has such. Returns the gates. */
static const float *make_heads(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                               const dn_cuda_layer *layer, const dn_attention_block *block,
                               const dn_cuda_input *input)
{
    const dn_model *model = &decoder->model;
    size_t H = block->head_dim, key_at = rows_of(model, block->query);
    size_t gate_at = key_at + rows_of(model, block->key);
    size_t value_at = gate_at + rows_of(model, block->gate);
    /* Values are last, since they may have a finer format, and so a launch of their own. */
    dn_linear projections[] = {block->query, block->key, block->gate, block->value};
    project(decoder, step->tokens, input, projections, DN_COUNT(projections), 0);
    dn_cuda_heads none = {0};
    dn_cuda_placing placing = {
        .query = parts_of(decoder, heads_from(decoder, 0, H), block->query_norm, none),
        .key = parts_of(decoder, heads_from(decoder, key_at, H), block->key_norm, none),
        .value = parts_of(decoder, heads_from(decoder, value_at, H), block->value_norm, none),
        .heads = (uint32_t)(key_at / H),
        .kv_heads = block->borrows_cache ? 0 : (uint32_t)block->kv_heads,
        .growth_rate = block->growth.rate,
        .growth_lead = block->growth.lead,
        .growth_period = block->growth.period,
    };
    if (block->norms_span_heads)
        span_heads(decoder, step, block, &placing);
    place(decoder, step, layer, block->rope, placing);
    return block->gate.matrix ? decoder->projected + gate_at : NULL;
}

dn_cuda_input dn_cuda_attend_heads(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                   const dn_cuda_layer *layer, const dn_attention_block *block,
                                   const dn_cuda_input *input)
{
    const float *gates = make_heads(decoder, step, layer, block, input);
    attend(decoder, step, layer, block->scale, block->sinks_N, gates, block->head_dim);
    return (dn_cuda_input){decoder->attended, block->heads * block->head_dim};
}

void dn_cuda_cache_heads(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                         const dn_cuda_layer *layer, dn_attention_block block,
                         const dn_cuda_input *input)
{
    block.query = block.gate = (dn_linear){0};
    make_heads(decoder, step, layer, &block, input);
}

static void project_latents(const dn_cuda_decoder *decoder, dn_cuda_tokens tokens,
                            const dn_latent_block *block, latent_columns at,
                            const dn_cuda_input *input)
{
    const dn_indexer *indexer = &block->indexer;
    dn_linear of_input[] = {block->query_rank ? block->query_down : block->query, block->latent,
                            indexer->key, indexer->weights};
    project(decoder, tokens, input, of_input, DN_COUNT(of_input), 0);
    if (!block->query_rank)
        return;
    dn_cuda_input low = {projected_from(decoder, 0), block->query_rank, block->query_norm};
    dn_linear of_low[] = {block->query, indexer->query};
    project(decoder, tokens, &low, of_low, DN_COUNT(of_low), at.query);
}

/* Caches the index keys, and chooses for the tokens that gather. */
static void run_indexer(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                        const dn_cuda_layer *layer, const dn_indexer *indexer, latent_columns at)
{
    uint32_t H = (uint32_t)indexer->head_dim;
    bool chooses = dn_cuda_step_gathers(step) && indexer->chosen < decoder->limits.length;
    dn_cuda_placing placing = {
        .cache = {.base = layer->cache.base + layer->cache.head_bytes,
                  .page_bytes = layer->cache.page_bytes,
                  .table = layer->cache.table,
                  .dims = (uint32_t)layer->index.dims,
                  .type = layer->index.key_type,
                  .is_latent = true},
        .query = {heads_from(decoder, at.index_query, H)},
        .key = parts_of(decoder, heads_from(decoder, at.index_key, 0), indexer->key_norm,
                        (dn_cuda_heads){0}),
        .heads = chooses ? (uint32_t)indexer->heads : 0,
        .kv_heads = 1,
        .front_dims = H,
        .key_dims = H,
        .query_type = layer->index.query_type,
    };
    placing.key.is_centred = true;
    placing.key.bias = dn_cuda_vector(decoder->products, indexer->key_norm.bias);
    launch_placing(decoder, step, indexer->rope, placing);
    if (chooses)
        dn_cuda_choose_keys(decoder->cuda, &layer->index, decoder->limits, step->tokens.most,
                            (dn_cuda_indexing){.batch = step->batch,
                                               .cache = placing.cache,
                                               .queries = decoder->queries,
                                               .weights = heads_from(decoder, at.index_weights, 1),
                                               .heads = placing.heads,
                                               .chosen = (uint32_t)indexer->chosen,
                                               .score_TS = decoder->index_score_TS,
                                               .chosen_TS = decoder->chosen_TS});
}

dn_cuda_input dn_cuda_attend_latents(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                     const dn_cuda_layer *layer, const dn_latent_block *block,
                                     const dn_cuda_input *input)
{
    size_t N = block->heads, R = block->rank;
    size_t H = block->plain_dim + decoder->model.ropes[block->rope].dims;
    latent_columns at = latent_columns_of(&decoder->model, block);
    project_latents(decoder, step->tokens, block, at, input);
    if (layer->index.scorer)
        run_indexer(decoder, step, layer, &block->indexer, at);
    dn_cuda_multiply_heads(decoder->products, step->tokens, projected_from(decoder, at.query), H,
                           block->key_up_N, N, projected_from(decoder, at.absorbed), R);
    place(decoder, step, layer, block->rope,
          (dn_cuda_placing){
              .query = parts_of(decoder, heads_from(decoder, at.absorbed, R), (dn_norm){0},
                                heads_from(decoder, at.query + block->plain_dim, H)),
              .key = parts_of(decoder, heads_from(decoder, at.latent, 0), block->latent_norm,
                              heads_from(decoder, at.latent + R, 0)),
              .heads = (uint32_t)N,
              .kv_heads = 1,
          });
    size_t mixed_step = dn_round_up(R, DN_CUDA_ROW_UNIT);
    attend(decoder, step, layer, block->scale, 0, NULL, mixed_step);

    dn_cuda_rows values = {decoder->projected, decoder->projected_stride, decoder->attended.type};
    dn_cuda_multiply_heads(decoder->products, step->tokens, decoder->attended, mixed_step,
                           block->value_up_N, N, values, block->value_dim);
    return (dn_cuda_input){values, N * block->value_dim};
}
