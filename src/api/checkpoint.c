#include "api/checkpoint.h"

void dn_checkpoint_free(dn_checkpoint *checkpoint)
{
    dn_blueprint_free(&checkpoint->blueprint);
    dn_quantization_free(&checkpoint->quantization);
    dn_tensors_close(&checkpoint->tensors);
    dn_source_close(checkpoint->source);
    json_object_put(checkpoint->config.json);
}
