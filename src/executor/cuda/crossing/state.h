/* What the files of this folder share. */
#ifndef DUNLIN_EXECUTOR_CUDA_CROSSING_STATE_H
#define DUNLIN_EXECUTOR_CUDA_CROSSING_STATE_H

#include "executor/cuda/crossing/arguments.h"
#include "executor/cuda/driver/context.h"
#include "parallel/ranks.h"

typedef enum { DN_CUDA_PATH_UNTRIED, DN_CUDA_THROUGH_PEERS, DN_CUDA_THROUGH_HOST } dn_cuda_path;

typedef struct dn_cuda_crossing dn_cuda_crossing;

struct dn_cuda_crossing {
    dn_cuda_context *cuda;
    dn_mesh mesh;
    size_t width, room; /* the floats of a token, and of a step */

    /* Two rooms on the card, used in turn: a peer may still read one while the next is written. */
    float *parts;
    size_t turn;
    dn_cuda_path path;
    const float *peer_parts[DN_CUDA_MOST_PEERS]; /* by slice, with this one's */

    float *gathered_TD;     /* on the card: the tokens of all replicas */
    float *rows, *received; /* pinned: a room for each replica that shares experts, or one */
    dn_range ranks;         /* that meet */
    dunlin_error *failures; /* one for each of those */
    dn_transfer *transfers;
    size_t *tokens; /* of each replica */
};

/* A failure stays in the context, and the launch reports it. */
static inline bool dn_cuda_crossing_wait(const dn_cuda_crossing *crossing)
{
    return dn_cuda_wait(crossing->cuda, NULL, NULL) == DUNLIN_OK;
}

/* Adds parts that lie `stride` apart into the first. */
static inline void dn_add_in_order(float *parts, size_t part_count, size_t stride, size_t floats)
{
    for (size_t part = 1; part < part_count; part++) {
        const float *restrict next = parts + part * stride;
        for (size_t i = 0; i < floats; i++)
            parts[i] += next[i];
    }
}

#endif
