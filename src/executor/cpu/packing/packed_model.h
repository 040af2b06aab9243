/* A rank's shard of a model, with its weights as the CPU's kernels read them. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_PACKED_MODEL_H
#define DUNLIN_EXECUTOR_CPU_PACKING_PACKED_MODEL_H

#include "executor/cpu/compute.h"
#include "executor/cpu/packing/matrix.h"
#include "executor/executor.h"

/* One of the two, or neither if the shard lacks the weight. */
typedef struct {
    dn_matrix matrix;
    float *vector;
    dn_packed_change *changes; /* as in dn_packed_linear */
} dn_packed_weight;

typedef struct dn_packed_model {
    dn_model shard;
    dn_mesh mesh;
    dn_compute compute; /* the same on all ranks, but for its pool and profile */
    dn_model_setup setup;
    dn_adapter_limits adapter_limits;
    bool compact, experts_on_disk;
    bool lends_ends;                      /* uncut, to a draft: its embedding and head */
    bool all_take_bf16;                   /* of the matrices that it multiplies by, but routers */
    const struct dn_packed_model *target; /* of a draft */

    const char *format;         /* of most of its weights */
    size_t bytes, expert_bytes; /* of the shard, and of the routed experts in it */
    uint64_t layout;            /* a hash of the shard's cuts and sizes */
    size_t most_columns;        /* of its matrices, with the padding of groups that were cut */
    size_t whole_bytes, part_bytes[DN_PARTS]; /* of the model before it is cut */

    /* Once it is loaded. */
    dn_packed_weight *weights;         /* by id */
    const dn_matrix *embedding, *head; /* its own, or those that it borrows */
    double compacted;                  /* the share of the matrices' bytes that was saved */
    dn_arena memory;                   /* holds the weights, unless the file does */
    dn_weight_file file;
    char *adapters;
    size_t adapter_bytes; /* of each slot */
} dn_packed_model;

/* Cuts the rank's shard, chooses kernels and number formats, and sizes the weights without reading
 * any. `target` is NULL for the setup's target, and for its draft the planned target, which must
 * stay where it is. Free `packed` also after a failure. */
dunlin_status dn_packed_model_plan(dn_packed_model *packed, const dn_executor_setup *setup,
                                   const dn_machine *machine, const dn_packed_model *target,
                                   dunlin_error *error);
void dn_packed_model_free(dn_packed_model *packed);

/* The steps of loading. The first makes `weights`, without their memory. */
dunlin_status dn_packed_model_describe(dn_packed_model *packed, dunlin_error *error);
size_t dn_described_bytes(const dn_packed_model *packed, size_t id);
void dn_place_weight(dn_packed_model *packed, size_t id, void *start);
dunlin_status dn_open_packed_weight(const dn_packed_model *packed, const dn_weight *weight,
                                    dn_weight_part *part, dunlin_error *error);

/* Nothing is multiplied by an encoder's embeddings. */
static inline bool dn_is_only_looked_up(const dn_packed_model *packed, dn_weight_role role)
{
    return packed->setup.model->encoding.is_encoder && role == DN_WEIGHT_EMBEDDING;
}

/* NULL for none. A convolution's taps are [tap][channel]. */
static inline const float *dn_packed_vector(const dn_packed_model *packed, dn_weight_id id)
{
    return packed->weights[id].vector;
}

static inline dn_packed_linear dn_packed_linear_of(const dn_packed_model *packed, dn_linear linear)
{
    return (dn_packed_linear){&packed->weights[linear.matrix].matrix,
                              dn_packed_vector(packed, linear.bias),
                              packed->weights[linear.matrix].changes};
}

#endif
