#include "engine/vision/row_cache.h"

#include <stdlib.h>

/* The link that leads to the key's rows, or the last of their bucket. */
static dn_image_rows **find(dn_row_cache *cache, const dn_page_key *key)
{
    dn_image_rows **link = &cache->buckets[key->words[0] % DN_ROW_CACHE_BUCKETS];
    while (*link && memcmp(&(*link)->key, key, sizeof *key) != 0)
        link = &(*link)->next_alike;
    return link;
}

static void leave_order(dn_row_cache *cache, const dn_image_rows *rows)
{
    *(rows->older ? &rows->older->newer : &cache->oldest) = rows->newer;
    *(rows->newer ? &rows->newer->older : &cache->newest) = rows->older;
}

static void join_order(dn_row_cache *cache, dn_image_rows *rows)
{
    rows->older = cache->newest;
    rows->newer = NULL;
    *(cache->newest ? &cache->newest->newer : &cache->oldest) = rows;
    cache->newest = rows;
}

static void drop_if_unheld(dn_row_cache *cache, dn_image_rows *rows)
{
    if (!rows || rows->holders)
        return;
    leave_order(cache, rows);
    *find(cache, &rows->key) = rows->next_alike;
    cache->bytes -= rows->bytes;
    free(rows);
}

void dn_row_cache_drop(dn_row_cache *cache, const dn_page_key *key)
{
    drop_if_unheld(cache, *find(cache, key));
}

void dn_row_cache_free(dn_row_cache *cache)
{
    for (dn_image_rows *rows = cache->oldest, *next; rows; rows = next) {
        next = rows->newer;
        free(rows);
    }
}

void dn_row_cache_add(dn_row_cache *cache, dn_image_rows *rows)
{
    cache->bytes += rows->bytes;
    for (dn_image_rows *old = cache->oldest, *next; old && cache->bytes > cache->most_bytes;
         old = next) {
        next = old->newer;
        drop_if_unheld(cache, old);
    }
    *find(cache, &rows->key) = rows;
    join_order(cache, rows);
}

bool dn_row_cache_hold(dn_row_cache *cache, dn_prompt_image *image)
{
    if (image->rows)
        return true;
    image->rows = *find(cache, &image->key);
    if (!image->rows)
        return false;
    image->rows->holders++;
    leave_order(cache, image->rows);
    join_order(cache, image->rows);
    return true;
}

void dn_row_cache_release(dn_prompt_image *image)
{
    if (image->rows)
        image->rows->holders--;
    image->rows = NULL;
}
