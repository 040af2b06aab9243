/* Checksums of text and of files, in hexadecimal. */
#ifndef DUNLIN_BASE_DIGEST_H
#define DUNLIN_BASE_DIGEST_H

#include "base/error.h"

enum { DN_DIGEST_CHARACTERS = 32, DN_SHA1_DIGITS = 40, DN_SHA256_DIGITS = 64 };

/* Half of a SHA-256. */
typedef struct {
    char hex[DN_DIGEST_CHARACTERS + 1];
} dn_digest;

/* Of the text and a second one that ends at a NUL. */
dunlin_status dn_digest_of(const char *text, size_t length, const char *salt, dn_digest *digest,
                           dunlin_error *error);

typedef struct {
    char hex[DN_SHA256_DIGITS + 1];
} dn_checksum;

/* The file's SHA-256 or, with `as_git_object`, the name that Git gives it. `path` is for messages.
 */
dunlin_status dn_checksum_of(int fd, const char *path, bool as_git_object, dn_checksum *checksum,
                             dunlin_error *error);

#endif
