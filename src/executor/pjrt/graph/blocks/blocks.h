/* The pieces of a forward pass. Values are F32 unless they index, and sizes are one device's.
 * Beside model.h's axes: C a product's columns, G query heads of a KV head, B tiles, Q a tile's
 * queries. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_BLOCKS_BLOCKS_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_BLOCKS_BLOCKS_H

#include "executor/pjrt/graph/trace.h"

#define DN_NO_MEMBER ((dn_hlo_value){0})

static inline dn_hlo_value dn_split_heads(dn_hlo_value y, size_t H)
{
    return dn_hlo_reshape(y, DN_SIZES(y.shape.sizes[0], y.shape.sizes[1] / H, H));
}

static inline dn_hlo_value dn_flatten_heads(dn_hlo_value heads)
{
    size_t T = heads.shape.sizes[0];
    return dn_hlo_reshape(heads, DN_SIZES(T, dn_hlo_elements(heads.shape) / T));
}

/* ---- products.c ---- */

/* dn_hlo_einsum with `x` rounded to the operand's type. It has one axis that the operand lacks. */
dn_hlo_value dn_emit_einsum(const dn_trace *trace, const char *axes, dn_hlo_value x,
                            dn_hlo_value operand);
/* [members][rows][columns] of a stack of floats, in its own type. */
dn_hlo_value dn_emit_floats(dn_trace *trace, dn_weight_id id);
dn_hlo_value dn_emit_vector(dn_trace *trace, dn_weight_id id);
/* `member` is a scalar that picks from a stack, or DN_NO_MEMBER. */
dn_hlo_value dn_emit_linear(dn_trace *trace, dn_linear linear, dn_hlo_value member,
                            dn_hlo_value x_TC);
/* Of one input. Matrices that the plan may have merged must come together, in its order. Where
 * a matrix is none, so is its result. */
void dn_emit_linears(dn_trace *trace, const dn_linear *linears, size_t count, dn_hlo_value member,
                     dn_hlo_value x_TC, dn_hlo_value *results);
dn_hlo_value dn_emit_mlp(dn_trace *trace, const dn_mlp *mlp, dn_activation activation,
                         dn_hlo_value member, dn_hlo_value x_TD);
dn_hlo_value dn_emit_matrix_rows(dn_trace *trace, dn_weight_id id, dn_hlo_value row_T);

/* ---- low_rank.c ---- */

enum { DN_MAX_LINEARS = 6 }; /* of one input */

/* Adds each row's adapter to the `results` of those matrices that adapters may change. */
void dn_emit_changes(dn_trace *trace, const dn_linear *linears, size_t count, dn_hlo_value x_TC,
                     dn_hlo_value *results);
void dn_emit_block_storing(dn_trace *trace, const dn_change_pool *pool);

/* ---- elementwise.c ---- */

/* What a norm multiplies by, given the sum of `count` squares. */
dn_hlo_value dn_emit_norm_factor(dn_norm norm, dn_hlo_value squares, size_t count);
/* Over the last axis. */
dn_hlo_value dn_emit_norm(dn_trace *trace, dn_norm norm, dn_hlo_value x);
/* x * sigmoid(y), as a quotient, which no compiler contracts with a sum that follows. */
dn_hlo_value dn_emit_gated(dn_hlo_value x, dn_hlo_value y);
dn_hlo_value dn_emit_silu(dn_hlo_value x);
/* activation(gate) * up, where `up` may be none. */
dn_hlo_value dn_emit_activation(dn_activation activation, dn_hlo_value gate, dn_hlo_value up);
/* Takes away NaN and -infinity, which marks what cannot be chosen. */
dn_hlo_value dn_emit_choosable(dn_hlo_value score);

/* ---- rounding.c ---- */

/* Stays F32. XLA's own conversion goes through F16, and so rounds twice. */
dn_hlo_value dn_emit_nearest_fp8(dn_hlo_value x);
/* As dn_round_values, with a stack's `terms`. */
dn_hlo_value dn_emit_rounding(const dn_rounding *rounding, dn_hlo_value terms, dn_hlo_value x_TC);

/* ---- exchange.c. Sums over devices are taken in their order. A draft's need none. ---- */

