#include "engine/adapters/slots.h"

#define UNWANTED UINT64_MAX

typedef struct dn_adapter_slot {
    dn_page_key key;
    uint64_t last_wanted; /* one past that step; 0: it is empty */
    /* Of the last review. */
    uint64_t first_arrival;
    bool is_running;
} slot;

dn_adapter_slots dn_adapter_slots_lay_out(size_t count, dn_arena *arena)
{
    return (dn_adapter_slots){count, dn_arena_take(arena, count + 1, sizeof(slot))};
}

static uint32_t find(const dn_adapter_slots *slots, const dn_sequence *sequence)
{
    const dn_lora *lora = sequence->prompt->adapter;
    if (dn_lora_has_key(lora, &slots->slots[sequence->adapter_slot].key))
        return sequence->adapter_slot;
    for (uint32_t i = 1; i <= slots->count; i++)
        if (dn_lora_has_key(lora, &slots->slots[i].key))
            return i;
    return 0;
}

/* Returns the oldest sequence that lacks a slot: `lacking`, or one of this scheduler's. */
static const dn_sequence *note_wants(dn_adapter_slots *slots, const dn_scheduler *scheduler,
                                     const dn_sequence *lacking)
{
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        if (!sequence->prompt->adapter)
            continue;
        /* One that is held gets none, or it could later start past those that wait. */
        bool wants = sequence->running || !sequence->held;
        sequence->adapter_slot = wants ? find(slots, sequence) : 0;
        if (sequence->adapter_slot) {
            slot *own = &slots->slots[sequence->adapter_slot];
            own->last_wanted = scheduler->steps + 1;
            own->is_running |= sequence->running;
            if (sequence->arrival < own->first_arrival)
                own->first_arrival = sequence->arrival;
        } else if (wants && (!lacking || sequence->arrival < lacking->arrival)) {
            lacking = sequence;
        }
    }
    return lacking;
}

/* The longest unwanted of those that nobody runs in, or has waited for since `arrival`. */
static size_t choose_victim(const dn_adapter_slots *slots, uint64_t arrival)
{
    size_t victim = 0;
    for (size_t i = 1; i <= slots->count; i++) {
        const slot *each = &slots->slots[i], *best = &slots->slots[victim];
        if (each->is_running || each->first_arrival <= arrival)
            continue;
        if (!victim || each->first_arrival > best->first_arrival ||
            (each->first_arrival == best->first_arrival && each->last_wanted < best->last_wanted))
            victim = i;
    }
    return victim;
}

static void hold_back_younger(const dn_scheduler *scheduler, uint64_t arrival)
{
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger)
        if (!sequence->running && sequence->arrival > arrival)
            sequence->adapter_slot = 0;
}

dn_adapter_move dn_adapter_slots_review(dn_adapter_slots *slots, const dn_replica *replicas,
                                        size_t replica_count)
{
    for (size_t i = 1; i <= slots->count; i++) {
        slots->slots[i].first_arrival = UNWANTED;
        slots->slots[i].is_running = false;
    }
    const dn_sequence *lacking = NULL;
    for (size_t i = 0; slots->count && i < replica_count; i++)
        lacking = note_wants(slots, &replicas[i].scheduler, lacking);
    uint64_t step = replicas->scheduler.steps;
    if (!lacking) {
        slots->last_served = step;
        return (dn_adapter_move){0};
    }
    bool is_overdue = step - slots->last_served >= DN_ADAPTER_PATIENCE;
    for (size_t i = 0; is_overdue && i < replica_count; i++)
        hold_back_younger(&replicas[i].scheduler, lacking->arrival);
    size_t victim = choose_victim(slots, is_overdue ? lacking->arrival : UNWANTED - 1);
    return (dn_adapter_move){victim, victim ? lacking->prompt->adapter : NULL};
}

void dn_adapter_slots_fill(dn_adapter_slots *slots, dn_adapter_move move, uint64_t step)
{
    slots->slots[move.slot] = (slot){move.lora->key, step + 1};
    slots->last_served = step;
}

void dn_adapter_slots_clear(dn_adapter_slots *slots)
{
    memset(slots->slots, 0, (slots->count + 1) * sizeof(slot));
}
