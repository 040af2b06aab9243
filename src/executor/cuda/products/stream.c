/* What enters the residual stream other than by a product's end: embeddings, token inputs, and the
 * outputs of blocks with a branch. */
#include "executor/cuda/products/state.h"

enum { MOST_WARPS = DN_ROW_THREADS / 32 };

dn_norm_arguments dn_cuda_norm_arguments(const dn_cuda_products *products, dn_norm norm)
{
    return (dn_norm_arguments){dn_cuda_vector(products, norm.weight), norm.epsilon};
}

/* The shared memory that looking up a row takes. */
static size_t row_bytes(const dn_cuda_matrix *matrix)
{
    return dn_round_up(matrix->columns, (size_t)DN_PACKINGS[DN_PACKED_FP8].slab_columns) *
           sizeof(float);
}

void dn_cuda_embed(dn_cuda_products *products, dn_cuda_tokens tokens, dn_weight_id matrix,
                   const int32_t *id_T, size_t first_id, float scale, dn_cuda_rows output)
{
    dn_embed_arguments embed = {.tokens = tokens,
                                .matrix = products->weights.table[matrix],
                                .id_T = id_T,
                                .first_id = (uint32_t)first_id,
                                .width = (uint32_t)products->width,
                                .scale = scale,
                                .output = output};
    DN_CUDA_RUN(products, "dn_embed",
                dn_cuda_row_grid(tokens.most, products->width, 8, row_bytes(&embed.matrix)), embed);
}

void dn_cuda_add_lookups(dn_cuda_products *products, dn_cuda_tokens tokens,
                         const dn_lookup *lookups_TL, dn_cuda_rows rows)
{
    _Static_assert(sizeof(dn_lookup) == sizeof(dn_cuda_lookup) &&
                       (int)DN_CUDA_LOOKUPS == (int)DN_MAX_LOOKUPS,
                   "the kernel reads lookups as the engine writes them");
    const dn_encoding *encoding = &products->weights.shard->encoding;
    dn_lookup_arguments adding = {tokens,
                                  products->weights.card_table,
                                  .count = (uint32_t)encoding->lookup_count,
                                  .width = (uint32_t)products->width,
                                  .lookups_TL = (const void *)lookups_TL,
                                  .rows = rows};
    size_t bytes = 0;
    for (size_t i = 0; i < encoding->lookup_count; i++) {
        adding.lookups[i] = encoding->lookups[i];
        bytes = dn_max(bytes, row_bytes(&products->weights.table[encoding->lookups[i]]));
    }
    if (adding.count)
        DN_CUDA_RUN(products, "dn_add_lookups",
                    dn_cuda_row_grid(tokens.most, products->width, 8, bytes), adding);
}

static dn_cuda_rows token_inputs_from(const dn_cuda_products *products, size_t column)
{
    return (dn_cuda_rows){(float *)products->scratch[DN_SCRATCH_TOKEN_INPUTS] + column,
                          products->table_columns, DN_F32};
}

void dn_cuda_prepare_token_inputs(dn_cuda_products *products, dn_cuda_tokens tokens,
                                  const dn_cuda_input *entering, const int32_t *id_T)
{
    const dn_table_use *uses = (const void *)products->table_uses.data;
    const dn_linear *projections = (const void *)products->table_projections.data;
    size_t count = products->table_uses.length / sizeof *uses, bytes = 0;
    if (!count)
        return;
    for (size_t i = 0; i < count; i += DN_MOST_PARTS)
        dn_cuda_multiply(products, tokens, entering, projections + i,
                         dn_min(DN_MOST_PARTS, count - i),
                         (dn_cuda_output){token_inputs_from(products, uses[i].first)});
    for (size_t i = 0; i < count; i++)
        bytes = dn_max(bytes, row_bytes(&products->weights.table[uses[i].table]));
    dn_table_arguments adding = {tokens, products->weights.card_table,
                                 products->scratch[DN_SCRATCH_TABLE_USES], id_T,
                                 token_inputs_from(products, 0)};
    dn_cuda_grid grid =
        dn_cuda_row_grid(tokens.most, uses->width, 4, MOST_WARPS * sizeof(float) + bytes);
    grid.blocks[1] = count;
    DN_CUDA_RUN(products, "dn_add_table_rows", grid, adding);
}

void dn_cuda_run_token_input(dn_cuda_products *products, dn_cuda_tokens tokens,
                             const dn_cuda_input *input, const dn_token_input_block *block,
                             dn_cuda_output output)
{
    const dn_table_use *use = (const void *)products->table_uses.data;
    const dn_linear *projection = (const void *)products->table_projections.data;
    while (use->table != block->table || projection->matrix != block->projection.matrix)
        use++, projection++;
    dn_cuda_run_gated(products, tokens, input, block->gate, block->activation,
                      token_inputs_from(products, use->first), block->down, output);
}

dn_cuda_rows dn_cuda_branch_rows(const dn_cuda_products *products)
{
    return (dn_cuda_rows){products->scratch[DN_SCRATCH_BRANCH], products->width, DN_F32};
}

void dn_cuda_end_branch(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_branch *branch,
                        dn_weight_id stream_scale, dn_cuda_output stream)
{
    dn_branch_arguments ending = {
        .tokens = tokens,
        .columns = (uint32_t)products->width,
        .stream = stream.rows,
        .held = {products->scratch[DN_SCRATCH_HELD], products->width, DN_F32},
        .stream_scale = dn_cuda_vector(products, stream_scale),
        .next = dn_cuda_next_norm(products, stream, 1)};
    if (branch) {
        ending.output = dn_cuda_branch_rows(products);
        ending.norm = dn_cuda_norm_arguments(products, branch->norm);
        ending.sum_norm = dn_cuda_norm_arguments(products, branch->sum_norm);
        ending.is_held = branch->is_held;
        ending.scale = branch->scale != 0 ? branch->scale : 1;
    }
    size_t shared_bytes = (dn_square_sums(ending.columns) + 2 * MOST_WARPS) * sizeof(float);
    DN_CUDA_RUN(products, "dn_end_branch",
                dn_cuda_row_grid(tokens.most, products->width, 4, shared_bytes), ending);
}
