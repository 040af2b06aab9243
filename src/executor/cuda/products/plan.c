/* Sizes, loads and frees a model's products. */
#include "executor/cuda/products/state.h"

#include <assert.h>
#include <stdlib.h>

enum {
    /* A product whose segments need more takes several launches. */
    PARTIAL_BYTES = 64 << 20,
    MINIATURE_SEGMENT_COLUMNS = 128, /* so that its depth is cut, as a real model's is */
    LEAST_SHARED_BYTES = 99 << 10    /* that a block can have, on any card */
};

void dn_cuda_need(dn_cuda_products *products, dn_cuda_scratch scratch, size_t count,
                  size_t item_bytes)
{
    products->scratch_bytes[scratch] =
        dn_max(products->scratch_bytes[scratch], dn_size_product(count, item_bytes));
}

static size_t row_bytes(size_t columns, dn_float_type type)
{
    return dn_round_up(columns, 8) * dn_float_bytes(type);
}

static void need_fed(dn_cuda_products *products, const dn_cuda_matrix *matrix, size_t rows)
{
    dn_cuda_need(products, DN_SCRATCH_FED, rows,
                 row_bytes(matrix->columns, matrix->packing == DN_PACKED_PLAIN ? DN_F32 : DN_BF16));
}

/* Enough for at least one of the widest tiles of tokens, in any product that has the matrix. */
static void need_partials(dn_cuda_products *products, const dn_cuda_matrix *matrix, size_t tokens)
{
    const dn_tile_shape *widest = &dn_tile_shapes[DN_TILES - 1];
    size_t segments =
        dn_segments_for(&products->tuning, matrix->packing, matrix->rows, matrix->columns);
    if (segments == 1)
        return;
    size_t tile_bytes = DN_MOST_PARTS * dn_round_up(matrix->rows, widest->rows) * segments *
                        widest->tokens * sizeof(float);
    size_t bytes = dn_min(dn_size_product(tile_bytes, dn_divide_up(tokens, widest->tokens)),
                          dn_max(PARTIAL_BYTES, tile_bytes));
    dn_cuda_need(products, DN_SCRATCH_PARTIALS, bytes, 1);
    dn_cuda_need(products, DN_SCRATCH_COUNTERS,
                 bytes / DN_PLAIN_ROWS / DN_PLAIN_TOKENS / sizeof(float), sizeof(uint32_t));
}

static void plan_mlps(dn_cuda_products *products, const dn_linear_set *set, size_t rows)
{
    const dn_cuda_matrix *up = &products->weights.table[set->linears[1].matrix];
    size_t F = up->rows;
    dn_cuda_need(products, DN_SCRATCH_HIDDEN, rows, row_bytes(F, products->operand_type));
    /* Bounds are not known yet, and may differ. */
    if (set->linears[0].matrix && (up->recipe.is_bounded || !dn_cuda_gate_fuses(products, set)))
        dn_cuda_need(products, DN_SCRATCH_GATES, rows, row_bytes(F, DN_F32));
}

static void plan_mlp(dn_cuda_products *products, const dn_mlp *mlp, size_t tokens)
{
    const dn_linear linears[] = {mlp->gate, mlp->up};
    plan_mlps(products, &(dn_linear_set){linears, DN_COUNT(linears), .members = 1}, tokens);
}

static void start_list(dn_cuda_products *products, const void *key)
{
    dn_member_list list = {key, products->linears.length / sizeof(dn_linear)};
    dn_buffer_append(&products->lists, &list, sizeof list);
}

dn_linear_set dn_cuda_members(const dn_cuda_products *products, const void *key, size_t members,
                              size_t member_step)
{
    const dn_member_list *lists = (const void *)products->lists.data;
    size_t i = 0, count = products->lists.length / sizeof *lists;
    while (i < count && lists[i].key != key)
        i++;
    assert(i < count);
    const dn_linear *on_host = (const void *)products->linears.data,
                    *on_card = products->scratch[DN_SCRATCH_LINEARS];
    return (dn_linear_set){on_host + lists[i].first, member_step, members, member_step,
                           on_card ? on_card + lists[i].first : NULL};
}

static void plan_heads(dn_cuda_products *products, const dn_weight_id *matrix_N, size_t heads,
                       size_t tokens)
{
    start_list(products, matrix_N);
    for (size_t n = 0; n < heads; n++) {
        dn_buffer_append(&products->linears, &(dn_linear){matrix_N[n]}, sizeof(dn_linear));
        need_fed(products, &products->weights.table[matrix_N[n]], dn_size_product(tokens, heads));
    }
}

