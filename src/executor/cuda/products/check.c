/* A miniature is too small to be given the tiles that a real model gets. So each of them multiplies
 * by one of its matrices here, also with an adapter if it has slots, and all must give the same
 * bits. */
#include "executor/cuda/products/state.h"

#include <stdlib.h>

typedef struct {
    dn_cuda_products *products;
    dn_weight_id id;
    dn_cuda_input input;
    dn_cuda_rows output;
    float *expected, *found; /* pinned */
} tile_trial;

/* The matrix that best fills the widest tile, or 0 if none has the packing. */
static dn_weight_id matrix_for(const dn_cuda_products *products, dn_packing packing, bool adapted)
{
    const dn_cuda_weights *weights = &products->weights;
    long wanted = (long)dn_tile_shapes[DN_TILES - 1].rows;
    dn_weight_id best = 0;
    for (dn_weight_id id = 1; id < weights->count; id++) {
        const dn_cuda_matrix *matrix = &weights->table[id];
        if (matrix->rows && matrix->packing == packing &&
            (!adapted || products->adapters.entries[id]) &&
            (!best || labs(matrix->rows - wanted) < labs(weights->table[best].rows - wanted)))
            best = id;
    }
    return best;
}

static float random_value(size_t index)
{
    return (float)(dn_mix(index) >> 40) * 0x1p-23F - 1;
}

/* `staging` is pinned. */
static void upload_random_rows(dn_cuda_context *cuda, dn_cuda_rows rows, uint16_t *staging)
{
    size_t count = DN_CHECKED_TOKENS * rows.stride;
    for (size_t i = 0; staging && i < count; i++)
        staging[i] = dn_to_bf16(random_value(i));
    dn_cuda_upload(cuda, rows.at, staging, count * sizeof *staging);
}

static size_t output_bytes(const tile_trial *trial, size_t tokens)
{
    return tokens * trial->output.stride * sizeof(float);
}

static dunlin_status multiply_with(const tile_trial *trial, dn_tile_name tile, bool splits,
                                   size_t tokens, float *results, dunlin_error *error)
{
    dn_cuda_products *products = trial->products;
    dn_cuda_context *cuda = products->cuda;
    dn_packing packing = products->weights.table[trial->id].packing;
    size_t stages = dn_tile_fits(dn_cuda_device_of(cuda), packing, tile, 3) ? 3 : 2;
    dn_tile_rule rule = {packing, .choice = {tile, splits, stages}};
    dn_cuda_tuning usual = products->tuning;
    products->tuning.rules = &rule;
    products->tuning.rule_count = 1;
    dn_cuda_fill(cuda, trial->output.at, 0xff, output_bytes(trial, tokens));
    dn_cuda_multiply(products, (dn_cuda_tokens){tokens}, &trial->input, &(dn_linear){trial->id}, 1,
                     (dn_cuda_output){trial->output});
    products->tuning = usual;
    dn_cuda_download(cuda, results, trial->output.at, output_bytes(trial, tokens));
    return dn_cuda_wait(cuda, NULL, error);
}

static dunlin_status compare_tiles(const tile_trial *trial, dunlin_error *error)
{
    const dn_cuda_products *products = trial->products;
    const dn_cuda_device *device = dn_cuda_device_of(products->cuda);
    const dn_cuda_matrix *matrix = &products->weights.table[trial->id];
    dn_packing packing = matrix->packing;
    bool may_split = dn_segments_for(&products->tuning, packing, matrix->rows, matrix->columns) > 1;
    DN_TRY(multiply_with(trial, DN_TILE_64X32, false, DN_CHECKED_TOKENS, trial->expected, error));
    for (dn_tile_name tile = 0; tile < DN_TILES; tile++)
        for (int splits = 0; splits <= may_split && dn_tile_fits(device, packing, tile, 2);
             splits++) {
            size_t tokens = dn_tile_shapes[tile].tokens;
            DN_TRY(multiply_with(trial, tile, splits, tokens, trial->found, error));
            if (memcmp(trial->found, trial->expected, output_bytes(trial, tokens)) != 0)
                return dn_fail(error, DUNLIN_ERROR_NUMERIC,
                               "products by %s weights differ between the tiles %s%s and %s",
                               dn_packing_names[packing], dn_tile_names[tile],
                               splits ? " split" : "", dn_tile_names[DN_TILE_64X32]);
        }
    return DUNLIN_OK;
}

