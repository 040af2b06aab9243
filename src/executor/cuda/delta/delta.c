#include "executor/cuda/delta/delta.h"

#include "executor/cuda/forward/rows.h"

enum { MOST_TAPS = 64, LINE_FLOATS = 32 };

typedef struct {
    size_t key_step;
    const char *prepare, *recur;
} compiled_size;

#define DESCRIBE(key_step, prepare, recur) {key_step, #prepare, #recur},
static const compiled_size SIZES[] = {DN_CUDA_DELTA_SIZES(DESCRIBE)};

/* The largest, if none will do. */
static const compiled_size *size_for(size_t key_dim)
{
    const compiled_size *size = SIZES;
    while (size->key_step < key_dim && size + 1 < SIZES + DN_COUNT(SIZES))
        size++;
    return size;
}

static dunlin_status check_at_most(const char *field, size_t value, size_t most,
                                   dunlin_error *error)
{
    if (value <= most)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                   "%s is %zu, but the device cuda takes at most %zu; choose the device cpu", field,
                   value, most);
}

dunlin_status dn_cuda_delta_shape_of(const dn_delta_block *block, size_t tail,
                                     dn_cuda_delta_shape *shape, dunlin_error *error)
{
    size_t key_step = size_for(block->key_dim)->key_step;
    DN_TRY(check_at_most("linear_key_head_dim", block->key_dim, key_step, error));
    DN_TRY(check_at_most("linear_conv_kernel_dim", block->taps, MOST_TAPS, error));
    size_t K = block->key_heads, N = block->value_heads, C = dn_delta_channels(block);
    size_t value_step = dn_round_up(block->value_dim, DN_CUDA_DELTA_COLUMNS);
    *shape = (dn_cuda_delta_shape){
        (uint32_t)K,           (uint32_t)N, (uint32_t)block->key_dim, (uint32_t)block->value_dim,
        (uint32_t)block->taps, (uint32_t)C, (uint32_t)key_step,       (uint32_t)value_step};
    shape->decays_at = (uint32_t)(C + N * block->value_dim);
    shape->prepared_at = (uint32_t)dn_round_up(shape->decays_at + 2 * N, LINE_FLOATS);
    shape->values_at = (uint32_t)(K * key_step);
    shape->terms_at = (uint32_t)(shape->values_at + N * value_step);
    shape->queries_at = (uint32_t)(shape->terms_at + N * DN_CUDA_DELTA_TERMS);
    shape->outputs_at = (uint32_t)dn_round_up(shape->queries_at + K * key_step, LINE_FLOATS);
    shape->row_floats = (size_t)shape->prepared_at + shape->outputs_at + N * value_step;
    shape->inputs_at = N * key_step * value_step;
    shape->tail_at = dn_round_up(shape->inputs_at + (block->taps - 1 + tail) * C, LINE_FLOATS);
    shape->slot_floats = dn_round_up(shape->tail_at + tail * shape->queries_at, LINE_FLOATS);
    return DUNLIN_OK;
}

static void launch(const dn_cuda_decoder *decoder, const dn_cuda_delta *delta, const char *kernel,
                   dn_cuda_grid grid)
{
    grid.overlaps = true;
    dn_cuda_launch_named(decoder, kernel, grid, delta, sizeof *delta);
}

dn_cuda_input dn_cuda_run_delta(const dn_cuda_decoder *decoder, const dn_cuda_step *step,
                                const dn_cuda_layer *layer, const dn_delta_block *block,
                                const dn_cuda_input *input)
{
    dn_cuda_products *products = decoder->products;
    const dn_cuda_delta_shape *shape = &layer->delta;
    size_t tokens = step->tokens.most, spans = step->spans.most, N = shape->value_heads;
    dn_linear projections[] = {block->query, block->key,   block->value,
                               block->gate,  block->decay, block->strength};
    dn_cuda_multiply(
        products, step->tokens, input, projections, DN_COUNT(projections),
        (dn_cuda_output){dn_cuda_floats(decoder->projected, decoder->projected_stride)});
    dn_cuda_delta delta = {
        .shape = *shape,
        .batch = step->batch,
        .span_count = step->spans.count,
        .spans = step->recurrences,
        .rows = decoder->projected,
        .stride = (uint32_t)decoder->projected_stride,
        .in_first_slot = decoder->slots + layer->in_slot,
        .slot_stride = decoder->slot_floats,
        .query_taps = dn_cuda_vector(products, block->query_taps),
        .key_taps = dn_cuda_vector(products, block->key_taps),
        .value_taps = dn_cuda_vector(products, block->value_taps),
        .log_rate_N = dn_cuda_vector(products, block->log_rate_N),
        .norm = dn_cuda_vector(products, block->norm.weight),
        .epsilon = block->norm.epsilon,
        .output = decoder->attended,
        .gating_blocks = (uint32_t)dn_divide_up(tokens * N, DN_CUDA_DELTA_THREADS / DN_CUDA_WARP),
    };
    const compiled_size *size = size_for(shape->key_dim);
    launch(decoder, &delta, size->prepare,
           (dn_cuda_grid){{dn_divide_up(tokens, DN_CUDA_PREPARED_TOKENS),
                           shape->key_heads + dn_divide_up(N * shape->value_step, shape->key_step)},
                          dn_min(tokens, DN_CUDA_PREPARED_TOKENS) * DN_CUDA_WARP});
    launch(decoder, &delta, size->recur,
           (dn_cuda_grid){{spans * dn_cuda_recurring_blocks(shape)},
                          DN_CUDA_DELTA_THREADS,
                          sizeof(float) * 2 * DN_CUDA_STAGED_TOKENS *
                              dn_cuda_staged_floats(shape->key_step)});
    launch(decoder, &delta, "dn_finish_delta",
           (dn_cuda_grid){{delta.gating_blocks + spans * dn_cuda_saving_blocks(shape)},
                          DN_CUDA_DELTA_THREADS,
                          sizeof(float) * DN_CUDA_DELTA_THREADS * shape->taps});
    return (dn_cuda_input){decoder->attended, N * shape->value_dim};
}