static dunlin_status plan_experts(dn_cuda_products *products, const dn_experts_block *block,
                                  size_t tokens, dunlin_error *error)
{
    size_t pairs = dn_size_product(tokens, block->routing.chosen), held = block->held.count;
    size_t output_bytes = row_bytes(products->width, DN_F32);
    if (dn_sort_shared_bytes(&block->routing) > LEAST_SHARED_BYTES)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "the CUDA executor cannot route among as many as %zu experts",
                       block->routing.experts);
    plan_mlp(products, &block->shared, tokens);
    dn_cuda_need(products, DN_SCRATCH_SHARED_OUTPUTS, block->shared.down.matrix ? tokens : 0,
                 output_bytes);
    dn_cuda_need(products, DN_SCRATCH_SHARED_LOGITS, block->shared_gate.matrix ? tokens : 0,
                 sizeof(float));
    if (!held)
        return DUNLIN_OK;

    start_list(products, block->experts_E);
    _Static_assert(sizeof(dn_mlp) == DN_MLP_LINEARS * sizeof(dn_linear), "gate, up and down");
    dn_buffer_append(&products->linears, block->experts_E + block->held.first,
                     held * sizeof(dn_mlp));
    if (products->lists.failed || products->linears.failed)
        return dn_fail_memory(error);
    dn_linear_set set = dn_cuda_members(products, block->experts_E, held, DN_MLP_LINEARS);
    plan_mlps(products, &set, pairs);
    bool feeds_pairs = false;
    for (size_t i = 0; i < held * DN_MLP_LINEARS; i++) {
        const dn_cuda_matrix *matrix = &products->weights.table[set.linears[i].matrix];
        feeds_pairs |=
            dn_cuda_has_recipe(matrix) || matrix->packing == DN_PACKED_PLAIN || matrix->columns % 8;
        need_partials(products, matrix, pairs);
    }
    for (size_t i = 0; feeds_pairs && i < held * DN_MLP_LINEARS; i++)
        dn_cuda_need(products, DN_SCRATCH_FED, pairs,
                     row_bytes(products->weights.table[set.linears[i].matrix].columns, DN_F32));

    dn_cuda_need(products, DN_SCRATCH_LOGITS, tokens, block->routing.experts * sizeof(float));
    dn_cuda_need(products, DN_SCRATCH_CHOICES, pairs, sizeof(uint32_t));
    dn_cuda_need(products, DN_SCRATCH_CHOICE_WEIGHTS, pairs, sizeof(float));
    dn_cuda_need(products, DN_SCRATCH_PLACES, pairs, sizeof(uint32_t));
    dn_cuda_need(products, DN_SCRATCH_SORTED_TOKENS, pairs, sizeof(uint32_t));
    dn_cuda_need(products, DN_SCRATCH_SORTED_PAIRS, pairs, sizeof(uint32_t));
    dn_cuda_need(products, DN_SCRATCH_TILES, dn_most_token_tiles(pairs, held, DN_PLAIN_TOKENS),
                 sizeof(dn_token_tile));
    dn_cuda_need(products, DN_SCRATCH_SORTED_OUTPUTS, pairs, output_bytes);
    return DUNLIN_OK;
}

static void plan_token_input(dn_cuda_products *products, const dn_token_input_block *block,
                             size_t tokens)
{
    dn_table_use use = {block->table,
                        block->norm.weight,
                        block->table_scale,
                        block->norm.epsilon,
                        (uint32_t)products->table_columns,
                        products->weights.table[block->projection.matrix].rows};
    dn_buffer_append(&products->table_uses, &use, sizeof use);
    dn_buffer_append(&products->table_projections, &block->projection, sizeof block->projection);
    products->table_columns += use.width;
    dn_cuda_need(products, DN_SCRATCH_TOKEN_INPUTS, tokens,
                 products->table_columns * sizeof(float));
    dn_cuda_need(products, DN_SCRATCH_HIDDEN, tokens, row_bytes(use.width, products->operand_type));
}

static dunlin_status plan_block(dn_cuda_products *products, const dn_model_block *block,
                                size_t tokens, dunlin_error *error)
{
    size_t stream_bytes = products->width * sizeof(float);
    dn_cuda_need(products, DN_SCRATCH_BRANCH, dn_is_plain_branch(&block->branch) ? 0 : tokens,
                 stream_bytes);
    dn_cuda_need(products, DN_SCRATCH_HELD, block->branch.is_held ? tokens : 0, stream_bytes);
    if (block->kind == DN_EXPERTS_BLOCK)
        return plan_experts(products, &block->experts, tokens, error);
    if (block->kind == DN_MLP_BLOCK) {
        plan_mlp(products, &block->mlp.weights, tokens);
    } else if (block->kind == DN_TOKEN_INPUT_BLOCK) {
        plan_token_input(products, &block->token_input, tokens);
    } else if (block->kind == DN_LATENT_BLOCK) {
        plan_heads(products, block->latent.key_up_N, block->latent.heads, tokens);
        plan_heads(products, block->latent.value_up_N, block->latent.heads, tokens);
    }
    return DUNLIN_OK;
}

