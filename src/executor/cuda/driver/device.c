#include "executor/cuda/driver/device.h"

#include <stdlib.h>

enum { OLDEST_ARCHITECTURE = 80 };

static int describe(dn_cuda_device *device, size_t index)
{
    const dn_cuda_api *api = &device->api;
    int major = 0, minor = 0, multiprocessors = 0, l2_bytes = 0, shared_bytes = 0;
    const struct {
        int *value, attribute;
    } wanted[] = {
        {&major, DN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR},
        {&minor, DN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR},
        {&multiprocessors, DN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT},
        {&l2_bytes, DN_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE},
        {&shared_bytes, DN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN},
    };
    int result = api->cuDeviceGet(&device->ordinal, (int)index);
    if (!result)
        result = api->cuDeviceGetName(device->base.description, sizeof device->base.description,
                                      device->ordinal);
    for (size_t i = 0; i < DN_COUNT(wanted) && !result; i++)
        result = api->cuDeviceGetAttribute(wanted[i].value, wanted[i].attribute, device->ordinal);
    device->architecture = major * 10 + minor;
    device->multiprocessors = multiprocessors;
    device->l2_bytes = l2_bytes;
    device->shared_bytes = shared_bytes;
    return result;
}

/* The primary context is the one that other libraries in the process share. */
static int retain_context(dn_cuda_device *device)
{
    const dn_cuda_api *api = &device->api;
    void *context;
    int result = api->cuDevicePrimaryCtxRetain(&context, device->ordinal);
    if (result)
        return result;
    device->primary_context = context;
    result = api->cuCtxSetCurrent(context);
    return result ? result
                  : api->cuMemGetInfo_v2(&device->base.free_bytes, &device->base.memory_bytes);
}

static dunlin_status attach(dn_cuda_device *device, size_t index, dunlin_error *error)
{
    const dn_cuda_api *api = &device->api;
    DN_TRY(dn_cuda_load_api(&device->api, error));
    int count = 0;
    DN_TRY(dn_cuda_explain(api, api->cuDeviceGetCount(&count), "counting GPUs", error));
    if (index >= (size_t)count)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "each rank on a host needs a GPU of its own, and rank %zu finds only %d; "
                       "use fewer ranks, or list more GPUs in CUDA_VISIBLE_DEVICES",
                       index, count);
    DN_TRY(dn_cuda_explain(api, describe(device, index), "asking about the GPU", error));
    if (device->architecture < OLDEST_ARCHITECTURE)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "the GPU %s is sm_%d, and the kernels need sm_%d (Ampere) or later; choose "
                       "another with CUDA_VISIBLE_DEVICES, or use `--device cpu`",
                       device->base.description, device->architecture, OLDEST_ARCHITECTURE);
    return dn_cuda_explain(api, retain_context(device), "opening the GPU", error);
}

dunlin_status dn_cuda_attach(const dn_device_request *request, dn_device **device,
                             dunlin_error *error)
{
    dn_cuda_device *found = calloc(1, sizeof *found);
    *device = NULL;
    if (!found)
        return dn_fail_memory(error);
    found->base.name = "cuda";
    dunlin_status status = attach(found, request->index, error);
    if (status == DUNLIN_OK)
        *device = &found->base;
    else
        dn_cuda_detach(&found->base);
    return status;
}

void dn_cuda_detach(dn_device *device)
{
    dn_cuda_device *own = (dn_cuda_device *)device;
    if (own && own->primary_context)
        own->api.cuDevicePrimaryCtxRelease_v2(own->ordinal);
    free(own);
}
