#include "cache/slots.h"

#include "base/numbers.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static const double LIKELY_WEIGHT = 16;

typedef struct entry {
    enum { FREE, DIRTY, OWNED, SNAPSHOT } use; /* DIRTY is free too, but has memory */
    dn_prospect prospect;
    dn_page_key key;
    size_t pages;
    struct entry *before; /* the sequence's previous snapshot, or NULL */
    uint64_t used_at, step;
} entry;

/* Slots are so large that there are few, and a search goes through all. */
struct dn_slots {
    size_t count, most_snapshots, owned, snapshots;
    uint64_t starts, steps; /* the clocks of `used_at` and `step` */
    entry *end;             /* of those that were ever taken */
    entry entries[];
};

dunlin_status dn_slots_create(size_t count, size_t most_snapshots, dn_slots **slots,
                              dunlin_error *error)
{
    dn_slots *created = calloc(1, sizeof *created + count * sizeof(entry));
    if (!created)
        return dn_fail_memory(error);
    *created = (dn_slots){count, most_snapshots, .end = created->entries};
    *slots = created;
    return DUNLIN_OK;
}

void dn_slots_free(dn_slots *slots)
{
    free(slots);
}

size_t dn_slots_owned(const dn_slots *slots)
{
    return slots->owned;
}

size_t dn_slots_snapshots(const dn_slots *slots)
{
    return slots->snapshots;
}

static bool has_key(const entry *self, const dn_page_key *key)
{
    return self->use == SNAPSHOT && memcmp(&self->key, key, sizeof *key) == 0;
}

bool dn_slots_has(const dn_slots *slots, const dn_page_key *key)
{
    for (const entry *self = slots->entries; self < slots->end; self++)
        if (has_key(self, key))
            return true;
    return false;
}

static size_t pages_of(const entry *self)
{
    return self ? self->pages : 0;
}

static entry *last_snapshot(const dn_slots *slots, dn_prefix prefix)
{
    const entry *last = NULL;
    for (const entry *self = slots->entries; self < slots->end; self++)
        if (self->pages > pages_of(last) && self->pages <= prefix.pages &&
            has_key(self, &prefix.keys[self->pages - 1]))
            last = self;
    return (entry *)last;
}

size_t dn_slots_reach(const dn_slots *slots, dn_prefix prefix)
{
    return pages_of(last_snapshot(slots, prefix));
}

static dn_slot number_of(const dn_slots *slots, const entry *self)
{
    return self ? (dn_slot)(self - slots->entries) : DN_NO_SLOT;
}

/* A chat's last snapshot counts for all of the chat, or one that grows slowly would lose it at
 * every turn, and fall ever further behind. */
static double worth(const dn_slots *slots, const entry *self)
{
    size_t from = self->prospect == DN_LIKELY ? 0 : pages_of(self->before);
    return (self->prospect >= DN_USED ? LIKELY_WEIGHT : 1) * (double)(self->pages - from) /
           (double)(slots->starts - self->used_at + 1);
}

static entry *least_worth(dn_slots *slots)
{
    entry *least = NULL;
    for (entry *self = slots->entries; self < slots->end; self++)
        if (self->use == SNAPSHOT && self->step != slots->steps &&
            (!least || worth(slots, self) < worth(slots, least)))
            least = self;
    return least;
}

/* Whoever would have used it will use the one before. */
static void evict(dn_slots *slots, entry *self)
{
    for (entry *other = slots->entries; other < slots->end; other++)
        if (other->before == self)
            other->before = self->before;
    if (self->before && self->prospect == DN_LIKELY) {
        self->before->prospect = DN_LIKELY;
        self->before->used_at = dn_max(self->before->used_at, self->used_at);
    }
    *self = (entry){DIRTY};
    slots->snapshots--;
}

static bool is_full(const dn_slots *slots)
{
    return slots->owned + slots->snapshots == slots->count;
}

static entry *find_free(dn_slots *slots)
{
    assert(!is_full(slots));
    entry *self = slots->entries;
    while (self->use >= OWNED)
        self++;
    slots->end += self == slots->end;
    return self;
}

static void note_use(const dn_slots *slots, entry *self)
{
    self->prospect = DN_USED;
    self->used_at = slots->starts;
    while (self->before) {
        self = self->before;
        self->prospect = self->prospect == DN_LIKELY ? DN_USED : self->prospect;
    }
    /* A chat in use keeps its system prompt for the next chat. */
    self->used_at = slots->starts;
}

dn_slot dn_slots_take(dn_slots *slots, dn_prefix prefix, dn_slot *source)
{
    entry *snapshot = last_snapshot(slots, prefix);
    *source = number_of(slots, snapshot);
    if (snapshot)
        snapshot->step = slots->steps;
    if (is_full(slots)) {
        entry *least = least_worth(slots);
        if (!least)
            return DN_NO_SLOT;
        evict(slots, least);
    }
    slots->starts++;
    if (snapshot)
        note_use(slots, snapshot);
    entry *self = find_free(slots);
    self->use = OWNED;
    slots->owned++;
    return number_of(slots, self);
}

dn_slot dn_slots_add_snapshot(dn_slots *slots, dn_prefix prefix, dn_prospect prospect)
{
    entry *before = last_snapshot(slots, prefix);
    if (pages_of(before) == prefix.pages)
        return DN_NO_SLOT;
    entry made = {SNAPSHOT,
                  prospect,
                  prefix.keys[prefix.pages - 1],
                  prefix.pages,
                  .before = before,
                  .used_at = slots->starts,
                  .step = slots->steps};
    entry *victim = NULL;
    if (before && before->prospect == DN_PASSING && before->step != slots->steps) {
        victim = before;
    } else if (is_full(slots) || slots->snapshots == slots->most_snapshots) {
        victim = least_worth(slots);
        if (!victim || (prospect != DN_LIKELY && worth(slots, victim) >= worth(slots, &made)))
            return DN_NO_SLOT;
    }
    if (victim && victim == before)
        made.before = before->before;
    if (victim)
        evict(slots, victim);
    entry *self = find_free(slots);
    *self = made;
    slots->snapshots++;
    return number_of(slots, self);
}

void dn_slots_end_step(dn_slots *slots)
{
    slots->steps++;
}

void dn_slots_release(dn_slots *slots, dn_slot slot)
{
    assert(slots->entries[slot].use == OWNED);
    slots->entries[slot].use = DIRTY;
    slots->owned--;
}

void dn_slots_forget(dn_slots *slots)
{
    for (entry *self = slots->entries; self < slots->end; self++)
        if (self->use == SNAPSHOT)
            evict(slots, self);
}

void dn_slots_trim(dn_slots *slots, void (*discard)(void *context, dn_slot slot), void *context)
{
    for (entry *self = slots->entries; self < slots->end; self++)
        if (self->use == DIRTY) {
            self->use = FREE;
            discard(context, number_of(slots, self));
        }
}
