/* Attention over all keys within reach. */
#include "executor/cuda/attention/attend.cuh"

#define DEFINE_KERNEL(...) DN_ATTENTION(false, __VA_ARGS__)
DN_CUDA_ATTENTION_FORMS(DEFINE_KERNEL)
DN_CUDA_CRAMPED_FORM(DEFINE_KERNEL)
