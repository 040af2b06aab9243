/* Gets prompts the rows of their images, between the decoder's steps and on their thread.
 *
 * Nothing is made until the scheduler has found that a sequence needs it beyond its cached prefix.
 * That sequence then waits without a seat. Requests take turns, an image each. */
#ifndef DUNLIN_ENGINE_VISION_TOWER_H
#define DUNLIN_ENGINE_VISION_TOWER_H

#include "engine/replica.h"
#include "engine/vision/job.h"
#include "engine/vision/row_cache.h"

enum { DN_TOWER_JOBS = 2 };

typedef struct {
    dn_tower_setup setup;
    dn_replica *replicas;
    void (*wake)(void *context); /* called from another thread when there is work again */
    void *context;
    dn_row_cache cache;
    dn_tower_job *jobs[DN_TOWER_JOBS]; /* the one that runs, and the next; or NULL */
    dunlin_error failure;              /* of the executor. Then all images fail, but no text */
} dn_tower;

/* After each step of the decoder, which took `step_s`, or with 0 in its place. `requests` are the
 * active ones, the newest first. False if there was nothing to do. */
bool dn_tower_work(dn_tower *tower, dunlin_request *requests, double step_s);
/* For a request that is over. */
void dn_tower_forget(dn_tower *tower, dunlin_request *request);
/* Before the requests are freed. */
void dn_tower_stop(dn_tower *tower);

#endif
