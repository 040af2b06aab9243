/* Finds the driver and a card that the kernels run on. */
#ifndef DUNLIN_EXECUTOR_CUDA_DRIVER_DEVICE_H
#define DUNLIN_EXECUTOR_CUDA_DRIVER_DEVICE_H

#include "executor/cuda/driver/api.h"
#include "executor/executor.h"

typedef struct {
    dn_device base;
    int architecture; /* 80 for sm_80 */
    size_t multiprocessors, l2_bytes;
    size_t shared_bytes; /* the most for one block: 99 KB on some cards, and 227 KB on an H100 */

    dn_cuda_api api;
    int ordinal;
    void *primary_context;
} dn_cuda_device;

/* An executor's `attach` and `detach`. The caller sets the device's `kind`. */
dunlin_status dn_cuda_attach(const dn_device_request *request, dn_device **device,
                             dunlin_error *error);
void dn_cuda_detach(dn_device *device);

#endif