dn_hlo_peers dn_slice_peers(const dn_trace *trace);
dn_hlo_peers dn_replica_peers(const dn_trace *trace);
/* The entry of this device. */
dn_hlo_value dn_emit_own_number(dn_trace *trace, const int32_t *for_each_device);
dn_hlo_value dn_emit_sum(dn_hlo_value x_TD, dn_hlo_peers peers);
/* Gives each peer the sum of its share of the rows. */
dn_hlo_value dn_emit_shared_sum(dn_hlo_value x_TD, dn_hlo_peers peers);
/* Under sequence parallelism the slices share out the rows of the residual stream. */
size_t dn_stream_rows(const dn_trace *trace);
dn_hlo_value dn_emit_split(dn_trace *trace, dn_hlo_value x_TD);
dn_hlo_value dn_emit_whole(const dn_trace *trace, dn_hlo_value stream);
/* Of what each slice has for all rows, the sum for the stream's. */
dn_hlo_value dn_emit_stream_sum(const dn_trace *trace, dn_hlo_value partial_TD);

/* ---- paged_attention.c ---- */

typedef struct {
    size_t layer;
    dn_hlo_value query_TKGH;
    size_t value_dim; /* a latent's values are the first of its key */
    float scale;
    dn_hlo_value sinks_N, choice; /* may be none */
} dn_paged_attention;

/* A latent has no `value_TKH`. */
void dn_emit_caching(dn_trace *trace, size_t layer, dn_hlo_value key_TKH, dn_hlo_value value_TKH);
/* Attends to the cache, which has the step's own keys by now. Gives [T][K][G][values]. */
dn_hlo_value dn_emit_paged_attention(dn_trace *trace, const dn_paged_attention *attention);

/* ---- indexer.c ---- */

/* I32 [T][chosen]: the positions that each row may see. Any after the row's own come last. */
dn_hlo_value dn_emit_choice(dn_trace *trace, const dn_indexer *indexer, size_t layer,
                            dn_hlo_value low_rank, dn_hlo_value x_TD);

/* ---- attention.c, delta.c and experts.c. Outputs are still to be summed over the slices. ---- */

/* Writes DN_ARRAY_TURNS. */
void dn_emit_turns(dn_trace *trace);
/* Turns each head's first values. Interleaved pairs come out as two halves, in queries and keys
 * alike, which changes no score. */
dn_hlo_value dn_emit_rope(dn_trace *trace, size_t index, dn_hlo_value x_TNH);
dn_hlo_value dn_emit_attention(dn_trace *trace, const dn_attention_block *block, size_t layer,
                               dn_hlo_value x_TD);
/* Only caches the layer's keys and values. */
void dn_emit_context(dn_trace *trace, size_t layer, dn_hlo_value x_TD);
dn_hlo_value dn_emit_latent_attention(dn_trace *trace, const dn_latent_block *block, size_t layer,
                                      dn_hlo_value x_TD);
dn_hlo_value dn_emit_delta(dn_trace *trace, const dn_delta_block *block, size_t layer,
                           dn_hlo_value x_TD);
/* The block is number `index` of its layer. */
dn_hlo_value dn_emit_experts(dn_trace *trace, size_t layer, size_t index, dn_hlo_value stream,
                             dn_hlo_value x_TD);

/* ---- ends.c ---- */

/* Also leaves what token inputs read. */
dn_hlo_value dn_emit_embedding(dn_trace *trace);
/* For the stream's own rows. Zeros where the token is not embedded. */
dn_hlo_value dn_emit_addend(dn_trace *trace, size_t number);
/* For the stream's own rows, and whole on each slice. */
dn_hlo_value dn_emit_token_input(dn_trace *trace, const dn_token_input_block *block,
                                 dn_hlo_value stream);
/* Keeps the wanted rows for the head, and the states for a draft. Only a target has `taps`. */
void dn_emit_keeping(dn_trace *trace, dn_hlo_value wanted_TD, dn_hlo_value taps);
dn_hlo_value dn_emit_states_read(dn_trace *trace);
dn_hlo_value dn_emit_logits(dn_trace *trace, size_t rows);
dn_hlo_value dn_emit_final_states(dn_trace *trace, size_t rows);

/* ---- encoding.c ---- */

dn_hlo_value dn_emit_patches(dn_trace *trace);
/* Adds them to the stream. There may be none. */
dn_hlo_value dn_emit_lookups(dn_trace *trace, dn_hlo_value x_TD);
/* Gives a row for each `merged` of the stream's. */
dn_hlo_value dn_emit_merger(dn_trace *trace, const dn_merger *merger, dn_hlo_value x_TD);

#endif
