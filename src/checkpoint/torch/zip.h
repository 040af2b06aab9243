/* Finds members of a zip archive with libzip. Only those that are stored without compression are
 * taken, so each is a range of the archive, which threads can read at once and nothing expands. */
#ifndef DUNLIN_CHECKPOINT_TORCH_ZIP_H
#define DUNLIN_CHECKPOINT_TORCH_ZIP_H

#include "base/error.h"

typedef struct {
    const uint8_t *bytes; /* NULL for a file. An archive in memory may have only a few members */
    int fd;
    size_t size;
} dn_zip_source;

typedef struct {
    dn_zip_source source;
    struct zip *archive;
    size_t position, bytes_read; /* libzip's */
} dn_zip;

typedef struct {
    bool found;
    size_t offset, size; /* of its data in the archive */
} dn_zip_member;

/* The source must outlive `zip`, which must not move. Close it after a failure too. */
dunlin_status dn_zip_open(dn_zip_source source, dn_zip *zip, dunlin_error *error);
void dn_zip_close(dn_zip *zip);
/* Empty if there are no members. */
const char *dn_zip_first_name(const dn_zip *zip);
dunlin_status dn_zip_find(const dn_zip *zip, const char *name, dn_zip_member *member,
                          dunlin_error *error);
/* Copies a range of the archive. False if it lies outside, or cannot be read. */
bool dn_zip_read(dn_zip_source source, uint64_t offset, size_t size, void *out);

#endif
