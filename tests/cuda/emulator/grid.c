#include "emulator/grid.h"

#include "emulator/accesses.h"
#include "emulator/fiber.h"
#include "emulator/memory.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { MOST_ARGUMENT_BYTES = 4096, GUARD_BYTES = 64 << 10 };

emu_running_grid emu_grid = {.number = EMU_FIRST_LAUNCH - 1};

static emu_thread threads[EMU_MOST_THREADS];
static unsigned block[3];
static unsigned lane_order; /* the i-th lane to run is i ^ lane_order */
static void *scheduler;     /* its stack pointer, while a thread runs */
static uint64_t random_state;
static int fault;
static bool has_waited, lets_next_start_early;

static unsigned random_below(size_t count)
{
    return dn_mix(dn_mix(emu.seed) + random_state++) % count;
}

static void shuffle(unsigned *order, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        size_t other = random_below(i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

_Noreturn void emu_fault(int result, const char *format, ...)
{
    char cause[512], place[512] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    Dl_info library;
    if (emu_grid.caller && dladdr(emu_grid.caller, &library))
        snprintf(place, sizeof place, " (addr2line -i -e %s %#tx)", library.dli_fname,
                 (const char *)emu_grid.caller - (const char *)library.dli_fbase - 1);
    fault =
        emu_refuse(result, "%s, block (%u, %u, %u), thread %u: %s%s", emu_grid.launch->kernel->name,
                   block[0], block[1], block[2], emu_grid.thread->index, cause, place);
    emu_fiber_switch(&emu_grid.thread->stack_pointer, scheduler);
    abort();
}

/* Stands for the barrier, which the scheduler completes. */
static void block_barrier(emu_thread *lanes)
{
    (void)lanes;
}

static void warp_barrier(emu_thread *lanes)
{
    emu_order_warp(lanes->index / EMU_LANES);
}

/* The first lane from the `turn`-th on that has not ended. */
static emu_thread *lane_from(emu_thread *lanes, unsigned turn)
{
    for (; turn < EMU_LANES; turn++)
        if (!lanes[turn ^ lane_order].has_ended)
            return &lanes[turn ^ lane_order];
    return NULL;
}

static void check_convergence(const emu_thread *lanes, const emu_thread *first)
{
    bool is_barrier = first->waits_for == block_barrier || first->waits_for == warp_barrier;
    for (const emu_thread *lane = lanes; lane < lanes + EMU_LANES; lane++) {
        if (lane->has_ended ? is_barrier
                            : lane->waits_for == first->waits_for && lane->line == first->line)
            continue;
        emu_grid.caller = NULL;
        emu_fault(DN_CUDA_ERROR_LAUNCH_FAILED,
                  "a warp diverges: thread %u waits at line %d, and thread %u %s line %d",
                  first->index, first->line, lane->index,
                  lane->has_ended ? "ended after" : "waits at", lane->line);
    }
}

/* When all lanes have had their turn, the warp's instruction is done and they start again. */
static void pass_turn(emu_thread *self)
{
    unsigned lane = self->index % EMU_LANES;
    emu_thread *lanes = self - lane, *next = lane_from(lanes, (lane ^ lane_order) + 1);
    if (!next && (next = lane_from(lanes, 0))) {
        check_convergence(lanes, next);
        if (next->waits_for == block_barrier)
            next = NULL;
        else
            next->waits_for(lanes);
    }
    if (next == self)
        return;
    emu_grid.thread = next;
    emu_fiber_switch(&self->stack_pointer, next ? next->stack_pointer : scheduler);
}

void emu_meet(emu_warp_instruction *instruction, int line)
{
    emu_thread *self = emu_grid.thread;
    self->waits_for = instruction;
    self->line = line;
    pass_turn(self);
}

bool emu_sync_block(bool vote, int line)
{
    emu_thread *self = emu_grid.thread;
    self->c[0] = vote;
    emu_meet(block_barrier, line);
    return self->c[0];
}

void emu_sync_warp(int line)
{
    emu_meet(warp_barrier, line);
}

void emu_wait_for_earlier_kernels(void)
{
    emu_grid.thread->is_early = false;
    has_waited = true;
}

void emu_let_next_kernel_start(void)
{
    lets_next_start_early |= emu_grid.thread->is_early;
}

unsigned emu_coordinate_of(int coordinate)
{
    return coordinate == EMU_THREAD    ? emu_grid.thread->index
           : coordinate == EMU_THREADS ? emu_grid.launch->threads
           : coordinate < EMU_BLOCKS   ? block[coordinate - EMU_BLOCK]
                                       : emu_grid.launch->blocks[coordinate - EMU_BLOCKS];
}

/* The arguments lie after the stacks, where kernels may read. */
static char *argument_copy(void)
{
    return emu_grid.stacks + (size_t)EMU_MOST_THREADS * EMU_STACK_BYTES;
}

static void thread_main(void)
{
    emu_grid.launch->kernel->run(argument_copy());
    emu_grid.thread->has_ended = true;
    pass_turn(emu_grid.thread);
}

/* False when no thread is left. */
static bool release_barrier(void)
{
    const emu_thread *first = NULL, *end = threads + emu_grid.launch->threads;
    bool vote = false, is_early = true;
    for (const emu_thread *thread = threads; thread < end; thread++) {
        if (thread->has_ended)
            continue;
        first = first ? first : thread;
        vote |= thread->c[0];
        is_early &= thread->is_early;
        if (thread->line != first->line) {
            fault = emu_refuse(DN_CUDA_ERROR_LAUNCH_FAILED,
                               "%s: a block diverges: thread %u is at the barrier of line %d, and "
                               "thread %u at that of line %d",
                               emu_grid.launch->kernel->name, first->index, first->line,
                               thread->index, thread->line);
            return false;
        }
    }
    for (emu_thread *thread = threads; first && thread < end; thread++) {
        thread->c[0] = vote;
        thread->is_early = is_early;
    }
    return first;
}

static void run_block(void)
{
    const emu_launch *launch = emu_grid.launch;
    for (unsigned i = 0; i < launch->threads; i++) {
        /* Staggered, so that the stacks' tops do not share a set of the cache. */
        char *top = emu_grid.stacks + (size_t)(i + 1) * EMU_STACK_BYTES - i % EMU_LANES * 1088;
        threads[i] = (emu_thread){.stack_pointer = emu_fiber_create(top, thread_main),
                                  .index = i,
                                  .is_early = launch->overlaps};
    }
    emu_start_block();
    unsigned warps = launch->threads / EMU_LANES, order[EMU_MOST_THREADS / EMU_LANES];
    do {
        emu_order_block();
        shuffle(order, warps);
        lane_order = random_below(EMU_LANES);
        for (unsigned i = 0; i < warps && !fault; i++)
            if ((emu_grid.thread = lane_from(threads + order[i] * EMU_LANES, 0)))
                emu_fiber_switch(&scheduler, emu_grid.thread->stack_pointer);
    } while (!fault && release_barrier());
}

static void prepare_stacks(unsigned count)
{
    static unsigned guarded;
    if (!emu_grid.stacks)
        emu_grid.stacks = emu_reserve((size_t)(EMU_MOST_THREADS + 1) * EMU_STACK_BYTES);
    for (; guarded < count; guarded++)
        mprotect(emu_grid.stacks + (size_t)guarded * EMU_STACK_BYTES, GUARD_BYTES, PROT_NONE);
}

static bool is_named(const emu_kernel *kernel, const char *part)
{
    return part[0] && strstr(kernel->name, part);
}

int emu_run_grid(const emu_launch *launch, const void *arguments, uint32_t *oldest_running)
{
    emu_grid.launch = launch;
    emu_grid.number++;
    if (emu_grid.number - EMU_FIRST_LAUNCH + 1 == emu.fail_launch ||
        is_named(launch->kernel, emu.faulty_kernel))
        return DN_CUDA_ERROR_ILLEGAL_ADDRESS;
    emu_grid.is_made_wrong = is_named(launch->kernel, emu.wrong_kernel);
    emu_grid.oldest_running =
        launch->overlaps && *oldest_running ? *oldest_running : emu_grid.number;
    fault = DN_CUDA_SUCCESS;
    has_waited = lets_next_start_early = false;
    prepare_stacks(launch->threads);
    memcpy(argument_copy(), arguments, launch->kernel->argument_bytes);

    size_t count = (size_t)launch->blocks[0] * launch->blocks[1] * launch->blocks[2];
    unsigned *order = emu_allocate(count * sizeof *order);
    shuffle(order, count);
    for (size_t i = 0; i < count && !fault; i++) {
        block[0] = order[i] % launch->blocks[0];
        block[1] = order[i] / launch->blocks[0] % launch->blocks[1];
        block[2] = order[i] / launch->blocks[0] / launch->blocks[1];
        run_block();
    }
    free(order);

    /* The next kernel's wait covers only this one, so it would not cover the one before. */
    if (!fault && launch->overlaps && !has_waited)
        return emu_refuse(DN_CUDA_ERROR_LAUNCH_FAILED,
                          "%s overlaps earlier kernels, and no thread waits for them",
                          launch->kernel->name);
    *oldest_running = lets_next_start_early ? emu_grid.oldest_running : emu_grid.number;
    return fault;
}

static const char *broken_limit(const dn_cuda_launch_config *config, const emu_kernel *kernel)
{
    const unsigned *blocks = config->blocks, threads_x = config->threads[0];
    if (!blocks[0] || blocks[0] > INT32_MAX || !blocks[1] || blocks[1] > UINT16_MAX || !blocks[2] ||
        blocks[2] > UINT16_MAX)
        return "its grid is empty or too large";
    if (!threads_x || threads_x % EMU_LANES || config->threads[1] != 1 || config->threads[2] != 1)
        return "its block is not a row of whole warps";
    if (threads_x > dn_min(kernel->most_threads, EMU_MOST_THREADS))
        return "its block has too many threads";
    if (config->shared_bytes > kernel->most_shared_bytes)
        return "it has too much shared memory";
    if (kernel->argument_bytes > MOST_ARGUMENT_BYTES)
        return "its arguments are too large";
    if (config->attribute_count &&
        (config->attribute_count > 1 || emu.architecture < 90 ||
         config->attributes->id != DN_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION))
        return "it has an attribute that this GPU lacks";
    return NULL;
}

bool emu_accept_launch(const dn_cuda_launch_config *config, const emu_kernel *kernel,
                       emu_launch *launch)
{
    const unsigned *blocks = config->blocks;
    const char *limit = broken_limit(config, kernel);
    if (limit)
        return emu_refuse(false, "%s, of (%u, %u, %u) blocks, %u threads and %u bytes: %s",
                          kernel->name, blocks[0], blocks[1], blocks[2], config->threads[0],
                          config->shared_bytes, limit);
    *launch = (emu_launch){kernel,
                           {blocks[0], blocks[1], blocks[2]},
                           config->threads[0],
                           config->shared_bytes,
                           config->attribute_count && config->attributes->value};
    return true;
}
