/* What the server's log shows, from vLLM's flags and variables. */
#ifndef DUNLIN_CLI_LOG_SETTINGS_H
#define DUNLIN_CLI_LOG_SETTINGS_H

#include "cli/flags/flags.h"
#include "cli/log/line.h"

typedef struct {
    bool is_json;
    dn_level least, least_of_requests;
    const char *quiet_paths; /* as "/a,/b", or NULL; the arguments own it */
} dn_log_settings;

dn_level dn_level_from_environment(void);
/* After a failure, `settings` has what could be read. */
dunlin_status dn_read_log_settings(const dn_arguments *arguments, dn_log_settings *settings,
                                   dunlin_error *error);

#endif
