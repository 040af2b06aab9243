/* The part of NVIDIA's driver API that Dunlin calls, declared here so that no header of theirs is
 * needed. A test compares it with cuda.h. */
#ifndef DUNLIN_EXECUTOR_CUDA_DRIVER_API_H
#define DUNLIN_EXECUTOR_CUDA_DRIVER_API_H

#include "base/error.h"

/* Each is cuda.h's name with DN_ before it. */
enum {
    DN_CUDA_SUCCESS = 0,
    DN_CUDA_ERROR_OUT_OF_MEMORY = 2,
    DN_CUDA_ERROR_NOT_INITIALIZED = 3,
    DN_CUDA_ERROR_STUB_LIBRARY = 34,
    DN_CUDA_ERROR_NO_DEVICE = 100,
    DN_CUDA_ERROR_ECC_UNCORRECTABLE = 214,
    DN_CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
    DN_CUDA_ERROR_NOT_READY = 600,
    DN_CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    DN_CUDA_ERROR_LAUNCH_TIMEOUT = 702,
    DN_CUDA_ERROR_ASSERT = 710,
    DN_CUDA_ERROR_HARDWARE_STACK_ERROR = 714,
    DN_CUDA_ERROR_LAUNCH_FAILED = 719,
    DN_CUDA_ERROR_SYSTEM_DRIVER_MISMATCH = 803,

    DN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    DN_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE = 38,
    DN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    DN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    DN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
    DN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    DN_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    DN_CU_STREAM_NON_BLOCKING = 1,
    DN_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
    DN_CU_EVENT_DISABLE_TIMING = 2,
    DN_CU_MEMHOSTALLOC_DEVICEMAP = 2,
    DN_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
};

typedef unsigned long long dn_cuda_address;

/* Names device memory to another process of the host. */
typedef struct {
    char bytes[64];
} dn_cuda_memory_handle;

typedef struct {
    int id;
    union {
        int value;
        uint64_t padding[8];
    };
} dn_cuda_launch_attribute;

typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    void *stream;
    dn_cuda_launch_attribute *attributes;
    unsigned attribute_count;
} dn_cuda_launch_config;

/* The exported symbols, which for some functions have a version after the name. */
#define DN_CUDA_FUNCTIONS(F)                                                                       \
    F(cuDriverGetVersion, int *version)                                                            \
    F(cuInit, unsigned flags)                                                                      \
    F(cuGetErrorString, int result, const char **text)                                             \
    F(cuDeviceGetCount, int *count)                                                                \
    F(cuDeviceGet, int *device, int index)                                                         \
    F(cuDeviceGetName, char *name, int bytes, int device)                                          \
    F(cuDeviceGetAttribute, int *value, int attribute, int device)                                 \
    F(cuDevicePrimaryCtxRetain, void **context, int device)                                        \
    F(cuDevicePrimaryCtxRelease_v2, int device)                                                    \
    F(cuCtxSetCurrent, void *context)                                                              \
    F(cuMemGetInfo_v2, size_t *free_bytes, size_t *bytes)                                          \
    F(cuMemAlloc_v2, dn_cuda_address *address, size_t bytes)                                       \
    F(cuMemFree_v2, dn_cuda_address address)                                                       \
    F(cuMemHostAlloc, void **host, size_t bytes, unsigned flags)                                   \
    F(cuMemFreeHost, void *host)                                                                   \
    F(cuIpcGetMemHandle, dn_cuda_memory_handle *handle, dn_cuda_address address)                   \
    F(cuIpcOpenMemHandle_v2, dn_cuda_address *address, dn_cuda_memory_handle handle,               \
      unsigned flags)                                                                              \
    F(cuIpcCloseMemHandle, dn_cuda_address address)                                                \
    F(cuMemcpyHtoDAsync_v2, dn_cuda_address to, const void *from, size_t bytes, void *stream)      \
    F(cuMemcpyDtoHAsync_v2, void *to, dn_cuda_address from, size_t bytes, void *stream)            \
    F(cuMemcpyDtoDAsync_v2, dn_cuda_address to, dn_cuda_address from, size_t bytes, void *stream)  \
    F(cuMemsetD8Async, dn_cuda_address to, unsigned char byte, size_t bytes, void *stream)         \
    F(cuStreamCreate, void **stream, unsigned flags)                                               \
    F(cuStreamDestroy_v2, void *stream)                                                            \
    F(cuStreamSynchronize, void *stream)                                                           \
    F(cuStreamBeginCapture_v2, void *stream, int mode)                                             \
    F(cuStreamEndCapture, void *stream, void **graph)                                              \
    F(cuGraphInstantiateWithFlags, void **executable, void *graph, unsigned long long flags)       \
    F(cuGraphDestroy, void *graph)                                                                 \
    F(cuGraphLaunch, void *executable, void *stream)                                               \
    F(cuGraphExecDestroy, void *executable)                                                        \
    F(cuEventCreate, void **event, unsigned flags)                                                 \
    F(cuEventDestroy_v2, void *event)                                                              \
    F(cuEventRecord, void *event, void *stream)                                                    \
    F(cuEventQuery, void *event)                                                                   \
    F(cuEventSynchronize, void *event)                                                             \
    F(cuEventElapsedTime, float *milliseconds, void *start, void *end)                             \
    F(cuModuleLoadData, void **module, const void *image)                                          \
    F(cuModuleUnload, void *module)                                                                \
    F(cuModuleGetFunction, void **function, void *module, const char *name)                        \
    F(cuFuncSetAttribute, void *function, int attribute, int value)                                \
    F(cuFuncGetParamInfo, void *function, size_t index, size_t *offset, size_t *bytes)             \
    F(cuLaunchKernelEx, const dn_cuda_launch_config *config, void *function, void **arguments,     \
      void **extra)

typedef struct {
#define DN_CUDA_MEMBER(name, ...) int (*(name))(__VA_ARGS__);
    DN_CUDA_FUNCTIONS(DN_CUDA_MEMBER)
#undef DN_CUDA_MEMBER
} dn_cuda_api;

/* Opens the driver for good, and starts it. */
dunlin_status dn_cuda_load_api(dn_cuda_api *api, dunlin_error *error);
/* Turns a result of the driver into a message that ends "while `doing`", and a remedy. */
dunlin_status dn_cuda_explain(const dn_cuda_api *api, int result, const char *doing,
                              dunlin_error *error);

#endif
