#include "executor/cpu/packing/loading.h"

#include "executor/cpu/packing/filling.h"
#include "executor/cpu/packing/mapping.h"

static double matrix_bytes(const dn_packed_model *packed)
{
    double bytes = 0;
    for (size_t id = 0; id < packed->shard.weight_count; id++)
        if (packed->weights[id].matrix.rows)
            bytes += (double)dn_matrix_bytes(&packed->weights[id].matrix);
    return bytes;
}

dunlin_status dn_packed_model_load(dn_packed_model *packed, dunlin_error *error)
{
    const dn_model *shard = &packed->shard;
    DN_TRY(dn_packed_model_describe(packed, error));
    double before = matrix_bytes(packed);
    DN_TRY(dn_map_weights(packed, error));
    if (!packed->file.data)
        DN_TRY(dn_fill_weights(packed, (dn_range){0, shard->weight_count}, &packed->memory, error));
    packed->compacted = 1 - matrix_bytes(packed) / before;
    packed->embedding = shard->borrows_embedding ? packed->target->embedding
                                                 : &packed->weights[shard->embedding].matrix;
    packed->head =
        shard->borrows_head ? packed->target->head : &packed->weights[shard->head].matrix;
    return DUNLIN_OK;
}
