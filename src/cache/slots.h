/* The pool of slots for recurrent states, by number. Running sequences own some, and others are
 * *snapshots*: the state after a whole number of pages, under the last page's key. It never touches
 * a slot's memory.
 *
 * A snapshot is as large as thousands of tokens, so they are not kept by age alone. One is worth
 * the pages since the snapshot before it, over the time since its last use. So a long chat's are
 * thinned out, and its first ones stay. */
#ifndef DUNLIN_CACHE_SLOTS_H
#define DUNLIN_CACHE_SLOTS_H

#include "cache/pages.h"

typedef uint32_t dn_slot;
#define DN_NO_SLOT UINT32_MAX

/* That a later sequence goes on from a snapshot. */
typedef enum {
    DN_PASSING, /* as the next, but only until its sequence makes another */
    DN_POSSIBLE,
    DN_USED, /* one has, or from a later one, and has probably left another further on */
    DN_LIKELY
} dn_prospect;

/* The keys of a sequence's first pages. */
typedef struct {
    const dn_page_key *keys;
    size_t pages;
} dn_prefix;

typedef struct dn_slots dn_slots;

dunlin_status dn_slots_create(size_t count, size_t most_snapshots, dn_slots **slots,
                              dunlin_error *error);
void dn_slots_free(dn_slots *slots);

size_t dn_slots_owned(const dn_slots *slots);
size_t dn_slots_snapshots(const dn_slots *slots);
bool dn_slots_has(const dn_slots *slots, const dn_page_key *key);
/* The pages of the prefix's last snapshot, or 0. */
size_t dn_slots_reach(const dn_slots *slots, dn_prefix prefix);

/* Snapshots that these two give stay until dn_slots_end_step, so that no span of a step writes a
 * slot that another names. */

/* A slot for a sequence to own, and in *source the prefix's last snapshot. Either may be none. */
dn_slot dn_slots_take(dn_slots *slots, dn_prefix prefix, dn_slot *source);
/* A slot to save the state after the prefix in. None if the others are worth more. */
dn_slot dn_slots_add_snapshot(dn_slots *slots, dn_prefix prefix, dn_prospect prospect);
void dn_slots_end_step(dn_slots *slots);
/* Of an owned slot. */
void dn_slots_release(dn_slots *slots, dn_slot slot);
/* Frees the snapshots, between steps. */
void dn_slots_forget(dn_slots *slots);

/* Calls `discard` for each free slot that has been used since the last call. */
void dn_slots_trim(dn_slots *slots, void (*discard)(void *context, dn_slot slot), void *context);

#endif
