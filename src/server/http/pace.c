#include "server/http/pace.h"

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
    dn_pace *pace = argument;
    dn_paced_reader *reader = TAILQ_FIRST(&pace->resting);
    pace->bytes = 0;
    trim(&pace->waste);
    if (reader) {
        dn_pace_forget(pace, reader);
        reader->resume(reader->owner);
    } else if (!pace->waste.data) {
        event_del(pace->beat);
    }
}

/* False if there is no need to. */
static bool keep_beating(dn_pace *pace)
{
    return atomic_load(pace->model_work) > 0 &&
           (evtimer_pending(pace->beat, NULL) || event_add(pace->beat, &beat_interval) == 0);
}

bool dn_pace_init(dn_pace *pace, struct event_base *loop, const atomic_size_t *model_work)
{
    *pace = (dn_pace){
        .model_work = model_work,
        .beat = event_new(loop, -1, EV_PERSIST, begin_beat, pace),
    };
    TAILQ_INIT(&pace->resting);
    return pace->beat != NULL;
}

void dn_pace_free(dn_pace *pace)
{
    if (pace->beat)
        event_free(pace->beat);
    dn_buffer_free(&pace->waste);
}

bool dn_pace_spend(dn_pace *pace, dn_paced_reader *reader, size_t bytes)
{
    if (reader->resting || !keep_beating(pace))
        return reader->resting;
    pace->bytes += bytes;
    reader->resting = pace->bytes >= DN_BYTES_PER_BEAT;
    if (reader->resting)
        TAILQ_INSERT_TAIL(&pace->resting, reader, link);
    return reader->resting;
}

void dn_pace_forget(dn_pace *pace, dn_paced_reader *reader)
{
    if (reader->resting)
        TAILQ_REMOVE(&pace->resting, reader, link);
    reader->resting = false;
}

/* Only one waits, since waste is outside every budget. */
void dn_pace_discard(dn_pace *pace, dn_buffer input)
{
    if (input.length > pace->waste.length && input.length > WASTE_PER_BEAT && keep_beating(pace)) {
        dn_buffer_free(&pace->waste);
        pace->waste = input;
    } else {
        dn_buffer_free(&input);
    }
}
