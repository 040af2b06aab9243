#include "checkpoint/hub/preview.h"

#include "base/file.h"
#include "base/numbers.h"
#include "checkpoint/gguf/file.h"
#include "checkpoint/gguf/names.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { LEAST_BYTES = 1 << 20 };

typedef struct {
    dn_hub_remote *remote;
    const char *commit, *path;
    dn_hub_file file;
    int fd;
    size_t first, end, wanted_end; /* of the bytes that came last */
} part_copy;

static dunlin_status keep(void *user, uint64_t offset, const char *bytes, size_t length,
                          dunlin_error *error)
{
    part_copy *copy = user;
    if (offset + length > copy->file.size)
        return dn_fail(error, DUNLIN_ERROR_NETWORK, "%s is longer than the hub said",
                       copy->file.name);
    if (length && pwrite(copy->fd, bytes, length, (off_t)offset) != (ssize_t)length)
        return dn_fail_errno(error, "write", copy->path);
    copy->end = length ? offset + length : copy->end;
    /* Only a failure ends a download early. */
    return copy->end < copy->wanted_end ? DUNLIN_OK : dn_fail(error, DUNLIN_ERROR_IO, "enough");
}

/* Each request takes as much again as all before it. */
static dunlin_status supply(void *context, size_t offset, size_t bytes, dunlin_error *error)
{
    part_copy *copy = context;
    if (offset < copy->first || offset > copy->end)
        copy->first = copy->end = offset;
    if (offset + bytes <= copy->end)
        return DUNLIN_OK;
    size_t more = dn_max(LEAST_BYTES, copy->end - copy->first);
    copy->wanted_end = dn_min(offset + bytes + more, copy->file.size);
    dunlin_error cause = {0};
    dunlin_status status =
        dn_hub_read(copy->remote, copy->commit, copy->file.name, copy->end, keep, copy, &cause);
    if (copy->end >= copy->wanted_end)
        return DUNLIN_OK;
    if (status == DUNLIN_OK)
        return dn_fail(error, DUNLIN_ERROR_NETWORK, "the download ended early");
    return dn_fail(error, status, "%s", cause.message);
}

static dunlin_status copy_part(part_copy copy, size_t index, dunlin_error *error)
{
    DN_TRY(dn_hub_describe(copy.remote, copy.commit, false, &copy.file, error));
    copy.fd = open(copy.path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (copy.fd < 0)
        return dn_fail_errno(error, "create", copy.path);
    dunlin_status status = ftruncate(copy.fd, (off_t)copy.file.size) == 0
                               ? dn_gguf_fill_in(copy.path, index, supply, &copy, error)
                               : dn_fail_errno(error, "write", copy.path);
    close(copy.fd);
    return status;
}

static dunlin_status make_folder(const char *name, char **path, dunlin_error *error)
{
    const char *root = getenv("TMPDIR"), *slash = strrchr(name, '/');
    char *made =
        dn_format("%s/dunlin-XXXXXX/%s", root && *root ? root : "/tmp", slash ? slash + 1 : name);
    if (!made)
        return dn_fail_memory(error);
    char *end = strrchr(made, '/');
    *end = '\0';
    if (!mkdtemp(made)) {
        dunlin_status status = dn_fail_errno(error, "create", made);
        free(made);
        return status;
    }
    *end = '/';
    *path = made;
    return DUNLIN_OK;
}

static void name_part(char *path, size_t part)
{
    if (dn_gguf_part_count(path))
        dn_gguf_name_part(path, part);
}

dunlin_status dn_hub_preview(dn_hub_remote *remote, const char *commit, json_object *names,
                             char **path, dunlin_error *error)
{
    size_t part = 0;
    json_object_iter entry;
    json_object_object_foreachC(names, entry)
    {
        if (!*path)
            DN_TRY(make_folder(entry.key, path, error));
        name_part(*path, part);
        DN_TRY(copy_part((part_copy){remote, commit, *path, {entry.key}}, part++, error));
        name_part(*path, 0);
    }
    return DUNLIN_OK;
}

void dn_hub_preview_remove(char *path)
{
    if (!path)
        return;
    for (size_t part = 0; part < dn_max(dn_gguf_part_count(path), 1); part++) {
        name_part(path, part);
        unlink(path);
    }
    *strrchr(path, '/') = '\0';
    rmdir(path);
    free(path);
}
