/* A batch's results. Each one's id says what made it and from which request, so the file alone
 * tells a rerun what is done:
 *
 *   version 2   batch_req_v2_CHECKPOINT_OPTIONS_REQUEST, three digests
 *   version 1   batch_req_DIGEST, of MODEL as it was spelled and the line's text */
#ifndef DUNLIN_SERVER_BATCH_OUTPUT_H
#define DUNLIN_SERVER_BATCH_OUTPUT_H

#include "server/batch/input.h"
#include "server/call.h"

#include <stdio.h>

#define DN_RESULT_PREFIX "batch_req_"
#define DN_RESULT_VERSION "v2_"

enum { DN_ORIGIN_CHARACTERS = 12 };

/* All that shapes a result, but for its request. */
typedef struct {
    char checkpoint[DN_ORIGIN_CHARACTERS + 1], options[DN_ORIGIN_CHARACTERS + 1];
} dn_batch_origin;

typedef struct {
    const char *path;
    int fd;
    FILE *earlier; /* the same file as it was found, to read and to lock; NULL for a stream */
    dn_batch_origin origin;
    size_t done_count, failed_count;
    dunlin_error first_failure;
} dn_batch_output;

/* "-" is stdout, and for `input_path` stdin. Close the output after a failure too. */
dunlin_status dn_batch_output_open(dn_batch_output *output, const char *path,
                                   const char *input_path, dunlin_error *error);
void dn_batch_output_close(dn_batch_output *output);

/* Appends a line's result: `reply`, or `refusal` if that has a status. `custom_id` may be NULL. */
dunlin_status dn_batch_write_result(dn_batch_output *output, const dn_batch_line *line,
                                    json_object *custom_id, const dn_buffer *reply,
                                    const dn_refusal *refusal, dunlin_error *error);

#endif
