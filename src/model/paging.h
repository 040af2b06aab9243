/* How a model uses the KV cache. Layers are dealt into page tables of about equal width, each
 * either full or windowed, so that all pages have one size and one pool serves every table. */
#ifndef DUNLIN_MODEL_PAGING_H
#define DUNLIN_MODEL_PAGING_H

#include "model/model.h"

enum { DN_PAGE_TOKENS = 32 };

/* A sequence's first `full` tables see all of it, and the others its last `window` tokens. They are
 * the same on all ranks. */
typedef struct {
    size_t count, full, window;
} dn_page_tables;

/* With `one_table`, as for a draft, windowed layers keep their pages like full ones. */
dn_page_tables dn_page_tables_for(const dn_model *model, bool one_table);

/* A page is a row of equal places, and each of the rank's layers in its table has `count` of them
 * from `place` on. That is 1 unless layers differ in width, so a place must hold the largest of a
 * layer's bytes over its count. A layer that borrows a cache has its lender's entry, and all of
 * an encoder's have the same. */
typedef struct {
    size_t table, place, count;
} dn_page_place;

/* Fills the entries of the model's own layers in `places`, which has one for each layer or is NULL.
 * Returns the places in a page. */
size_t dn_place_layers(const dn_model *model, dn_page_tables tables, dn_page_place *places);

/* The `count` of layers without a window, and with one. */
typedef struct {
    size_t full, windowed;
} dn_place_counts;

dn_place_counts dn_count_places(const dn_model *model, dn_page_tables tables);
size_t dn_places_of(dn_place_counts counts, const dn_model_block *block);

static inline size_t dn_pages_for(size_t tokens)
{
    return dn_divide_up(tokens, DN_PAGE_TOKENS);
}

/* The first key that the query at `position` sees. A window of 0 is none. */
static inline size_t dn_first_visible(size_t position, size_t window)
{
    return window && position >= window ? position + 1 - window : 0;
}

static inline size_t dn_first_in_chunk(size_t position, size_t chunk)
{
    return chunk ? position - position % chunk : 0;
}

/* The most pages that a sequence of `length` holds while it advances `chunk` tokens a step. */
size_t dn_pages_needed(dn_page_tables tables, size_t length, size_t chunk);

#endif
