/* A miniature is too small to be given the tiles that a real model gets. So each of them multiplies
 * by one of its matrices here, and all must give the same bits. */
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
static dn_weight_id matrix_for(const dn_cuda_weights *weights, dn_packing packing)
{
    long wanted = (long)dn_tile_shapes[DN_TILES - 1].rows;
    dn_weight_id best = 0;
    for (dn_weight_id id = 1; id < weights->count; id++) {
        const dn_cuda_matrix *matrix = &weights->table[id];
        if (matrix->rows && matrix->packing == packing &&
            (!best || labs(matrix->rows - wanted) < labs(weights->table[best].rows - wanted)))
            best = id;
    }
    return best;
}

/* `staging` is pinned. */
static void upload_random_rows(dn_cuda_context *cuda, dn_cuda_rows rows, uint16_t *staging)
{
    size_t count = DN_CHECKED_TOKENS * rows.stride;
    for (size_t i = 0; staging && i < count; i++)
        staging[i] = dn_to_bf16((float)(dn_mix(i) >> 40) * 0x1p-23F - 1);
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

dunlin_status dn_cuda_check_tiles(dn_cuda_products *products, dunlin_error *error)
{
    for (dn_packing packing = 0; packing < DN_TENSOR_PACKINGS; packing++) {
        dn_weight_id id = matrix_for(&products->weights, packing);
        if (id)
            DN_TRY(check_matrix(products, id, error));
    }
    return DUNLIN_OK;
}
