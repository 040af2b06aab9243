/* Large zeroed regions that take memory only as they are touched, and carving arrays from one. */
#ifndef DUNLIN_BASE_MEMORY_H
#define DUNLIN_BASE_MEMORY_H

#include "base/error.h"

/* Uses 2 MB pages where the system gives them, unless DUNLIN_HUGE_PAGES is 0. NULL on failure. */
void *dn_map(size_t bytes);
void dn_unmap(void *region, size_t bytes);
/* Gives the memory behind part of a region back to the system. */
void dn_discard(void *start, size_t bytes);
/* The same, but splits no 2 MB page, which would slow the reading of what stays. */
void dn_discard_huge_pages(void *start, size_t bytes);

/* Asks for 2 MB pages for a mapped file, and says whether it is read here and there. */
void dn_advise_file(const void *region, size_t bytes, bool is_scattered);
/* Waits until part of it can be read without a fault. */
void dn_bring_in(const void *start, size_t bytes);

/* From now on, new threads do not get 64 MB of addresses each for a malloc heap of their own. */
void dn_share_one_heap(void);
/* From now on, malloc keeps large blocks that are freed, whose pages would else fault in again. */
void dn_keep_freed_memory(void);

/* Lay arrays out twice with the same code: first from {0}, which only adds up their sizes, and
 * again after dn_arena_commit, which gives real addresses. */
typedef struct {
    char *region;
    size_t used, bytes;
} dn_arena;

/* Aligned to a cache line. NULL before the commit. */
void *dn_arena_take(dn_arena *arena, size_t count, size_t item_bytes);
dunlin_status dn_arena_commit(dn_arena *arena, const char *purpose, dunlin_error *error);
void dn_arena_free(dn_arena *arena);

#endif
