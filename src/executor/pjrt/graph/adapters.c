/* Cuts an adapter into each device's blocks, on the host. */
#include "executor/pjrt/graph/step_array.h"

#include <math.h>

void dn_lay_out_adapters(dn_pjrt_graph *graph, dn_arena *arena)
{
    const dn_graph_model *own = &graph->models[DN_TARGET];
    size_t bytes = 0;
    for (size_t i = 0; i < own->change_count; i++)
        bytes = dn_max(bytes, dn_shape_bytes(dn_change_shape(graph, &own->changes[i], 1)));
    graph->block = dn_arena_take(arena, bytes, 1);
    graph->used_blocks = dn_arena_take(arena, graph->setup.adapters.slots + 1, sizeof(size_t));
}

size_t dn_graph_assign_slot(dn_pjrt_graph *graph, size_t slot, const dn_adapter *adapter)
{
    const dn_graph_model *own = &graph->models[DN_TARGET];
    size_t rank = 0;
    for (size_t i = 0; i < own->change_count; i++)
        rank = dn_max(rank, adapter->changes[own->changes[i].matrix].rank);
    return graph->used_blocks[slot] = dn_divide_up(rank, DN_BLOCK_RANKS);
}

/* Other adapters' rows multiply it by 0, so it must stay finite. */
static void store(void *values, dn_hlo_type type, size_t index, float value)
{
    value = fabsf(value) <= DN_LARGEST_BF16 ? value : copysignf(DN_LARGEST_BF16, value);
    if (type == DN_HLO_F32)
        ((float *)values)[index] = value;
    else
        ((uint16_t *)values)[index] = dn_to_bf16(value);
}

static void pack_block(dn_pjrt_graph *graph, const dn_change_pool *pool, const dn_low_rank *change,
                       size_t block, size_t device)
{
    const dn_graph_model *own = &graph->models[DN_TARGET];
    const dn_weight *share = &own->shards[device].weights[pool->matrix];
    size_t whole_columns = own->model->weights[pool->matrix].columns.count;
    size_t first = dn_min(block * DN_BLOCK_RANKS, change->rank);
    size_t ranks = dn_min(change->rank - first, DN_BLOCK_RANKS);
    dn_hlo_shape shape = dn_change_shape(graph, pool, 1);
    size_t width = shape.sizes[2];
    memset(graph->block, 0, dn_shape_bytes(shape));
    for (size_t r = 0; r < ranks; r++) {
        const float *down_I = change->down_RI + (first + r) * whole_columns + share->columns.first;
        for (size_t k = 0; k < share->columns.count; k++)
            store(graph->block, shape.type, r * width + k, down_I[k]);
    }
    for (size_t row = 0; ranks && row < share->rows.count; row++) {
        const float *up_R = change->up_OR + (share->rows.first + row) * change->rank + first;
        for (size_t r = 0; r < ranks; r++)
            store(graph->block, shape.type, r * width + pool->inputs + row, up_R[r]);
    }
}

dunlin_status dn_graph_put_block(dn_pjrt_graph *graph, size_t slot, const dn_adapter *adapter,
                                 size_t block, size_t call, dn_uploader uploader,
                                 dunlin_error *error)
{
    const dn_change_pool *pool = &graph->models[DN_TARGET].changes[call];
    for (size_t device = 0; device < graph->devices; device++) {
        pack_block(graph, pool, &adapter->changes[pool->matrix], block, device);
        DN_TRY(uploader.put(uploader.context, (dn_range){device, 1}, DN_ARRAY_NEW_BLOCK,
                            dn_change_shape(graph, pool, 1), graph->block, error));
    }
    int32_t number = (int32_t)((slot - 1) * dn_slot_blocks(graph) + block);
    return uploader.put(uploader.context, (dn_range){0, graph->devices}, DN_ARRAY_NEW_BLOCK_NUMBER,
                        DN_SCALAR(DN_HLO_I32), &number, error);
}
