/* A zip archive in memory or in a file, zip64 included. Only members that are stored without
 * compression can be read, so each is a range of the archive and nothing can expand. */
#ifndef DUNLIN_CHECKPOINT_TORCH_ZIP_H
#define DUNLIN_CHECKPOINT_TORCH_ZIP_H

#include "base/error.h"

typedef struct {
    const uint8_t *bytes; /* NULL for a file */
    int fd;
    size_t size;
} dn_zip_source;

typedef struct {
    const char *name; /* leads into the directory; no final NUL */
    size_t name_length;
    size_t offset, size; /* of its data in the archive */
} dn_zip_member;

typedef struct {
    dn_zip_source source;
    uint8_t *directory;
    dn_zip_member *members;
    size_t count;
} dn_zip;

/* The source must outlive `zip`. Close it after a failure too. */
dunlin_status dn_zip_open(dn_zip_source source, dn_zip *zip, dunlin_error *error);
void dn_zip_close(dn_zip *zip);
/* The member of that name, or NULL. */
const dn_zip_member *dn_zip_find(const dn_zip *zip, const char *name, size_t name_length);
/* Copies a range of the archive. False if it lies outside, or cannot be read. */
bool dn_zip_read(dn_zip_source source, uint64_t offset, size_t size, void *out);

#endif
