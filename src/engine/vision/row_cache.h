/* Towers' outputs by their images' keys. Those that nobody holds give way, least recently used
 * first, and only to new ones. */
#ifndef DUNLIN_ENGINE_VISION_ROW_CACHE_H
#define DUNLIN_ENGINE_VISION_ROW_CACHE_H

#include "engine/scheduling/images.h"

enum { DN_ROW_CACHE_BUCKETS = 1024 };

/* Start from {most_bytes}. */
typedef struct {
    size_t most_bytes, bytes;
    dn_image_rows *oldest, *newest, *buckets[DN_ROW_CACHE_BUCKETS];
} dn_row_cache;

void dn_row_cache_free(dn_row_cache *cache);
/* Takes over rows that came from malloc. */
void dn_row_cache_add(dn_row_cache *cache, dn_image_rows *rows);
/* Makes the image hold its rows. False if they are not there. */
bool dn_row_cache_hold(dn_row_cache *cache, dn_prompt_image *image);
void dn_row_cache_release(dn_prompt_image *image);
/* Frees the key's rows, if they are there and nobody holds them. */
void dn_row_cache_drop(dn_row_cache *cache, const dn_page_key *key);

#endif
