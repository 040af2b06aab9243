#include "checkpoint/torch/zip.h"

#include "base/bytes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LOCAL_SIGNATURE = 0x04034b50,
    ENTRY_SIGNATURE = 0x02014b50,
    END_SIGNATURE = 0x06054b50,
    END64_SIGNATURE = 0x06064b50,
    LOCATOR_SIGNATURE = 0x07064b50,
    LOCAL_BYTES = 30,
    ENTRY_BYTES = 46,
    END_BYTES = 22,
    END64_BYTES = 56,
    LOCATOR_BYTES = 20,
    ZIP64_EXTRA_ID = 1,
    MAX_DIRECTORY_BYTES = 64 << 20,
};

typedef struct {
    uint64_t count, size, offset;
} directory_place;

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

static dn_bytes from_offset(dn_bytes bytes, uint64_t offset)
{
    dn_bytes_take(&bytes, offset);
    return bytes;
}

static dunlin_status fail_damaged(dunlin_error *error)
{
    return dn_fail(error, DUNLIN_ERROR_INVALID, "the zip archive is cut short or damaged");
}

/* The end record is last but for a comment of up to 64 KB. */
static bool find_end_record(dn_bytes tail, size_t *offset)
{
    for (size_t comment = 0; comment <= UINT16_MAX && comment + END_BYTES <= tail.left; comment++) {
        *offset = tail.left - END_BYTES - comment;
        dn_bytes record = from_offset(tail, *offset);
        if (dn_bytes_integer(&record, 4) == END_SIGNATURE)
            return true;
    }
    return false;
}

static bool find_directory(dn_zip_source source, directory_place *place)
{
    uint8_t last[LOCATOR_BYTES + END_BYTES + UINT16_MAX], end64[END64_BYTES];
    dn_bytes tail = {last, source.size < sizeof last ? source.size : sizeof last, false};
    size_t end_offset;
    if (!dn_zip_read(source, source.size - tail.left, tail.left, last) ||
        !find_end_record(tail, &end_offset))
        return false;
    dn_bytes end = from_offset(tail, end_offset + 10);
    size_t count_width = 2, offset_width = 4;

    dn_bytes locator = from_offset(tail, end_offset - LOCATOR_BYTES);
    if (dn_bytes_integer(&locator, 4) == LOCATOR_SIGNATURE) {
        dn_bytes_take(&locator, 4); /* disk */
        end = (dn_bytes){end64, sizeof end64, false};
        if (!dn_zip_read(source, dn_bytes_integer(&locator, 8), sizeof end64, end64) ||
            dn_bytes_integer(&end, 4) != END64_SIGNATURE)
            return false;
        dn_bytes_take(&end, 28); /* record size, versions, disks, entries on this disk */
        count_width = offset_width = 8;
    }
    place->count = dn_bytes_integer(&end, count_width);
    place->size = dn_bytes_integer(&end, offset_width);
    place->offset = dn_bytes_integer(&end, offset_width);
    return !end.overrun && is_inside(source, place->offset, place->size) &&
           place->count <= place->size / ENTRY_BYTES;
}

/* A 32-bit field that is all ones has its value in the zip64 block, in the order of `fields`. */
static bool widen_fields(dn_bytes extra, uint64_t *const *fields, size_t count)
{
    dn_bytes block = {0};
    while (!block.at && extra.left && !extra.overrun) {
        uint64_t id = dn_bytes_integer(&extra, 2), size = dn_bytes_integer(&extra, 2);
        const uint8_t *data = dn_bytes_take(&extra, size);
        if (data && id == ZIP64_EXTRA_ID)
            block = (dn_bytes){data, size, false};
    }
    for (size_t i = 0; i < count; i++)
        if (*fields[i] == UINT32_MAX)
            *fields[i] = dn_bytes_integer(&block, 8);
    return !block.overrun;
}

