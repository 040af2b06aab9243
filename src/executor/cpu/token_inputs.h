/* The blocks that give each layer something more of the token. */
#ifndef DUNLIN_EXECUTOR_CPU_TOKEN_INPUTS_H
#define DUNLIN_EXECUTOR_CPU_TOKEN_INPUTS_H

#include "executor/cpu/workspace.h"

/* Beside each row of the stream. */
typedef struct {
    int32_t *token_T;
    float *entered_TD; /* what entered the first layer */
    char *operand;
} dn_token_inputs;

void dn_token_inputs_need(dn_needs *needs, const dn_model *model,
                          const dn_token_input_block *block);
/* All NULL for a model without such blocks. */
void dn_token_inputs_lay_out(dn_token_inputs *inputs, const dn_workspace *work,
                             const dn_needs *needs, dn_arena *arena);
/* Once the step's tokens are embedded. */
void dn_token_inputs_keep(const dn_workspace *work, const dn_token_inputs *inputs);
/* Follows the stream's rows when some are dropped. */
void dn_token_inputs_move(const dn_workspace *work, const dn_token_inputs *inputs, size_t to,
                          dn_range from);
void dn_token_input_run(const dn_workspace *work, const dn_token_inputs *inputs,
                        const dn_token_input_block *block, const dn_branch *branch);

#endif
