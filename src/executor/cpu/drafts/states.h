/* The states that a draft's rows read: the target's, which lie in the draft's pages, and those that
 * the draft fed back to itself. */
#ifndef DUNLIN_EXECUTOR_CPU_DRAFTS_STATES_H
#define DUNLIN_EXECUTOR_CPU_DRAFTS_STATES_H

#include "executor/cpu/decoder.h"

typedef struct {
    size_t width; /* 0: the draft reads none */
    dn_float_type type;
    char *in_first_page;
    size_t page_bytes;
    float *fed_back;  /* [slot][width] */
    float *states_TD; /* of the draft's step */
} dn_draft_states;

static inline size_t dn_state_bytes(const dn_draft_states *states)
{
    return states->width * dn_float_bytes(states->type);
}

/* After a step of the target. It overwrites the taps. */
void dn_draft_states_keep(const dn_draft_states *states, const dn_decoder *draft,
                          const dn_step *step, float *taps);
/* Before a step of the draft. */
void dn_draft_states_gather(const dn_draft_states *states, const dn_step *step);
/* After it. */
void dn_draft_states_feed_back(const dn_draft_states *states, const dn_decoder *draft,
                               const dn_step *step);

#endif
