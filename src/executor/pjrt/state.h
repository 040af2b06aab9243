/* An open executor, as opening.c makes it and pjrt.c runs it. */
#ifndef DUNLIN_EXECUTOR_PJRT_STATE_H
#define DUNLIN_EXECUTOR_PJRT_STATE_H

#include "executor/pjrt/arrays.h"
#include "executor/pjrt/buckets.h"
#include "executor/pjrt/sampling/sampler.h"

typedef struct {
    dn_built_pass forward[DN_MAX_BUCKETS]; /* by token bucket */
    dn_built_pass head[DN_MAX_BUCKETS];    /* by row bucket */
    dn_window_programs windows[DN_MAX_BUCKETS];
} dn_model_programs;

/* A step from its launch until it is retired. */
typedef struct {
    dn_ticket ticket; /* 0: the place is free */
    dn_which_model model;
    size_t bucket;
    size_t started_calls; /* of a tower's pass, which `advance` goes through */
    size_t state_rows;    /* with their padding */
    dn_pjrt_event *done[DN_PJRT_MAX_DEVICES];
    struct {
        size_t tokens, wanted;
        dn_pjrt_buffer *residual, *taps; /* that leave the stage */
        dn_pjrt_buffer *states;          /* of a model without a head */
    } replicas[DN_PJRT_MAX_DEVICES];
} dn_launched_step;

typedef struct {
    dn_executor base;
    dn_executor_setup setup;
    dn_pjrt_client client; /* the device's, with as many devices as the mesh has */
    dn_pjrt_graph *graph;
    dn_buckets tokens, rows;
    dn_programs programs;
    dn_model_programs models[DN_MODELS];
    dn_built_pass resume[DN_MAX_BUCKETS], context[DN_MAX_BUCKETS], adapter;
    dn_arrays arrays;

    dn_arena arena;
    dn_device_sampler *samplers; /* for each replica, on its first device */
    float *staging;              /* for logits, states and streams that the caller reads */
    dn_launched_step *steps;
    size_t most_steps;
    dn_ticket last_ticket;
    /* What DN_ARRAY_LOGITS holds. */
    struct {
        dn_ticket ticket;
        size_t first_row, bucket;
    } window;
} dn_pjrt_state;

static inline const dn_model *dn_pjrt_target(const dn_pjrt_state *self)
{
    return self->setup.models[DN_TARGET].model;
}

/* The floats of a token's taps, or 0 if no draft reads them. */
static inline size_t dn_pjrt_tap_floats(const dn_pjrt_state *self)
{
    const dn_model *draft = self->setup.models[DN_DRAFT].model;
    return draft ? draft->features.tap_count * dn_pjrt_target(self)->width : 0;
}

dunlin_status dn_pjrt_plan(const dn_executor_setup *setup, dn_footprint *footprint,
                           dunlin_error *error);
dunlin_status dn_pjrt_open(const dn_executor_setup *setup, dn_executor **executor,
                           dunlin_error *error);
void dn_pjrt_close(dn_executor *executor);

/* Waits for the step, and frees its place. */
dunlin_status dn_pjrt_end_step(const dn_pjrt_state *self, dn_launched_step *step,
                               dunlin_error *error);

#endif
