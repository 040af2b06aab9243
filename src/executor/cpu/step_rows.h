/* The rows of a step as the layers see them, which get fewer once nothing reads the others. */
#ifndef DUNLIN_EXECUTOR_CPU_STEP_ROWS_H
#define DUNLIN_EXECUTOR_CPU_STEP_ROWS_H

#include "executor/cpu/token_inputs.h"

/* Lays out the workspace's page runs and angles, and the arrays of `shortened`, if any. */
void dn_step_rows_lay_out(dn_workspace *work, dn_step *shortened, dn_arena *arena);
/* Makes `step` the workspace's. */
void dn_step_rows_begin(dn_workspace *work, const dn_step *step);
/* Gives the rows of the page runs their RoPE angles, for all layers. */
void dn_step_rows_turn(const dn_workspace *work);
/* For layers that only read a cache: goes on with `shortened`, in which each span starts at its
 * first wanted row. */
void dn_step_rows_shorten(dn_workspace *work, const dn_token_inputs *inputs, dn_step *shortened);
/* After the last attention. The step's spans then no longer describe the stream. */
void dn_step_rows_keep_wanted(dn_workspace *work, const dn_token_inputs *inputs);

#endif
