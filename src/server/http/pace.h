/* Spreads bulk input over time while the model has work. Read at full speed, it would take a core
 * from the model, whose every step waits for its slowest thread. */
#ifndef DUNLIN_SERVER_HTTP_PACE_H
#define DUNLIN_SERVER_HTTP_PACE_H

#include "base/buffer.h"

#include <event2/event.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum { DN_BYTES_PER_BEAT = 512 << 10 };

typedef struct dn_paced_reader {
    void (*resume)(void *owner);
    void *owner;
    bool resting;
    TAILQ_ENTRY(dn_paced_reader) link;
} dn_paced_reader;

typedef struct {
    const atomic_size_t *model_work;
    size_t bytes; /* read in this beat */
    struct event *beat;
    TAILQ_HEAD(, dn_paced_reader) resting;
    dn_buffer waste;
} dn_pace;

/* Holds nobody back while *model_work is 0. False when out of memory. */
bool dn_pace_init(dn_pace *pace, struct event_base *loop, const atomic_size_t *model_work);
void dn_pace_free(dn_pace *pace);
/* Counts what a reader has read. True if it must now rest until it is resumed. */
bool dn_pace_spend(dn_pace *pace, dn_paced_reader *reader, size_t bytes);
/* The reader will not be resumed. */
void dn_pace_forget(dn_pace *pace, dn_paced_reader *reader);
/* Frees input that is not wanted after all. That too takes milliseconds if it is done at once. */
void dn_pace_discard(dn_pace *pace, dn_buffer input);

#endif
