#include "cache/pages.h"

#include <assert.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>

/* Links are page numbers plus one, so that zeroed memory is an empty pool, and a pool takes memory
 * only for the pages that it has handed out. */
typedef uint32_t page_link;

typedef struct {
    dn_page_key key;
    uint32_t holders;
    page_link older, newer; /* in the idle list; `older` also links the free list */
    page_link same_bucket;
    bool published, dirty;
    uint8_t drafted;
} entry;

struct dn_pages {
    size_t count, most_idle, in_use, idle;
    size_t ever_used; /* pages from here on have never been taken */
    page_link free, oldest, newest;
    entry *entries;
    page_link *buckets;
};

dn_page_key dn_page_key_extend(const dn_page_key *before, const void *bytes, size_t length)
{
    dn_page_key pair[2] = {*before}, key;
    SHA256(bytes, length, (unsigned char *)&pair[1]);
    SHA256((const unsigned char *)pair, sizeof pair, (unsigned char *)&key);
    return key;
}

dunlin_status dn_pages_create(size_t count, size_t most_idle, dn_pages **pages, dunlin_error *error)
{
    assert(count > 0 && count < DN_NO_PAGE);
    dn_pages *created = calloc(1, sizeof *created);
    if (created)
        *created = (dn_pages){.count = count,
                              .most_idle = most_idle,
                              .entries = calloc(count, sizeof(entry)),
                              .buckets = calloc(count, sizeof(page_link))};
    if (!created || !created->entries || !created->buckets) {
        dn_pages_free(created);
        return dn_fail_memory(error);
    }
    *pages = created;
    return DUNLIN_OK;
}

void dn_pages_free(dn_pages *pages)
{
    if (!pages)
        return;
    free(pages->entries);
    free(pages->buckets);
    free(pages);
}

size_t dn_pages_in_use(const dn_pages *pages)
{
    return pages->in_use;
}

size_t dn_pages_idle(const dn_pages *pages)
{
    return pages->idle;
}

size_t dn_pages_available(const dn_pages *pages)
{
    return pages->count - pages->in_use;
}

bool dn_pages_is_held(const dn_pages *pages, dn_page page)
{
    return pages->entries[page].holders > 0;
}

uint8_t *dn_pages_drafted(dn_pages *pages, dn_page page)
{
    return &pages->entries[page].drafted;
}

/* The link that leads to the page with this key, or the empty link at its bucket's end. */
static page_link *link_to(const dn_pages *pages, const dn_page_key *key)
{
    page_link *at = &pages->buckets[key->words[0] % pages->count];
    while (*at && memcmp(&pages->entries[*at - 1].key, key, sizeof *key) != 0)
        at = &pages->entries[*at - 1].same_bucket;
    return at;
}

dn_page dn_pages_find(const dn_pages *pages, const dn_page_key *key)
{
    page_link found = *link_to(pages, key);
    return found ? found - 1 : DN_NO_PAGE;
}

static void leave_idle_list(dn_pages *pages, const entry *self)
{
    *(self->older ? &pages->entries[self->older - 1].newer : &pages->oldest) = self->newer;
    *(self->newer ? &pages->entries[self->newer - 1].older : &pages->newest) = self->older;
    pages->idle--;
}

static void make_free(dn_pages *pages, dn_page page)
{
    pages->entries[page].older = pages->free;
    pages->free = page + 1;
}

static void evict(dn_pages *pages, page_link idle)
{
    assert(idle);
    dn_page page = idle - 1;
    entry *self = &pages->entries[page];
    leave_idle_list(pages, self);
    *link_to(pages, &self->key) = self->same_bucket;
    self->published = false;
    make_free(pages, page);
}

void dn_pages_publish(dn_pages *pages, dn_page page, const dn_page_key *key)
{
    entry *self = &pages->entries[page];
    page_link *at = link_to(pages, key);
    if (self->published || (*at && dn_pages_is_held(pages, *at - 1)))
        return;
    if (*at) {
        evict(pages, *at);
        at = link_to(pages, key);
    }
    *at = page + 1;
    self->key = *key;
    self->same_bucket = 0;
    self->published = true;
}

dn_page dn_pages_take(dn_pages *pages)
{
    if (!pages->free && pages->ever_used < pages->count)
        make_free(pages, (dn_page)pages->ever_used++);
    if (!pages->free)
        evict(pages, pages->oldest);
    dn_page page = pages->free - 1;
    pages->free = pages->entries[page].older;
    pages->entries[page] = (entry){.holders = 1, .dirty = true};
    pages->in_use++;
    return page;
}

void dn_pages_hold(dn_pages *pages, dn_page page)
{
    entry *self = &pages->entries[page];
    if (self->holders++ == 0) {
        leave_idle_list(pages, self);
        pages->in_use++;
    }
}

void dn_pages_release(dn_pages *pages, dn_page page)
{
    entry *self = &pages->entries[page];
    assert(self->holders > 0);
    if (--self->holders > 0)
        return;
    pages->in_use--;
    if (!self->published) {
        make_free(pages, page);
        return;
    }
    self->older = pages->newest;
    self->newer = 0;
    *(pages->newest ? &pages->entries[pages->newest - 1].newer : &pages->oldest) = page + 1;
    pages->newest = page + 1;
    if (++pages->idle > pages->most_idle)
        evict(pages, pages->oldest);
}

void dn_pages_forget(dn_pages *pages)
{
    while (pages->oldest)
        evict(pages, pages->oldest);
}

void dn_pages_trim(dn_pages *pages, void (*discard)(void *context, dn_page first, size_t count),
                   void *context)
{
    size_t run = 0;
    for (size_t page = 0; page <= pages->ever_used; page++) {
        entry *self = page < pages->ever_used ? &pages->entries[page] : NULL;
        if (self && self->dirty && !self->holders && !self->published) {
            self->dirty = false;
            run++;
        } else if (run) {
            discard(context, (dn_page)(page - run), run);
            run = 0;
        }
    }
}
