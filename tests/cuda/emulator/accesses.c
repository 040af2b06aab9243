#include "emulator/accesses.h"

#include "emulator/grid.h"
#include "emulator/memory.h"

#define INLINE static inline __attribute__((always_inline))

enum { SHARED_BYTES = 256 << 10, MOST_COPIES = 256 };

/* Each byte of shared memory has a stamp for its last write and its last read: the count of
 * barriers by then, a flag, and the thread. The flag marks an atomic write or a warp's read. */
typedef int32_t stamp;
enum { FLAG = EMU_MOST_THREADS, TICK = 2 * FLAG, IN_FLIGHT = INT32_MAX };

typedef enum { READ, WARP_READ, WRITE, ATOMIC } access_kind;

typedef struct {
    emu_words data;
    uint32_t offset, bytes;
    size_t commit;
} copy;

typedef struct {
    size_t issued, done, commits;
} copy_queue;

static _Alignas(128) char shared[SHARED_BYTES];
static stamp written[SHARED_BYTES], last_read[SHARED_BYTES];
static stamp now, block_ordered, warp_ordered[EMU_MOST_THREADS / EMU_LANES];
static copy_queue queues[EMU_MOST_THREADS];
static copy copies[MOST_COPIES][EMU_MOST_THREADS + 2]; /* padded against cache conflicts */
static size_t copies_in_flight;

/* The linker's bounds of this library, which has the kernels' constant tables. */
extern const char __ehdr_start[], _edata[]; // NOLINT(bugprone-reserved-identifier)

void *emu_shared_memory(void)
{
    return shared;
}

void emu_start_block(void)
{
    memset(shared, EMU_POISON, emu_grid.launch->shared_bytes);
    memset(queues, 0, emu_grid.launch->threads * sizeof *queues);
    for (size_t i = 0; copies_in_flight && i < SHARED_BYTES; i++)
        if (written[i] == IN_FLIGHT) {
            written[i] = 0;
            copies_in_flight--;
        }
    copies_in_flight = 0;
}

void emu_order_block(void)
{
    if (now > INT32_MAX / 2) {
        for (size_t i = 0; i < SHARED_BYTES; i++) {
            written[i] = written[i] == IN_FLIGHT ? IN_FLIGHT : 0;
            last_read[i] = 0;
        }
        memset(warp_ordered, 0, sizeof warp_ordered);
        now = 0;
    }
    block_ordered = now += TICK;
}

void emu_order_warp(unsigned warp)
{
    warp_ordered[warp] = now += TICK;
}

static const char *verb(access_kind kind)
{
    return kind < WRITE ? "reads" : "writes";
}

static void check_stamp(stamp other, bool is_write, access_kind kind, size_t offset)
{
    unsigned self = emu_grid.thread->index, thread = other % FLAG;
    bool is_flagged = other & FLAG, in_warp = thread / EMU_LANES == self / EMU_LANES;
    if (other == IN_FLIGHT)
        emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED,
                  "a race: it %s shared byte %zu, where a copy has not been waited for", verb(kind),
                  offset);
    if (other < block_ordered || (in_warp && other < warp_ordered[self / EMU_LANES]))
        return;
    if (!is_flagged ? thread == self : is_write ? kind == ATOMIC : in_warp)
        return;
    emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED,
              "a race: it %s shared byte %zu, which thread %u %s with no barrier between",
              verb(kind), offset, thread, is_write ? "wrote" : "read");
}

static __attribute__((noinline)) void check_stamps(size_t offset, size_t bytes, access_kind kind)
{
    for (size_t i = offset; i < offset + bytes; i++) {
        if (i == offset || written[i] != written[i - 1])
            check_stamp(written[i], true, kind, i);
        if (kind >= WRITE && (i == offset || last_read[i] != last_read[i - 1]))
            check_stamp(last_read[i], false, kind, i);
    }
}

INLINE void set_stamps(stamp *stamps, size_t bytes, stamp value)
{
    for (size_t i = 0; i < bytes; i++)
        stamps[i] = value;
}

INLINE void check_shared(size_t offset, size_t bytes, access_kind kind)
{
    if (offset > SHARED_BYTES || offset + bytes > emu_grid.launch->shared_bytes)
        emu_fault(DN_CUDA_ERROR_ILLEGAL_ADDRESS, "it %s %zu bytes at byte %td of %u shared ones",
                  verb(kind), bytes, (ptrdiff_t)offset, emu_grid.launch->shared_bytes);
    stamp recent = 0, ordered = block_ordered - 1;
    for (size_t i = 0; i < bytes; i++)
        recent |=
            (ordered - written[offset + i]) | (kind >= WRITE ? ordered - last_read[offset + i] : 0);
    if (recent < 0)
        check_stamps(offset, bytes, kind);
    stamp own = now + (stamp)emu_grid.thread->index + (kind % 2 ? FLAG : 0);
    set_stamps((kind >= WRITE ? written : last_read) + offset, bytes, own);
}

