/* What the files of this folder share. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_STATE_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_STATE_H

#include "base/buffer.h"
#include "executor/cuda/products/adapters/adapters.h"
#include "executor/cuda/products/routing_arguments.h"
#include "executor/cuda/products/tiles.h"
#include "executor/cuda/products/weights.h"

typedef enum {
    DN_SCRATCH_DEFERRED, /* the rows of a deferred norm */
    DN_SCRATCH_SQUARES,
    DN_SCRATCH_FED, /* a product's input, made by dn_feed */
    DN_SCRATCH_HIDDEN,
    DN_SCRATCH_GATES, /* where gate and up cannot share a launch */
    DN_SCRATCH_PARTIALS,
    DN_SCRATCH_COUNTERS,
    DN_SCRATCH_LINEARS,
    DN_SCRATCH_LOGITS,
    DN_SCRATCH_CHOICES,
    DN_SCRATCH_CHOICE_WEIGHTS,
    DN_SCRATCH_PLACES,
    DN_SCRATCH_SORTED_TOKENS,
    DN_SCRATCH_SORTED_PAIRS,
    DN_SCRATCH_TILES,
    DN_SCRATCH_SORTED_OUTPUTS,
    DN_SCRATCH_SHARED_OUTPUTS,
    DN_SCRATCH_SHARED_LOGITS,
    DN_SCRATCH_BRANCH,
    DN_SCRATCH_HELD,
    DN_SCRATCH_TOKEN_INPUTS,
    DN_SCRATCH_TABLE_USES,
    DN_SCRATCH_ADAPTERS, /* their slots */
    DN_SCRATCH_LOW,      /* as in dn_change_set */
    DN_SCRATCHES
} dn_cuda_scratch;

/* Where the linears of a block's held experts, or of its heads, start among all such. */
typedef struct {
    const void *key; /* the model's array of them */
    size_t first;
} dn_member_list;

enum {
    DN_MLP_LINEARS = 3,
    DN_CHECKED_TOKENS = 128, /* of the widest tile */
    DN_MOST_GRID_DEPTH = 65535
};

typedef struct {
    const dn_model *whole;
    dn_pool *pool;
    uint32_t *entries; /* of each weight, in a slot's table; 0: it is not adaptable */
    size_t entry_count, slots, slot_bytes, most_rank;
    dn_cuda_adapted step;
} dn_cuda_adapters;

struct dn_cuda_products {
    dn_cuda_context *cuda;
    dn_cuda_weights weights;
    dn_cuda_tuning tuning;
    dn_float_type operand_type;
    size_t width, tokens;
    dn_cuda_adapters adapters;
    bool checks_tiles;

    dn_buffer linears; /* of dn_linear, which DN_SCRATCH_LINEARS holds too */
    dn_buffer lists;   /* of dn_member_list */
    /* Of each token input: a dn_table_use, which DN_SCRATCH_TABLE_USES holds too, and a dn_linear.
     */
    dn_buffer table_uses, table_projections;
    size_t table_columns; /* of all together */
    size_t scratch_bytes[DN_SCRATCHES];
    void *scratch[DN_SCRATCHES];
};

/* Linears that read one input. Part p of member m is linears[m * member_step + p]. */
typedef struct {
    const dn_linear *linears;
    size_t parts, members, member_step;
    const dn_linear *on_card; /* the same; NULL for one member that is neither expert nor head */
    size_t input_step, output_step; /* of heads */

    /* Of experts. */
    const dn_token_tile *tiles;
    size_t tile_count, tile_tokens;
    bool tiles_are_ready;
    size_t chosen, busy, tokens_each; /* the last two are guesses */
} dn_linear_set;

typedef struct {
    dn_cuda_input
        given;          /* once its norm is deferred, `prepared` counts a token's sums of squares */
    bool is_sorted;     /* its rows are the experts' pairs, and not tokens */
    bool is_shared_out; /* each pair's input counts as much as its weight */
    bool is_padded;     /* its rows end in zeros, at a multiple of 8 columns */
} dn_product_source;

/* While planning: the scratch must hold at least so much. */
void dn_cuda_need(dn_cuda_products *products, dn_cuda_scratch scratch, size_t count,
                  size_t item_bytes);

/* The scratch for an adaptable matrix of so many columns. */
void dn_cuda_plan_narrowing(dn_cuda_products *products, size_t columns);
/* What the step's adapters do to the set's parts, which may be nothing. */
dn_change_set dn_cuda_changes_of(const dn_cuda_products *products, const dn_linear_set *set);
/* Fills the `low` of the product's changes from its input, which follows no recipe. */
void dn_cuda_narrow(dn_cuda_products *products, const dn_product_arguments *product,
                    size_t columns);

/* The members that the model's array `key` holds. */
dn_linear_set dn_cuda_members(const dn_cuda_products *products, const void *key, size_t members,
                              size_t member_step);
/* A bit for each packing among the set's parts. */
unsigned dn_cuda_packings(const dn_cuda_products *products, const dn_linear_set *set);
/* Whether the set's first two parts can share a launch. */
bool dn_cuda_gate_fuses(const dn_cuda_products *products, const dn_linear_set *set);

/* `set` has the three linears of an MLP, of which the gate may be none. */
void dn_cuda_run_mlps(dn_cuda_products *products, dn_cuda_tokens tokens, dn_product_source *source,
                      dn_linear_set set, dn_activation activation, dn_cuda_output output);

/* down(activation(gate x) * up), where `up` is given in F32. */
void dn_cuda_run_gated(dn_cuda_products *products, dn_cuda_tokens tokens,
                       const dn_cuda_input *input, dn_linear gate, dn_activation activation,
                       dn_cuda_rows up, dn_linear down, dn_cuda_output output);

dn_norm_arguments dn_cuda_norm_arguments(const dn_cuda_products *products, dn_norm norm);

/* The deferred norm for `output`'s next reader, if it has one; that is then marked as prepared. */
dn_deferred_norm dn_cuda_next_norm(const dn_cuda_products *products, dn_cuda_output output,
                                   size_t square_sums);

/* With a block for each of the tokens, and a thread for each `values` of a row. */
dn_cuda_grid dn_cuda_row_grid(size_t tokens, size_t columns, size_t values, size_t shared_bytes);

/* Fails if any two tiles give different bits. It needs scratch for DN_CHECKED_TOKENS. */
dunlin_status dn_cuda_check_tiles(dn_cuda_products *products, dunlin_error *error);

#define DN_CUDA_RUN(products, name, grid, arguments)                                               \
    dn_cuda_launch((products)->cuda, dn_cuda_find_kernel((products)->cuda, name), grid,            \
                   &(arguments), sizeof(arguments))

#endif
