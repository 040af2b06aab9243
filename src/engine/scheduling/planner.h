/* Decides which sequences run in a step, and how many tokens of each.
 *
 * Decoding sequences get their token first, and prompts share the rest: half in order of arrival,
 * so that none starves, and half shorter ones first. When seats are scarce, the requests with the
 * most choices or prompts give some up. When pages run out the youngest gives up its own, and is
 * recomputed later; nothing starts at the cost of the oldest that waits. */
#ifndef DUNLIN_ENGINE_SCHEDULING_PLANNER_H
#define DUNLIN_ENGINE_SCHEDULING_PLANNER_H

#include "engine/scheduling/scheduler.h"

/* Call this before each step. It rests the sequences that are stalled, or awaited without a
 * stand-in, and those beyond one step's share of the running ones, so that every stage has work. */
void dn_planner_ration(dn_scheduler *scheduler, size_t steps_in_flight);
/* Fills all of `step` but its wanted rows. While any sequence is decoding, prompts get at most
 * `mixed_tokens`. */
void dn_planner_fill(dn_scheduler *scheduler, size_t mixed_tokens, dn_step *step);

#endif
