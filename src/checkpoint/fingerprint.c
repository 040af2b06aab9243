#include "checkpoint/fingerprint.h"

#include "base/digest.h"
#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/numbers.h"
#include "checkpoint/gguf.h"
#include "checkpoint/hub/files.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/modules.h"
#include "checkpoint/safetensors.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LARGE_BYTES = 16 << 20, STAMP_BYTES = 128, SAMPLE_BYTES = 256, STAMP_SAMPLES = 16 };

/* The hub's cache names a large file for its SHA-256. */
static bool read_blob_name(const char *path, dn_checksum *checksum)
{
    static const char folder[] = "/blobs/";
    char real[PATH_MAX];
    size_t length = realpath(path, real) ? strlen(real) : 0;
    if (length < strlen(folder) + DN_SHA256_DIGITS)
        return false;
    const char *name = real + length - DN_SHA256_DIGITS;
    memcpy(checksum->hex, name, sizeof checksum->hex);
    return strncmp(name - strlen(folder), folder, strlen(folder)) == 0 &&
           dn_hub_is_hex(name, DN_SHA256_DIGITS);
}

/* A note is a symbolic link, which is written at once or not at all. Its text is the file's stamp,
 * which any write changes, and then the checksum. */
static bool read_note(const char *note, const char *stamp, dn_checksum *checksum)
{
    char text[STAMP_BYTES + sizeof checksum->hex] = "";
    size_t length = strlen(stamp);
    bool holds = readlink(note, text, sizeof text - 1) == (ssize_t)(length + DN_SHA256_DIGITS) &&
                 strncmp(text, stamp, length) == 0;
    memcpy(checksum->hex, text + length, sizeof checksum->hex);
    return holds;
}

static bool write_note(char *note, const char *stamp, const dn_checksum *checksum)
{
    char text[STAMP_BYTES + sizeof checksum->hex];
    snprintf(text, sizeof text, "%s%s", stamp, checksum->hex);
    dn_make_private_folders(note);
    unlink(note);
    return symlink(text, note) == 0;
}

static void write_stamp(char stamp[STAMP_BYTES], const struct stat *info)
{
    snprintf(stamp, STAMP_BYTES, "1 %lld %lld.%ld %lld.%ld ", (long long)info->st_size,
             (long long)info->st_mtim.tv_sec, info->st_mtim.tv_nsec,
             (long long)info->st_ctim.tv_sec, info->st_ctim.tv_nsec);
}

static dunlin_status remembered_checksum(int fd, const char *path, const struct stat *info,
                                         dn_checksum *checksum, dunlin_error *error)
{
    char name[STAMP_BYTES], stamp[STAMP_BYTES];
    snprintf(name, sizeof name, "/checksums/%llx-%llx", (unsigned long long)info->st_dev,
             (unsigned long long)info->st_ino);
    write_stamp(stamp, info);
    char *note = dn_in_own_cache(name);
    if (!note)
        return dn_fail_memory(error);
    dunlin_status status = DUNLIN_OK;
    if (!read_note(note, stamp, checksum)) {
        /* Another write within the same tick of the clock would leave the stamp as it is. */
        bool is_settled = time(NULL) > info->st_ctim.tv_sec + 1;
        dn_log(DUNLIN_LOG_INFO, "taking the checksum of %s", path);
        status = dn_checksum_of(fd, path, false, checksum, error);
        if (status == DUNLIN_OK && is_settled && !write_note(note, stamp, checksum))
            dn_log(DUNLIN_LOG_INFO, "cannot keep it in %s for the next run", note);
    }
    free(note);
    return status;
}

