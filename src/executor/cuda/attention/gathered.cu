/* Attention over the keys that an indexer chose. */
#include "executor/cuda/attention/attend.cuh"

#define DEFINE_KERNEL(...) DN_ATTENTION(true, __VA_ARGS__)
DN_CUDA_GATHERING_FORMS(DEFINE_KERNEL)
