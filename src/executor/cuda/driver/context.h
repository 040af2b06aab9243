/* One stream of work on a device, with the memory, events and graphs that it uses.
 *
 * The first failure sticks: later calls do nothing and give NULL, and dn_cuda_status and the waits
 * report it. Any thread may call, one at a time. */
#ifndef DUNLIN_EXECUTOR_CUDA_DRIVER_CONTEXT_H
#define DUNLIN_EXECUTOR_CUDA_DRIVER_CONTEXT_H

#include "executor/cuda/driver/device.h"

typedef struct dn_cuda_context dn_cuda_context;
typedef struct dn_cuda_kernel dn_cuda_kernel;
typedef struct dn_cuda_event dn_cuda_event;
typedef struct dn_cuda_graph dn_cuda_graph;

dunlin_status dn_cuda_open(const dn_cuda_device *device, dn_cuda_context **cuda,
                           dunlin_error *error);
/* Waits, and frees all that was made with it. Takes NULL. */
void dn_cuda_close(dn_cuda_context *cuda);
const dn_cuda_device *dn_cuda_device_of(const dn_cuda_context *cuda);
dunlin_status dn_cuda_status(const dn_cuda_context *cuda, dunlin_error *error);

/* Both are aligned to 256 bytes and hold anything. Kernels can also read and write pinned memory,
 * through the same pointer. `purpose` is for a message, such as "the KV cache". */
void *dn_cuda_allocate(dn_cuda_context *cuda, size_t bytes, const char *purpose);
void *dn_cuda_allocate_pinned(dn_cuda_context *cuda, size_t bytes, const char *purpose);
/* What an allocation may take of the device's memory. */
size_t dn_cuda_allocated_bytes(size_t bytes);
/* Waits, and frees memory of either kind, or an event or a graph. Takes NULL. */
void dn_cuda_free(dn_cuda_context *cuda, void *made);

/* An allocation that another process of the host may read, and such memory of another. Many
 * machines allow neither, so these fail without a message, and leave the context sound. */
bool dn_cuda_export(dn_cuda_context *cuda, void *device, dn_cuda_memory_handle *handle);
void *dn_cuda_import(dn_cuda_context *cuda, dn_cuda_memory_handle handle);

/* These are queued, so pinned memory is in use until a wait covers them. Other host memory is done
 * with on return, at the price of a wait, and cannot be captured. */
void dn_cuda_upload(dn_cuda_context *cuda, void *device, const void *host, size_t bytes);
void dn_cuda_download(dn_cuda_context *cuda, void *host, const void *device, size_t bytes);
void dn_cuda_copy(dn_cuda_context *cuda, void *to, const void *from, size_t bytes);
void dn_cuda_fill(dn_cuda_context *cuda, void *device, uint8_t byte, size_t bytes);

/* Finds a DN_KERNEL of any .cu file by its name, and loads it the first time, which may wait. */
const dn_cuda_kernel *dn_cuda_find_kernel(dn_cuda_context *cuda, const char *name);

typedef struct {
    size_t blocks[3]; /* an empty first axis launches nothing; 0 in the others means 1 */
    size_t threads, shared_bytes;
    bool overlaps; /* it calls dn_wait_for_earlier_kernels, so it may start before they end */
} dn_cuda_grid;

/* The arguments are copied at once. */
void dn_cuda_launch(dn_cuda_context *cuda, const dn_cuda_kernel *kernel, dn_cuda_grid grid,
                    const void *arguments, size_t argument_bytes);

/* Between these two, launches, copies and fills are recorded and not run. Nothing else may be
 * called but dn_cuda_find_kernel and dn_cuda_status. */
void dn_cuda_begin_capture(dn_cuda_context *cuda);
dn_cuda_graph *dn_cuda_end_capture(dn_cuda_context *cuda);
void dn_cuda_replay(dn_cuda_context *cuda, dn_cuda_graph *graph);

dn_cuda_event *dn_cuda_create_event(dn_cuda_context *cuda, bool is_timed);
void dn_cuda_record(dn_cuda_context *cuda, dn_cuda_event *event);
/* Waits for what was queued before the event's last record, or for everything if it is NULL. */
dunlin_status dn_cuda_wait(dn_cuda_context *cuda, dn_cuda_event *event, dunlin_error *error);
/* Whether a wait for it would return at once, as after a failure. */
bool dn_cuda_has_passed(dn_cuda_context *cuda, dn_cuda_event *event);
/* Between two timed events that have been waited for. */
double dn_cuda_seconds(dn_cuda_context *cuda, dn_cuda_event *start, dn_cuda_event *end);

#endif
