#include "executor/cuda/driver/api.h"

#include "executor/cuda/driver/images.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* 12.4 has graphs with overlapping launches, and reads the fatbins' compression. */
enum { OLDEST_DRIVER = 12040 };

static bool bind_symbol(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

/* A driver runs what any toolkit of its own major version compiled. */
static dunlin_status check_version(dn_cuda_api *api, void *library, dunlin_error *error)
{
    int found = 0, needed = dn_cuda_toolkit_major * 1000;
    if (needed < OLDEST_DRIVER)
        needed = OLDEST_DRIVER;
    if (!bind_symbol(library, "cuDriverGetVersion", &api->cuDriverGetVersion) ||
        api->cuDriverGetVersion(&found) != DN_CUDA_SUCCESS)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "the libcuda.so.1 that was found is a stub, not NVIDIA's driver; install "
                       "the driver, and take the toolkit's stubs out of LD_LIBRARY_PATH");
    if (found < needed)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "NVIDIA's driver is too old: it supports CUDA %d.%d, and this build needs "
                       "%d.%d; update the driver%s",
                       found / 1000, found % 1000 / 10, needed / 1000, needed % 1000 / 10,
                       found < OLDEST_DRIVER ? "" : ", or build Dunlin with that version's nvcc");
    return DUNLIN_OK;
}

dunlin_status dn_cuda_load_api(dn_cuda_api *api, dunlin_error *error)
{
    /* Never closed, since the driver's threads outlive its contexts. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!dn_cuda_image_count)
        return dn_fail(error, library ? DUNLIN_ERROR_UNSUPPORTED : DUNLIN_ERROR_NOT_FOUND,
                       "this build of Dunlin has no CUDA kernels; build it with nvcc on the PATH");
    if (!library)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "NVIDIA's driver was not found (%s); install it, or start the container "
                       "with `--gpus all`",
                       dlerror());
    DN_TRY(check_version(api, library, error));

    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
#define ROW(name, ...) {#name, offsetof(dn_cuda_api, name)},
        DN_CUDA_FUNCTIONS(ROW)
#undef ROW
    };
    for (size_t i = 0; i < DN_COUNT(functions); i++)
        if (!bind_symbol(library, functions[i].name, (char *)api + functions[i].offset))
            return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                           "NVIDIA's driver lacks %s; install it again", functions[i].name);
    return dn_cuda_explain(api, api->cuInit(0), "starting NVIDIA's driver", error);
}

static bool is_kernel_fault(int result)
{
    return result == DN_CUDA_ERROR_ILLEGAL_ADDRESS || result == DN_CUDA_ERROR_ASSERT ||
           (result >= DN_CUDA_ERROR_HARDWARE_STACK_ERROR && result <= DN_CUDA_ERROR_LAUNCH_FAILED);
}

static const char *remedy_for(int result)
{
    if (is_kernel_fault(result))
        return "a kernel faulted, so the process must start again; run `dunlin check --device "
               "cuda` and report what it says, and use `--device cpu` meanwhile";
    switch (result) {
    case DN_CUDA_ERROR_OUT_OF_MEMORY:
        return "stop other programs on the GPU, or lower --gpu-memory-utilization or "
               "--max-model-len";
    case DN_CUDA_ERROR_NOT_INITIALIZED:
        return "the driver does not survive a fork, so start this process anew (in Python, with "
               "the method \"spawn\"); otherwise see that `nvidia-smi` shows the GPU as working";
    case DN_CUDA_ERROR_NO_DEVICE:
        return "see that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it";
    case DN_CUDA_ERROR_STUB_LIBRARY:
        return "take the toolkit's stubs out of LD_LIBRARY_PATH";
    case DN_CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        return "restart the machine if the driver was just updated";
    case DN_CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return "this card needs a driver as new as the nvcc that built Dunlin, so update it";
    case DN_CUDA_ERROR_LAUNCH_TIMEOUT:
        return "use a GPU that drives no display, or lower --max-num-batched-tokens";
    case DN_CUDA_ERROR_ECC_UNCORRECTABLE:
        return "the card's memory is failing; see `nvidia-smi -q -d ECC`";
    default:
        return "see that `nvidia-smi` shows the GPU as working, and run `dunlin check --device "
               "cuda`";
    }
}

dunlin_status dn_cuda_explain(const dn_cuda_api *api, int result, const char *doing,
                              dunlin_error *error)
{
    if (result == DN_CUDA_SUCCESS)
        return DUNLIN_OK;
    const char *text = NULL;
    api->cuGetErrorString(result, &text);
    dunlin_status status = result == DN_CUDA_ERROR_OUT_OF_MEMORY ? DUNLIN_ERROR_MEMORY
                           : result == DN_CUDA_ERROR_NO_DEVICE   ? DUNLIN_ERROR_NOT_FOUND
                                                                 : DUNLIN_ERROR_DEVICE;
    return dn_fail(error, status, "CUDA error %d (%s) while %s; %s", result,
                   text ? text : "unknown", doing, remedy_for(result));
}
