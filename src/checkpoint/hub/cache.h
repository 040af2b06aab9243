/* One repository's folder in the cache that huggingface_hub also reads and writes.
 *
 *   blobs/ETAG               a whole, checked file; ETAG.incomplete while it downloads
 *   snapshots/COMMIT/FILE    a relative link to a blob
 *   refs/REVISION            the commit that a branch or tag pointed to
 *   .no_exist/COMMIT/FILE    says that the commit has no such file
 *
 * All names given here have passed the checks of names.h, so every path fits in PATH_MAX. */
#ifndef DUNLIN_CHECKPOINT_HUB_CACHE_H
#define DUNLIN_CHECKPOINT_HUB_CACHE_H

#include "base/error.h"
#include "checkpoint/hub/names.h"

#include <limits.h>

typedef struct {
    char folder[PATH_MAX], locks[PATH_MAX];
    char commit[DN_HUB_COMMIT_LENGTH + 1]; /* the one in use; empty until it is chosen */
    char snapshot[PATH_MAX];
} dn_hub_cache;

/* Touches no file. */
dunlin_status dn_hub_cache_init(dn_hub_cache *cache, const char *root, const char *id,
                                dunlin_error *error);
void dn_hub_cache_use_commit(dn_hub_cache *cache, const char *commit);
/* Uses the commit that `revision` is, or was last seen to point to, if that has a snapshot. */
bool dn_hub_cache_use_revision(dn_hub_cache *cache, const char *revision);
/* Points `revision` to the commit in use. A failure is only logged: the cache may be read-only. */
void dn_hub_cache_write_ref(const dn_hub_cache *cache, const char *revision);

bool dn_hub_cache_has(const dn_hub_cache *cache, const char *file);
bool dn_hub_cache_known_absent(const dn_hub_cache *cache, const char *file);
void dn_hub_cache_mark_absent(const dn_hub_cache *cache, const char *file);

typedef struct {
    char whole[PATH_MAX], partial[PATH_MAX];
} dn_hub_blob_paths;

void dn_hub_cache_blob_paths(const dn_hub_cache *cache, const char *etag, dn_hub_blob_paths *paths);
/* Makes the folders that a download needs, and gives the free space there. */
dunlin_status dn_hub_cache_prepare(const dn_hub_cache *cache, uint64_t *free_bytes,
                                   dunlin_error *error);
/* Waits for the right to write a blob; close *fd to give it up. `file` is for the log. */
dunlin_status dn_hub_cache_lock(const dn_hub_cache *cache, const char *etag, const char *file,
                                int *fd, dunlin_error *error);
/* Puts a whole blob into the snapshot. */
dunlin_status dn_hub_cache_link(const dn_hub_cache *cache, const char *etag, const char *file,
                                dunlin_error *error);

/* As dn_fail_errno, with the remedy for a cache that is full or cannot be written. */
dunlin_status dn_hub_cache_fail(dunlin_error *error, const char *action, const char *path);
#define DN_HUB_CACHE_REMEDY "choose another cache with --download-dir or HF_HUB_CACHE"

#endif
