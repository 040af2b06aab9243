/* Which shard of a model a place in the mesh holds. */
#ifndef DUNLIN_EXECUTOR_COMMON_SHARDING_H
#define DUNLIN_EXECUTOR_COMMON_SHARDING_H

#include "model/shard.h"
#include "parallel/mesh.h"

/* `draft` may be NULL. The first slice of the first stage runs it, and so keeps whole what it
 * borrows. */
static inline dn_sharding dn_sharding_at(const dn_mesh *mesh, const dn_model *draft)
{
    return (dn_sharding){
        .stage = {mesh->stage, mesh->stages},
        .slice = {mesh->slice, mesh->slices},
        .experts = {mesh->replica * mesh->slices + mesh->slice, mesh->replicas * mesh->slices},
        .whole_experts = mesh->whole_experts,
        .whole_ends = draft && (draft->borrows_embedding || draft->borrows_head) &&
                      mesh->stage + mesh->slice == 0,
    };
}

#endif