/* Its memory goes with the context. */
static dunlin_status check_matrix(dn_cuda_products *products, dn_weight_id id, dunlin_error *error)
{
    const char *purpose = "a check";
    dn_cuda_context *cuda = products->cuda;
    const dn_cuda_matrix *matrix = &products->weights.table[id];
    size_t input_bytes = DN_CHECKED_TOKENS * sizeof(uint16_t) * matrix->columns;
    tile_trial trial = {products, id, .output = {.stride = matrix->rows, .type = DN_F32}};
    size_t bytes = output_bytes(&trial, DN_CHECKED_TOKENS);
    trial.input = (dn_cuda_input){
        {dn_cuda_allocate(cuda, input_bytes, purpose), matrix->columns, DN_BF16}, matrix->columns};
    trial.output.at = dn_cuda_allocate(cuda, bytes, purpose);
    trial.expected = dn_cuda_allocate_pinned(cuda, bytes, purpose);
    trial.found = dn_cuda_allocate_pinned(cuda, bytes, purpose);
    upload_random_rows(cuda, trial.input.rows, dn_cuda_allocate_pinned(cuda, input_bytes, purpose));
    DN_TRY(dn_cuda_status(cuda, error));
    return compare_tiles(&trial, error);
}

static dunlin_status set_random_adapter(dn_cuda_products *products, dn_weight_id id,
                                        dunlin_error *error)
{
    const dn_cuda_matrix *matrix = &products->weights.table[id];
    size_t rank = products->adapters.most_rank,
           count = rank * dn_max(matrix->rows, matrix->columns);
    dn_adapter adapter = {calloc(products->weights.count, sizeof *adapter.changes)};
    float *values = calloc(count, sizeof *values);
    dunlin_status status = adapter.changes && values ? DUNLIN_OK : dn_fail_memory(error);
    if (adapter.changes && values) {
        for (size_t i = 0; i < count; i++)
            values[i] = random_value(i) / (float)rank;
        adapter.changes[id] = (dn_low_rank){rank, values, values};
        status = dn_cuda_set_adapter(products, 1, &adapter, error);
    }
    free(values);
    free(adapter.changes);
    return status;
}

/* Every other token gets the first slot. The memory goes with the context. */
static void adapt_some_tokens(dn_cuda_products *products)
{
    dn_span spans[DN_CHECKED_TOKENS / 2];
    for (uint32_t i = 0; i < DN_COUNT(spans); i++)
        spans[i] = (dn_span){2 * i, 1, .adapter = 1};
    void *block = dn_cuda_allocate_pinned(
        products->cuda, dn_cuda_adapted_bytes(products, DN_CHECKED_TOKENS), "a check");
    if (!block)
        return;
    dn_cuda_adapted adapted = dn_cuda_adapted_at(products, DN_CHECKED_TOKENS, block);
    dn_cuda_sort_adapted(products, &(dn_step){.span_count = DN_COUNT(spans), .spans = spans},
                         adapted);
    dn_cuda_adapt(products, adapted);
}

static dunlin_status check_packings(dn_cuda_products *products, bool adapted, dunlin_error *error)
{
    for (dn_packing packing = 0; packing < DN_TENSOR_PACKINGS; packing++) {
        dn_weight_id id = matrix_for(products, packing, adapted);
        if (id && adapted)
            DN_TRY(set_random_adapter(products, id, error));
        if (id)
            DN_TRY(check_matrix(products, id, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_cuda_check_tiles(dn_cuda_products *products, dunlin_error *error)
{
    DN_TRY(check_packings(products, false, error));
    if (!products->adapters.slots)
        return DUNLIN_OK;
    adapt_some_tokens(products);
    return check_packings(products, true, error);
}