static _Noreturn void fault_early(const void *address, access_kind kind)
{
    emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED, "a race: it %s %s before it waits for earlier kernels",
              verb(kind), emu_describe_address(address));
}

static _Noreturn void fault_outside(const void *address, size_t bytes, access_kind kind)
{
    emu_fault(DN_CUDA_ERROR_ILLEGAL_ADDRESS, "it %s %zu bytes at %s", verb(kind), bytes,
              emu_describe_address(address));
}

/* Within one sector. */
INLINE void check_device(const void *address, size_t bytes, access_kind kind)
{
    size_t offset = (const char *)address - emu_memory.base;
    if (offset % EMU_PAGE + bytes > emu_memory.page_bytes[offset / EMU_PAGE])
        fault_outside(address, bytes, kind);
    uint32_t *writer = emu_touch_sector(offset);
    if (emu_grid.thread->is_early && (kind >= WRITE || *writer >= emu_grid.oldest_running))
        fault_early(address, kind);
    if (kind >= WRITE)
        *writer = emu_grid.number;
}

static __attribute__((noinline)) void check_host(const void *address, size_t bytes,
                                                 access_kind kind)
{
    if (kind < WRITE && (const char *)address >= __ehdr_start && (const char *)address < _edata)
        return;
    if (!emu_is_pinned(address, bytes))
        fault_outside(address, bytes, kind);
    if (emu_grid.thread->is_early && kind >= WRITE)
        fault_early(address, kind);
}

INLINE bool is_local(const void *address)
{
    return (uintptr_t)address - (uintptr_t)emu_grid.stacks <
           (size_t)(EMU_MOST_THREADS + 1) * EMU_STACK_BYTES;
}

INLINE size_t shared_offset(const void *address)
{
    return (uintptr_t)address - (uintptr_t)shared;
}

void emu_check_alignment(const void *address, size_t bytes)
{
    if ((uintptr_t)address % bytes)
        emu_fault(EMU_MISALIGNED_ADDRESS, "an access of %zu bytes is misaligned by %zu", bytes,
                  (size_t)((uintptr_t)address % bytes));
}

INLINE void check(const void *address, size_t bytes, access_kind kind, const void *caller)
{
    emu_grid.caller = caller;
    emu_check_alignment(address, bytes);
    if (shared_offset(address) < SHARED_BYTES)
        check_shared(shared_offset(address), bytes, kind);
    else if (emu_in_device_range(address))
        check_device(address, bytes, kind);
    else
        check_host(address, bytes, kind);
}

static void check_range(const char *address, size_t bytes, access_kind kind, const void *caller)
{
    if (is_local(address))
        return;
    size_t unit = ((uintptr_t)address | bytes) % 4 ? 1 : 4;
    for (size_t i = 0; i < bytes; i += unit)
        check(address + i, unit, kind, caller);
}

emu_words emu_load_16(const void *from)
{
    if (!is_local(from))
        check(from, 16, READ, __builtin_return_address(0));
    emu_check_alignment(from, 16);
    return *(const emu_words *)from;
}

void emu_store_16(void *to, emu_words value)
{
    if (!is_local(to))
        check(to, 16, WRITE, __builtin_return_address(0));
    emu_check_alignment(to, 16);
    *(emu_words *)to = value;
}

void emu_check_atomic(void *address, size_t bytes)
{
    check(address, bytes, ATOMIC, __builtin_return_address(0));
}

void emu_check_matrix_row(const void *row)
{
    emu_check_alignment(row, 16);
    check_shared(shared_offset(row), 16, WARP_READ);
}

INLINE void check_global_read(const void *from, size_t bytes, const void *caller)
{
    emu_grid.caller = caller;
    if (is_local(from) || shared_offset(from) < SHARED_BYTES)
        emu_fault(DN_CUDA_ERROR_ILLEGAL_ADDRESS, "a global load is given other memory");
    check(from, bytes, READ, caller);
}

/* Such a load may be moved above the wait, and its cache is not kept coherent. */
emu_words emu_load_weights(const void *from)
{
    check_global_read(from, 16, __builtin_return_address(0));
    if (emu_in_device_range(from) &&
        *emu_touch_sector((const char *)from - emu_memory.base) >= emu_grid.oldest_running)
        emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED,
                  "a race: it loads %s as weights, which a running kernel wrote",
                  emu_describe_address(from));
    return *(const emu_words *)from;
}

