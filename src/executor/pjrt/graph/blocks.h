/* The pieces of a forward pass. Values are F32 unless they index, and sizes are one device's.
 * Beside model.h's axes: C a product's columns, G query heads of a KV head, B tiles, Q a tile's
 * queries. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_BLOCKS_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_BLOCKS_H

#include "executor/pjrt/graph/trace.h"

#define DN_NO_MEMBER ((dn_hlo_value){0})

/* ---- products.c ---- */

/* dn_hlo_einsum with `x` rounded to the operand's type. It has one axis that the operand lacks. */
dn_hlo_value dn_emit_einsum(const dn_trace *trace, const char *axes, dn_hlo_value x,
                            dn_hlo_value operand);
/* [members][rows][columns] of a stack of floats, in its own type. */
dn_hlo_value dn_emit_floats(dn_trace *trace, dn_weight_id id);
dn_hlo_value dn_emit_vector(dn_trace *trace, dn_weight_id id);
/* Over the last axis. */
dn_hlo_value dn_emit_norm(dn_trace *trace, dn_norm norm, dn_hlo_value x);
/* `member` is a scalar that picks from a stack, or DN_NO_MEMBER. */
dn_hlo_value dn_emit_linear(dn_trace *trace, dn_linear linear, dn_hlo_value member,
                            dn_hlo_value x_TC);
/* Of one input. Matrices that the plan may have merged must come together, in its order. */
void dn_emit_linears(dn_trace *trace, const dn_linear *linears, size_t count, dn_hlo_value member,
                     dn_hlo_value x_TC, dn_hlo_value *results);
dn_hlo_value dn_emit_mlp(dn_trace *trace, const dn_mlp *mlp, dn_activation activation,
                         dn_hlo_value member, dn_hlo_value x_TD);
dn_hlo_value dn_emit_matrix_rows(dn_trace *trace, dn_weight_id id, dn_hlo_value row_T);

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
dn_hlo_value dn_emit_add_to_stream(const dn_trace *trace, dn_hlo_value stream,
                                   dn_hlo_value partial_TD);

/* ---- paged_attention.c ---- */

typedef struct {
    const dn_layer_pages *pages;
    dn_hlo_value query_TKGH, key_TKH;
    dn_hlo_value
        value_TKH; /* none for a latent, whose values are the first `value_dim` of its key */
    size_t value_dim, window;
    float scale;
    dn_hlo_value sinks_N; /* may be none */
} dn_paged_attention;

/* Writes the step's keys and values to the cache, and attends to that. Gives [T][K][G][values]. */
dn_hlo_value dn_emit_paged_attention(dn_trace *trace, const dn_paged_attention *attention);

/* ---- attention.c and experts.c. The results are still to be summed over the slices. ---- */

/* Writes DN_ARRAY_TURNS. */
void dn_emit_turns(dn_trace *trace);
dn_hlo_value dn_emit_attention(dn_trace *trace, const dn_attention_block *block, size_t layer,
                               dn_hlo_value x_TD);
dn_hlo_value dn_emit_latent_attention(dn_trace *trace, const dn_latent_block *block, size_t layer,
                                      dn_hlo_value x_TD);
/* The block is number `index` of its layer. */
dn_hlo_value dn_emit_experts(dn_trace *trace, size_t layer, size_t index, dn_hlo_value x_TD);

/* ---- ends.c ---- */

dn_hlo_value dn_emit_embedding(dn_trace *trace);
/* Keeps the wanted rows for the head, and the states for a draft. Only a target has `taps`. */
void dn_emit_keeping(dn_trace *trace, dn_hlo_value wanted_TD, dn_hlo_value taps);
dn_hlo_value dn_emit_states_read(dn_trace *trace);
dn_hlo_value dn_emit_logits(dn_trace *trace, size_t rows);

#endif
