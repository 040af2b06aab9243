#include "executor/ranks/adapters.h"

void dn_adapter_inbox_lay_out(dn_adapter_inbox *inbox, const dn_executor_setup *setup,
                              dn_arena *arena)
{
    const dn_model *model = setup->models[DN_TARGET].model;
    if (!setup->adapters.slots)
        return;
    size_t floats = 0;
    for (dn_weight_id id = 1; id < model->weight_count; id++)
        if (dn_is_adaptable(model, id))
            floats += model->weights[id].rows.count + model->weights[id].columns.count;
    inbox->adapter.changes = dn_arena_take(arena, model->weight_count, sizeof(dn_low_rank));
    inbox->values = dn_arena_take(arena, floats, setup->adapters.rank * sizeof(float));
}

static void transfer_values(size_t peer, const dn_model *model, const dn_adapter *adapter,
                            bool outgoing)
{
    for (size_t id = 1; id < model->weight_count; id++) {
        const dn_low_rank *change = &adapter->changes[id];
        size_t bytes = change->rank * sizeof(float);
        dn_transfer transfers[] = {
            {peer, change->down_RI, bytes * model->weights[id].columns.count, outgoing},
            {peer, change->up_OR, bytes * model->weights[id].rows.count, outgoing}};
        if (change->rank)
            dn_exchange(transfers, DN_COUNT(transfers));
    }
}

void dn_send_adapter(size_t peer, const dn_model *model, const dn_adapter *adapter)
{
    dn_send(peer, adapter->changes, model->weight_count * sizeof(dn_low_rank));
    transfer_values(peer, model, adapter, true);
}

void dn_receive_adapter(dn_adapter_inbox *inbox, const dn_model *model)
{
    dn_low_rank *changes = inbox->adapter.changes;
    dn_receive(0, changes, model->weight_count * sizeof *changes);
    float *next = inbox->values;
    for (size_t id = 1; id < model->weight_count; id++) {
        changes[id].down_RI = next;
        changes[id].up_OR = next += changes[id].rank * model->weights[id].columns.count;
        next += changes[id].rank * model->weights[id].rows.count;
    }
    transfer_values(0, model, &inbox->adapter, false);
}
