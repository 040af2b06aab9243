/* The directory of a zip archive in memory, zip64 included. Only members that are stored without
 * compression can be read, so nothing is copied and nothing can expand. */
#ifndef DUNLIN_BASE_ZIP_H
#define DUNLIN_BASE_ZIP_H

#include "base/error.h"

/* `name` has no final NUL. Both pointers lead into the archive. */
typedef struct {
    const char *name;
    size_t name_length;
    const uint8_t *data;
    size_t size;
} dn_zip_member;

typedef struct {
    dn_zip_member *members;
    size_t count;
} dn_zip;

/* `bytes` must outlive `zip`. Close it after a failure too. */
dunlin_status dn_zip_open(const uint8_t *bytes, size_t size, dn_zip *zip, dunlin_error *error);
void dn_zip_close(dn_zip *zip);
/* The member of that name, or NULL. */
const dn_zip_member *dn_zip_find(const dn_zip *zip, const char *name, size_t name_length);

#endif
