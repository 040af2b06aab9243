#include "base/file.h"

#include "base/span.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool dn_file_exists(const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    struct stat info;
    return length < (int)sizeof path && stat(path, &info) == 0 && !S_ISFIFO(info.st_mode);
}

bool dn_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

void dn_make_private_folders(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

const char *dn_private_folder_fault(char *folder)
{
    struct stat info;
    dn_make_private_folders(folder);
    if (stat(folder, &info) != 0)
        return strerror(errno);
    if (!S_ISDIR(info.st_mode))
        return strerror(ENOTDIR);
    return info.st_uid != geteuid() || info.st_mode & (S_IWGRP | S_IWOTH)
               ? "other users can write to it"
               : NULL;
}

dunlin_status dn_fail_errno(dunlin_error *error, const char *action, const char *path)
{
    int cause = errno;
    dunlin_status status = cause == ENOENT ? DUNLIN_ERROR_NOT_FOUND : DUNLIN_ERROR_IO;
    return dn_fail(error, status, "cannot %s %s: %s", action, path, strerror(cause));
}

static dunlin_status drop_byte_order_mark(dn_buffer *text, size_t start, const char *name,
                                          dunlin_error *error)
{
    char *first = text->data + start;
    size_t length = text->length - start;
    if (length >= 2 && (memcmp(first, "\xff\xfe", 2) == 0 || memcmp(first, "\xfe\xff", 2) == 0))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is UTF-16; save it as UTF-8", name);
    if (length >= 3 && memcmp(first, "\xef\xbb\xbf", 3) == 0) {
        memmove(first, first + 3, length - 3);
        dn_buffer_truncate(text, text->length - 3);
    }
    return DUNLIN_OK;
}

dunlin_status dn_read_text_fd(int fd, const char *name, size_t limit, dn_buffer *text,
                              dunlin_error *error)
{
    size_t start = text->length;
    for (;;) {
        char chunk[1 << 16];
        ssize_t count = read(fd, chunk, sizeof chunk);
        if (count < 0 && errno == EINTR)
            continue;
        if (count < 0)
            return dn_fail_errno(error, "read", name);
        dn_buffer_append(text, chunk, (size_t)count);
        if (text->failed)
            return dn_fail_memory(error);
        if (text->length - start > limit)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is larger than the limit of %zu bytes",
                           name, limit);
        if (count == 0)
            return drop_byte_order_mark(text, start, name, error);
    }
}

dunlin_status dn_read_text_with_nuls(const char *path, size_t limit, dn_buffer *text,
                                     dunlin_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return dn_fail_errno(error, "open", path);
    dunlin_status status = dn_read_text_fd(fd, path, limit, text, error);
    close(fd);
    return status;
}

dunlin_status dn_read_text(const char *path, size_t limit, dn_buffer *text, dunlin_error *error)
{
    size_t start = text->length;
    DN_TRY(dn_read_text_with_nuls(path, limit, text, error));
    dn_text_span before = {text->data + start, strlen(text->data + start)};
    if (start + before.length == text->length)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "%s has a NUL byte in line %zu, so it is damaged or not UTF-8 text", path,
                   dn_count_byte(before, '\n') + 1);
}

void dn_normalize_newlines(dn_buffer *text)
{
    size_t kept = 0;
    for (size_t i = 0; i < text->length; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i];
    dn_buffer_truncate(text, kept);
}
