#include "checkpoint/hub/cache.h"

#include "base/file.h"
#include "base/log.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { MAX_ROOT_BYTES = PATH_MAX / 2 };

DN_PRINTF(2, 3) static void set_path(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    assert(length < PATH_MAX);
    (void)length;
}

dunlin_status dn_hub_cache_fail(dunlin_error *error, const char *action, const char *path)
{
    bool full = errno == ENOSPC || errno == EDQUOT;
    return dn_fail(error, DUNLIN_ERROR_IO, "cannot %s %s: %s; %s" DN_HUB_CACHE_REMEDY, action, path,
                   strerror(errno), full ? "free some space and run again to resume, or " : "");
}

/* Makes every folder that is followed by a slash in `path`. */
static dunlin_status make_parents(const char *path, dunlin_error *error)
{
    char folder[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        set_path(folder, "%.*s", (int)(slash - path), path);
        if (!dn_is_folder(folder) && mkdir(folder, 0777) != 0 && errno != EEXIST)
            return dn_hub_cache_fail(error, "create", folder);
    }
    return DUNLIN_OK;
}

dunlin_status dn_hub_cache_init(dn_hub_cache *cache, const char *root, const char *id,
                                dunlin_error *error)
{
    if (strlen(root) > MAX_ROOT_BYTES)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the cache's path is longer than the limit of %d bytes", MAX_ROOT_BYTES);
    char name[PATH_MAX];
    const char *slash = strchr(id, '/');
    if (slash)
        set_path(name, "models--%.*s--%s", (int)(slash - id), id, slash + 1);
    else
        set_path(name, "models--%s", id);
    set_path(cache->folder, "%s/%s", root, name);
    set_path(cache->locks, "%s/.locks/%s", root, name);
    cache->commit[0] = cache->snapshot[0] = '\0';
    return DUNLIN_OK;
}

void dn_hub_cache_use_commit(dn_hub_cache *cache, const char *commit)
{
    memcpy(cache->commit, commit, sizeof cache->commit);
    set_path(cache->snapshot, "%s/snapshots/%s", cache->folder, commit);
}

static bool read_ref(const dn_hub_cache *cache, const char *revision,
                     char commit[DN_HUB_COMMIT_LENGTH + 1])
{
    char path[PATH_MAX];
    set_path(path, "%s/refs/%s", cache->folder, revision);
    dn_buffer text = {0};
    bool found = dn_read_text(path, PATH_MAX, &text, NULL) == DUNLIN_OK;
    if (found) {
        dn_buffer_truncate(&text, strcspn(text.data, "\r\n"));
        found = dn_hub_is_commit(text.data);
    }
    if (found)
        memcpy(commit, text.data, DN_HUB_COMMIT_LENGTH + 1);
    dn_buffer_free(&text);
    return found;
}

bool dn_hub_cache_use_revision(dn_hub_cache *cache, const char *revision)
{
    char commit[DN_HUB_COMMIT_LENGTH + 1];
    if (dn_hub_is_commit(revision))
        dn_hub_cache_use_commit(cache, revision);
    else if (read_ref(cache, revision, commit))
        dn_hub_cache_use_commit(cache, commit);
    return dn_is_folder(cache->snapshot);
}

static dunlin_status replace_ref(const dn_hub_cache *cache, const char *revision,
                                 dunlin_error *error)
{
    /* The draft is outside refs/, where one left by a kill would be read as a branch. */
    char path[PATH_MAX], draft[PATH_MAX];
    set_path(path, "%s/refs/%s", cache->folder, revision);
    set_path(draft, "%s/ref.%ld.incomplete", cache->folder, (long)gettid());
    DN_TRY(make_parents(path, error));
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0)
        return dn_fail_errno(error, "write", path);
    dunlin_status status = DUNLIN_OK;
    if (write(fd, cache->commit, DN_HUB_COMMIT_LENGTH) != DN_HUB_COMMIT_LENGTH || fsync(fd) != 0 ||
        rename(draft, path) != 0) {
        status = dn_fail_errno(error, "write", path);
        unlink(draft);
    }
    close(fd);
    return status;
}

void dn_hub_cache_write_ref(const dn_hub_cache *cache, const char *revision)
{
    char old[DN_HUB_COMMIT_LENGTH + 1];
    if (dn_hub_is_commit(revision) || !dn_is_folder(cache->snapshot) ||
        (read_ref(cache, revision, old) && strcmp(old, cache->commit) == 0))
        return;
    dunlin_error error;
    if (replace_ref(cache, revision, &error) != DUNLIN_OK)
        dn_log(DUNLIN_LOG_WARNING, "this revision will not be found offline: %s", error.message);
}

