/* The distributions that `dunlin eval` measures against, a window at a time: those of a model in
 * float32, or those that an earlier run saved. */
#ifndef DUNLIN_CLI_MEASURE_REFERENCE_H
#define DUNLIN_CLI_MEASURE_REFERENCE_H

#include "cli/flags/flags.h"
#include "cli/measure/scoring.h"

#include <stdio.h>

/* Also the start of a saved file, where rows of `vocab` floats follow, in this machine's byte
 * order. Two runs can be compared only if they have the same. */
typedef struct {
    char magic[8];
    uint64_t vocab, vocabulary_hash;
    uint64_t rows, windows_hash;
} dn_run_label;

typedef struct {
    const char *name;
    dn_run_label label;
    dunlin_model *model; /* or NULL, when the rows come from `file` */
    FILE *file;
    const char *save_path; /* set when `file` is being written */
    float *logprob_TV;     /* the scored rows of one window */
} dn_reference;

/* Opens what --against and --save name, to compare `model` with. Close it after a failure too. */
dunlin_status dn_reference_open(dn_reference *reference, const dn_arguments *arguments,
                                const dunlin_model *model, const dn_windows *windows,
                                dunlin_error *error);
/* Fills logprob_TV. Windows must be asked for in order. */
dunlin_status dn_reference_advance(dn_reference *reference, const dn_windows *windows,
                                   size_t window, dunlin_error *error);
/* Gives `status`, or a failure to finish the saved file. After any failure that file is removed. */
dunlin_status dn_reference_close(dn_reference *reference, dunlin_status status,
                                 dunlin_error *error);

#endif
