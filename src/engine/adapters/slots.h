/* Which adapters the executor's slots hold, and which sequences must wait for one.
 *
 * A slot that nobody wants goes to the oldest sequence that lacks one. When that has been denied
 * for DN_ADAPTER_PATIENCE steps, younger ones no longer start under any adapter, until a slot has
 * run empty. So a popular adapter starves no other, and no work is done twice. */
#ifndef DUNLIN_ENGINE_ADAPTERS_SLOTS_H
#define DUNLIN_ENGINE_ADAPTERS_SLOTS_H

#include "base/memory.h"
#include "engine/adapters/lora.h"
#include "engine/replica.h"

enum { DN_ADAPTER_PATIENCE = 128 };

typedef struct {
    size_t count;
    struct dn_adapter_slot *slots; /* from 1 */
    uint64_t last_served;          /* the step at which nobody lacked a slot, or one was filled */
} dn_adapter_slots;

typedef struct {
    size_t slot;
    const dn_lora *lora; /* NULL: nothing is to be done */
} dn_adapter_move;

dn_adapter_slots dn_adapter_slots_lay_out(size_t count, dn_arena *arena);
/* Before each step: gives sequences their slots, and says what to load next. */
dn_adapter_move dn_adapter_slots_review(dn_adapter_slots *slots, const dn_replica *replicas,
                                        size_t replica_count);
/* Records a move, after which no step may be planned before the next review. */
void dn_adapter_slots_fill(dn_adapter_slots *slots, dn_adapter_move move, uint64_t step);
/* For an executor that has lost their contents, while no sequence runs. */
void dn_adapter_slots_clear(dn_adapter_slots *slots);

#endif
