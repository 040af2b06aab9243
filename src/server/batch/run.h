/* Runs the lines of a batch through the server's routes, enough at once to fill the engine. */
#ifndef DUNLIN_SERVER_BATCH_RUN_H
#define DUNLIN_SERVER_BATCH_RUN_H

#include "server/batch/output.h"

typedef struct dn_batch {
    dn_batch_input input;
    dn_batch_output output;
    json_object *seed; /* from which each request without a seed gets its own; or NULL */
    /* Called at the start and after each result. */
    void (*observer)(const struct dn_batch *batch);
} dn_batch;

/* A bad line gets an error as its result. The run itself fails only if it cannot go on. */
dunlin_status dn_batch_run(dn_service *service, dn_batch *batch, dunlin_error *error);

#endif
