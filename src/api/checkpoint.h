/* A checkpoint on its way from files to packed weights: the model's, or its draft's. */
#ifndef DUNLIN_API_CHECKPOINT_H
#define DUNLIN_API_CHECKPOINT_H

#include "checkpoint/hub.h"
#include "executor/cpu/compute.h"
#include "families/weights.h"

typedef struct {
    dn_source *source;
    dn_config config;
    dn_quantization quantization;
    dn_tensors tensors;
    dn_blueprint blueprint;

    /* Set by the plan. */
    dn_compute compute;
    dn_packing packing;
    /* Of the model before it is cut for ranks. */
    dn_model whole;
    dn_weight_sizes sizes;
    size_t bytes;

    dn_arena weights;
    double compacted; /* the share of their bytes that loading has saved */
} dn_checkpoint;

/* Needs the thread pool in `compute`. */
dunlin_status dn_checkpoint_load(dn_checkpoint *checkpoint, uint64_t seed, dunlin_error *error);
void dn_checkpoint_free(dn_checkpoint *checkpoint);

#endif
