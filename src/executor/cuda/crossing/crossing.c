#include "executor/cuda/crossing/crossing.h"

#include "executor/cuda/crossing/state.h"
#include "executor/ranks/messages.h"

#include <stdlib.h>

/* The driver shares whole pages of this size. */
enum { SHARED_PAGE_BYTES = 2 << 20 };

static size_t room_floats(dn_cuda_crossing_sizes sizes)
{
    return dn_round_up(sizes.tokens * sizes.width, DN_CUDA_SUM_UNIT);
}

/* With a float after the two rooms, for trying the peers. */
static size_t parts_bytes(dn_cuda_crossing_sizes sizes)
{
    return dn_round_up((2 * room_floats(sizes) + 1) * sizeof(float), SHARED_PAGE_BYTES);
}

static size_t rooms_for(dn_cuda_crossing_sizes sizes)
{
    return sizes.shares_experts ? sizes.mesh.replicas : 1;
}

static size_t rooms_bytes(dn_cuda_crossing_sizes sizes)
{
    return rooms_for(sizes) * room_floats(sizes) * sizeof(float);
}

size_t dn_cuda_crossing_bytes(dn_cuda_crossing_sizes sizes)
{
    return parts_bytes(sizes) +
           (sizes.shares_experts ? dn_cuda_allocated_bytes(rooms_bytes(sizes)) : 0);
}

dunlin_status dn_cuda_crossing_open(dn_cuda_context *cuda, dn_cuda_crossing_sizes sizes,
                                    dn_cuda_crossing **crossing, dunlin_error *error)
{
    dn_cuda_crossing *self = *crossing = malloc(sizeof *self);
    if (!self)
        return dn_fail_memory(error);
    const char *purpose = "rows that cross between ranks";
    size_t slices = sizes.mesh.slices, rooms = rooms_for(sizes);
    *self = (dn_cuda_crossing){cuda, sizes.mesh, sizes.width, room_floats(sizes)};
    self->parts = dn_cuda_allocate(cuda, parts_bytes(sizes), purpose);
    if (sizes.shares_experts)
        self->gathered_TD = dn_cuda_allocate(cuda, rooms_bytes(sizes), purpose);
    self->rows = dn_cuda_allocate_pinned(cuda, rooms_bytes(sizes), purpose);
    /* A slice's share is rounded up. */
    self->received = dn_cuda_allocate_pinned(
        cuda, rooms_bytes(sizes) + slices * DN_CUDA_SUM_UNIT * sizeof(float), purpose);
    size_t first_replica = sizes.shares_experts ? 0 : sizes.mesh.replica;
    self->ranks =
        (dn_range){dn_mesh_rank(&sizes.mesh, sizes.mesh.stage, first_replica, 0), slices * rooms};
    self->failures = calloc(self->ranks.count, sizeof *self->failures);
    self->transfers = calloc(2 * self->ranks.count, sizeof *self->transfers);
    self->tokens = calloc(rooms, sizeof *self->tokens);
    if (!self->failures || !self->transfers || !self->tokens)
        return dn_fail_memory(error);
    return dn_cuda_status(cuda, error);
}

void dn_cuda_crossing_free(dn_cuda_crossing *crossing)
{
    if (!crossing)
        return;
    free(crossing->failures);
    free(crossing->transfers);
    free(crossing->tokens);
    free(crossing);
}

dunlin_status dn_cuda_crossing_status(const dn_cuda_crossing *crossing, dunlin_error *error)
{
    dn_range ranks = crossing->ranks;
    size_t own = dn_own_rank() - ranks.first;
    dunlin_error *failures = crossing->failures;
    failures[own].status = dn_cuda_status(crossing->cuda, &failures[own]);
    dn_transfer *next = crossing->transfers;
    for (size_t i = 0; i < ranks.count; i++) {
        if (i == own)
            continue;
        *next++ = dn_outcome_from(ranks.first + i, &failures[i]);
        *next++ = dn_outcome_to(ranks.first + i, &failures[own]);
    }
    dn_exchange(crossing->transfers, (size_t)(next - crossing->transfers));
    for (size_t i = 0; i < ranks.count; i++)
        if (failures[i].status != DUNLIN_OK)
            return dn_fail(error, failures[i].status, "the GPU of rank %zu: %s", ranks.first + i,
                           failures[i].message);
    return DUNLIN_OK;
}

float *dn_cuda_own_part(const dn_cuda_crossing *crossing)
{
    return crossing->parts + crossing->turn * crossing->room;
}
