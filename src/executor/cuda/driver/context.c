#include "executor/cuda/driver/context.h"

#include "executor/cuda/driver/images.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { OVERLAPPING_ARCHITECTURE = 90 };

typedef enum { MODULE, DEVICE_MEMORY, PINNED_MEMORY, PEER_MEMORY, EVENT, GRAPH } resource_kind;

typedef struct resource {
    struct resource *next;
    resource_kind kind;
    void *handle;
} resource;

struct dn_cuda_kernel {
    const char *name;
    void *module, *function;
    size_t argument_bytes;
};

struct dn_cuda_context {
    const dn_cuda_device *device;
    const dn_cuda_api *api;
    void *stream;
    bool is_capturing;
    resource *resources;
    dunlin_error failure;
    dn_cuda_kernel kernels[]; /* beside dn_cuda_kernel_entries */
};

DN_PRINTF(3, 4) static bool check(dn_cuda_context *cuda, int result, const char *doing, ...)
{
    if (result != DN_CUDA_SUCCESS && cuda->failure.status == DUNLIN_OK) {
        char text[256];
        va_list arguments;
        va_start(arguments, doing);
        vsnprintf(text, sizeof text, doing, arguments);
        va_end(arguments);
        dn_cuda_explain(cuda->api, result, text, &cuda->failure);
    }
    return result == DN_CUDA_SUCCESS;
}

/* The driver's current context belongs to the thread, and any thread may call. */
static bool enter(dn_cuda_context *cuda)
{
    return cuda->failure.status == DUNLIN_OK &&
           check(cuda, cuda->api->cuCtxSetCurrent(cuda->device->primary_context),
                 "choosing the GPU");
}

static dn_cuda_address address_of(const void *pointer)
{
    return (uintptr_t)pointer;
}

static void destroy(const dn_cuda_api *api, resource_kind kind, void *handle)
{
    switch (kind) {
    case MODULE:
        api->cuModuleUnload(handle);
        break;
    case DEVICE_MEMORY:
        api->cuMemFree_v2(address_of(handle));
        break;
    case PINNED_MEMORY:
        api->cuMemFreeHost(handle);
        break;
    case PEER_MEMORY:
        api->cuIpcCloseMemHandle(address_of(handle));
        break;
    case EVENT:
        api->cuEventDestroy_v2(handle);
        break;
    case GRAPH:
        api->cuGraphExecDestroy(handle);
        break;
    }
}

static void *keep(dn_cuda_context *cuda, resource_kind kind, void *handle)
{
    resource *kept = malloc(sizeof *kept);
    if (!kept) {
        destroy(cuda->api, kind, handle);
        (void)dn_fail_memory(&cuda->failure);
        return NULL;
    }
    *kept = (resource){cuda->resources, kind, handle};
    cuda->resources = kept;
    return handle;
}

static void release(dn_cuda_context *cuda, resource **link)
{
    resource *gone = *link;
    *link = gone->next;
    destroy(cuda->api, gone->kind, gone->handle);
    free(gone);
}

/* The driver puts a module's kernels on the device only as they are asked for. */
static void load_modules(dn_cuda_context *cuda)
{
    for (size_t image = 0; image < dn_cuda_image_count && enter(cuda); image++) {
        void *module;
        if (!check(cuda, cuda->api->cuModuleLoadData(&module, dn_cuda_images[image]),
                   "loading the kernels") ||
            !keep(cuda, MODULE, module))
            return;
        for (size_t k = 0; k < dn_cuda_kernel_count; k++)
            if (dn_cuda_kernel_entries[k].image == image)
                cuda->kernels[k] = (dn_cuda_kernel){dn_cuda_kernel_entries[k].name, module};
    }
}

dunlin_status dn_cuda_open(const dn_cuda_device *device, dn_cuda_context **cuda,
                           dunlin_error *error)
{
    dn_cuda_context *made = calloc(1, sizeof *made + dn_cuda_kernel_count * sizeof(dn_cuda_kernel));
    *cuda = NULL;
    if (!made)
        return dn_fail_memory(error);
    made->device = device;
    made->api = &device->api;
    if (enter(made))
        check(made, made->api->cuStreamCreate(&made->stream, DN_CU_STREAM_NON_BLOCKING),
              "creating a stream");
    load_modules(made);
    dunlin_status status = dn_cuda_status(made, error);
    if (status == DUNLIN_OK)
        *cuda = made;
    else
        dn_cuda_close(made);
    return status;
}

/* Also after a failure, since queued work may use what is about to be freed. */
static void settle(dn_cuda_context *cuda)
{
    cuda->api->cuCtxSetCurrent(cuda->device->primary_context);
    if (cuda->stream)
        check(cuda, cuda->api->cuStreamSynchronize(cuda->stream), "running kernels");
}

