/* The compiled kernels, which the build embeds: see cmake/cuda.cmake. */
#ifndef DUNLIN_EXECUTOR_CUDA_DRIVER_IMAGES_H
#define DUNLIN_EXECUTOR_CUDA_DRIVER_IMAGES_H

#include <stddef.h>

typedef struct {
    const char *name;
    size_t image;
} dn_cuda_kernel_entry;

/* A fatbin for each .cu file. There are none in a build without nvcc. */
extern const unsigned char *const dn_cuda_images[];
extern const size_t dn_cuda_image_count;
extern const dn_cuda_kernel_entry dn_cuda_kernel_entries[];
extern const size_t dn_cuda_kernel_count;
extern const int dn_cuda_toolkit_major;

#endif
