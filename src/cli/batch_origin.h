/* What tells one run of `dunlin run-batch` from another: contents, not spellings. */
#ifndef DUNLIN_CLI_BATCH_ORIGIN_H
#define DUNLIN_CLI_BATCH_ORIGIN_H

#include "cli/flags/flags.h"
#include "server/batch/output.h"

/* Downloads the model if need be. */
dunlin_status dn_find_batch_origin(const dn_arguments *arguments, dn_batch_origin *origin,
                                   dunlin_error *error);

#endif
