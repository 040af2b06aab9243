/* A tower's mergers, which make its states from groups of rows. */
#ifndef DUNLIN_EXECUTOR_CPU_ENCODER_MERGERS_H
#define DUNLIN_EXECUTOR_CPU_ENCODER_MERGERS_H

#include "executor/cpu/workspace.h"

enum { DN_STATES_AT_ONCE = 96 };

typedef struct {
    dn_workspace work;
    float *states; /* of the whole step */
} dn_mergers;

/* Takes nothing for a model without any. */
void dn_mergers_lay_out(dn_mergers *mergers, const dn_workspace *all_rows, dn_arena *arena);
/* Makes one merger's part of up to DN_STATES_AT_ONCE states. */
void dn_merge(const dn_mergers *mergers, size_t index, const float *residual_TD, dn_range states);

#endif
