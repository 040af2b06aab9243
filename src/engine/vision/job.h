/* One image on its way through the tower. A thread of its own decodes and resizes it, and then the
 * step thread runs its tiles. */
#ifndef DUNLIN_ENGINE_VISION_JOB_H
#define DUNLIN_ENGINE_VISION_JOB_H

#include "engine/request/request.h"
#include "executor/executor.h"

#include <stdatomic.h>

typedef struct {
    const dn_model *model; /* NULL: there is no tower */
    size_t cache_bytes;    /* for its outputs */
    bool shares_outputs;   /* between requests; otherwise they go with their request */
    /* Gives the executor, which stays the caller's, and may first load it. One thread at a time
     * calls this, beside the decoder's steps. */
    dunlin_status (*open)(void *context, dn_executor **executor, dunlin_error *error);
    void *context;
} dn_tower_setup;

typedef struct {
    const dn_tower_setup *setup;
    void (*wake)(void *context); /* once it is prepared */
    void *context;
    dn_page_key key;
    dn_image_tiling tiling;
    bool is_wanted;

    /* While it is being prepared. The request counts it as in flight. */
    dunlin_request *request;
    const dn_image *file;
    pthread_t thread;
    atomic_bool stops, is_prepared;

    /* The step thread's after that. */
    dunlin_error failure;
    dn_executor *executor;
    dn_tiles tiles;
    dn_arena arena;
    dn_step step;
    dn_image_rows *rows;
    size_t tile;
    size_t steps_beside; /* of the decoder, between its turns */
    bool is_launched;
    dn_ticket ticket;
} dn_tower_job;

/* Expects the first three members to be set, and the others to be zeros. */
dunlin_status dn_tower_job_start(dn_tower_job *job, dunlin_request *request,
                                 const dn_prompt_image *image, dunlin_error *error);
/* Whether its thread has ended, which with `waits` it has. */
bool dn_tower_job_settle(dn_tower_job *job, bool waits);
/* Runs tiles until about the deadline. After the last, *rows is the caller's. It fails only as the
 * executor does. */
dunlin_status dn_tower_job_run(dn_tower_job *job, double deadline, dn_image_rows **rows,
                               dunlin_error *error);
/* Once it is settled. Likewise. */
dunlin_status dn_tower_job_free(dn_tower_job *job, dunlin_error *error);

#endif