void dn_cuda_close(dn_cuda_context *cuda)
{
    if (!cuda)
        return;
    if (cuda->is_capturing)
        dn_cuda_end_capture(cuda);
    settle(cuda);
    while (cuda->resources)
        release(cuda, &cuda->resources);
    if (cuda->stream)
        cuda->api->cuStreamDestroy_v2(cuda->stream);
    free(cuda);
}

const dn_cuda_device *dn_cuda_device_of(const dn_cuda_context *cuda)
{
    return cuda->device;
}

dunlin_status dn_cuda_status(const dn_cuda_context *cuda, dunlin_error *error)
{
    if (error && cuda->failure.status != DUNLIN_OK)
        *error = cuda->failure;
    return cuda->failure.status;
}

void *dn_cuda_allocate(dn_cuda_context *cuda, size_t bytes, const char *purpose)
{
    dn_cuda_address address;
    if (!enter(cuda) || !check(cuda, cuda->api->cuMemAlloc_v2(&address, dn_max(bytes, 1)),
                               "taking %.1f MB of the GPU for %s", bytes / 1e6, purpose))
        return NULL;
    return keep(cuda, DEVICE_MEMORY, (void *)address); // NOLINT(performance-no-int-to-ptr)
}

void *dn_cuda_allocate_pinned(dn_cuda_context *cuda, size_t bytes, const char *purpose)
{
    void *host;
    if (!enter(cuda) ||
        !check(cuda,
               cuda->api->cuMemHostAlloc(&host, dn_max(bytes, 1), DN_CU_MEMHOSTALLOC_DEVICEMAP),
               "pinning %.1f MB of the host's memory for %s", bytes / 1e6, purpose))
        return NULL;
    return keep(cuda, PINNED_MEMORY, host);
}

/* The driver maps pages of 2 MB, which allocations of up to half of one share. */
size_t dn_cuda_allocated_bytes(size_t bytes)
{
    const size_t page = 2 << 20;
    return bytes > SIZE_MAX - page ? SIZE_MAX : dn_round_up(bytes, bytes > page / 2 ? page : 512);
}

void dn_cuda_free(dn_cuda_context *cuda, void *made)
{
    if (!made)
        return;
    settle(cuda);
    resource **link = &cuda->resources;
    while (*link && (*link)->handle != made)
        link = &(*link)->next;
    assert(*link);
    release(cuda, link);
}

bool dn_cuda_export(dn_cuda_context *cuda, void *device, dn_cuda_memory_handle *handle)
{
    return enter(cuda) && !cuda->api->cuIpcGetMemHandle(handle, address_of(device));
}

