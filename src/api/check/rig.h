/* A trial's miniatures, loaded on a device. */
#ifndef DUNLIN_API_CHECK_RIG_H
#define DUNLIN_API_CHECK_RIG_H

#include "api/check/trial.h"

typedef struct {
    const dn_trial *trial;
    dn_executor *executor;
    dn_executor_setup setup;
    dn_profile profile;
    dn_step steps[DN_MODELS];
    float *states;
    dn_arena arena;
    size_t runs;
    dn_recurrence recurrences[DN_TRIAL_SEQUENCES]; /* where each one's next span starts */
    const char *wrong_draw; /* the first kind whose result was not the specification's, or NULL */
} dn_rig;

/* `in_float32` overrides the dtype, but not the cache. It must not move. Close it also after a
 * failure. */
dunlin_status dn_rig_open(dn_rig *rig, const dn_trial *trial, dn_device *device, bool in_float32,
                          dunlin_error *error);
void dn_rig_close(dn_rig *rig);

typedef struct {
    bool together; /* or one sequence in a step */
    size_t chunk;  /* most tokens in a step */
} dn_batching;

/* Runs the prompts and then decodes. Some rows of each step are also drawn from. An encoder takes
 * whole sequences whatever the chunk. A tower pauses as often as it can unless they are together.
 */
dunlin_status dn_rig_answer(dn_rig *rig, dn_batching batching, dn_answer *answers,
                            dunlin_error *error);

#endif
