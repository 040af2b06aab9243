/* The sequences of one data-parallel group: planning their steps, sampling the results, and staging
 * each request's outputs. Most models have one lane. */
#ifndef DUNLIN_ENGINE_LANE_H
#define DUNLIN_ENGINE_LANE_H

#include "engine/speculation.h"

typedef struct {
    dn_scheduler scheduler;
    dn_speculation speculation;
    const dn_model *model;
    const dn_compute *compute;
    const dn_sampler *samplers; /* per thread */
} dn_lane;

/* What a lane keeps about a step while it is in flight. */
typedef struct {
    dn_round round;
    dn_choice **awaited;        /* beside the spans; NULL where nothing waits for the result */
    struct dn_wanted_row *rows; /* beside the wanted rows */
    double drafting_s, planned_at;
} dn_ticket;

dn_ticket dn_ticket_lay_out(dn_lane *lane, dn_step_limits limits, dn_arena *arena);

void dn_lane_add(dn_lane *lane, dunlin_request *request);
void dn_lane_cancel(dn_lane *lane, dunlin_request *request);
/* A paused request gives up its pages, and is recomputed, mostly from the cache, when it goes on.
 */
void dn_lane_pause(dn_lane *lane, dunlin_request *request, bool paused);
/* Roughly the tokens that the lane would run before it is done with the request's prompt. */
size_t dn_lane_cost(const dn_lane *lane, const dunlin_request *request);

/* For each request before a step. Choices whose masks are slow sit out steps until the masker is
 * done with them. */
void dn_lane_find_masks(dn_lane *lane, dunlin_request *request, dn_masker *masker);
/* The step may be empty. If it is not, it must be launched before the next is planned. */
void dn_lane_plan(dn_lane *lane, size_t mixed_tokens, dn_step *step, dn_ticket *ticket);
/* For up to DN_LOGIT_ROWS of the wanted rows, in order. */
void dn_lane_sample(dn_lane *lane, const dn_ticket *ticket, size_t first, size_t count,
                    const float *logits);
/* After the last of them. */
void dn_lane_settle(dn_lane *lane, const dn_step *step, const dn_ticket *ticket);

#endif