static dunlin_status plan_scratch(dn_cuda_products *products, const dn_model *shard, size_t tokens,
                                  dunlin_error *error)
{
    size_t sums = dn_square_sums((uint32_t)shard->width);
    dn_cuda_need(products, DN_SCRATCH_DEFERRED, tokens, row_bytes(shard->width, DN_BF16));
    dn_cuda_need(products, DN_SCRATCH_SQUARES, tokens, sums * sizeof(float));
    for (size_t id = 0; id < shard->weight_count; id++) {
        const dn_cuda_matrix *matrix = &products->weights.table[id];
        if (matrix->rows && matrix->packing != DN_PACKED_FLAT) {
            need_fed(products, matrix, tokens);
            need_partials(products, matrix, tokens);
        }
    }
    for (size_t i = 0; i < shard->own_layers.count; i++) {
        const dn_layer *layer = &shard->layers[shard->own_layers.first + i];
        for (size_t j = 0; j < layer->block_count; j++)
            DN_TRY(plan_block(products, &layer->blocks[j], tokens, error));
    }
    const dn_encoding *encoding = &shard->encoding;
    for (size_t i = 0; i < encoding->merger_count; i++)
        plan_mlp(products, &(dn_mlp){.up = encoding->mergers[i].up}, tokens / encoding->merged);
    dn_cuda_need(products, DN_SCRATCH_LINEARS, products->linears.length, 1);
    dn_cuda_need(products, DN_SCRATCH_TABLE_USES, products->table_uses.length, 1);
    return products->lists.failed || products->linears.failed || products->table_uses.failed ||
                   products->table_projections.failed
               ? dn_fail_memory(error)
               : DUNLIN_OK;
}

dunlin_status dn_cuda_products_plan(const dn_model *shard, const dn_model_setup *setup,
                                    size_t tokens, dn_cuda_products **products, dunlin_error *error)
{
    dn_cuda_products *made = *products = calloc(1, sizeof **products);
    if (!made)
        return dn_fail_memory(error);
    if (shard->width * sizeof(float) > LEAST_SHARED_BYTES)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "hidden_size is %zu, but the CUDA executor takes at most %zu", shard->width,
                       LEAST_SHARED_BYTES / sizeof(float));
    made->operand_type = setup->dtype == DN_DTYPE_FLOAT32 ? DN_F32 : DN_BF16;
    made->width = shard->width;
    DN_TRY(dn_cuda_tuning_load(&made->tuning, error));
    if (setup->is_miniature) {
        made->checks_tiles = true;
        made->tuning.least_segment_columns = MINIATURE_SEGMENT_COLUMNS;
        tokens = dn_max(tokens, DN_CHECKED_TOKENS);
    }
    made->tokens = tokens;
    DN_TRY(dn_cuda_weights_plan(&made->weights, shard, setup, error));
    return plan_scratch(made, shard, tokens, error);
}

size_t dn_cuda_weight_bytes(const dn_cuda_products *products)
{
    return dn_cuda_allocated_bytes(products->weights.bytes);
}

size_t dn_cuda_bytes_of(const dn_cuda_products *products, dn_weight_id id)
{
    return dn_cuda_stored_bytes(&products->weights.table[id]);
}

size_t dn_cuda_scratch_bytes(const dn_cuda_products *products)
{
    size_t bytes = dn_cuda_allocated_bytes(products->weights.count * sizeof(dn_cuda_matrix));
    for (size_t i = 0; i < DN_SCRATCHES; i++)
        bytes = dn_size_sum(bytes, dn_cuda_allocated_bytes(products->scratch_bytes[i]));
    return bytes;
}

static void upload_list(dn_cuda_products *products, dn_cuda_scratch scratch, const dn_buffer *list)
{
    if (products->scratch[scratch])
        dn_cuda_upload(products->cuda, products->scratch[scratch], list->data, list->length);
}

dunlin_status dn_cuda_products_load(dn_cuda_products *products, dn_cuda_context *cuda,
                                    dn_pool *pool, dunlin_error *error)
{
    products->cuda = cuda;
    for (size_t i = 0; i < DN_SCRATCHES; i++)
        if (products->scratch_bytes[i])
            products->scratch[i] =
                dn_cuda_allocate(cuda, products->scratch_bytes[i], "activations");
    if (products->scratch[DN_SCRATCH_COUNTERS])
        dn_cuda_fill(cuda, products->scratch[DN_SCRATCH_COUNTERS], 0,
                     products->scratch_bytes[DN_SCRATCH_COUNTERS]);
    upload_list(products, DN_SCRATCH_LINEARS, &products->linears);
    upload_list(products, DN_SCRATCH_TABLE_USES, &products->table_uses);
    DN_TRY(dn_cuda_weights_load(&products->weights, cuda, pool, error));
    return products->checks_tiles ? dn_cuda_check_tiles(products, error) : DUNLIN_OK;
}

void dn_cuda_products_free(dn_cuda_products *products)
{
    if (!products)
        return;
    dn_cuda_weights_free(&products->weights);
    dn_cuda_tuning_free(&products->tuning);
    dn_buffer_free(&products->linears);
    dn_buffer_free(&products->lists);
    dn_buffer_free(&products->table_uses);
    dn_buffer_free(&products->table_projections);
    free(products->adapters.entries);
    free(products);
}

const float *dn_cuda_vector(const dn_cuda_products *products, dn_weight_id id)
{
    return (const void *)products->weights.table[id].data;
}

dn_float_type dn_cuda_operand_type(const dn_cuda_products *products)
{
    return products->operand_type;
}
