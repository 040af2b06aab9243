/* What the host gives the kernels that have a block for each row of activations. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_ROW_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_ROW_ARGUMENTS_H

#include "executor/cuda/products/arguments.h"

/* Makes a product's input from any rows, with a block for each (token, head), or for experts (tile,
 * token in it). Shared memory holds a word for each of the most warps, and two for each group. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_rows input, output;
    uint32_t columns, input_step, output_step;
    const uint32_t *pick;
    const float *norm_weight;
    float epsilon;
    bool pads; /* rows with zeros, to a multiple of 8 columns */
    /* With a table, the first part's recipe is followed. */
    dn_matrix_set matrices;
} dn_feed_arguments;

/* Of a block for each token. Shared memory holds dn_square_sums floats. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_rows input;
    uint32_t columns;
    const uint32_t *pick;
    dn_deferred_norm norm;
} dn_defer_arguments;

/* Of a block for each token. Shared memory holds a float for each column. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_matrix matrix;
    const int32_t *id_T;
    uint32_t first_id, width;
    float scale;
    dn_cuda_rows output;
} dn_embed_arguments;

/* As dn_lookup. */
typedef struct {
    uint32_t row;
    float factor;
} dn_cuda_lookup;

enum { DN_CUDA_LOOKUPS = 4 };

/* Adds them to F32 rows. Blocks and shared memory are as for dn_embed_arguments. */
typedef struct {
    dn_cuda_tokens tokens;
    const dn_cuda_matrix *table;
    dn_weight_id lookups[DN_CUDA_LOOKUPS];
    uint32_t count, width;
    const dn_cuda_lookup *lookups_TL;
    dn_cuda_rows rows;
} dn_lookup_arguments;

/* A token input's z, which takes the place of its projection from column `first` on. */
typedef struct {
    dn_weight_id table, norm;
    float table_scale, epsilon;
    uint32_t first, width;
} dn_table_use;

/* Of a block for each (token, use). Shared memory holds a word for each of the most warps, and then
 * what dn_embed_arguments needs. */
typedef struct {
    dn_cuda_tokens tokens;
    const dn_cuda_matrix *table;
    const dn_table_use *uses;
    const int32_t *id_T; /* a negative one has a row of zeros */
    dn_cuda_rows rows;
} dn_table_arguments;

typedef struct {
    const float *weight; /* NULL: there is none */
    float epsilon;
} dn_norm_arguments;

/* A dn_branch, and then a scale block. Of a block for each token, with shared memory as for
 * dn_defer_arguments and then two words for each of the most warps. All rows are F32. */
typedef struct {
    dn_cuda_tokens tokens;
    uint32_t columns;
    dn_cuda_rows stream, output, held; /* `output` may be NULL */
    dn_norm_arguments norm, sum_norm;
    bool is_held;
    float scale;
    const float *stream_scale; /* may be NULL */
    dn_deferred_norm next;
} dn_branch_arguments;

#endif
