/* The pool of KV pages, by number: who holds each, and which idle ones are kept for their prefix.
 * It never touches a page's memory. */
#ifndef DUNLIN_CACHE_PAGES_H
#define DUNLIN_CACHE_PAGES_H

#include "base/error.h"

typedef uint32_t dn_page;
#define DN_NO_PAGE UINT32_MAX

/* A SHA-256 digest of all that shaped a page, so that no request can forge another's. */
typedef struct {
    uint64_t words[4];
} dn_page_key;

/* The key of `bytes` following `before`. */
dn_page_key dn_page_key_extend(const dn_page_key *before, const void *bytes, size_t length);

typedef struct dn_pages dn_pages;

/* At most `most_idle` pages that nobody holds are kept for their keys. */
dunlin_status dn_pages_create(size_t count, size_t most_idle, dn_pages **pages,
                              dunlin_error *error);
void dn_pages_free(dn_pages *pages);

size_t dn_pages_in_use(const dn_pages *pages);
size_t dn_pages_idle(const dn_pages *pages);
/* Free pages and idle ones. */
size_t dn_pages_available(const dn_pages *pages);

/* Holds a blank page, evicting the longest idle one if need be. One must be available. */
dn_page dn_pages_take(dn_pages *pages);
void dn_pages_hold(dn_pages *pages, dn_page page);
void dn_pages_release(dn_pages *pages, dn_page page);
bool dn_pages_is_held(const dn_pages *pages, dn_page page);

/* How many of a held page's tokens a draft model has cached there too. A blank page has 0. */
uint8_t *dn_pages_drafted(dn_pages *pages, dn_page page);

/* Makes a full, held page findable, unless another held one has the key. An idle one gives way, so
 * that a prefix that had to run again is as fresh as what follows it. */
void dn_pages_publish(dn_pages *pages, dn_page page, const dn_page_key *key);
dn_page dn_pages_find(const dn_pages *pages, const dn_page_key *key);
/* Frees the idle pages. */
void dn_pages_forget(dn_pages *pages);

/* Calls `discard` for each run of free pages that have been used since the last call. */
void dn_pages_trim(dn_pages *pages, void (*discard)(void *context, dn_page first, size_t count),
                   void *context);

#endif
