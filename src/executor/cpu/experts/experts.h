/* Mixture of experts. (token, expert) pairs are sorted by expert, so that each chosen expert is
 * read once a step, and all of them run as two parallel loops: gate with up, then down. */
#ifndef DUNLIN_EXECUTOR_CPU_EXPERTS_EXPERTS_H
#define DUNLIN_EXECUTOR_CPU_EXPERTS_EXPERTS_H

#include "executor/cpu/experts/dispatch.h"

typedef struct {
    dn_dispatch dispatch;
    float *logit_TE, *shared_share_T;
    uint32_t *pair_TX;      /* its number once the pairs are sorted */
    uint32_t *first_pair_E; /* one more, for the end */
    uint32_t *picks;        /* for each pair, the token of the experts' common input */
    char *router_input, *common_input, *derived_input, *hidden;
    void *pairs; /* each pair's input as an operand, and later its output as floats */
} dn_expert_scratch;

void dn_experts_need(dn_needs *needs, const dn_workspace *work, const dn_experts_block *block);
void dn_experts_lay_out(dn_expert_scratch *scratch, const dn_workspace *work, const dn_needs *needs,
                        dn_arena *arena);
/* Adds the routed and the shared experts' outputs to the residual stream, which `norm` makes their
 * input of. */
void dn_experts_run(const dn_workspace *work, dn_expert_scratch *scratch,
                    const dn_experts_block *block, const dn_branch *branch, dn_norm norm);

#endif
