#include "checkpoint/torch/zip.h"

#include "base/numbers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zip.h>

/* libzip's time grows with the square of the names that share a hash, and it reads a directory for
 * each end record that it finds in the archive's tail. So both are bounded. */
enum { MAX_FILE_DIRECTORY_BYTES = 2 << 20, MAX_MEMORY_DIRECTORY_BYTES = 256 << 10 };
enum { MOST_END_RECORDS = 4, TAIL_BYTES = 65 << 10 };

static bool is_inside(dn_zip_source source, uint64_t offset, uint64_t size)
{
    return offset <= source.size && size <= source.size - offset;
}

bool dn_zip_read(dn_zip_source source, uint64_t offset, size_t size, void *out)
{
    if (!is_inside(source, offset, size))
        return false;
    if (source.bytes) {
        memcpy(out, source.bytes + offset, size);
        return true;
    }
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(source.fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (count == 0 || (count < 0 && errno != EINTR))
            return false;
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static dunlin_status fail_damaged(int code, dunlin_error *error)
{
    return code == ZIP_ER_MEMORY
               ? dn_fail_memory(error)
               : dn_fail(error, DUNLIN_ERROR_INVALID, "the zip archive is cut short or damaged");
}

static size_t directory_limit(dn_zip_source source)
{
    return source.bytes ? MAX_MEMORY_DIRECTORY_BYTES : MAX_FILE_DIRECTORY_BYTES;
}

static dunlin_status check_tail(dn_zip_source source, dunlin_error *error)
{
    static const char END_RECORD[] = {'P', 'K', 5, 6};
    size_t size = dn_min(source.size, TAIL_BYTES), ends = 0;
    char *tail = malloc(size);
    if (!tail)
        return dn_fail_memory(error);
    bool read = dn_zip_read(source, source.size - size, size, tail);
    for (size_t i = 0; read && i + sizeof END_RECORD <= size; i++)
        ends += memcmp(tail + i, END_RECORD, sizeof END_RECORD) == 0;
    free(tail);
    return read && ends <= MOST_END_RECORDS ? DUNLIN_OK : fail_damaged(ZIP_ER_INCONS, error);
}

/* libzip reads through this, which bounds what it takes in and shows where it is. */
static zip_int64_t serve_libzip(void *context, void *data, zip_uint64_t length,
                                zip_source_cmd_t command)
{
    dn_zip *zip = context;
    zip_int64_t position;
    switch (command) {
    case ZIP_SOURCE_READ:
        length = dn_min(length, zip->source.size - zip->position);
        zip->bytes_read += length;
        if ((!zip->archive && zip->bytes_read > directory_limit(zip->source)) ||
            !dn_zip_read(zip->source, zip->position, length, data))
            return -1;
        zip->position += length;
        return (zip_int64_t)length;
    case ZIP_SOURCE_SEEK:
        position =
            zip_source_seek_compute_offset(zip->position, zip->source.size, data, length, NULL);
        zip->position = position < 0 ? zip->position : (size_t)position;
        return position < 0 ? -1 : 0;
    case ZIP_SOURCE_TELL:
        return (zip_int64_t)zip->position;
    case ZIP_SOURCE_STAT:
        *(zip_stat_t *)data = (zip_stat_t){.valid = ZIP_STAT_SIZE, .size = zip->source.size};
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&(zip_error_t){.zip_err = ZIP_ER_READ}, data, length);
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
        return 0;
    }
}

dunlin_status dn_zip_open(dn_zip_source source, dn_zip *zip, dunlin_error *error)
{
    *zip = (dn_zip){.source = source};
    char start[2];
    if (!dn_zip_read(source, 0, sizeof start, start) || memcmp(start, "PK", sizeof start) != 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "not a zip archive");
    DN_TRY(check_tail(source, error));
    zip_source_t *stream = zip_source_function_create(serve_libzip, zip, NULL);
    if (!stream)
        return dn_fail_memory(error);
    zip_error_t failure = {0};
    zip->archive = zip_open_from_source(stream, ZIP_RDONLY, &failure);
    if (zip->archive)
        return DUNLIN_OK;
    zip_source_free(stream);
    if (zip->bytes_read > directory_limit(source))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the zip archive's directory is larger than the limit of %zu bytes",
                       directory_limit(source));
    return fail_damaged(zip_error_code_zip(&failure), error);
}

void dn_zip_close(dn_zip *zip)
{
    zip_discard(zip->archive);
    *zip = (dn_zip){0};
}

const char *dn_zip_first_name(const dn_zip *zip)
{
    const char *name = zip_get_name(zip->archive, 0, ZIP_FL_ENC_RAW);
    return name ? name : "";
}

/* libzip has no call for where a member's data starts, but reading a byte leaves it just past. */
static bool find_data(const dn_zip *zip, zip_uint64_t index, dn_zip_member *member)
{
    zip_file_t *file = zip_fopen_index(zip->archive, index, ZIP_FL_COMPRESSED);
    if (!file)
        return false;
    char byte;
    bool read = zip_fread(file, &byte, 1) == 1;
    member->offset = zip->position - 1;
    zip_fclose(file);
    return read && is_inside(zip->source, member->offset, member->size);
}

dunlin_status dn_zip_find(const dn_zip *zip, const char *name, dn_zip_member *member,
                          dunlin_error *error)
{
    *member = (dn_zip_member){0};
    zip_stat_t entry;
    if (zip_stat(zip->archive, name, 0, &entry) != 0)
        return DUNLIN_OK;
    if (entry.comp_method != ZIP_CM_STORE || entry.encryption_method != ZIP_EM_NONE)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "%.200s is compressed or encrypted; only stored zip members are read", name);
    *member = (dn_zip_member){.found = true, .size = entry.size};
    if (entry.size == entry.comp_size && (entry.size == 0 || find_data(zip, entry.index, member)))
        return DUNLIN_OK;
    return fail_damaged(zip_error_code_zip(zip_get_error(zip->archive)), error);
}
