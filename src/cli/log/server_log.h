/* The log of `dunlin serve`, which takes over from the terminal's plain messages. */
#ifndef DUNLIN_CLI_LOG_SERVER_LOG_H
#define DUNLIN_CLI_LOG_SERVER_LOG_H

#include "cli/log/settings.h"
#include "server/http/record.h"

/* Keeps messages back while the flags that say how to write them are read. */
void dn_server_log_hold(void);
/* Before any other thread starts. */
void dn_server_log_start(const dn_log_settings *chosen);
/* For a rank that Dunlin started: logs as rank 0 does, if that is a server. */
void dn_server_log_follow(void);

dn_request_logger dn_log_request;
/* Why any subcommand ends, whatever the level. */
void dn_report_fatal(const char *message);

#endif
