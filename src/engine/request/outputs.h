/* Outputs on their way from the step thread to a request's reader, who may wait on a condition or
 * poll a descriptor. The engine's lock guards the queue. */
#ifndef DUNLIN_ENGINE_REQUEST_OUTPUTS_H
#define DUNLIN_ENGINE_REQUEST_OUTPUTS_H

#include "dunlin.h"

#include <pthread.h>

typedef struct dn_output {
    struct dn_output *next;
    dunlin_output output;
    char *text; /* what output.text points to, unless that is empty */
    float *values;
    dunlin_logprob top[];
} dn_output;

typedef struct {
    dn_output *first, *last;
    size_t count;
} dn_output_list;

void dn_output_free(dn_output *entry);
void dn_output_list_append(dn_output_list *list, dn_output *entry);
void dn_output_list_free(dn_output_list *list);

typedef struct {
    dn_output_list unread;
    dn_output *reading;
    bool closed; /* no more will come */
    pthread_cond_t changed;
    int fd;
    bool fd_readable;
} dn_output_queue;

void dn_output_queue_init(dn_output_queue *queue);
void dn_output_queue_destroy(dn_output_queue *queue);

/* Moves `list` in, and wakes the reader. */
void dn_output_queue_deliver(dn_output_queue *queue, dn_output_list *list, bool last);
/* The next output, valid until the next call, or NULL. Waits with `lock` released. */
const dunlin_output *dn_output_queue_take(dn_output_queue *queue, pthread_mutex_t *lock,
                                          int timeout_ms);
int dn_output_queue_fd(dn_output_queue *queue);

#endif
