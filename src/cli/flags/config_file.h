/* --config: flags from a YAML file. */
#ifndef DUNLIN_CLI_FLAGS_CONFIG_FILE_H
#define DUNLIN_CLI_FLAGS_CONFIG_FILE_H

#include "cli/flags/flags.h"

/* Stores the file's flags, but for those whose keys are members of `given`: as in vLLM, a flag on
 * the command line replaces the file's whole value. Faults of single flags become refusals. */
dunlin_status dn_read_config_file(unsigned command, const char *path, const json_object *given,
                                  dn_arguments *arguments, dunlin_error *error);

#endif