static bool find_data(dn_zip_source source, uint64_t header_offset, dn_zip_member *member)
{
    uint8_t local[LOCAL_BYTES];
    dn_bytes header = {local, sizeof local, false};
    if (!dn_zip_read(source, header_offset, sizeof local, local) ||
        dn_bytes_integer(&header, 4) != LOCAL_SIGNATURE)
        return false;
    dn_bytes_take(&header, 22); /* what the directory already said */
    uint64_t name_length = dn_bytes_integer(&header, 2);
    member->offset = header_offset + sizeof local + name_length + dn_bytes_integer(&header, 2);
    return is_inside(source, member->offset, member->size);
}

static dunlin_status read_entry(dn_zip_source source, dn_bytes *directory, dn_zip_member *member,
                                dunlin_error *error)
{
    uint64_t signature = dn_bytes_integer(directory, 4);
    dn_bytes_take(directory, 4); /* versions */
    bool encrypted = dn_bytes_integer(directory, 2) & 1;
    bool compressed = dn_bytes_integer(directory, 2) != 0;
    dn_bytes_take(directory, 8); /* time, date, checksum */
    uint64_t stored_size = dn_bytes_integer(directory, 4);
    uint64_t size = dn_bytes_integer(directory, 4);
    member->name_length = dn_bytes_integer(directory, 2);
    size_t extra_length = dn_bytes_integer(directory, 2);
    size_t comment_length = dn_bytes_integer(directory, 2);
    dn_bytes_take(directory, 8); /* disk, attributes */
    uint64_t offset = dn_bytes_integer(directory, 4);
    member->name = (const char *)dn_bytes_take(directory, member->name_length);
    dn_bytes extra = {dn_bytes_take(directory, extra_length), extra_length, false};
    dn_bytes_take(directory, comment_length);

    uint64_t *const wide[] = {&size, &stored_size, &offset};
    if (signature != ENTRY_SIGNATURE || directory->overrun ||
        !widen_fields(extra, wide, DN_COUNT(wide)))
        return fail_damaged(error);
    if (encrypted || compressed)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "%.*s is compressed or encrypted; only stored zip members are read",
                       (int)member->name_length, member->name);
    member->size = size;
    return size == stored_size && find_data(source, offset, member) ? DUNLIN_OK
                                                                    : fail_damaged(error);
}

static int compare_names(const void *left, const void *right)
{
    const dn_zip_member *a = left, *b = right;
    if (a->name_length != b->name_length)
        return a->name_length < b->name_length ? -1 : 1;
    return memcmp(a->name, b->name, a->name_length);
}

dunlin_status dn_zip_open(dn_zip_source source, dn_zip *zip, dunlin_error *error)
{
    *zip = (dn_zip){.source = source};
    char start[2];
    if (!dn_zip_read(source, 0, sizeof start, start) || memcmp(start, "PK", sizeof start) != 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "not a zip archive");
    directory_place place;
    if (!find_directory(source, &place))
        return fail_damaged(error);
    if (place.size > MAX_DIRECTORY_BYTES)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the zip archive's directory is larger than the limit of %d bytes",
                       MAX_DIRECTORY_BYTES);
    zip->directory = malloc(place.size + 1);
    zip->members = calloc(place.count + 1, sizeof *zip->members);
    if (!zip->directory || !zip->members)
        return dn_fail_memory(error);
    if (!dn_zip_read(source, place.offset, place.size, zip->directory))
        return fail_damaged(error);
    dn_bytes directory = {zip->directory, place.size, false};
    for (; zip->count < place.count; zip->count++)
        DN_TRY(read_entry(source, &directory, &zip->members[zip->count], error));
    qsort(zip->members, zip->count, sizeof *zip->members, compare_names);
    return DUNLIN_OK;
}

void dn_zip_close(dn_zip *zip)
{
    free(zip->members);
    free(zip->directory);
    *zip = (dn_zip){0};
}

const dn_zip_member *dn_zip_find(const dn_zip *zip, const char *name, size_t name_length)
{
    dn_zip_member key = {.name = name, .name_length = name_length};
    return bsearch(&key, zip->members, zip->count, sizeof key, compare_names);
}
