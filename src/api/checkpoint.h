/* A checkpoint on its way from files to a dn_model: the model's, or its draft's. */
#ifndef DUNLIN_API_CHECKPOINT_H
#define DUNLIN_API_CHECKPOINT_H

#include "cache/pages.h"
#include "checkpoint/config.h"
#include "checkpoint/hub.h"
#include "families/weights.h"

typedef struct {
    dn_source *source;
    dn_config config;
    dn_quantization quantization;
    dn_tensors tensors;
    dn_blueprint blueprint;
} dn_checkpoint;

void dn_checkpoint_free(dn_checkpoint *checkpoint);
/* Extends a stamp by what overwriting the open files, if there are any, would change. */
void dn_stamp_tensors(dn_page_key *stamp, const dn_tensors *tensors);

#endif