bool dn_hub_cache_has(const dn_hub_cache *cache, const char *file)
{
    return dn_file_exists(cache->snapshot, file);
}

static void set_absence_path(char path[PATH_MAX], const dn_hub_cache *cache, const char *file)
{
    set_path(path, "%s/.no_exist/%s/%s", cache->folder, cache->commit, file);
}

bool dn_hub_cache_known_absent(const dn_hub_cache *cache, const char *file)
{
    char path[PATH_MAX];
    set_absence_path(path, cache, file);
    return access(path, F_OK) == 0;
}

void dn_hub_cache_mark_absent(const dn_hub_cache *cache, const char *file)
{
    char path[PATH_MAX];
    set_absence_path(path, cache, file);
    /* huggingface_hub calls a repository's folder corrupt if it has no snapshots. */
    if (!dn_is_folder(cache->snapshot) || make_parents(path, NULL) != DUNLIN_OK)
        return;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0)
        close(fd);
}

void dn_hub_cache_blob_paths(const dn_hub_cache *cache, const char *etag, dn_hub_blob_paths *paths)
{
    set_path(paths->whole, "%s/blobs/%s", cache->folder, etag);
    set_path(paths->partial, "%s.incomplete", paths->whole);
}

dunlin_status dn_hub_cache_prepare(const dn_hub_cache *cache, uint64_t *free_bytes,
                                   dunlin_error *error)
{
    char path[PATH_MAX];
    set_path(path, "%s/snapshots/", cache->folder);
    DN_TRY(make_parents(path, error));
    set_path(path, "%s/blobs/", cache->folder);
    DN_TRY(make_parents(path, error));
    /* Some network file systems report no size at all. */
    struct statvfs disk;
    bool known = statvfs(path, &disk) == 0 && disk.f_blocks > 0;
    *free_bytes = known ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
    return DUNLIN_OK;
}

/* Gives up where the file system has no locks: the checksum still guards the blob. */
static void wait_for_lock(int fd, const char *file)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
        return;
    dn_log(DUNLIN_LOG_INFO, "waiting for another download of %s", file);
    while (flock(fd, LOCK_EX) != 0 && errno == EINTR)
        continue;
}

dunlin_status dn_hub_cache_lock(const dn_hub_cache *cache, const char *etag, const char *file,
                                int *fd, dunlin_error *error)
{
    char path[PATH_MAX];
    set_path(path, "%s/%s.lock", cache->locks, etag);
    for (;;) {
        DN_TRY(make_parents(path, error));
        *fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0664);
        if (*fd < 0)
            return dn_hub_cache_fail(error, "create", path);
        (void)fchmod(*fd, 0664); /* as Python does, so that a group can share the cache */
        wait_for_lock(*fd, file);
        /* Some versions of Python's filelock delete the file as they let go of it. */
        if (access(path, F_OK) == 0) {
            struct stat held, named;
            if (fstat(*fd, &held) != 0 || stat(path, &named) != 0 || held.st_ino == named.st_ino)
                return DUNLIN_OK;
        }
        close(*fd);
    }
}

dunlin_status dn_hub_cache_link(const dn_hub_cache *cache, const char *etag, const char *file,
                                dunlin_error *error)
{
    char path[PATH_MAX], target[PATH_MAX], deeper[PATH_MAX];
    set_path(path, "%s/%s", cache->snapshot, file);
    set_path(target, "../../blobs/%s", etag);
    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/')) {
        set_path(deeper, "../%s", target);
        set_path(target, "%s", deeper);
    }
    DN_TRY(make_parents(path, error));
    if (dn_hub_cache_has(cache, file))
        return DUNLIN_OK;
    unlink(path); /* a link whose blob was deleted */
    if (symlink(target, path) == 0 || errno == EEXIST)
        return DUNLIN_OK;
    /* On a file system without links the snapshot holds the file itself, as it does for Python. */
    dn_hub_blob_paths blob;
    dn_hub_cache_blob_paths(cache, etag, &blob);
    if ((errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) && rename(blob.whole, path) == 0)
        return DUNLIN_OK;
    return dn_hub_cache_fail(error, "create", path);
}
