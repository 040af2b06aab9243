/* Lays out and fills the slots. Each is a table of dn_change, and then the values that it names. */
#include "executor/cuda/products/state.h"

#include <stdlib.h>

enum { ALIGNMENT = 256 };

static dn_float_type type_for(const dn_cuda_products *products, dn_weight_id id)
{
    return products->weights.table[id].packing == DN_PACKED_PLAIN ? DN_F32 : DN_BF16;
}

static size_t padded_columns(const dn_weight *weight)
{
    return dn_round_up(weight->columns.count, 8);
}

static size_t half_bytes(const dn_cuda_products *products, dn_weight_id id, size_t lines,
                         size_t rank)
{
    return dn_round_up(lines * rank * dn_float_bytes(type_for(products, id)), ALIGNMENT);
}

static size_t down_bytes(const dn_cuda_products *products, dn_weight_id id, size_t rank)
{
    return half_bytes(products, id, padded_columns(&products->weights.shard->weights[id]), rank);
}

static size_t change_bytes(const dn_cuda_products *products, dn_weight_id id, size_t rank)
{
    return down_bytes(products, id, rank) +
           half_bytes(products, id, products->weights.shard->weights[id].rows.count, rank);
}

static size_t table_bytes(const dn_cuda_adapters *adapters)
{
    return dn_round_up((adapters->entry_count + 1) * sizeof(dn_change), ALIGNMENT);
}

dunlin_status dn_cuda_plan_adapters(dn_cuda_products *products, const dn_executor_setup *setup,
                                    dunlin_error *error)
{
    const dn_model *shard = products->weights.shard;
    dn_cuda_adapters *adapters = &products->adapters;
    if (!setup->adapters.slots)
        return DUNLIN_OK;
    *adapters = (dn_cuda_adapters){setup->models[DN_TARGET].model, setup->pool,
                                   calloc(shard->weight_count, sizeof *adapters->entries),
                                   .slots = setup->adapters.slots,
                                   .most_rank = dn_round_up(setup->adapters.rank, DN_STEP_COLUMNS)};
    if (!adapters->entries)
        return dn_fail_memory(error);
    size_t bytes = 0;
    for (dn_weight_id id = 1; id < shard->weight_count; id++) {
        if (!shard->weights[id].rows.count || !dn_is_adaptable(shard, id))
            continue;
        adapters->entries[id] = (uint32_t)++adapters->entry_count;
        bytes = dn_size_sum(bytes, change_bytes(products, id, adapters->most_rank));
        dn_cuda_plan_narrowing(products, shard->weights[id].columns.count);
    }
    adapters->slot_bytes = dn_size_sum(table_bytes(adapters), bytes);
    dn_cuda_need(products, DN_SCRATCH_ADAPTERS, adapters->slots, adapters->slot_bytes);
    return DUNLIN_OK;
}

/* A slot's image on the host, whose table has the card's addresses. */
typedef struct {
    const dn_cuda_products *products;
    const dn_adapter *adapter;
    const uint8_t *on_card;
    uint8_t *image;
} filling;

static dn_change *change_in(const filling *job, dn_weight_id id)
{
    return (dn_change *)(void *)job->image + job->products->adapters.entries[id];
}

/* Into rows of `stride` values. */
static void pack_rows(void *to, dn_float_type type, size_t stride, const float *from,
                      size_t from_stride, dn_range rows, dn_range columns)
{
    for (size_t row = 0; row < rows.count; row++) {
        const float *values = from + (rows.first + row) * from_stride + columns.first;
        if (type == DN_F32)
            memcpy((float *)to + row * stride, values, columns.count * sizeof *values);
        for (size_t k = 0; type == DN_BF16 && k < columns.count; k++)
            ((uint16_t *)to)[row * stride + k] = dn_to_bf16(values[k]);
    }
}

static void pack_changes(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const filling *job = context;
    const dn_cuda_products *products = job->products;
    for (dn_weight_id id = (dn_weight_id)begin; id < end; id++) {
        const dn_change *to = change_in(job, id);
        if (!to->rank)
            continue;
        const dn_low_rank *from = &job->adapter->changes[id];
        const dn_weight *weight = &products->weights.shard->weights[id];
        dn_float_type type = type_for(products, id);
        dn_range ranks = {0, from->rank};
        pack_rows(job->image + (to->down_RI - job->on_card), type, padded_columns(weight),
                  from->down_RI, products->adapters.whole->weights[id].columns.count, ranks,
                  weight->columns);
        pack_rows(job->image + (to->up_OR - job->on_card), type, to->rank, from->up_OR, from->rank,
                  weight->rows, ranks);
    }
}

/* Returns the bytes in use, and with an image writes its table. */
static size_t lay_out(const filling *job)
{
    const dn_cuda_products *products = job->products;
    size_t bytes = table_bytes(&products->adapters);
    for (dn_weight_id id = 1; id < products->weights.count; id++) {
        if (!products->adapters.entries[id])
            continue;
        size_t rank = dn_round_up(job->adapter->changes[id].rank, DN_STEP_COLUMNS);
        const uint8_t *down = job->on_card + bytes;
        if (job->image)
            *change_in(job, id) =
                (dn_change){down, down + down_bytes(products, id, rank), (uint32_t)rank};
        bytes += change_bytes(products, id, rank);
    }
    return bytes;
}

dunlin_status dn_cuda_set_adapter(dn_cuda_products *products, size_t slot,
                                  const dn_adapter *adapter, dunlin_error *error)
{
    uint8_t *on_card = (uint8_t *)products->scratch[DN_SCRATCH_ADAPTERS] +
                       (slot - 1) * products->adapters.slot_bytes;
    filling job = {products, adapter, on_card};
    size_t bytes = lay_out(&job);
    job.image = calloc(bytes, 1);
    if (!job.image)
        return dn_fail_memory(error);
    lay_out(&job);
    dn_pool_for(products->adapters.pool, products->weights.count, 1, pack_changes, &job);
    dn_cuda_upload(products->cuda, on_card, job.image, bytes);
    dunlin_status status = dn_cuda_wait(products->cuda, NULL, error);
    free(job.image);
    return status;
}
