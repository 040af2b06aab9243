/* Reading and adding to the residual stream, which a replica's slices keep together.
 *
 * Each slice has a part of every sum, and the parts are added in the slices' order, whichever way
 * they travel. So how a step is split changes no bit. */
#ifndef DUNLIN_EXECUTOR_CPU_RESIDUAL_H
#define DUNLIN_EXECUTOR_CPU_RESIDUAL_H

#include "executor/cpu/workspace.h"

void dn_residual_lay_out(dn_workspace *work, dn_arena *arena);

void dn_normalize_residual(const dn_workspace *work, dn_norm norm, float *out_TD);
/* The normalised stream, as the operand in `input`. */
dn_operand dn_feed_residual(const dn_workspace *work, dn_norm norm);

/* Rows that this rank adds its part of a sum to, until dn_end_sum. */
float *dn_begin_sum(const dn_workspace *work);
void dn_end_sum(const dn_workspace *work);
/* residual += linear(input) */
void dn_add_to_residual(const dn_workspace *work, dn_linear linear, dn_operand input,
                        dn_operation operation);

/* Makes every row of `residual_TD` current. */
void dn_gather_residual(const dn_workspace *work);

#endif
