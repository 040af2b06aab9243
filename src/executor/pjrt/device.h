/* Chooses a plug-in, and opens the devices that a process needs of it. */
#ifndef DUNLIN_EXECUTOR_PJRT_DEVICE_H
#define DUNLIN_EXECUTOR_PJRT_DEVICE_H

#include "executor/executor.h"
#include "executor/pjrt/plugin/client.h"

typedef struct {
    dn_device base;
    dn_pjrt_client client;
} dn_pjrt_device;

/* Leaves the kind to the caller. */
dunlin_status dn_pjrt_attach(const dn_device_request *request, dn_device **device,
                             dunlin_error *error);
void dn_pjrt_detach(dn_device *device);

#endif
