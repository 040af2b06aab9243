#include "engine/scheduling/mixing.h"

#include <math.h>

/* Prompts may add this share to a plain step's time, up to a limit. */
static const double ADDED_SHARE = 0.8, MOST_ADDED_S = 0.2;
/* No reader minds such gaps, and an accelerator needs long steps to be efficient. */
static const double UNNOTICED_HOST_S = 0.03, UNNOTICED_ACCELERATOR_S = 0.1;
/* A step that the system interrupted must not set the yardstick. */
static const double MOST_PLAIN_RISE = 1.2;
enum {
    LEAST_ROWS = 24, /* of a step, that keep the products efficient */
    LEAST_TOKENS = 16,
    PROBE_TOKENS = 1, /* in a step that counts as plain. With none, it might be empty */
    LEAST_PROBE_PERIOD = 8,
    MOST_PROBE_PERIOD = 128
};

static bool are_alike(size_t one, size_t other)
{
    return 4 * one <= 5 * other && 4 * other <= 5 * one;
}

void dn_mixing_record(dn_mixing *mixing, dn_step_rows rows, double seconds)
{
    bool is_like_plain = are_alike(rows.streams, mixing->plain_rows);
    mixing->stream_rows = rows.streams;
    mixing->since_plain++;
    if (rows.prompts >= LEAST_TOKENS)
        mixing->row_s = seconds / (double)(rows.streams + rows.prompts);
    if (rows.streams && rows.prompts <= PROBE_TOKENS) {
        mixing->plain_s =
            is_like_plain ? fmin(seconds, MOST_PLAIN_RISE * mixing->plain_s) : seconds;
        mixing->plain_rows = rows.streams;
        mixing->since_plain = 0;
    }
    /* While prompts never cease, plain steps have to be asked for. */
    mixing->wants_plain =
        rows.streams && rows.prompts > PROBE_TOKENS &&
        (!mixing->plain_rows ||
         mixing->since_plain >= (is_like_plain ? MOST_PROBE_PERIOD : LEAST_PROBE_PERIOD));
}

size_t dn_mixing_take_tokens(dn_mixing *mixing)
{
    if (mixing->wants_plain) {
        mixing->wants_plain = false;
        return PROBE_TOKENS;
    }
    /* Far more streams than now would make the steps too long, while fewer only keep them short. */
    size_t streams = mixing->stream_rows;
    double plain_s = streams > mixing->plain_rows || are_alike(streams, mixing->plain_rows)
                         ? mixing->plain_s
                         : 0;
    double step_s = fmax(plain_s + fmin(ADDED_SHARE * plain_s, MOST_ADDED_S),
                         mixing->is_host ? UNNOTICED_HOST_S : UNNOTICED_ACCELERATOR_S);
    double rows = fmax(mixing->row_s > 0 ? step_s / mixing->row_s : 0, LEAST_ROWS);
    return (size_t)fmin(fmax(rows - (double)streams, LEAST_TOKENS), 1e9);
}

double dn_mixing_time_beside(double step_s)
{
    return fmax(fmin(ADDED_SHARE * step_s, MOST_ADDED_S), UNNOTICED_HOST_S - step_s);
}
