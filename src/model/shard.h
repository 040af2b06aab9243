/* Cuts a model down to what one rank or device holds. */
#ifndef DUNLIN_MODEL_SHARD_H
#define DUNLIN_MODEL_SHARD_H

#include "base/error.h"
#include "model/model.h"

/* Part `index` of `count`. */
typedef struct {
    size_t index, count;
} dn_portion;

typedef struct {
    dn_portion stage;   /* of the layers. The first stage has both ends */
    dn_portion slice;   /* of the heads, the MLPs and the vocabulary */
    dn_portion experts; /* of the routed experts, or without `whole_experts` of each one's width */
    bool whole_experts;
    bool whole_ends; /* keeps all of the embedding and the head, for a draft that borrows them */
} dn_sharding;

static inline dn_range dn_experts_held(dn_sharding sharding, size_t experts)
{
    return sharding.whole_experts
               ? dn_share(experts, sharding.experts.count, sharding.experts.index)
               : (dn_range){0, experts};
}

/* The earliest layer that this one needs in its stage. */
size_t dn_first_needed(const dn_model *model, size_t layer);

/* Weights keep their ids, and those that the shard lacks have no rows. With fewer KV heads than
 * slices, several slices hold one. Shares may be uneven. A bias of a sum over slices goes to the
 * first. `whole` must outlive the shard, which is to be freed also after a failure. */
dunlin_status dn_model_shard(const dn_model *whole, dn_sharding sharding, dn_model *shard,
                             dunlin_error *error);
void dn_shard_free(dn_model *shard);

#endif
