/* Passes logs and progress to the handlers that the program set. Without one they are dropped. */
#ifndef DUNLIN_BASE_LOG_H
#define DUNLIN_BASE_LOG_H

#include "base/error.h"

void dn_log(dunlin_log_level level, const char *format, ...) DN_PRINTF(2, 3);
/* False if the program wants the task stopped. */
bool dn_progress(const char *task, uint64_t done, uint64_t total);

#endif