/* The bytes arrive only with the wait, and any access to them before that is a race. */
INLINE void start_copy(void *to, const void *from, size_t bytes, size_t read)
{
    unsigned thread = emu_grid.thread->index;
    copy_queue *queue = &queues[thread];
    size_t offset = shared_offset(to);
    if (queue->issued - queue->done == MOST_COPIES)
        emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED, "more copies are in flight than the emulator holds");
    if (queue->issued == queue->done)
        queue->issued = queue->done = 0;
    copy *queued = &copies[queue->issued++ % MOST_COPIES][thread];
    *queued = (copy){.offset = offset, .bytes = bytes, .commit = queue->commits};
    emu_check_alignment(to, bytes);
    emu_check_alignment(from, bytes);
    if (read > bytes)
        emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED, "a copy of %zu bytes reads %zu", bytes, read);
    if (read == 16) {
        check_global_read(from, read, emu_grid.caller);
        queued->data = *(const emu_words *)from;
    } else if (read) {
        check_global_read((const char *)from + read - 1, 1, emu_grid.caller);
        memcpy(&queued->data, from, read);
    }
    check_shared(offset, bytes, WRITE);
    set_stamps(written + offset, bytes, IN_FLIGHT);
    copies_in_flight += bytes;
}

/* Nearly all copies have 16 bytes, and a constant size makes their checks several times faster. */
void emu_copy_async(void *to, const void *from, size_t bytes, size_t read)
{
    emu_grid.caller = __builtin_return_address(0);
    if (bytes == 16)
        start_copy(to, from, 16, read);
    else
        start_copy(to, from, bytes, read);
}

INLINE void finish_copy(const copy *queued, size_t bytes)
{
    memcpy(shared + queued->offset, &queued->data, bytes);
    set_stamps(written + queued->offset, bytes, now + (stamp)emu_grid.thread->index);
    copies_in_flight -= bytes;
}

void emu_commit_copies(void)
{
    queues[emu_grid.thread->index].commits++;
}

void emu_wait_for_copies(size_t pending)
{
    unsigned thread = emu_grid.thread->index;
    copy_queue *queue = &queues[thread];
    for (; queue->done < queue->issued; queue->done++) {
        const copy *oldest = &copies[queue->done % MOST_COPIES][thread];
        if (oldest->commit + pending >= queue->commits)
            return;
        if (oldest->bytes == 16)
            finish_copy(oldest, 16);
        else
            finish_copy(oldest, oldest->bytes);
    }
}

/* What the compiler's instrumentation calls. */
// NOLINTBEGIN(bugprone-reserved-identifier)
#define HOOK(name, ...)                                                                            \
    void name(__VA_ARGS__);                                                                        \
    void name(__VA_ARGS__)
/* Most accesses are to a thread's own stack, so that test comes before any other work. */
#define ACCESS_HOOK(name, bytes, kind)                                                             \
    static __attribute__((noinline)) void check##name(const void *address, const void *caller)     \
    {                                                                                              \
        check(address, bytes, kind, caller);                                                       \
    }                                                                                              \
    HOOK(name, const void *address)                                                                \
    {                                                                                              \
        if (!is_local(address))                                                                    \
            check##name(address, __builtin_return_address(0));                                     \
    }
#define ACCESS_HOOKS(bytes)                                                                        \
    ACCESS_HOOK(__tsan_read##bytes, bytes, READ) ACCESS_HOOK(__tsan_write##bytes, bytes, WRITE)
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)

HOOK(__tsan_read_range, const void *address, size_t bytes)
{
    check_range(address, bytes, READ, __builtin_return_address(0));
}

HOOK(__tsan_write_range, const void *address, size_t bytes)
{
    check_range(address, bytes, WRITE, __builtin_return_address(0));
}

HOOK(__tsan_init, void)
{
}

typedef struct {
    const char *file;
    unsigned line;
} source_place;

#define UNDEFINED_HOOK(name, what)                                                                 \
    HOOK(name, const source_place *place)                                                          \
    {                                                                                              \
        emu_grid.caller = NULL;                                                                    \
        emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED, what " at %s:%u", place->file, place->line);        \
    }
UNDEFINED_HOOK(__ubsan_handle_out_of_bounds_abort, "an index is outside its array")
UNDEFINED_HOOK(__ubsan_handle_shift_out_of_bounds_abort, "a shift is too long")
UNDEFINED_HOOK(__ubsan_handle_divrem_overflow_abort, "a division by zero")
// NOLINTEND(bugprone-reserved-identifier)
