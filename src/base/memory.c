#include "base/memory.h"

#include "base/numbers.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
enum { GUARD_BYTES = 64 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { GUARD_BYTES = 0 };
#endif

enum { HUGE_PAGE = 2 << 20, CACHE_LINE = 64 };

static int page_advice(void)
{
    const char *huge = getenv("DUNLIN_HUGE_PAGES");
    return huge && strcmp(huge, "0") == 0 ? MADV_NOHUGEPAGE : MADV_HUGEPAGE;
}

void *dn_map(size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return NULL;
    size_t length = dn_round_up(bytes + 1, HUGE_PAGE);
    char *mapped = mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED)
        return NULL;
    size_t lead = dn_round_up((uintptr_t)mapped, HUGE_PAGE) - (uintptr_t)mapped;
    if (lead)
        munmap(mapped, lead);
    munmap(mapped + lead + length, HUGE_PAGE - lead);
    madvise(mapped + lead, length, page_advice());
    return mapped + lead;
}

void dn_unmap(void *region, size_t bytes)
{
    if (region)
        munmap(region, dn_round_up(bytes + 1, HUGE_PAGE));
}

static void discard_pages(void *start, size_t bytes, size_t page)
{
    size_t lead = dn_round_up((uintptr_t)start, page) - (uintptr_t)start;
    if (bytes >= lead + page)
        madvise((char *)start + lead, (bytes - lead) / page * page, MADV_DONTNEED);
}

void dn_discard(void *start, size_t bytes)
{
    discard_pages(start, bytes, (size_t)sysconf(_SC_PAGESIZE));
}

void dn_discard_huge_pages(void *start, size_t bytes)
{
    discard_pages(start, bytes, HUGE_PAGE);
}

/* With both, Linux reads 2 MB for a fault and no more. In pages of 4 KB its own work would limit a
 * fast disk to a tenth of its speed. */
void dn_advise_file(const void *region, size_t bytes, bool is_scattered)
{
    int advice = page_advice();
    if (madvise((void *)region, bytes, advice) == 0 && advice == MADV_HUGEPAGE && is_scattered)
        madvise((void *)region, bytes, MADV_RANDOM);
}

void dn_bring_in(const void *start, size_t bytes)
{
    size_t lead = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    if (bytes)
        madvise((char *)start - lead, bytes + lead, MADV_POPULATE_READ);
}

void dn_share_one_heap(void)
{
    mallopt(M_ARENA_MAX, 1);
}

void dn_keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

void *dn_arena_take(dn_arena *arena, size_t count, size_t item_bytes)
{
    size_t bytes = dn_size_product(count, item_bytes);
    size_t taken = dn_size_sum(bytes, CACHE_LINE - 1 + GUARD_BYTES) / CACHE_LINE * CACHE_LINE;
    char *start = arena->region ? arena->region + arena->used : NULL;
    if (start)
        ASAN_POISON_MEMORY_REGION(start + bytes, taken - bytes);
    arena->used = dn_size_sum(arena->used, taken);
    return start;
}

dunlin_status dn_arena_commit(dn_arena *arena, const char *purpose, dunlin_error *error)
{
    arena->bytes = arena->used;
    arena->used = 0;
    arena->region = dn_map(arena->bytes);
    if (!arena->region)
        return dn_fail(error, DUNLIN_ERROR_MEMORY, "cannot reserve %.2f GB of memory for %s",
                       (double)arena->bytes / 1e9, purpose);
    return DUNLIN_OK;
}

void dn_arena_free(dn_arena *arena)
{
    if (arena->region)
        ASAN_UNPOISON_MEMORY_REGION(arena->region, arena->bytes);
    dn_unmap(arena->region, arena->bytes);
    *arena = (dn_arena){0};
}
