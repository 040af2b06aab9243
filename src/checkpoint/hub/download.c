#include "checkpoint/hub/download.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { REPORTS_PER_SECOND = 20 };

typedef struct {
    const dn_hub_file *file;
    const char *path;
    int fd;
    double next_report;
} partial_blob;

/* -1 if there is no such file. */
static int64_t size_of(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 ? info.st_size : -1;
}

/* Never reports the end, which comes only after the checksum. */
static dunlin_status report(partial_blob *blob, uint64_t done, dunlin_error *error)
{
    double now = dn_now();
    if (now < blob->next_report || done >= blob->file->size)
        return DUNLIN_OK;
    blob->next_report = now + 1.0 / REPORTS_PER_SECOND;
    if (dn_progress(blob->file->name, done, blob->file->size))
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_STOPPED, "the download of %s was stopped", blob->file->name);
}

static dunlin_status store(void *user, uint64_t offset, const char *bytes, size_t length,
                           dunlin_error *error)
{
    partial_blob *blob = user;
    if (offset + length > blob->file->size)
        return dn_fail(error, DUNLIN_ERROR_NETWORK,
                       "the hub sent more of %s than the %" PRIu64 " bytes that it announced",
                       blob->file->name, blob->file->size);
    for (size_t done = 0; done < length;) {
        ssize_t count = pwrite(blob->fd, bytes + done, length - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return dn_hub_cache_fail(error, "write", blob->path);
        done += count > 0 ? (size_t)count : 0;
    }
    return report(blob, offset + length, error);
}

/* The hub's etag is a large file's SHA-256 and a small one's Git object name. A mirror's own kind
 * of etag leaves only the size to check. The file is read back, to cover resumed bytes too. */
static dunlin_status check(const partial_blob *blob, bool *sound, dunlin_error *error)
{
    const dn_hub_file *file = blob->file;
    bool is_git = dn_hub_is_hex(file->etag, DN_SHA1_DIGITS);
    *sound = size_of(blob->path) == (int64_t)file->size;
    if (!*sound || (!is_git && !dn_hub_is_hex(file->etag, DN_SHA256_DIGITS)))
        return DUNLIN_OK;
    dn_checksum checksum;
    DN_TRY(dn_checksum_of(blob->fd, blob->path, is_git, &checksum, error));
    *sound = strcmp(checksum.hex, file->etag) == 0;
    return DUNLIN_OK;
}

static dunlin_status complete(dn_hub_remote *remote, const char *commit, partial_blob *blob,
                              bool *sound, dunlin_error *error)
{
    const dn_hub_file *file = blob->file;
    /* A reply without a length can end early and look whole: go on while bytes keep coming. */
    for (int64_t before = -1, have = size_of(blob->path);
         have > before && have < (int64_t)file->size; before = have, have = size_of(blob->path)) {
        if (before < 0 && have > 0)
            dn_log(DUNLIN_LOG_INFO, "resuming %s after %" PRId64 " bytes", file->name, have);
        DN_TRY(report(blob, (uint64_t)have, error));
        DN_TRY(dn_hub_read(remote, commit, file->name, (uint64_t)have, store, blob, error));
    }
    DN_TRY(check(blob, sound, error));
    return !*sound || fsync(blob->fd) == 0 ? DUNLIN_OK
                                           : dn_hub_cache_fail(error, "write", blob->path);
}

static dunlin_status fetch_blob(dn_hub_remote *remote, const char *commit, const dn_hub_file *file,
                                const dn_hub_blob_paths *paths, dunlin_error *error)
{
    /* The second try starts from nothing, in case the fault was in the bytes that were resumed. */
    for (int tries = 0; tries < 2; tries++) {
        partial_blob blob = {.file = file, .path = paths->partial};
        blob.fd = open(blob.path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
        if (blob.fd < 0)
            return dn_hub_cache_fail(error, "create", blob.path);
        bool sound = false;
        dunlin_status status = complete(remote, commit, &blob, &sound, error);
        close(blob.fd);
        DN_TRY(status);
        if (sound && rename(paths->partial, paths->whole) != 0)
            return dn_hub_cache_fail(error, "create", paths->whole);
        if (sound) {
            dn_progress(file->name, file->size, file->size);
            return DUNLIN_OK;
        }
        unlink(paths->partial);
    }
    return dn_fail(error, DUNLIN_ERROR_NETWORK,
                   "%s of %s arrived twice with a wrong checksum and was discarded; check any "
                   "proxy or mirror, and try again",
                   file->name, remote->id);
}

static dunlin_status fetch_file(dn_hub_remote *remote, const dn_hub_cache *cache,
                                const dn_hub_file *file, dunlin_error *error)
{
    dn_hub_blob_paths paths;
    dn_hub_cache_blob_paths(cache, file->etag, &paths);
    int lock;
    DN_TRY(dn_hub_cache_lock(cache, file->etag, file->name, &lock, error));
    dunlin_status status = DUNLIN_OK;
    /* Whoever held the lock may have done the work, and another commit may share the blob. */
    if (!dn_hub_cache_has(cache, file->name) && size_of(paths.whole) != (int64_t)file->size)
        status = fetch_blob(remote, cache->commit, file, &paths, error);
    if (status == DUNLIN_OK)
        status = dn_hub_cache_link(cache, file->etag, file->name, error);
    close(lock);
    return status;
}

static dunlin_status check_space(const dn_hub_remote *remote, const dn_hub_cache *cache,
                                 const dn_hub_file *files, size_t count, dunlin_error *error)
{
    double needed = 0;
    for (size_t i = 0; i < count; i++) {
        dn_hub_blob_paths paths;
        dn_hub_cache_blob_paths(cache, files[i].etag, &paths);
        int64_t size = (int64_t)files[i].size, partial = size_of(paths.partial);
        if (size_of(paths.whole) != size && partial < size)
            needed += (double)(partial > 0 ? size - partial : size);
    }
    uint64_t free_bytes;
    DN_TRY(dn_hub_cache_prepare(cache, &free_bytes, error));
    if (needed <= (double)free_bytes)
        return DUNLIN_OK;
    double unit = needed >= 1e9 ? 1e9 : 1e6;
    const char *unit_name = needed >= 1e9 ? "GB" : "MB";
    return dn_fail(error, DUNLIN_ERROR_IO,
                   "%s needs %.1f %s more on the disk of %s, which has %.1f %s free; free some "
                   "space, or " DN_HUB_CACHE_REMEDY,
                   remote->id, needed / unit, unit_name, remote->settings->cache_root,
                   (double)free_bytes / unit, unit_name);
}

dunlin_status dn_hub_download(dn_hub_remote *remote, const dn_hub_cache *cache, json_object *names,
                              dunlin_error *error)
{
    dn_hub_file *files = calloc((size_t)json_object_object_length(names) + 1, sizeof *files);
    if (!files)
        return dn_fail_memory(error);
    size_t count = 0;
    json_object_iter entry;
    json_object_object_foreachC(names, entry)
    {
        if (!dn_hub_cache_has(cache, entry.key))
            files[count++].name = entry.key;
    }
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; status == DUNLIN_OK && i < count; i++)
        status = dn_hub_describe(remote, cache->commit, false, &files[i], error);
    if (status == DUNLIN_OK && count > 0)
        status = check_space(remote, cache, files, count, error);
    for (size_t i = 0; status == DUNLIN_OK && i < count; i++)
        status = fetch_file(remote, cache, &files[i], error);
    free(files);
    return status;
}
