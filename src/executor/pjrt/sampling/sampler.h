/* Draws from a window of logits that lies on a device, and reads back only the results. */
#ifndef DUNLIN_EXECUTOR_PJRT_SAMPLING_SAMPLER_H
#define DUNLIN_EXECUTOR_PJRT_SAMPLING_SAMPLER_H

#include "base/memory.h"
#include "executor/pjrt/programs.h"
#include "executor/pjrt/sampling/phases.h"
#include "model/draw.h"

/* The programs for windows of one shape. */
typedef struct {
    dn_window_shape shape;
    const int32_t *token_V; /* what each column stands for; NULL: its number */
    const dn_pjrt_program *phases[DN_SAMPLING_PHASES];
} dn_window_programs;

/* Fills `phases`. A draft's draws have no edits, masks or likeliest tokens. */
dunlin_status dn_window_add_programs(dn_window_programs *window, bool is_draft,
                                     dn_programs *programs, dunlin_error *error);

enum { DN_PICKED_EVENT, DN_TOP_EVENT, DN_LOGITS_EVENT, DN_SAMPLER_EVENTS };

/* A device's set of draws that is under way. Start from the client and the device. */
typedef struct {
    const dn_pjrt_client *client;
    size_t device;
    dn_pjrt_buffer *tokens; /* of the one model that may have a `token_V` */

    const dn_window_programs *window;
    size_t first_row, count;
    const dn_draw *draws;
    dn_pjrt_event *events[DN_SAMPLER_EVENTS];

    void *staging;
    dn_picked *picked_R;
    dn_top_entry *top;
    float *logit_RV;
    dunlin_logprob *scratch_V;
} dn_device_sampler;

/* For windows of up to this size. */
void dn_device_sampler_lay_out(dn_device_sampler *sampler, size_t rows, size_t columns,
                               dn_arena *arena);
/* Waits for what is under way. */
void dn_device_sampler_close(dn_device_sampler *sampler);

/* The window starts at wanted row `first_row`. Replaces `*drawn` with the tokens by wanted row. */
dunlin_status dn_device_sampler_start(dn_device_sampler *sampler, const dn_window_programs *window,
                                      dn_pjrt_buffer *logits, size_t first_row,
                                      const dn_draw *draws, size_t count, dn_pjrt_buffer **drawn,
                                      dunlin_error *error);
dunlin_status dn_device_sampler_finish(dn_device_sampler *sampler, dn_drawn *results,
                                       dunlin_error *error);

#endif
