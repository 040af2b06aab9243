/* Spreads bulk input over time while the model has work. Read at full speed, it would take a core
 * from the model, whose every step waits for its slowest thread. */
#ifndef DUNLIN_SERVER_HTTP_THROTTLE_H
#define DUNLIN_SERVER_HTTP_THROTTLE_H

#include "base/buffer.h"

#include <event2/event.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum { DN_BYTES_PER_BEAT = 512 << 10 };

typedef struct dn_throttled_reader {
    void (*resume)(void *owner);
    void *owner;
    bool resting;
    TAILQ_ENTRY(dn_throttled_reader) link;
} dn_throttled_reader;

typedef struct {
    const atomic_size_t *model_work;
    size_t bytes; /* read in this beat */
    struct event *beat;
    TAILQ_HEAD(, dn_throttled_reader) resting;
    dn_buffer waste;
} dn_throttle;

/* Holds nobody back while *model_work is 0. False when out of memory. */
bool dn_throttle_init(dn_throttle *throttle, struct event_base *loop,
                      const atomic_size_t *model_work);
void dn_throttle_free(dn_throttle *throttle);
/* Counts what a reader has read. True if it must now rest until it is resumed. */
bool dn_throttle_spend(dn_throttle *throttle, dn_throttled_reader *reader, size_t bytes);
/* The reader will not be resumed. */
void dn_throttle_forget(dn_throttle *throttle, dn_throttled_reader *reader);
/* Frees input that is not wanted after all. That too takes milliseconds if it is done at once. */
void dn_throttle_discard(dn_throttle *throttle, dn_buffer input);

#endif
