/* Runs the lines of a batch through the server's routes, enough at once to fill the engine. */
#ifndef DUNLIN_SERVER_BATCH_H
#define DUNLIN_SERVER_BATCH_H

#include "server/batch_file.h"

/* Called at the start and after each result. */
typedef void dn_batch_observer(const dn_batch_files *files);

/* A bad line gets an error as its result. The run itself fails only if it cannot go on. */
dunlin_status dn_batch_run(dn_service *service, dn_batch_files *files, dn_batch_observer *observer,
                           dunlin_error *error);

#endif
