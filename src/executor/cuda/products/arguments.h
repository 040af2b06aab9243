/* What the host gives the kernels of products, and the shared memory that they need. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_ARGUMENTS_H

#include "executor/cuda/products/matrix.h"
#include "executor/cuda/products/rows.h"
#include "model/pieces.h"

enum {
    DN_MOST_PARTS = 6,
    DN_MOST_SEGMENTS = 8,
    DN_MOST_STAGES = 12,
    DN_PLAIN_ROWS = 64,
    DN_PLAIN_TOKENS = 8,
    DN_PLAIN_THREADS = 128,
    DN_ROW_THREADS = 512, /* at most, of the kernels that give each token a block */
    DN_PROBE_THREADS = 256,
    DN_PROBE_MMAS = 8 /* by a warp in a round */
};

/* Up to a tile's worth of the sorted tokens of one expert or adapter. Entries that are left over
 * have none. */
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

/* An adapter's dn_low_rank for one matrix of a shard, in BF16, or for a plain matrix in F32. Zeros
 * pad the rank to a multiple of DN_STEP_COLUMNS, and the rows of `down` to one of 8 values. */
typedef struct {
    const uint8_t *down_RI, *up_OR;
    uint32_t rank;
} dn_change;

/* What a step's adapters do to the parts of a launch. A slot starts with a table of changes, whose
 * first has no rank. */
typedef struct {
    const uint32_t *slot_T; /* NULL: nothing. Only the step's upload writes it */
    const uint8_t *slots;
    size_t slot_bytes;
    uint32_t entries[DN_MOST_PARTS]; /* in that table */
    uint32_t parts, most_rank;
    void *low; /* `down` times the input: [token][part][most_rank] */
} dn_change_set;

DN_PORTABLE dn_change dn_change_in(const dn_change_set *set, uint32_t slot, uint32_t part)
{
    const dn_change none = {NULL, NULL, 0};
    if (!slot)
        return none;
    const void *table = set->slots + (slot - 1) * set->slot_bytes;
    return ((const dn_change *)table)[set->entries[part]];
}

DN_PORTABLE size_t dn_first_low(const dn_change_set *set, uint32_t token, uint32_t part)
{
    return ((size_t)token * set->parts + part) * set->most_rank;
}

/* Those that activate end their rows in zeros, at a multiple of 8 columns. */
typedef enum {
    DN_END_STORE,
    DN_END_ADD,
    DN_END_ACTIVATE,    /* there is no gate */
    DN_END_GATE,        /* the two parts are gate and up */
    DN_END_STORED_GATE, /* the part is up, and the gate is in `stored` */
    DN_END_STORED_UP    /* the reverse */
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
    /* If not NULL, sorted token t's input counts `shares[share_pick[t]]` times. */
    const float *shares;
    const uint32_t *share_pick;

    /* Depth is summed in `segments`, which are then added in order. With `splits` each has its own
     * block, and otherwise a block takes them in turn. */
    uint32_t segments;
    bool splits;
    uint32_t stages,
        ahead; /* slabs in shared memory, and beyond those asked into L2 at the start */
    float *partials;
    uint32_t *counters;

    bool is_bounded;
    dn_change_set changes;
    float scale; /* of the results, with their biases; 0: 1 */
    dn_product_end end;
    dn_activation activation;
    dn_cuda_rows output, stored;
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

typedef struct {
    const void *memory;
    size_t count; /* of 16 bytes to read, or of rounds */
    uint32_t *result;
} dn_probe_arguments;

#endif