static dunlin_status add_open_file(int fd, const char *path, const char *name, dn_buffer *list,
                                   dunlin_error *error)
{
    struct stat info;
    dn_checksum checksum;
    if (fd < 0 || fstat(fd, &info) != 0)
        return dn_fail_errno(error, "read", path);
    if (info.st_size < LARGE_BYTES)
        DN_TRY(dn_checksum_of(fd, path, false, &checksum, error));
    else if (!read_blob_name(path, &checksum))
        DN_TRY(remembered_checksum(fd, path, &info, &checksum, error));
    dn_buffer_printf(list, "%s %s\n", name, checksum.hex);
    return list->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

static dunlin_status add_file(const char *folder, const char *name, dn_buffer *list,
                              dunlin_error *error)
{
    if (!dn_file_exists(folder, name))
        return DUNLIN_OK;
    char *path = dn_format("%s/%s", folder, name);
    if (!path)
        return dn_fail_memory(error);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    dunlin_status status = add_open_file(fd, path, name, list, error);
    if (fd >= 0)
        close(fd);
    free(path);
    return status;
}

static int is_template(const struct dirent *entry)
{
    const char *ending = strrchr(entry->d_name, '.');
    return ending && strcmp(ending, ".jinja") == 0;
}

static dunlin_status add_templates(const char *folder, dn_buffer *list, dunlin_error *error)
{
    char *path = dn_format("%s/" DN_TEMPLATES_FOLDER, folder);
    if (!path)
        return dn_fail_memory(error);
    struct dirent **entries = NULL;
    int count = dn_is_folder(path) ? scandir(path, &entries, is_template, alphasort) : 0;
    dunlin_status status = count < 0 ? dn_fail_errno(error, "list", path) : DUNLIN_OK;
    for (int i = 0; i < count; i++) {
        if (status == DUNLIN_OK)
            status = add_file(path, entries[i]->d_name, list, error);
        free(entries[i]);
    }
    free(entries);
    free(path);
    return status;
}

static dunlin_status add_weights(const char *folder, dn_buffer *list, dunlin_error *error)
{
    dn_tensors tensors = {0};
    dunlin_status status = dn_tensors_open(folder, &tensors, error);
    for (size_t i = 0; status == DUNLIN_OK && i < tensors.file_count; i++) {
        const dn_tensor_file *file = &tensors.files[i];
        const char *name = dn_is_gguf(folder) ? "gguf" : file->path + strlen(folder) + 1;
        status = add_open_file(file->fd, file->path, name, list, error);
    }
    dn_tensors_close(&tensors);
    return status;
}

dunlin_status dn_list_checksums(const char *folder, unsigned sets, dn_buffer *list,
                                dunlin_error *error)
{
    if (dn_is_gguf(folder))
        return add_weights(folder, list, error);
    const char *name;
    for (size_t row = 0; (name = dn_hub_next_small_file(sets, &row));)
        DN_TRY(add_file(folder, name, list, error));
    dn_module_need needs[DN_MAX_MODULE_NEEDS];
    size_t count = dn_module_needs(folder, sets & DN_FILES_CONFIG, sets & DN_FILES_WEIGHTS, needs);
    for (const dn_module_need *need = needs; need < needs + count; need++) {
        bool falls_back = *need->fallback.text && !dn_file_exists(folder, need->name.text);
        DN_TRY(add_file(folder, falls_back ? need->fallback.text : need->name.text, list, error));
    }
    if (sets & DN_FILES_TEXT)
        DN_TRY(add_templates(folder, list, error));
    if (sets & DN_FILES_ADAPTER) {
        DN_TRY(add_file(folder, DN_ADAPTER_WEIGHTS, list, error));
        DN_TRY(add_file(folder, DN_ADAPTER_ARCHIVE, list, error));
    }
    return sets & DN_FILES_WEIGHTS ? add_weights(folder, list, error) : DUNLIN_OK;
}

void dn_list_samples(const dn_tensors *tensors, size_t most, dn_buffer *list)
{
    size_t period = dn_divide_up(tensors->count, most) | 1;
    for (size_t i = 0; i < tensors->count; i++) {
        const dn_tensor *tensor = &tensors->tensors[i];
        char sample[SAMPLE_BYTES];
        size_t bytes = dn_min(sizeof sample, tensor->bytes / 2);
        dn_buffer_printf(list, "%s %s %zu\n", tensor->name, tensor->dtype, tensor->bytes);
        if (i % period == 0 &&
            dn_tensor_read(tensors, tensor, tensor->bytes / 2, bytes, sample, NULL) == DUNLIN_OK)
            dn_buffer_append(list, sample, bytes);
    }
}

dunlin_status dn_list_stamps(const char *folder, const dn_tensors *tensors, dn_buffer *list,
                             dunlin_error *error)
{
    const char *name;
    for (size_t row = 0; (name = dn_hub_next_small_file(DN_FILES_CONFIG, &row));)
        if (strcmp(name, "generation_config.json") != 0)
            DN_TRY(add_file(folder, name, list, error));
    for (size_t i = 0; i < tensors->file_count; i++) {
        const dn_tensor_file *file = &tensors->files[i];
        struct stat info;
        dn_checksum checksum;
        char stamp[STAMP_BYTES];
        if (fstat(file->fd, &info) != 0)
            return dn_fail_errno(error, "read", file->path);
        write_stamp(stamp, &info);
        /* A blob can be overwritten through its link. An image of it keeps only whole seconds. */
        if (read_blob_name(file->path, &checksum))
            dn_buffer_printf(list, "%s %lld\n", checksum.hex, (long long)info.st_mtim.tv_sec);
        else
            dn_buffer_printf(list, "%s%llu\n", stamp, (unsigned long long)info.st_ino);
    }
    /* An index chooses among the copies of a tensor. */
    for (const dn_tensor *at = tensors->tensors; at < tensors->tensors + tensors->count; at++)
        dn_buffer_printf(list, "%zu %zu\n", at->file, at->offset);
    /* Some file systems have coarse times, or none. */
    dn_list_samples(tensors, STAMP_SAMPLES, list);
    return DUNLIN_OK;
}
