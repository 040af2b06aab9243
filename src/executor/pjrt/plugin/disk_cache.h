/* Executables on disk, a file for each. The cache only saves time, so nothing here fails: what
 * cannot be read is absent, and what cannot be written is not kept. Any thread may read and write.
 */
#ifndef DUNLIN_EXECUTOR_PJRT_PLUGIN_DISK_CACHE_H
#define DUNLIN_EXECUTOR_PJRT_PLUGIN_DISK_CACHE_H

#include "base/buffer.h"
#include "base/digest.h"

typedef struct {
    char *folder; /* NULL: there is no cache */
} dn_disk_cache;

/* Executables are code, so it uses only a folder that no other user can write to. */
dn_disk_cache dn_disk_cache_open(void);
void dn_disk_cache_close(dn_disk_cache *cache);

/* Gives the bytes to free(), or NULL if they are absent or damaged. */
char *dn_disk_cache_read(const dn_disk_cache *cache, dn_digest key, size_t *length);
bool dn_disk_cache_write(const dn_disk_cache *cache, dn_digest key, const dn_buffer *bytes);
/* Removes the files that were used longest ago, until the rest are within the bound. */
void dn_disk_cache_trim(const dn_disk_cache *cache);

#endif