void *dn_cuda_import(dn_cuda_context *cuda, dn_cuda_memory_handle handle)
{
    dn_cuda_address address;
    if (!enter(cuda) ||
        cuda->api->cuIpcOpenMemHandle_v2(&address, handle, DN_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
        return NULL;
    return keep(cuda, PEER_MEMORY, (void *)address); // NOLINT(performance-no-int-to-ptr)
}

void dn_cuda_upload(dn_cuda_context *cuda, void *device, const void *host, size_t bytes)
{
    if (bytes && enter(cuda))
        check(cuda, cuda->api->cuMemcpyHtoDAsync_v2(address_of(device), host, bytes, cuda->stream),
              "copying to the GPU");
}

void dn_cuda_download(dn_cuda_context *cuda, void *host, const void *device, size_t bytes)
{
    if (bytes && enter(cuda))
        check(cuda, cuda->api->cuMemcpyDtoHAsync_v2(host, address_of(device), bytes, cuda->stream),
              "copying from the GPU");
}

void dn_cuda_copy(dn_cuda_context *cuda, void *to, const void *from, size_t bytes)
{
    if (bytes && enter(cuda))
        check(
            cuda,
            cuda->api->cuMemcpyDtoDAsync_v2(address_of(to), address_of(from), bytes, cuda->stream),
            "copying within the GPU");
}

void dn_cuda_fill(dn_cuda_context *cuda, void *device, uint8_t byte, size_t bytes)
{
    if (bytes && enter(cuda))
        check(cuda, cuda->api->cuMemsetD8Async(address_of(device), byte, bytes, cuda->stream),
              "filling the GPU's memory");
}

static bool load_kernel(dn_cuda_context *cuda, dn_cuda_kernel *kernel)
{
    const dn_cuda_api *api = cuda->api;
    size_t offset;
    int result = api->cuModuleGetFunction(&kernel->function, kernel->module, kernel->name);
    if (!result)
        result = api->cuFuncSetAttribute(kernel->function,
                                         DN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                         (int)cuda->device->shared_bytes);
    if (!result)
        result = api->cuFuncGetParamInfo(kernel->function, 0, &offset, &kernel->argument_bytes);
    return check(cuda, result, "loading the kernel %s", kernel->name);
}

const dn_cuda_kernel *dn_cuda_find_kernel(dn_cuda_context *cuda, const char *name)
{
    if (!enter(cuda))
        return NULL;
    for (dn_cuda_kernel *k = cuda->kernels; k < cuda->kernels + dn_cuda_kernel_count; k++)
        if (!strcmp(k->name, name))
            return k->function || load_kernel(cuda, k) ? k : NULL;
    dn_error_set(&cuda->failure, DUNLIN_ERROR_UNSUPPORTED, NULL,
                 "this build has no CUDA kernel named %s", name);
    return NULL;
}

void dn_cuda_launch(dn_cuda_context *cuda, const dn_cuda_kernel *kernel, dn_cuda_grid grid,
                    const void *arguments, size_t argument_bytes)
{
    if (!grid.blocks[0] || !enter(cuda))
        return;
    assert(argument_bytes == kernel->argument_bytes);
    dn_cuda_launch_attribute overlap = {
        .id = DN_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value = 1};
    dn_cuda_launch_config config = {
        .threads = {grid.threads, 1, 1},
        .shared_bytes = grid.shared_bytes,
        .stream = cuda->stream,
        .attributes = &overlap,
        .attribute_count = grid.overlaps && cuda->device->architecture >= OVERLAPPING_ARCHITECTURE,
    };
    /* A count that is too large must stay so, for the driver to refuse. */
    for (size_t axis = 0; axis < 3; axis++)
        config.blocks[axis] = dn_min(dn_max(grid.blocks[axis], 1), UINT32_MAX);
    void *list[] = {(void *)arguments};
    check(cuda, cuda->api->cuLaunchKernelEx(&config, kernel->function, list, NULL),
          "launching the kernel %s", kernel->name);
}

/* The relaxed mode leaves other threads and libraries free to call the driver meanwhile. */
void dn_cuda_begin_capture(dn_cuda_context *cuda)
{
    cuda->is_capturing =
        enter(cuda) &&
        check(cuda,
              cuda->api->cuStreamBeginCapture_v2(cuda->stream, DN_CU_STREAM_CAPTURE_MODE_RELAXED),
              "recording a graph");
}

dn_cuda_graph *dn_cuda_end_capture(dn_cuda_context *cuda)
{
    const dn_cuda_api *api = cuda->api;
    void *graph = NULL, *executable;
    if (!cuda->is_capturing)
        return NULL;
    cuda->is_capturing = false;
    if (!check(cuda, api->cuStreamEndCapture(cuda->stream, &graph), "recording a graph"))
        return NULL;
    bool is_made =
        enter(cuda) &&
        check(cuda, api->cuGraphInstantiateWithFlags(&executable, graph, 0), "preparing a graph");
    api->cuGraphDestroy(graph);
    return is_made ? keep(cuda, GRAPH, executable) : NULL;
}

void dn_cuda_replay(dn_cuda_context *cuda, dn_cuda_graph *graph)
{
    if (enter(cuda))
        check(cuda, cuda->api->cuGraphLaunch(graph, cuda->stream), "launching a graph");
}

dn_cuda_event *dn_cuda_create_event(dn_cuda_context *cuda, bool is_timed)
{
    void *event;
    if (!enter(cuda) ||
        !check(cuda, cuda->api->cuEventCreate(&event, is_timed ? 0 : DN_CU_EVENT_DISABLE_TIMING),
               "creating an event"))
        return NULL;
    return keep(cuda, EVENT, event);
}

void dn_cuda_record(dn_cuda_context *cuda, dn_cuda_event *event)
{
    if (enter(cuda))
        check(cuda, cuda->api->cuEventRecord(event, cuda->stream), "recording an event");
}

dunlin_status dn_cuda_wait(dn_cuda_context *cuda, dn_cuda_event *event, dunlin_error *error)
{
    if (enter(cuda))
        check(cuda,
              event ? cuda->api->cuEventSynchronize(event)
                    : cuda->api->cuStreamSynchronize(cuda->stream),
              "running kernels");
    return dn_cuda_status(cuda, error);
}

bool dn_cuda_has_passed(dn_cuda_context *cuda, dn_cuda_event *event)
{
    if (!enter(cuda))
        return true;
    int result = cuda->api->cuEventQuery(event);
    if (result == DN_CUDA_ERROR_NOT_READY)
        return false;
    check(cuda, result, "running kernels");
    return true;
}

double dn_cuda_seconds(dn_cuda_context *cuda, dn_cuda_event *start, dn_cuda_event *end)
{
    float milliseconds = 0;
    if (enter(cuda))
        check(cuda, cuda->api->cuEventElapsedTime(&milliseconds, start, end), "reading a timer");
    return milliseconds / 1e3;
}
