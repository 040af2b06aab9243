/* The two files of a batch, in OpenAI's JSON Lines format. A result's id is a digest of its input
 * line, so the output file alone tells a rerun what is done, whatever the lines hold. */
#ifndef DUNLIN_SERVER_BATCH_FILE_H
#define DUNLIN_SERVER_BATCH_FILE_H

#include "server/call.h"

enum { DN_DIGEST_CHARACTERS = 32 };

typedef struct {
    char hex[DN_DIGEST_CHARACTERS + 1];
} dn_digest;

typedef struct {
    const char *text; /* without the white space around it */
    size_t length, number;
    dn_digest id;
    bool done;
} dn_batch_line;

typedef struct {
    dn_buffer input;
    dn_batch_line *lines; /* all but the blank ones */
    size_t line_count, line_capacity;
    size_t done_count, failed_count;

    const char *output_path;
    int output_fd;
} dn_batch_files;

/* Reads the input, and the results of earlier runs. "-" is stdin or stdout. `model` goes into the
 * ids. Close the files after a failure too. */
dunlin_status dn_batch_files_open(dn_batch_files *files, const char *input_path,
                                  const char *output_path, const char *model, dunlin_error *error);
void dn_batch_files_close(dn_batch_files *files);

/* Appends a line's result: `reply`, or `refusal` if that has a status. `custom_id` may be NULL. */
dunlin_status dn_batch_write_result(dn_batch_files *files, dn_batch_line *line,
                                    json_object *custom_id, const dn_buffer *reply,
                                    const dn_refusal *refusal, dunlin_error *error);

/* Of the text and a second one that ends at a NUL. */
dunlin_status dn_digest_of(const char *text, size_t length, const char *salt, dn_digest *digest,
                           dunlin_error *error);

#endif
