/* What the host gives the kernels of products and experts, and the shared memory that they need. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_ARGUMENTS_H

#include "executor/cuda/products/matrix.h"
#include "executor/cuda/products/rows.h"
#include "model/model.h"

enum {
    DN_MOST_PARTS = 3,
    DN_MOST_SEGMENTS = 8,
    DN_MOST_STAGES = 12,
    DN_PLAIN_ROWS = 64,
    DN_PLAIN_TOKENS = 8,
    DN_PLAIN_THREADS = 128,
    DN_ROW_THREADS = 512, /* at most, of the kernels that give each token a block */
    DN_ROUTER_THREADS = 128,
    DN_ROUTER_EXPERTS = 8, /* of a block */
    DN_ROUTER_TOKENS = 4,
    DN_SORT_WARPS = 8,
    DN_PROBE_THREADS = 256,
    DN_PROBE_MMAS = 8 /* by a warp in a round */
};

/* Up to a tile's worth of the sorted tokens of one expert. Entries that are left over have none. */
typedef struct {
    uint32_t first, tokens, member, unused;
} dn_token_tile;

/* The matrices of a launch. A *member* is an expert or a head, and a *part* one of the linears that
 * read the same input. */
typedef struct {
    const dn_cuda_matrix *table;
    dn_linear parts[DN_MOST_PARTS];
    const dn_linear *members; /* if not NULL, `parts` of member m start at m * `member_step` */
    uint32_t member_step;
    const dn_token_tile *tiles; /* of experts; otherwise the member is the grid's third index */
} dn_matrix_set;

/* A *deferred* norm leaves BF16 rows of x * weight, and sums of squares from which the product
 * that reads them scales its results. Those are one sum for each token, or one for each 16 columns,
 * padded with zeros to a multiple of 4. Both give the same bits. */
typedef struct {
    const float *weight; /* NULL: there is none */
    uint16_t *rows;
    uint32_t stride;
    float *squares;
} dn_deferred_norm;

DN_PORTABLE uint32_t dn_square_sums(uint32_t columns)
{
    return (columns + 63) / 64 * 4;
}

typedef enum {
    DN_END_STORE,
    DN_END_ADD,
    DN_END_GATE,       /* the two parts are gate and up */
    DN_END_STORED_GATE /* the part is up, and the gate is in `gates` */
} dn_product_end;

/* The grid is (tile of tokens, tile of rows, segment or head), or for experts (tile of rows,
 * segment, tile of tokens). */
typedef struct {
    dn_matrix_set matrices;
    uint32_t part_rows[DN_MOST_PARTS];
    uint32_t part_tile[DN_MOST_PARTS]; /* its first tile of rows; UINT32_MAX if there is no part */
    uint32_t part_column[DN_MOST_PARTS]; /* in the output */
    dn_cuda_tokens tokens;
    uint32_t first_tile;  /* of tokens, in this launch */
    bool tiles_are_ready; /* they were written before the last kernel started */

    /* Rows of the input end in zeros at a multiple of 8 columns. */
    dn_cuda_rows input;
    const uint32_t *pick; /* the input's row for each sorted token */
    uint32_t input_step;
    const float *squares; /* of a deferred norm, or NULL */
    uint32_t square_sums; /* for each token */
    float norm_columns, epsilon;

    /* Depth is summed in `segments`, which are then added in order. With `splits` each has its own
     * block, and otherwise a block takes them in turn. */
    uint32_t segments;
    bool splits;
    uint32_t stages,
        ahead; /* slabs in shared memory, and beyond those asked into L2 at the start */
    float *partials;
    uint32_t *counters;

    dn_product_end end;
    dn_activation activation;
    dn_cuda_rows output, gates;
    uint32_t output_step;
    dn_deferred_norm next;
} dn_product_arguments;

/* A block's shared memory starts with three words for each row, one for each token and eight more.
 * The stages follow, and at the end the sums take their place. */
DN_PORTABLE uint32_t dn_tile_header_bytes(uint32_t rows, uint32_t tokens)
{
    return (3 * rows + tokens + 8 + 31) / 32 * 128;
}

enum { DN_SUM_PADDING = 4 }; /* floats after each token's sums, against bank conflicts */

/* Makes a product's input from any rows, with a block for each (token, head), or for experts (tile,
 * token in it). Shared memory holds a word for each of the most warps, and two for each group. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_rows input, output;
    uint32_t columns, input_step, output_step;
    const uint32_t *pick;
    const float *norm_weight;
    float epsilon;
    /* With a table, the first part's recipe is followed, and rows are padded to 8 columns. */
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
    dn_cuda_rows output;
} dn_embed_arguments;

typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_rows input;
    uint32_t columns, experts;
    const float *norm_weight, *router_ED, *bias_E;
    float epsilon;
    float *logit_TE;
} dn_router_arguments;

/* A *pair* is a token and one of its choices. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_routing routing;
    const float *logit_TE, *correction_E;
    uint32_t *expert_TX;
    float *weight_TX;

    /* Of the sort. */
    bool routes; /* each of its blocks first routes all tokens, which are at most DN_SORT_WARPS */
    uint32_t first_held, held;
    uint32_t tile_tokens, tile_count;
    dn_token_tile *tiles;
    uint32_t *token_of_place;
    uint32_t *place_TX; /* among the sorted pairs; UINT32_MAX if the expert is not held */
} dn_route_arguments;

DN_PORTABLE size_t dn_route_words(const dn_routing *routing)
{
    return 2 * routing->experts + routing->clusters;
}

/* Those words for each warp, then a count for each held expert, and then each warp's choices. */
DN_PORTABLE size_t dn_sort_shared_bytes(const dn_routing *routing)
{
    return (DN_SORT_WARPS * (dn_route_words(routing) + routing->chosen) + routing->experts) * 4;
}

DN_PORTABLE size_t dn_most_token_tiles(size_t pairs, size_t experts, size_t tile_tokens)
{
    return dn_min(pairs, pairs / tile_tokens + experts);
}

/* Of a block for each token, with shared memory as for dn_defer_arguments. */
typedef struct {
    dn_cuda_tokens tokens;
    dn_cuda_rows output;
    bool adds;
    uint32_t columns, chosen;
    dn_cuda_rows sorted, shared; /* the experts' outputs; `shared` may be NULL */
    const uint32_t *place_TX;
    const float *weight_TX;
    dn_deferred_norm next;
} dn_combine_arguments;

typedef struct {
    const void *memory;
    size_t count; /* of 16 bytes to read, or of rounds */
    uint32_t *result;
} dn_probe_arguments;

#endif
