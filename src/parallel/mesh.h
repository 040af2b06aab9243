/* How ranks are arranged. Each pipeline *stage* has a range of layers. Within a stage, each
 * data-parallel *replica* has its own sequences, and each of a replica's ranks a *slice* of the
 * matrices. */
#ifndef DUNLIN_PARALLEL_MESH_H
#define DUNLIN_PARALLEL_MESH_H

#include "base/numbers.h"

#include <stdbool.h>

enum { DN_MAX_RANKS = 1024 };

typedef struct {
    size_t slices, replicas, stages;
    bool whole_experts;           /* expert parallelism */
    bool splits_tokens;           /* sequence parallelism */
    size_t slice, replica, stage; /* of this rank */
} dn_mesh;

#define DN_ONE_RANK ((dn_mesh){.slices = 1, .replicas = 1, .stages = 1})

static inline size_t dn_mesh_size(const dn_mesh *mesh)
{
    return mesh->slices * mesh->replicas * mesh->stages;
}

/* Slices exchange the most, so they are neighbours, which launchers put on one host. */
static inline size_t dn_mesh_rank(const dn_mesh *mesh, size_t stage, size_t replica, size_t slice)
{
    return (stage * mesh->replicas + replica) * mesh->slices + slice;
}

static inline dn_mesh dn_mesh_at(dn_mesh mesh, size_t rank)
{
    mesh.slice = rank % mesh.slices;
    mesh.replica = rank / mesh.slices % mesh.replicas;
    mesh.stage = rank / mesh.slices / mesh.replicas;
    return mesh;
}

/* Rank 0 schedules. */
static inline bool dn_mesh_leads(const dn_mesh *mesh)
{
    return mesh->stage + mesh->replica + mesh->slice == 0;
}

#endif
