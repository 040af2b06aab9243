/* Learns how many tokens of prompts can run beside decoding streams without slowing them much.
 * Timing may decide this because chunking never changes a result. It sees no clock. */
#ifndef DUNLIN_ENGINE_SCHEDULING_MIXING_H
#define DUNLIN_ENGINE_SCHEDULING_MIXING_H

#include "base/numbers.h"

/* The rows of a step. */
typedef struct {
    size_t streams; /* with their guesses */
    size_t prompts;
} dn_step_rows;

/* Start from {is_host}. */
typedef struct {
    bool is_host;
    double plain_s;     /* of a step for streams alone; 0: unknown */
    size_t plain_rows;  /* of that step */
    double row_s;       /* of the last step with many rows of prompts; 0: unknown */
    size_t stream_rows; /* of the last step */
    size_t since_plain; /* steps */
    bool wants_plain;
} dn_mixing;

void dn_mixing_record(dn_mixing *mixing, dn_step_rows rows, double seconds);
/* For the next step; at least 1. */
size_t dn_mixing_take_tokens(dn_mixing *mixing);
/* The seconds that a tower may work after a step that took so long. */
double dn_mixing_time_beside(double step_s);

#endif
