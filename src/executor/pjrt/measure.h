#ifndef DUNLIN_EXECUTOR_PJRT_MEASURE_H
#define DUNLIN_EXECUTOR_PJRT_MEASURE_H

#include "executor/executor.h"
#include "executor/pjrt/programs.h"

/* Times a plain read and a large product. It compiles them first, so it is not for serving. */
dunlin_status dn_pjrt_measure(dn_programs *programs, dn_device_limits *limits, dunlin_error *error);

#endif
