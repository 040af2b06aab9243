/* TPUs and GPUs, through a PJRT plug-in that compiles and runs StableHLO. */
#ifndef DUNLIN_EXECUTOR_PJRT_PJRT_H
#define DUNLIN_EXECUTOR_PJRT_PJRT_H

#include "executor/executor.h"

extern const dn_executor_kind dn_pjrt_executor;

#endif
