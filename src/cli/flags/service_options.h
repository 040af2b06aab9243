/* The flags that serve and run-batch share, as the server's settings. */
#ifndef DUNLIN_CLI_FLAGS_SERVICE_OPTIONS_H
#define DUNLIN_CLI_FLAGS_SERVICE_OPTIONS_H

#include "cli/flags/flags.h"
#include "server/service.h"

/* Reads a list of texts, which stay the arguments'. Release it with dn_names_free. */
dunlin_status dn_option_names(const dn_arguments *arguments, const char *key, dn_names *names,
                              dunlin_error *error);
void dn_names_free(dn_names *names);

/* Opens MODEL and sets up a service on it. Close the service after a failure too. */
dunlin_status dn_open_service(const dn_arguments *arguments, size_t max_queued, dn_service *service,
                              dunlin_error *error);
void dn_close_service(dn_service *service);

#endif
