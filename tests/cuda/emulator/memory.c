#include "emulator/memory.h"

#include "emulator/streams.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct allocation {
    struct allocation *next;
    char *start;
    size_t bytes;
    emu_context *context;
    int file; /* behind memory that processes share; else 0 */
} allocation;

emu_device_memory emu_memory;
static allocation *on_device, *pinned;
static size_t device_end; /* freed addresses are not used again until all are free */

static void *map(void *place, size_t bytes, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
    void *region = mmap(place, bytes, protection, flags, -1, 0);
    if (region == MAP_FAILED)
        _exit(emu_refuse(2, "cannot reserve %zu MB of addresses", bytes >> 20));
    return region;
}

void *emu_reserve(size_t bytes)
{
    return map(NULL, bytes, PROT_READ | PROT_WRITE);
}

static void reserve_device_range(void)
{
    emu_memory = (emu_device_memory){
        .base = map(NULL, EMU_DEVICE_BYTES, PROT_NONE),
        .page_bytes = emu_reserve(EMU_DEVICE_BYTES / EMU_PAGE * sizeof(uint32_t)),
        .sector_writer = emu_reserve(EMU_DEVICE_BYTES / EMU_SECTOR * sizeof(uint32_t)),
    };
}

static bool holds(const allocation *list, const void *address, size_t bytes)
{
    for (; list; list = list->next)
        if (bytes <= list->bytes &&
            (uintptr_t)address - (uintptr_t)list->start <= list->bytes - bytes)
            return list->context == emu_current;
    return false;
}

bool emu_is_allocated(const void *address, size_t bytes)
{
    return holds(on_device, address, bytes);
}

bool emu_is_pinned(const void *address, size_t bytes)
{
    return holds(pinned, address, bytes);
}

void emu_touch(const void *address, size_t bytes)
{
    if (!emu_in_device_range(address))
        return;
    size_t first = (const char *)address - emu_memory.base;
    for (size_t at = first / EMU_SECTOR * EMU_SECTOR; at < first + bytes; at += EMU_SECTOR)
        emu_touch_sector(at);
}

void emu_expose_device_memory(bool is_exposed)
{
    if (device_end)
        mprotect(emu_memory.base, device_end, is_exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

const char *emu_describe_address(const void *address)
{
    static char text[128];
    for (const allocation *a = emu_in_device_range(address) ? on_device : pinned; a; a = a->next) {
        intptr_t offset = (intptr_t)address - (intptr_t)a->start;
        if (offset > -EMU_PAGE / 2 && offset < (intptr_t)a->bytes + EMU_PAGE / 2) {
            snprintf(text, sizeof text, "byte %td of an allocation of %zu", offset, a->bytes);
            return text;
        }
    }
    snprintf(text, sizeof text, "%p, which is near no allocation", address);
    return text;
}

static void add(allocation **list, char *start, size_t bytes)
{
    allocation *added = emu_allocate(sizeof *added);
    *added = (allocation){*list, start, bytes, emu_current};
    *list = added;
}

/* Gives its size, or 0 if there is none. */
static size_t remove_allocation(allocation **link, const char *start)
{
    while (*link && (*link)->start != start)
        link = &(*link)->next;
    allocation *gone = *link;
    if (!gone)
        return 0;
    size_t bytes = gone->bytes;
    if (gone->file) {
        map(gone->start, dn_round_up(bytes, EMU_PAGE), PROT_NONE);
        close(gone->file);
    }
    *link = gone->next;
    free(gone);
    return bytes;
}

static size_t free_bytes_now(void)
{
    return ((emu.memory_mb - emu.taken_mb) << 20) - emu_current->used_bytes;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *bytes)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    *bytes = emu.memory_mb << 20;
    *free_bytes = free_bytes_now();
    return DN_CUDA_SUCCESS;
}

static int allocate(dn_cuda_address *address, size_t bytes)
{
    if (emu_forbid_in_capture("cuMemAlloc"))
        return EMU_CAPTURE_UNSUPPORTED;
    if (!bytes)
        return EMU_INVALID_VALUE;
    if (!emu_memory.base)
        reserve_device_range();
    size_t first = device_end + EMU_PAGE;
    if (bytes > free_bytes_now() || first + bytes + EMU_PAGE > EMU_DEVICE_BYTES)
        return DN_CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t at = 0; at < bytes; at += EMU_PAGE)
        emu_memory.page_bytes[(first + at) / EMU_PAGE] = dn_min(bytes - at, EMU_PAGE);
    device_end = first + dn_round_up(bytes, EMU_PAGE);
    emu_current->used_bytes += bytes;
    add(&on_device, emu_memory.base + first, bytes);
    *address = (uintptr_t)(emu_memory.base + first);
    return DN_CUDA_SUCCESS;
}

