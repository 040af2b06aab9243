#include "executor/cuda/forward/attention.h"

#include "executor/cuda/forward/rows.h"

/* The columns of a latent block's projections. Those from its input start the row. */
typedef struct {
    size_t latent, query, absorbed, end;
} latent_columns;

static latent_columns latent_columns_of(const dn_model *model, const dn_latent_block *latent)
{
    size_t turned = model->ropes[latent->rope].dims;
    size_t queries = latent->heads * (latent->plain_dim + turned);
    latent_columns columns = {.latent = latent->query_rank ? latent->query_rank : queries};
    columns.absorbed = dn_round_up(columns.latent + latent->rank + turned, DN_CUDA_ROW_UNIT);
    if (latent->query_rank) {
        columns.query = columns.absorbed;
        columns.absorbed += dn_round_up(queries, DN_CUDA_ROW_UNIT);
    }
    columns.end = columns.absorbed + latent->heads * latent->rank;
    return columns;
}

size_t dn_cuda_projected_columns(const dn_model *model, const dn_model_block *block)
{
    const dn_attention_block *heads = &block->attention;
    if (block->kind == DN_ATTENTION_BLOCK)
        return (heads->heads + 2 * heads->kv_heads) * heads->head_dim;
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

/* `placing` comes with the heads' parts. */
static void place(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                  const dn_cuda_layer *layer, size_t rope, dn_cuda_placing placing)
{
    const dn_cuda_attention_shape *shape = &decoder->shapes[layer->shape];
    placing.batch = step->batch;
    placing.cache = layer->cache;
    placing.heads = (uint32_t)shape->heads;
    placing.front_dims = (uint32_t)shape->value_dims;
    placing.key_dims = (uint32_t)shape->key_dims;
    placing.turns = decoder->ropes[rope].turns;
    placing.first_turned = shape->is_latent ? placing.front_dims : 0;
    placing.turned_dims = decoder->ropes[rope].dims;
    placing.interleaved = decoder->model.ropes[rope].interleaved;
    placing.queries = decoder->queries;
    placing.query_type = dn_cuda_query_type(shape);
    dn_cuda_launch_named(decoder, "dn_place_heads",
                         warp_for_each(step->tokens.most * (shape->heads + shape->kv_heads), 0),
                         &placing, sizeof placing);
}

/* Into `attended`, with heads `out_step` apart. */
static void attend(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                   const dn_cuda_layer *layer, float scale, dn_weight_id sinks_N, size_t out_step)
{
    const dn_cuda_attention_shape *shape = &decoder->shapes[layer->shape];
    dn_cuda_attending attending = {
        .batch = step->batch,
        .cache = layer->cache,
        .queries = decoder->queries,
        .heads = (uint32_t)shape->heads,
        .window = (uint32_t)shape->window,
        .scale = scale,
        .sinks_N = dn_cuda_vector(decoder->products, sinks_N),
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
        dn_cuda_launch_named(
            decoder, "dn_attend_plainly",
            warp_for_each(step->tokens.most * shape->heads, DN_PAGE_TOKENS + shape->value_dims),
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

dn_cuda_input dn_cuda_attend_heads(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                   const dn_cuda_layer *layer, const dn_attention_block *block,
                                   const dn_cuda_input *input)
{
    size_t N = block->heads, K = block->kv_heads, H = block->head_dim;
    dn_linear projections[] = {block->query, block->key, block->value};
    dn_cuda_multiply(decoder->products, step->tokens, input, projections, DN_COUNT(projections),
                     (dn_cuda_output){projected_from(decoder, 0)});
    dn_cuda_heads none = {0};
    place(decoder, step, layer, block->rope,
          (dn_cuda_placing){
              .query = parts_of(decoder, heads_from(decoder, 0, H), block->query_norm, none),
              .key = parts_of(decoder, heads_from(decoder, N * H, H), block->key_norm, none),
              .value = heads_from(decoder, (N + K) * H, H),
          });
    attend(decoder, step, layer, block->scale, block->sinks_N, H);
    return (dn_cuda_input){decoder->attended, N * H};
}

static void project_latents(const dn_cuda_decoder *decoder, dn_cuda_tokens tokens,
                            const dn_latent_block *block, latent_columns at,
                            const dn_cuda_input *input)
{
    dn_linear projections[] = {block->query_rank ? block->query_down : block->query, block->latent};
    dn_cuda_multiply(decoder->products, tokens, input, projections, DN_COUNT(projections),
                     (dn_cuda_output){projected_from(decoder, 0)});
    if (!block->query_rank)
        return;
    dn_cuda_input low = {projected_from(decoder, 0), block->query_rank, block->query_norm};
    dn_cuda_multiply(decoder->products, tokens, &low, &block->query, 1,
                     (dn_cuda_output){projected_from(decoder, at.query)});
}

dn_cuda_input dn_cuda_attend_latents(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                     const dn_cuda_layer *layer, const dn_latent_block *block,
                                     const dn_cuda_input *input)
{
    size_t N = block->heads, R = block->rank;
    size_t H = block->plain_dim + decoder->model.ropes[block->rope].dims;
    latent_columns at = latent_columns_of(&decoder->model, block);
    project_latents(decoder, step->tokens, block, at, input);
    dn_cuda_multiply_heads(decoder->products, step->tokens, projected_from(decoder, at.query), H,
                           block->key_up_N, N, projected_from(decoder, at.absorbed), R);
    place(decoder, step, layer, block->rope,
          (dn_cuda_placing){
              .query = parts_of(decoder, heads_from(decoder, at.absorbed, R), (dn_norm){0},
                                heads_from(decoder, at.query + block->plain_dim, H)),
              .key = parts_of(decoder, heads_from(decoder, at.latent, 0), block->latent_norm,
                              heads_from(decoder, at.latent + R, 0)),
          });
    size_t mixed_step = dn_round_up(R, DN_CUDA_ROW_UNIT);
    attend(decoder, step, layer, block->scale, 0, mixed_step);

    dn_cuda_rows values = {decoder->projected, decoder->projected_stride, decoder->attended.type};
    dn_cuda_multiply_heads(decoder->products, step->tokens, decoder->attended, mixed_step,
                           block->value_up_N, N, values, block->value_dim);
    return (dn_cuda_input){values, N * block->value_dim};
}
