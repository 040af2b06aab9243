/* A file of packed weights in Dunlin's cache folder: data, an executor's table of where its weights
 * lie in that, and a footer. A file gets its name only once it is whole, and never changes. */
#ifndef DUNLIN_CACHE_KEPT_WEIGHT_FILE_H
#define DUNLIN_CACHE_KEPT_WEIGHT_FILE_H

#include "cache/pages.h"

#include <limits.h>

#define DN_WEIGHT_FILE_ENDING ".weights"

/* Which weights a file stands for. */
typedef struct {
    const char *folder; /* of the checkpoint; NULL: these weights are never kept */
    /* The first names the file. It is known from the options alone, and stays when the checkpoint
     * is overwritten. The second covers all else that shaped the bytes. */
    dn_page_key place, state;
    bool has_state; /* once the checkpoint's files are open */
    bool writes;    /* a file that is missing or stale is to be made */
} dn_weight_origin;

enum { DN_WEIGHT_FILE_VERSION = 1, DN_WEIGHT_PIECE_BYTES = 8 << 20 };

typedef struct {
    char folder[PATH_MAX], summary[128]; /* for people */
    dn_page_key build, state;
    dn_page_key checksum; /* of all before the footer, piece by piece */
    uint64_t data_bytes, table_bytes;
    dn_page_key seal; /* of the table and of the members above */
    char magic[12];
    uint32_t version;
} dn_weight_footer;

typedef struct {
    const char *data; /* the whole file, mapped; NULL: it is closed */
    size_t bytes;
    const void *table;
    dn_weight_footer footer;
} dn_weight_file;

/* These give a path to free(), or NULL when out of memory. The first ends with a slash. */
char *dn_weight_folder(void);
char *dn_weight_path(const dn_page_key *place);

void dn_weight_footer_sign(dn_weight_footer *footer, const void *table);

/* Maps a file that is whole, whichever build made it. DUNLIN_ERROR_NOT_FOUND if there is none. */
dunlin_status dn_weight_file_open(const char *path, dn_weight_file *file, dunlin_error *error);
void dn_weight_file_close(dn_weight_file *file);
/* Why this build cannot use it for those weights, or NULL. Without an origin, for any. */
const char *dn_weight_file_staleness(const dn_weight_file *file, const dn_weight_origin *origin);
/* Reads all of it. */
bool dn_weight_file_is_sound(const dn_weight_file *file);

#endif
