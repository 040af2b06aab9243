/* The arguments of the kernel that sums over ranks. */
#ifndef DUNLIN_EXECUTOR_CUDA_CROSSING_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_CROSSING_ARGUMENTS_H

#include "base/numbers.h"

enum { DN_CUDA_MOST_PEERS = 8, DN_CUDA_SUM_UNIT = 4, DN_CUDA_SUM_THREADS = 128 };

/* Sums parts in order, which may lie on other cards. A thread takes a unit of floats, so `first` is
 * a multiple of that. */
typedef struct {
    const float *parts[DN_CUDA_MOST_PEERS];
    uint32_t part_count;
    bool add; /* to what is there */
    float *to;
    size_t first, end;
} dn_cuda_summing;

#endif
