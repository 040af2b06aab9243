/* What a model keeps so that it can sleep, wake and take new weights. */
#ifndef DUNLIN_API_WEIGHTS_STATE_H
#define DUNLIN_API_WEIGHTS_STATE_H

#include "cache/pages.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    char *name, *options_json; /* that its checkpoint was found by */
    dn_page_key stamp;         /* of its open files, when they were found */
    /* A model that was read but never opened, and whose weights have replaced these; or NULL. This
     * one's description stays, since the engine, adapters and other threads point into it. */
    dunlin_model *successor;

    pthread_mutex_t turn; /* of callers, which guards all that follows */
    atomic_bool sleeps;
    int64_t level;
    unsigned unwoken; /* a bit for each tag that it waits for */
} dn_weights_state;

#endif
