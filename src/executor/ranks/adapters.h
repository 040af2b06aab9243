/* An adapter on its way from rank 0, which alone has read it, to the others. Each gets all of it,
 * and its executor takes the shard. */
#ifndef DUNLIN_EXECUTOR_RANKS_ADAPTERS_H
#define DUNLIN_EXECUTOR_RANKS_ADAPTERS_H

#include "executor/ranks/messages.h"

/* Room for the largest, so that no rank can fail in mid-message. */
typedef struct {
    dn_adapter adapter;
    float *values;
} dn_adapter_inbox;

void dn_adapter_inbox_lay_out(dn_adapter_inbox *inbox, const dn_executor_setup *setup,
                              dn_arena *arena);
void dn_send_adapter(size_t peer, const dn_model *model, const dn_adapter *adapter);
void dn_receive_adapter(dn_adapter_inbox *inbox, const dn_model *model);

#endif
