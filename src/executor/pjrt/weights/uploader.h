/* How values reach the devices. */
#ifndef DUNLIN_EXECUTOR_PJRT_WEIGHTS_UPLOADER_H
#define DUNLIN_EXECUTOR_PJRT_WEIGHTS_UPLOADER_H

#include "executor/pjrt/hlo/hlo.h"

/* The number of an array, which has a buffer on each device. */
typedef uint32_t dn_array;

/* Replaces an array's buffer on `devices`. The values are row-major and last only for the call. If
 * they are NULL, the buffer may hold anything. */
typedef struct {
    dunlin_status (*put)(void *context, dn_range devices, dn_array array, dn_hlo_shape shape,
                         const void *values, dunlin_error *error);
    void *context;
} dn_uploader;

#endif
