/* The executor for the host's own cores. A step runs within its launch. */
#ifndef DUNLIN_EXECUTOR_CPU_CPU_H
#define DUNLIN_EXECUTOR_CPU_CPU_H

#include "executor/executor.h"

extern const dn_executor_kind dn_cpu_executor;

#endif
