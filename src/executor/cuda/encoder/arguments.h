/* The arguments of the kernels that only encoders and models without a head need. */
#ifndef DUNLIN_EXECUTOR_CUDA_ENCODER_ARGUMENTS_H
#define DUNLIN_EXECUTOR_CUDA_ENCODER_ARGUMENTS_H

#include "executor/cuda/products/rows.h"

enum { DN_CUDA_NORMED_ROWS = 4 /* in a block, with a warp for each */ };

/* A dn_norm, which may be none, of F32 rows. Either output may be missing. */
typedef struct {
    dn_cuda_tokens tokens;
    const float *from;
    const uint32_t *pick; /* as in dn_cuda_input */
    uint32_t columns;     /* the stride of `from` and `exact` too */
    const float *weight, *bias;
    float epsilon;
    float *exact;         /* may be `from`, if nothing is picked */
    dn_cuda_rows operand; /* with zeros up to its stride */
} dn_cuda_norming;

/* Of a block for each row that it makes: the mean of `rows` rows, times `gain` plus `lift`. */
typedef struct {
    dn_cuda_tokens tokens;
    const float *from;
    float *to;
    uint32_t rows, columns;
    const float *gain, *lift; /* may be NULL */
} dn_cuda_averaging;

enum { DN_CUDA_AVERAGING_THREADS = 256 };

#endif
