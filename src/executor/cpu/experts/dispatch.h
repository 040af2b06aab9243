/* Takes tokens to the replicas that hold their experts, and the results back. A rank
 * deals only with its counterparts: the same slice of the other replicas. */
#ifndef DUNLIN_EXECUTOR_CPU_EXPERTS_DISPATCH_H
#define DUNLIN_EXECUTOR_CPU_EXPERTS_DISPATCH_H

#include "executor/cpu/residual.h"

/* Routed tokens. There is a step's room for each replica, and the first is this rank's own. */
typedef struct {
    float *x_TD; /* a token's input, and later the weighted sum of this rank's experts */
    uint32_t *expert_TX;
    float *weight_TX;
} dn_routed;

typedef struct {
    const dn_experts_block *block; /* that is running */
    dn_routed here, away;
    uint32_t *rows; /* those of `here` that hold a token */
    size_t row_count;
    size_t *sent, *received; /* tokens, by room */
    uint32_t *place;         /* [room][own token]: where its result will be in that room */
    dn_transfer *transfers;
} dn_dispatch;

void dn_dispatch_lay_out(dn_dispatch *dispatch, const dn_workspace *work, size_t most_chosen,
                         dn_arena *arena);
/* With the step's own tokens in `here`: brings the other replicas' there too. */
void dn_dispatch_tokens(const dn_workspace *work, dn_dispatch *dispatch);
/* With results in `here`: adds those for the step's own tokens to `sum`, in the replicas' order,
 * so that it does not matter which replica a sequence runs in. */
void dn_dispatch_collect(const dn_workspace *work, const dn_dispatch *dispatch, dn_output_sum sum);

#endif
