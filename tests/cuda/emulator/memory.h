/* Device memory is one range of addresses, which the host cannot touch except while work runs.
 * Allocations lie apart in it, and read as 0xff, which is NaN, until they are written. */
#ifndef DUNLIN_TESTS_CUDA_EMULATOR_MEMORY_H
#define DUNLIN_TESTS_CUDA_EMULATOR_MEMORY_H

#include "emulator/driver.h"

#define EMU_DEVICE_BYTES ((size_t)64 << 30)
enum { EMU_PAGE = 1 << 16, EMU_SECTOR = 32, EMU_POISON = 0xff };
/* Who last wrote a sector. Launches count up from EMU_FIRST_LAUNCH. */
enum { EMU_UNTOUCHED, EMU_NO_KERNEL, EMU_FIRST_LAUNCH };

typedef struct {
    char *base;
    uint32_t *page_bytes; /* how much of each page is allocated */
    uint32_t *sector_writer;
} emu_device_memory;

extern emu_device_memory emu_memory;

static inline bool emu_in_device_range(const void *address)
{
    return (uintptr_t)address - (uintptr_t)emu_memory.base < EMU_DEVICE_BYTES;
}

/* Poison is laid only now, so that memory that is never used costs nothing. */
static inline uint32_t *emu_touch_sector(size_t offset)
{
    uint32_t *writer = &emu_memory.sector_writer[offset / EMU_SECTOR];
    if (*writer == EMU_UNTOUCHED) {
        __builtin_memset(emu_memory.base + offset / EMU_SECTOR * EMU_SECTOR, EMU_POISON,
                         EMU_SECTOR);
        *writer = EMU_NO_KERNEL;
    }
    return writer;
}

/* Addresses that take memory only as they are touched. */
void *emu_reserve(size_t bytes);
bool emu_is_allocated(const void *address, size_t bytes);
bool emu_is_pinned(const void *address, size_t bytes);
/* Before a copy or a fill. It passes over the host's memory. */
void emu_touch(const void *address, size_t bytes);
void emu_expose_device_memory(bool is_exposed);
/* Where an address is from the nearest allocation, for a message. */
const char *emu_describe_address(const void *address);

#endif
