/* A model's weights on a card, and everything that multiplies by them. Calls only put kernels on
 * the stream, so they may be recorded in a graph. A token's results have the same bits whatever
 * the other tokens, their number and its bound. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_PRODUCTS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_PRODUCTS_H

#include "executor/cuda/driver/context.h"
#include "executor/cuda/products/rows.h"
#include "executor/executor.h"

typedef struct dn_cuda_products dn_cuda_products;

/* Opens the weights that have rows in `shard`, but reads no values and leaves the card alone.
 * `tokens` is the most of any call. Free it also after a failure, unless it is NULL. */
dunlin_status dn_cuda_products_plan(const dn_model *shard, const dn_model_setup *setup,
                                    size_t tokens, dn_cuda_products **products,
                                    dunlin_error *error);
size_t dn_cuda_weight_bytes(const dn_cuda_products *products);
size_t dn_cuda_bytes_of(const dn_cuda_products *products, dn_weight_id id);
size_t dn_cuda_scratch_bytes(const dn_cuda_products *products);
/* Takes that much of the card's memory, and packs the weights into it. */
dunlin_status dn_cuda_products_load(dn_cuda_products *products, dn_cuda_context *cuda,
                                    dn_pool *pool, dunlin_error *error);
void dn_cuda_products_free(dn_cuda_products *products);

/* A norm's weight, a bias or sinks, as F32. NULL for id 0 and for one that the shard lacks. */
const float *dn_cuda_vector(const dn_cuda_products *products, dn_weight_id id);

/* What products read without a launch to convert it: DN_BF16, or DN_F32 under `float32`. */
dn_float_type dn_cuda_operand_type(const dn_cuda_products *products);

typedef struct {
    dn_cuda_rows rows;
    size_t columns;
    dn_norm norm;         /* may be none */
    const uint32_t *pick; /* on the card: token t is row pick[t]; NULL: row t */
    size_t prepared;      /* see dn_cuda_output; start with 0 */
} dn_cuda_input;

typedef struct {
    dn_cuda_rows rows;
    bool add; /* to what the rows hold, which are F32 */
    /* Optional: the input of the next call, which is these F32 rows under a norm. The product's end
     * then does the norm's work where that pays, and sets `prepared`. Nothing may change the
     * rows in between, and no other call with a norm may come between. */
    dn_cuda_input *next;
    float scale; /* of what is stored or added; 0: 1. Not for experts */
} dn_cuda_output;

/* Applies up to six linears to one input, in one launch if their forms agree. Their outputs lie
 * side by side in a row. */
void dn_cuda_multiply(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_cuda_input *input,
                      const dn_linear *linears, size_t count, dn_cuda_output output);

void dn_cuda_run_mlp(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_cuda_input *input,
                     const dn_mlp *mlp, dn_activation activation, dn_cuda_output output);

/* One launch for a latent block's `key_up_N` or `value_up_N`, which is `matrix_N`. Head n reads
 * from column n * `input_step` on, and writes from column n * `output_step` on. */
void dn_cuda_multiply_heads(dn_cuda_products *products, dn_cuda_tokens tokens, dn_cuda_rows input,
                            size_t input_step, const dn_weight_id *matrix_N, size_t heads,
                            dn_cuda_rows output, size_t output_step);

/* Routes the tokens, and sums each one's held experts in the order chosen. With `shared`, the
 * shared experts' output is added too. Input and output are F32, and nothing is picked. They may be
 * the same rows. Replicas that share out experts gather their inputs, and each routes them all. */
void dn_cuda_run_experts(dn_cuda_products *products, dn_cuda_tokens tokens,
                         const dn_cuda_input *input, const dn_experts_block *block, bool shared,
                         dn_cuda_output output);

/* Only the shared experts. */
void dn_cuda_run_shared_experts(dn_cuda_products *products, dn_cuda_tokens tokens,
                                const dn_cuda_input *input, const dn_experts_block *block,
                                dn_cuda_output output);

/* Row t becomes `scale` times row `id_T[t] - first_id` of the matrix, as F32. If it has none such,
 * the row becomes zeros, but for a negative id, which leaves it alone. */
void dn_cuda_embed(dn_cuda_products *products, dn_cuda_tokens tokens, dn_weight_id matrix,
                   const int32_t *id_T, size_t first_id, float scale, dn_cuda_rows output);

/* Adds an encoder's lookups to F32 rows. `lookups_TL` is on the card. */
void dn_cuda_add_lookups(dn_cuda_products *products, dn_cuda_tokens tokens,
                         const dn_lookup *lookups_TL, dn_cuda_rows rows);

/* Makes the z of all token inputs, from the rows that enter the first layer. A negative id has
 * nothing in the tables. Does nothing for a model without such blocks. */
void dn_cuda_prepare_token_inputs(dn_cuda_products *products, dn_cuda_tokens tokens,
                                  const dn_cuda_input *entering, const int32_t *id_T);
void dn_cuda_run_token_input(dn_cuda_products *products, dn_cuda_tokens tokens,
                             const dn_cuda_input *input, const dn_token_input_block *block,
                             dn_cuda_output output);

/* Where a block whose branch is not plain leaves its output, as F32 without gaps. */
dn_cuda_rows dn_cuda_branch_rows(const dn_cuda_products *products);
/* Takes those rows along the branch to `stream`, and then multiplies that by the weight
 * `stream_scale`. The branch may be NULL, and the weight 0. */
void dn_cuda_end_branch(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_branch *branch,
                        dn_weight_id stream_scale, dn_cuda_output stream);

/* Only the picking and the norm. `output` may be `input`'s rows if nothing is picked. */
void dn_cuda_normalize(dn_cuda_products *products, dn_cuda_tokens tokens,
                       const dn_cuda_input *input, dn_cuda_rows output);

/* For the executor's `measure`: times a plain read of the weights, and the tensor cores. */
dunlin_status dn_cuda_measure(dn_cuda_products *products, dn_device_limits *limits,
                              dunlin_error *error);

#endif
