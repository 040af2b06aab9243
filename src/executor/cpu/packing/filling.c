#include "executor/cpu/packing/filling.h"

#include "executor/cpu/packing/compact.h"

#include <stdlib.h>

/* So that a model of very many experts needs little memory beside its weights. */
enum { WEIGHTS_AT_ONCE = 1024 };

static void lay_out(dn_packed_model *packed, dn_range ids, dn_arena *memory)
{
    for (size_t id = ids.first; id < ids.first + ids.count; id++)
        if (packed->shard.weights[id].rows.count)
            dn_place_weight(packed, id, dn_arena_take(memory, dn_described_bytes(packed, id), 1));
}

static void pack_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows)
{
    (void)thread;
    dn_packed_weight *weight = &((dn_packed_weight *)context)[part];
    if (weight->vector)
        memcpy(weight->vector + rows->first_row, rows->floats, rows->rows * sizeof(float));
    else
        dn_matrix_pack(&weight->matrix, rows);
}

/* The parts of weights that the shard lacks stay empty. */
static dunlin_status read_some(dn_packed_model *packed, dn_range ids, dn_weight_part *parts,
                               dunlin_error *error)
{
    dn_packed_weight *out = packed->weights + ids.first;
    for (size_t i = 0; i < ids.count; i++) {
        const dn_weight *weight = &packed->shard.weights[ids.first + i];
        if (weight->rows.count)
            DN_TRY(dn_open_packed_weight(packed, weight, &parts[i], error));
    }
    return dn_weights_read(parts, ids.count, packed->compute.pool, pack_rows, out, error);
}

static dunlin_status read_all(dn_packed_model *packed, dn_range all, dunlin_error *error)
{
    dn_weight_part *parts = calloc(WEIGHTS_AT_ONCE, sizeof *parts);
    dunlin_status status = parts ? DUNLIN_OK : dn_fail_memory(error);
    for (size_t done = 0; status == DUNLIN_OK && done < all.count; done += WEIGHTS_AT_ONCE) {
        dn_range ids = {all.first + done, dn_min(WEIGHTS_AT_ONCE, all.count - done)};
        status = read_some(packed, ids, parts, error);
        for (size_t i = 0; i < ids.count; i++)
            dn_weight_close(&parts[i]);
    }
    free(parts);
    return status;
}

/* From [channel][tap] to [tap][channel]. */
static dunlin_status transpose_taps(dn_packed_model *packed, dn_weight_id id, size_t taps,
                                    dunlin_error *error)
{
    size_t count = packed->shard.weights[id].rows.count, channels = count / taps;
    float *packed_taps = packed->weights[id].vector, *stored = malloc(count * sizeof *stored);
    if (!stored)
        return dn_fail_memory(error);
    memcpy(stored, packed_taps, count * sizeof *stored);
    for (size_t i = 0; i < count; i++)
        packed_taps[i % taps * channels + i / taps] = stored[i];
    free(stored);
    return DUNLIN_OK;
}

static dunlin_status pack_convolutions(dn_packed_model *packed, dn_range ids, dunlin_error *error)
{
    dn_range own = packed->shard.own_layers;
    for (size_t layer = own.first; layer < own.first + own.count; layer++) {
        const dn_delta_block *block = dn_recurrent_block(&packed->shard.layers[layer]);
        if (!block)
            continue;
        const dn_weight_id taps[] = {block->query_taps, block->key_taps, block->value_taps};
        for (size_t i = 0; i < DN_COUNT(taps); i++)
            if (taps[i] >= ids.first && taps[i] < ids.first + ids.count)
                DN_TRY(transpose_taps(packed, taps[i], block->taps, error));
    }
    return DUNLIN_OK;
}

typedef struct {
    dn_packed_model *packed;
    size_t first;
} compaction;

static void compact_weights(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const compaction *job = context;
    dn_packed_model *packed = job->packed;
    for (size_t id = job->first + begin; id < job->first + end; id++) {
        dn_weight_role role = packed->shard.weights[id].role;
        if (role != DN_WEIGHT_ROUTER && !dn_is_only_looked_up(packed, role))
            dn_matrix_compact(&packed->weights[id].matrix, &packed->compute.kernels);
    }
}

dunlin_status dn_fill_weights(dn_packed_model *packed, dn_range ids, dn_arena *memory,
                              dunlin_error *error)
{
    lay_out(packed, ids, memory);
    DN_TRY(dn_arena_commit(memory, "weights", error));
    lay_out(packed, ids, memory);
    DN_TRY(read_all(packed, ids, error));
    DN_TRY(pack_convolutions(packed, ids, error));
    if (packed->compact)
        dn_pool_for(packed->compute.pool, ids.count, 1, compact_weights,
                    &(compaction){packed, ids.first});
    return DUNLIN_OK;
}
