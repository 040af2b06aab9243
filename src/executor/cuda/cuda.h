/* Runs models on NVIDIA GPUs, with our own kernels and nothing but the driver. */
#ifndef DUNLIN_EXECUTOR_CUDA_CUDA_H
#define DUNLIN_EXECUTOR_CUDA_CUDA_H

#include "executor/executor.h"

extern const dn_executor_kind dn_cuda_executor;

#endif
