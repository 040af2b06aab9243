/* Writes a file of packed weights, so that a kill or a full disk leaves none that is half made. */
#ifndef DUNLIN_CACHE_KEPT_WEIGHT_WRITER_H
#define DUNLIN_CACHE_KEPT_WEIGHT_WRITER_H

#include "cache/kept/weight_file.h"

/* Where the file system has no nameless files, a kill leaves this, until the next writer. */
#define DN_UNFINISHED_WEIGHTS "unfinished"

typedef struct {
    char *folder, *path, *unfinished;
    int lock, fd;
    bool is_nameless;
    char *piece;
    dn_weight_footer footer;
    size_t bytes; /* so far */
} dn_weight_writer;

/* Writers in one folder take turns, and this waits for its own. End it also after a failure. */
dunlin_status dn_weight_writer_await(dn_weight_writer *writer, dunlin_error *error);
/* Removes the origin's old file, and refuses if the disk has less than `least_bytes`. */
dunlin_status dn_weight_writer_begin(dn_weight_writer *writer, const dn_weight_origin *origin,
                                     const char *summary, size_t least_bytes, dunlin_error *error);
/* Pads the bytes to whole cache lines. */
dunlin_status dn_weight_writer_append(dn_weight_writer *writer, const void *bytes, size_t count,
                                      dunlin_error *error);
dunlin_status dn_weight_writer_finish(dn_weight_writer *writer, const void *table,
                                      size_t table_bytes, dunlin_error *error);
void dn_weight_writer_end(dn_weight_writer *writer);

#endif