int cuMemAlloc_v2(dn_cuda_address *address, size_t bytes)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    return allocate(address, bytes);
}

static int deallocate(dn_cuda_address address)
{
    if (emu_forbid_in_capture("cuMemFree"))
        return EMU_CAPTURE_UNSUPPORTED;
    emu_finish_streams();
    size_t first = address - (uintptr_t)emu_memory.base;
    size_t bytes = remove_allocation(&on_device, emu_memory.base + first);
    if (!bytes)
        return emu_refuse(EMU_INVALID_VALUE, "cuMemFree of what is not an allocation");
    emu_current->used_bytes -= bytes;
    bytes = dn_round_up(bytes, EMU_PAGE);
    memset(emu_memory.page_bytes + first / EMU_PAGE, 0, bytes / EMU_PAGE * sizeof(uint32_t));
    madvise(emu_memory.base + first, bytes, MADV_DONTNEED);
    if (!on_device) {
        map(emu_memory.sector_writer, device_end / EMU_SECTOR * sizeof(uint32_t),
            PROT_READ | PROT_WRITE);
        device_end = 0;
    }
    return DN_CUDA_SUCCESS;
}

int cuMemFree_v2(dn_cuda_address address)
{
    EMU_CALL(EMU_FREES);
    return deallocate(address);
}

/* Shared memory is a file of the exporting process, which the handle names. */
typedef struct {
    size_t bytes;
    char path[sizeof(dn_cuda_memory_handle) - sizeof(size_t)];
} export;

/* Poison is laid first, since another process cannot know what was touched. */
static void put_in_file(allocation *shared, int file, bool fills_file, bool maps_file)
{
    emu_finish_streams();
    emu_expose_device_memory(true);
    emu_touch(shared->start, shared->bytes);
    if (file <= 0 ||
        (fills_file && write(file, shared->start, shared->bytes) != (ssize_t)shared->bytes) ||
        (maps_file && mmap(shared->start, shared->bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, file,
                           0) == MAP_FAILED))
        _exit(emu_refuse(2, "cannot share %zu bytes between processes", shared->bytes));
    emu_expose_device_memory(false);
    shared->file = file;
}

int cuIpcGetMemHandle(dn_cuda_memory_handle *handle, dn_cuda_address address)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    allocation *shared = on_device;
    while (shared && (uintptr_t)shared->start != address)
        shared = shared->next;
    if (!shared)
        return emu_refuse(EMU_INVALID_VALUE, "cuIpcGetMemHandle of what is not an allocation");
    if (!shared->file)
        put_in_file(shared, memfd_create("device memory", MFD_CLOEXEC), true, true);
    export named = {shared->bytes};
    snprintf(named.path, sizeof named.path, "/proc/%d/fd/%d", getpid(), shared->file);
    memcpy(handle, &named, sizeof *handle);
    return DN_CUDA_SUCCESS;
}

/* A deaf device maps its peers' memory, but reads only poison there. */
int cuIpcOpenMemHandle_v2(dn_cuda_address *address, dn_cuda_memory_handle handle, unsigned flags)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    export named;
    memcpy(&named, &handle, sizeof named);
    if (flags != DN_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return EMU_INVALID_VALUE;
    if (emu_current->number == emu.isolated_device)
        return EMU_PEER_ACCESS_UNSUPPORTED;
    int result = allocate(address, named.bytes);
    if (result == DN_CUDA_SUCCESS)
        put_in_file(on_device, open(named.path, O_RDWR | O_CLOEXEC), false,
                    emu_current->number != emu.deaf_device);
    return result;
}

int cuIpcCloseMemHandle(dn_cuda_address address)
{
    EMU_CALL(EMU_FREES);
    return deallocate(address);
}

/* From the heap, so that ASan sees the host's own accesses. */
int cuMemHostAlloc(void **host, size_t bytes, unsigned flags)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    if (emu_forbid_in_capture("cuMemHostAlloc"))
        return EMU_CAPTURE_UNSUPPORTED;
    if (!bytes || flags != DN_CU_MEMHOSTALLOC_DEVICEMAP)
        return EMU_INVALID_VALUE;
    if (posix_memalign(host, 256, bytes))
        return DN_CUDA_ERROR_OUT_OF_MEMORY;
    memset(*host, EMU_POISON, dn_min(bytes, 1 << 20));
    add(&pinned, *host, bytes);
    return DN_CUDA_SUCCESS;
}

int cuMemFreeHost(void *host)
{
    EMU_CALL(EMU_FREES);
    if (emu_forbid_in_capture("cuMemFreeHost"))
        return EMU_CAPTURE_UNSUPPORTED;
    emu_finish_streams();
    if (!remove_allocation(&pinned, host))
        return emu_refuse(EMU_INVALID_VALUE, "cuMemFreeHost of what is not pinned");
    free(host);
    return DN_CUDA_SUCCESS;
}
