/* The buffer that each device has for each of a graph's arrays, and passes over them. */
#ifndef DUNLIN_EXECUTOR_PJRT_ARRAYS_H
#define DUNLIN_EXECUTOR_PJRT_ARRAYS_H

#include "executor/pjrt/graph/graph.h"
#include "executor/pjrt/programs.h"

typedef struct {
    const dn_pjrt_client *client;
    dn_programs *programs;
    size_t count;
    dn_pjrt_buffer **buffers; /* [device][array] */
    dn_pjrt_buffer **lists;   /* [device][2][array]: a call's arguments and results */
    bool is_loading;          /* a put may compile, and waits for its copy */
    struct dn_lent_region *regions;
    size_t region_count, region_capacity;
} dn_arrays;

/* Close them also after a failure. That waits for all work on them. */
dunlin_status dn_arrays_open(dn_programs *programs, size_t count, dn_arrays *arrays,
                             dunlin_error *error);
void dn_arrays_close(dn_arrays *arrays);

dn_uploader dn_arrays_uploader(dn_arrays *arrays);

static inline dn_pjrt_buffer **dn_array_on(const dn_arrays *arrays, size_t device, dn_array array)
{
    return &arrays->buffers[device * arrays->count + array];
}

/* A pass whose texts have become programs. */
typedef struct {
    dn_pass pass;
    const dn_pjrt_program **programs;
} dn_built_pass;

/* Adds the programs of `built->pass`. Free it also after a failure. */
dunlin_status dn_pass_add_programs(dn_built_pass *built, dn_programs *programs,
                                   dunlin_error *error);
void dn_built_pass_free(dn_built_pass *built);

/* Starts one call. Unless `done` is NULL, it gets an event for each device. */
dunlin_status dn_arrays_call(dn_arrays *arrays, const dn_built_pass *built, size_t index,
                             dn_pjrt_event **done, dunlin_error *error);
/* Starts all, with the events of the last. */
dunlin_status dn_arrays_run(dn_arrays *arrays, const dn_built_pass *built, dn_pjrt_event **done,
                            dunlin_error *error);

#endif
