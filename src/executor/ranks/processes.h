/* How a mesh is dealt out to processes: one for each of its places, or for each stage. */
#ifndef DUNLIN_EXECUTOR_RANKS_PROCESSES_H
#define DUNLIN_EXECUTOR_RANKS_PROCESSES_H

#include "executor/executor.h"

/* The mesh whose places are the processes, at the one that has `mesh`. */
static inline dn_mesh dn_process_grid(const dn_executor_kind *kind, dn_mesh mesh)
{
    if (kind->holds_stage)
        mesh.slices = mesh.replicas = 1;
    return mesh;
}

static inline size_t dn_process_count(const dn_executor_kind *kind, dn_mesh mesh)
{
    dn_mesh grid = dn_process_grid(kind, mesh);
    return dn_mesh_size(&grid);
}

/* The mesh at the first place that a process holds. */
static inline dn_mesh dn_process_mesh(const dn_executor_kind *kind, dn_mesh mesh, size_t rank)
{
    return dn_mesh_at(mesh, kind->holds_stage ? rank * mesh.slices * mesh.replicas : rank);
}

#endif
