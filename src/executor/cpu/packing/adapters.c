#include "executor/cpu/packing/adapters.h"

static size_t padded_columns(const dn_weight *weight)
{
    return dn_round_up(weight->columns.count, DN_BLOCK);
}

static size_t padded_rows(const dn_packed_model *packed, const dn_weight *weight)
{
    return dn_round_up(weight->rows.count, packed->compute.kernels.panel_rows);
}

/* Of one row of `down`, or one column of `up`. */
static size_t line_bytes(const dn_packed_model *packed, size_t values)
{
    return values * dn_float_bytes(dn_adapter_type(&packed->compute));
}

static size_t change_bytes(const dn_packed_model *packed, const dn_weight *weight, size_t rank)
{
    return rank * line_bytes(packed, padded_columns(weight) + padded_rows(packed, weight));
}

void dn_packed_adapters_lay_out(dn_packed_model *packed, dn_arena *arena)
{
    const dn_model *shard = &packed->shard;
    dn_adapter_limits limits = packed->adapter_limits;
    packed->adapter_bytes = 0;
    for (dn_weight_id id = 1; limits.slots && id < shard->weight_count; id++) {
        if (!shard->weights[id].rows.count || !dn_is_adaptable(shard, id))
            continue;
        dn_packed_change *changes = dn_arena_take(arena, limits.slots + 1, sizeof *changes);
        if (changes)
            packed->weights[id].changes = changes;
        packed->adapter_bytes = dn_size_sum(
            packed->adapter_bytes,
            change_bytes(packed, &shard->weights[id], dn_round_up(limits.rank, DN_RANK_UNIT)));
    }
    packed->adapters = dn_arena_take(arena, limits.slots, packed->adapter_bytes);
}

static void store(char *values, size_t index, dn_float_type type, float value)
{
    if (type == DN_BF16)
        ((uint16_t *)(void *)values)[index] = dn_to_bf16(value);
    else
        ((float *)(void *)values)[index] = value;
}

static void pack_down(const dn_packed_model *packed, const dn_weight *weight,
                      const dn_low_rank *from, size_t whole_columns, char *down)
{
    dn_float_type type = dn_adapter_type(&packed->compute);
    size_t panel_rows = packed->compute.kernels.panel_rows, places[DN_BLOCK];
    size_t columns = weight->columns.count, padded = padded_columns(weight);
    bool zipped = type == DN_BF16 && packed->compute.feed != DN_FEED_BF16;
    for (size_t r = 0; r < from->rank; r++) {
        const float *row = from->down_RI + r * whole_columns + weight->columns.first;
        for (size_t k = 0; k < DN_BLOCK; k++)
            places[k] = dn_narrowing_index(panel_rows, padded, zipped, r, k);
        for (size_t k = 0; k < columns; k++)
            store(down, (k - k % DN_BLOCK) * DN_RANK_UNIT + places[k % DN_BLOCK], type, row[k]);
    }
}

static void pack_up(const dn_packed_model *packed, const dn_weight *weight, const dn_low_rank *from,
                    const dn_packed_change *to)
{
    dn_float_type type = dn_adapter_type(&packed->compute);
    size_t panel_rows = packed->compute.kernels.panel_rows;
    for (size_t row = 0; row < weight->rows.count; row++) {
        size_t lane = row % panel_rows;
        const float *up_R = from->up_OR + (weight->rows.first + row) * from->rank;
        for (size_t r = 0; r < from->rank; r++)
            store(to->up, (row - lane) * to->rank + dn_panel_index(type, panel_rows, lane, r), type,
                  up_R[r]);
    }
}

typedef struct {
    const dn_packed_model *packed;
    size_t slot;
    const dn_adapter *adapter;
} filling;

static void pack_changes(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const filling *job = context;
    const dn_packed_model *packed = job->packed;
    for (size_t id = begin; id < end; id++) {
        const dn_low_rank *from = &job->adapter->changes[id];
        if (!packed->weights[id].changes || !from->rank)
            continue;
        const dn_packed_change *to = &packed->weights[id].changes[job->slot];
        const dn_weight *weight = &packed->shard.weights[id];
        memset(to->down, 0, to->rank * line_bytes(packed, padded_columns(weight)));
        memset(to->up, 0, to->rank * line_bytes(packed, padded_rows(packed, weight)));
        pack_down(packed, weight, from, packed->setup.model->weights[id].columns.count, to->down);
        pack_up(packed, weight, from, to);
    }
}

static size_t padded_rank(const dn_adapter *adapter, size_t id)
{
    return dn_round_up(adapter->changes[id].rank, DN_RANK_UNIT);
}

/* Neighbours with one role, such as queries, keys and values, are multiplied in one loop. */
static void measure_later_loops(const dn_packed_model *packed, size_t slot)
{
    const dn_weight *later = NULL;
    size_t loop_bytes = 0;
    for (size_t id = packed->shard.weight_count; id-- > 1;) {
        if (!packed->weights[id].changes || !packed->weights[id].changes[slot].rank)
            continue;
        const dn_weight *weight = &packed->shard.weights[id];
        dn_packed_change *change = &packed->weights[id].changes[slot];
        bool ends_loop = !later || later->role != weight->role;
        change->later_bytes = ends_loop ? loop_bytes : 0;
        loop_bytes = (ends_loop ? 0 : loop_bytes) +
                     change->rank * line_bytes(packed, padded_columns(weight));
        later = weight;
    }
}

void dn_packed_adapters_set(const dn_packed_model *packed, size_t slot, const dn_adapter *adapter)
{
    const dn_model *shard = &packed->shard;
    /* All `down`s come first, so each kind is one stream, and what is fetched past one matrix's end
     * is the next one's start. */
    char *down = packed->adapters + (slot - 1) * packed->adapter_bytes, *up = down;
    for (size_t id = 1; id < shard->weight_count; id++)
        if (packed->weights[id].changes)
            up +=
                padded_rank(adapter, id) * line_bytes(packed, padded_columns(&shard->weights[id]));
    for (size_t id = 1; id < shard->weight_count; id++) {
        if (!packed->weights[id].changes)
            continue;
        const dn_weight *weight = &shard->weights[id];
        size_t rank = padded_rank(adapter, id);
        packed->weights[id].changes[slot] = (dn_packed_change){rank, down, up};
        down += rank * line_bytes(packed, padded_columns(weight));
        up += rank * line_bytes(packed, padded_rows(packed, weight));
    }
    measure_later_loops(packed, slot);
    dn_pool_for(packed->compute.pool, shard->weight_count, 1, pack_changes,
                &(filling){packed, slot, adapter});
}
