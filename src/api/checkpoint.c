#include "api/checkpoint.h"

dunlin_status dn_checkpoint_load(dn_checkpoint *checkpoint, uint64_t seed, dunlin_error *error)
{
    dn_blueprint *blueprint = &checkpoint->blueprint;
    dn_weights_lay_out(blueprint, &checkpoint->packing, &checkpoint->weights);
    DN_TRY(dn_arena_commit(&checkpoint->weights, "weights", error));
    dn_weights_lay_out(blueprint, &checkpoint->packing, &checkpoint->weights);
    dn_blueprint_borrow(blueprint);
    DN_TRY(dn_weights_fill(blueprint, &checkpoint->packing, checkpoint->compute.pool, seed, error));
    checkpoint->compacted =
        dn_weights_compact(blueprint, &checkpoint->packing, checkpoint->compute.pool);
    return DUNLIN_OK;
}

void dn_checkpoint_free(dn_checkpoint *checkpoint)
{
    dn_arena_free(&checkpoint->weights);
    dn_blueprint_free(&checkpoint->blueprint);
    dn_quantization_free(&checkpoint->quantization);
    dn_tensors_close(&checkpoint->tensors);
    dn_source_close(checkpoint->source);
    json_object_put(checkpoint->config.json);
}
