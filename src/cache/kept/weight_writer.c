#include "cache/kept/weight_writer.h"

#include "base/file.h"
#include "base/log.h"
#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { CACHE_LINE = 64 };

static dunlin_status take_lock(dn_weight_writer *writer, const char *path, dunlin_error *error)
{
    writer->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (writer->lock < 0)
        return dn_fail_errno(error, "write", path);
    if (flock(writer->lock, LOCK_EX | LOCK_NB) == 0)
        return DUNLIN_OK;
    dn_log(DUNLIN_LOG_INFO, "waiting for another process that writes in %s", writer->folder);
    while (flock(writer->lock, LOCK_EX) != 0)
        if (errno != EINTR)
            return dn_fail_errno(error, "lock", path);
    return DUNLIN_OK;
}

dunlin_status dn_weight_writer_await(dn_weight_writer *writer, dunlin_error *error)
{
    *writer = (dn_weight_writer){dn_weight_folder(), .lock = -1, .fd = -1};
    if (!writer->folder)
        return dn_fail_memory(error);
    const char *fault = dn_private_folder_fault(writer->folder);
    if (fault)
        return dn_fail(error, DUNLIN_ERROR_IO,
                       "cannot keep packed weights in %s (%s); DUNLIN_CACHE names another place",
                       writer->folder, fault);
    writer->unfinished = dn_format("%s" DN_UNFINISHED_WEIGHTS, writer->folder);
    char *lock = dn_format("%slock", writer->folder);
    dunlin_status status =
        lock && writer->unfinished ? take_lock(writer, lock, error) : dn_fail_memory(error);
    free(lock);
    if (status == DUNLIN_OK)
        unlink(writer->unfinished);
    return status;
}

static dunlin_status require_room(const char *folder, size_t bytes, dunlin_error *error)
{
    struct statvfs disk;
    double room =
        statvfs(folder, &disk) == 0 ? (double)disk.f_bavail * (double)disk.f_frsize : (double)bytes;
    return room >= (double)bytes
               ? DUNLIN_OK
               : dn_fail(error, DUNLIN_ERROR_IO,
                         "the packed weights need at least %.2f GB, but %s has %.2f GB free; see "
                         "`dunlin cache`, or name another place with DUNLIN_CACHE",
                         (double)bytes / 1e9, folder, room / 1e9);
}

dunlin_status dn_weight_writer_begin(dn_weight_writer *writer, const dn_weight_origin *origin,
                                     const char *summary, size_t least_bytes, dunlin_error *error)
{
    writer->path = dn_weight_path(&origin->place);
    writer->piece = malloc(DN_WEIGHT_PIECE_BYTES);
    if (!writer->path || !writer->piece)
        return dn_fail_memory(error);
    writer->footer.state = origin->state;
    snprintf(writer->footer.summary, sizeof writer->footer.summary, "%s", summary);
    if (!realpath(origin->folder, writer->footer.folder))
        return dn_fail_errno(error, "find", origin->folder);
    unlink(writer->path);
    DN_TRY(require_room(writer->folder, least_bytes, error));
    writer->fd = open(writer->folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0644);
    writer->is_nameless = writer->fd >= 0;
    if (!writer->is_nameless)
        writer->fd = open(writer->unfinished, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return writer->fd >= 0 ? DUNLIN_OK : dn_fail_errno(error, "write", writer->path);
}

static dunlin_status write_out(const dn_weight_writer *writer, const void *bytes, size_t count,
                               dunlin_error *error)
{
    for (size_t done = 0; done < count;) {
        ssize_t written = write(writer->fd, (const char *)bytes + done, count - done);
        if (written < 0 && errno != EINTR)
            return dn_fail_errno(error, "write", writer->path);
        done += written > 0 ? (size_t)written : 0;
    }
    return DUNLIN_OK;
}

/* Large aligned writes give the system's file cache 2 MB pages, which are then mapped as such. */
static dunlin_status write_piece(dn_weight_writer *writer, size_t count, dunlin_error *error)
{
    writer->footer.checksum = dn_page_key_extend(&writer->footer.checksum, writer->piece, count);
    DN_TRY(write_out(writer, writer->piece, count, error));
    sync_file_range(writer->fd, (off_t)(writer->bytes - count), (off_t)count,
                    SYNC_FILE_RANGE_WRITE);
    return DUNLIN_OK;
}

static dunlin_status gather(dn_weight_writer *writer, const char *bytes, size_t count,
                            dunlin_error *error)
{
    while (count) {
        size_t held = writer->bytes % DN_WEIGHT_PIECE_BYTES;
        size_t taken = dn_min(count, DN_WEIGHT_PIECE_BYTES - held);
        memcpy(writer->piece + held, bytes, taken);
        writer->bytes += taken;
        bytes += taken;
        count -= taken;
        if (held + taken == DN_WEIGHT_PIECE_BYTES)
            DN_TRY(write_piece(writer, DN_WEIGHT_PIECE_BYTES, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_weight_writer_append(dn_weight_writer *writer, const void *bytes, size_t count,
                                      dunlin_error *error)
{
    static const char zeros[CACHE_LINE];
    DN_TRY(gather(writer, bytes, count, error));
    return gather(writer, zeros, dn_round_up(count, CACHE_LINE) - count, error);
}

static bool give_name(const dn_weight_writer *writer)
{
    if (!writer->is_nameless)
        return rename(writer->unfinished, writer->path) == 0;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", writer->fd);
    return linkat(AT_FDCWD, link, AT_FDCWD, writer->path, AT_SYMLINK_FOLLOW) == 0;
}

dunlin_status dn_weight_writer_finish(dn_weight_writer *writer, const void *table,
                                      size_t table_bytes, dunlin_error *error)
{
    writer->footer.data_bytes = writer->bytes;
    writer->footer.table_bytes = table_bytes;
    DN_TRY(gather(writer, table, table_bytes, error));
    if (writer->bytes % DN_WEIGHT_PIECE_BYTES)
        DN_TRY(write_piece(writer, writer->bytes % DN_WEIGHT_PIECE_BYTES, error));
    dn_weight_footer_sign(&writer->footer, table);
    DN_TRY(write_out(writer, &writer->footer, sizeof writer->footer, error));
    return fsync(writer->fd) == 0 && give_name(writer)
               ? DUNLIN_OK
               : dn_fail_errno(error, "write", writer->path);
}

void dn_weight_writer_end(dn_weight_writer *writer)
{
    if (writer->fd >= 0) {
        close(writer->fd);
        unlink(writer->unfinished);
    }
    if (writer->lock >= 0) {
        /* A child that was forked meanwhile would keep the lock. */
        flock(writer->lock, LOCK_UN);
        close(writer->lock);
    }
    free(writer->folder);
    free(writer->path);
    free(writer->unfinished);
    free(writer->piece);
}
