/* Checks of the names that come from users and servers, before any becomes part of a path. */
#ifndef DUNLIN_CHECKPOINT_HUB_NAMES_H
#define DUNLIN_CHECKPOINT_HUB_NAMES_H

#include <stdbool.h>
#include <stddef.h>

enum {
    DN_HUB_COMMIT_LENGTH = 40,
    DN_HUB_MAX_WORD = 96, /* an etag, or either half of an id */
    DN_HUB_MAX_PATH = 512 /* a file's name in a repository, or a revision */
};

/* NAME or OWNER/NAME. */
bool dn_hub_is_id(const char *text);
/* Exactly `length` lower-case hexadecimal digits. */
bool dn_hub_is_hex(const char *text, size_t length);
bool dn_hub_is_commit(const char *text);
bool dn_hub_is_etag(const char *text);
/* A relative path that cannot leave its folder, and is safe to print. */
bool dn_hub_is_inner_path(const char *text);
bool dn_hub_ends_with(const char *text, const char *end);

#endif
