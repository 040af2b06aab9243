/* What a rerun makes of the results in its output file. Nothing is written until all is judged. */
#ifndef DUNLIN_SERVER_BATCH_RESUME_H
#define DUNLIN_SERVER_BATCH_RESUME_H

#include "server/batch/output.h"

typedef enum {
    DN_RESULT_KEPT,
    DN_RESULT_DROPPED,  /* an error, whose line runs again, or what a kill cut off */
    DN_RESULT_OUTDATED, /* the answer to a line that has since been edited */
    DN_RESULT_FATES
} dn_result_fate;

typedef struct {
    dn_buffer fates; /* a byte for each line of the file */
    size_t counts[DN_RESULT_FATES];
    size_t answers;
    size_t start_lines; /* those before the first that is not kept */
    off_t start_bytes;
    bool lacks_line_end; /* the last of those does */

    dn_batch_origin origin; /* of the answers of version 2, or empty */
    bool has_other_origin;
    size_t old_answers;     /* of version 1 */
    bool names_other_model; /* one of those does, or names none */
    bool has_proven_model;  /* the digest of one of those is right for this MODEL */
} dn_earlier_results;

/* Marks the lines that are done. Fails if the file holds anything but results. Start from {0}, and
 * free `fates` after a failure too. */
dunlin_status dn_read_earlier_results(dn_earlier_results *earlier, dn_batch_input *input,
                                      dn_batch_output *output, const char *model,
                                      dunlin_error *error);
/* Fails unless they are of output->origin. */
dunlin_status dn_check_earlier_results(const dn_earlier_results *earlier,
                                       const dn_batch_output *output, dunlin_error *error);
/* Leaves the kept ones in the output, and moves the outdated ones to a new file beside it. */
dunlin_status dn_tidy_earlier_results(const dn_earlier_results *earlier, dn_batch_output *output,
                                      dunlin_error *error);

#endif
