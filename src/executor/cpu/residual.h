/* Reading and adding to the residual stream, which a replica's slices keep together.
 *
 * Each slice has a part of every sum, and the parts are added in the slices' order, whichever way
 * they travel. So how a step is split changes no bit. */
#ifndef DUNLIN_EXECUTOR_CPU_RESIDUAL_H
#define DUNLIN_EXECUTOR_CPU_RESIDUAL_H

#include "executor/cpu/workspace.h"

void dn_residual_need(dn_needs *needs, const dn_branch *branch);
void dn_residual_lay_out(dn_workspace *work, const dn_needs *needs, dn_arena *arena);

void dn_normalize_residual(const dn_workspace *work, dn_norm norm, float *out_TD);
/* The stream's first rows, after the final norm if there is one. */
void dn_read_final_rows(const dn_workspace *work, size_t count, float *out_TD);
/* Feeds the stream to `out`, after the norm, if there is one. */
void dn_feed_residual_to(const dn_workspace *work, const dn_operand *out, dn_norm norm);
/* The same, as the operand in `input`. */
dn_operand dn_feed_residual(const dn_workspace *work, dn_norm norm);

/* A block's output on its way to the stream. This rank adds its part to `rows_TD`, times `scale`.
 * They are the stream itself where nothing else is to be done. */
typedef struct {
    const dn_branch *branch;
    bool is_whole; /* every slice has all of it */
    float *rows_TD;
    float scale;
} dn_output_sum;

dn_output_sum dn_begin_sum(const dn_workspace *work, const dn_branch *branch);
void dn_end_sum(const dn_workspace *work, dn_output_sum sum);
/* All of that for linear(input), of which this slice has a part. */
void dn_add_to_residual(const dn_workspace *work, const dn_branch *branch, dn_linear linear,
                        dn_operand input, dn_operation operation);
/* The same where every slice has all of it. */
void dn_add_whole_to_residual(const dn_workspace *work, const dn_branch *branch, dn_linear linear,
                              dn_operand input, dn_operation operation);
void dn_add_mlp_to_residual(const dn_workspace *work, const dn_model_block *block,
                            dn_operand input);

void dn_scale_residual(const dn_workspace *work, float scale);

/* Makes every row of `residual_TD` current. */
void dn_gather_residual(const dn_workspace *work);

#endif
