#include "server/http/throttle.h"

#include "base/memory.h"

enum { WASTE_PER_BEAT = 4 * DN_BYTES_PER_BEAT };

static const struct timeval beat_interval = {0, 3000};

static void trim(dn_buffer *waste)
{
    if (waste->length <= WASTE_PER_BEAT) {
        dn_buffer_free(waste);
        return;
    }
    waste->length -= WASTE_PER_BEAT;
    dn_discard(waste->data + waste->length, WASTE_PER_BEAT);
}

/* Readers take turns, so a beat is short however many there are. */
static void begin_beat(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    dn_throttle *throttle = argument;
    dn_throttled_reader *reader = TAILQ_FIRST(&throttle->resting);
    throttle->bytes = 0;
    trim(&throttle->waste);
    if (reader) {
        dn_throttle_forget(throttle, reader);
        reader->resume(reader->owner);
    } else if (!throttle->waste.data) {
        event_del(throttle->beat);
    }
}

/* False if there is no need to. */
static bool keep_beating(dn_throttle *throttle)
{
    return atomic_load(throttle->model_work) > 0 &&
           (evtimer_pending(throttle->beat, NULL) ||
            event_add(throttle->beat, &beat_interval) == 0);
}

bool dn_throttle_init(dn_throttle *throttle, struct event_base *loop,
                      const atomic_size_t *model_work)
{
    *throttle = (dn_throttle){
        .model_work = model_work,
        .beat = event_new(loop, -1, EV_PERSIST, begin_beat, throttle),
    };
    TAILQ_INIT(&throttle->resting);
    return throttle->beat != NULL;
}

void dn_throttle_free(dn_throttle *throttle)
{
    if (throttle->beat)
        event_free(throttle->beat);
    dn_buffer_free(&throttle->waste);
}

bool dn_throttle_spend(dn_throttle *throttle, dn_throttled_reader *reader, size_t bytes)
{
    if (reader->resting || !keep_beating(throttle))
        return reader->resting;
    throttle->bytes += bytes;
    reader->resting = throttle->bytes >= DN_BYTES_PER_BEAT;
    if (reader->resting)
        TAILQ_INSERT_TAIL(&throttle->resting, reader, link);
    return reader->resting;
}

void dn_throttle_forget(dn_throttle *throttle, dn_throttled_reader *reader)
{
    if (reader->resting)
        TAILQ_REMOVE(&throttle->resting, reader, link);
    reader->resting = false;
}

/* Only one waits, since waste is outside every budget. */
void dn_throttle_discard(dn_throttle *throttle, dn_buffer input)
{
    if (input.length > throttle->waste.length && input.length > WASTE_PER_BEAT &&
        keep_beating(throttle)) {
        dn_buffer_free(&throttle->waste);
        throttle->waste = input;
    } else {
        dn_buffer_free(&input);
    }
}
