/* What adapters add to products. A loop takes the blocks of the step's adapters, so work follows
 * their number and real ranks, and is none in a step without any. All rows go through a turn's two
 * dense products, and between those each keeps only its own adapter's ranks. */
#include "executor/pjrt/graph/blocks/blocks.h"

#include <assert.h>

static const dn_change_pool *pool_of(const dn_graph_model *own, dn_weight_id matrix)
{
    for (size_t i = 0; i < own->change_count; i++)
        if (own->changes[i].matrix == matrix)
            return &own->changes[i];
    return NULL;
}

static dn_hlo_value read_pool(dn_trace *trace, const dn_change_pool *pool)
{
    return dn_trace_read(trace, pool->array,
                         dn_change_shape(trace->graph, pool, dn_all_blocks(trace->graph)));
}

/* [T][lanes * DN_BLOCK_RANKS] */
static dn_hlo_value own_ranks(dn_trace *trace, dn_hlo_value slot_B1)
{
    size_t B = slot_B1.shape.sizes[0];
    dn_hlo_value slots = dn_hlo_broadcast(slot_B1, DN_SIZES(B, DN_BLOCK_RANKS));
    return dn_hlo_compare(dn_hlo_expand(dn_trace_rows(trace, DN_ROW_ADAPTER), 1), "EQ",
                          dn_hlo_reshape(slots, DN_SIZES(B * DN_BLOCK_RANKS)));
}

static dn_hlo_value change_of(dn_trace *trace, const dn_change_pool *pool, dn_hlo_value block_B,
                              dn_hlo_value is_own, dn_hlo_value x_TC)
{
    dn_hlo_value both = dn_hlo_gather(read_pool(trace, pool), block_B);
    both = dn_hlo_reshape(both, DN_SIZES(is_own.shape.sizes[1], pool->inputs + pool->outputs));
    if (both.shape.type == DN_HLO_U16)
        both = dn_hlo_bitcast(both, DN_HLO_BF16);
    dn_hlo_value low = dn_emit_einsum(trace, "tc,kc->tk", dn_hlo_pad(x_TC, 1, pool->inputs, 0),
                                      dn_hlo_slice(both, 1, 0, pool->inputs));
    return dn_emit_einsum(trace, "tk,kr->tr", dn_hlo_where(is_own, low, 0),
                          dn_hlo_slice(both, 1, pool->inputs, pool->outputs));
}

void dn_emit_changes(dn_trace *trace, const dn_linear *linears, size_t count, dn_hlo_value x_TC,
                     dn_hlo_value *results)
{
    assert(count <= DN_MAX_LINEARS);
    const dn_change_pool *pools[DN_MAX_LINEARS];
    dn_hlo_value state[1 + DN_MAX_LINEARS];
    size_t carried = 1;
    for (size_t i = 0; i < count; i++) {
        pools[i] = pool_of(trace->own, linears[i].matrix);
        if (pools[i])
            state[carried++] = results[i];
    }
    if (carried == 1)
        return;

    dn_hlo_loop loop;
    dn_hlo_value listed =
        dn_trace_begin_turns(trace, &trace->map.tilings[DN_ADAPTER_BLOCKS], state, carried, &loop);
    dn_hlo_value block_B = dn_hlo_at(listed, 1, DN_BLOCK_NUMBER);
    dn_hlo_value is_own = own_ranks(trace, dn_hlo_slice(listed, 1, DN_BLOCK_SLOT, 1));
    for (size_t i = 0, at = 1; i < count; i++)
        if (pools[i]) {
            state[at] = dn_hlo_add(state[at], change_of(trace, pools[i], block_B, is_own, x_TC));
            at++;
        }
    dn_hlo_end_while(loop);
    for (size_t i = 0, at = 1; i < count; i++)
        if (pools[i])
            results[i] = state[at++];
}

void dn_emit_block_storing(dn_trace *trace, const dn_change_pool *pool)
{
    dn_hlo_value number = dn_trace_read(trace, DN_ARRAY_NEW_BLOCK_NUMBER, DN_SCALAR(DN_HLO_I32));
    dn_hlo_value block =
        dn_trace_read(trace, DN_ARRAY_NEW_BLOCK, dn_change_shape(trace->graph, pool, 1));
    dn_trace_update(trace, pool->array, dn_hlo_set_rows(read_pool(trace, pool), number, block));
}
