/* A file is named by its key. It holds a digest of the key and the bytes, and then the bytes. */
#include "executor/pjrt/plugin/disk_cache.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const off_t MOST_BYTES = (off_t)4 << 30;

dn_disk_cache dn_disk_cache_open(void)
{
    dn_disk_cache cache = {dn_in_own_cache("/executables/")};
    const char *fault = cache.folder ? dn_private_folder_fault(cache.folder) : NULL;
    if (fault) {
        dn_log(DUNLIN_LOG_WARNING,
               "cannot keep executables in %s (%s), so each start compiles; DUNLIN_CACHE names "
               "another place",
               cache.folder, fault);
        dn_disk_cache_close(&cache);
    }
    return cache;
}

void dn_disk_cache_close(dn_disk_cache *cache)
{
    free(cache->folder);
    cache->folder = NULL;
}

static bool name_file(const dn_disk_cache *cache, dn_digest key, const char *ending,
                      char path[PATH_MAX])
{
    return cache->folder &&
           snprintf(path, PATH_MAX, "%s%s%s", cache->folder, key.hex, ending) < PATH_MAX;
}

static char *read_checked(FILE *file, dn_digest key, size_t *length)
{
    struct stat info;
    if (fstat(fileno(file), &info) != 0 || !S_ISREG(info.st_mode) || info.st_uid != geteuid() ||
        info.st_size <= DN_DIGEST_CHARACTERS || info.st_size > MOST_BYTES)
        return NULL;
    *length = (size_t)info.st_size - DN_DIGEST_CHARACTERS;
    dn_digest stated = {0}, found;
    char *bytes = malloc(*length);
    if (bytes && fread(stated.hex, DN_DIGEST_CHARACTERS, 1, file) &&
        fread(bytes, *length, 1, file) &&
        dn_digest_of(bytes, *length, key.hex, &found, NULL) == DUNLIN_OK &&
        strcmp(stated.hex, found.hex) == 0)
        return bytes;
    free(bytes);
    return NULL;
}

char *dn_disk_cache_read(const dn_disk_cache *cache, dn_digest key, size_t *length)
{
    char path[PATH_MAX];
    /* Without O_NONBLOCK, a pipe in its place would wait for ever. */
    int fd = name_file(cache, key, "", path) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (fd < 0)
        return NULL;
    FILE *file = fdopen(fd, "r");
    if (!file) {
        close(fd);
        return NULL;
    }
    char *bytes = read_checked(file, key, length);
    if (bytes)
        futimens(fd, NULL);
    fclose(file);
    return bytes;
}

bool dn_disk_cache_write(const dn_disk_cache *cache, dn_digest key, const dn_buffer *bytes)
{
    char path[PATH_MAX], unfinished[PATH_MAX];
    dn_digest digest;
    if (!name_file(cache, key, "", path) || !name_file(cache, key, ".XXXXXX", unfinished) ||
        dn_digest_of(bytes->data, bytes->length, key.hex, &digest, NULL) != DUNLIN_OK)
        return false;
    int fd = mkostemp(unfinished, O_CLOEXEC);
    if (fd < 0)
        return false;
    FILE *file = fdopen(fd, "w");
    bool is_kept =
        file && fputs(digest.hex, file) >= 0 && fwrite(bytes->data, bytes->length, 1, file);
    is_kept = (file ? fclose(file) : close(fd)) == 0 && is_kept && rename(unfinished, path) == 0;
    if (!is_kept)
        unlink(unfinished);
    return is_kept;
}

typedef struct {
    char name[DN_DIGEST_CHARACTERS + sizeof ".XXXXXX"];
    time_t used;
    off_t bytes;
} entry;

static int latest_first(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    return (a->used < b->used) - (a->used > b->used);
}

void dn_disk_cache_trim(const dn_disk_cache *cache)
{
    DIR *folder = cache->folder ? opendir(cache->folder) : NULL;
    if (!folder)
        return;
    entry *entries = NULL;
    size_t count = 0, capacity = 0;
    for (const struct dirent *item; (item = readdir(folder));) {
        struct stat info;
        size_t length = strlen(item->d_name);
        if (strspn(item->d_name, "0123456789abcdef") != DN_DIGEST_CHARACTERS ||
            length >= sizeof entries->name || fstatat(dirfd(folder), item->d_name, &info, 0) != 0 ||
            !dn_reserve(&entries, &capacity, count + 1, sizeof *entries))
            continue;
        entries[count] = (entry){.used = info.st_mtime, .bytes = info.st_size};
        memcpy(entries[count++].name, item->d_name, length);
    }
    if (count)
        qsort(entries, count, sizeof *entries, latest_first);
    off_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        kept += entries[i].bytes;
        if (kept > MOST_BYTES)
            unlinkat(dirfd(folder), entries[i].name, 0);
    }
    free(entries);
    closedir(folder);
}
