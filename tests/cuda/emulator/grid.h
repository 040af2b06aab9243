/* Runs a launch. Its blocks run one at a time, and a block's threads are fibers. A warp runs until
 * the block's next barrier, and its lanes take turns until they meet. All three orders are
 * shuffled by the seed. */
#ifndef DUNLIN_TESTS_CUDA_EMULATOR_GRID_H
#define DUNLIN_TESTS_CUDA_EMULATOR_GRID_H

#include "emulator/driver.h"
#include "kernel_runtime.h"

enum { EMU_LANES = 32, EMU_MOST_THREADS = 1024, EMU_STACK_BYTES = 256 << 10 };

typedef struct {
    const emu_kernel *kernel;
    unsigned blocks[3], threads, shared_bytes;
    bool overlaps;
} emu_launch;

typedef struct emu_thread emu_thread;
/* Does an instruction for a warp, whose 32 lanes have all come to it. */
typedef void emu_warp_instruction(emu_thread *lanes);

struct emu_thread {
    emu_words c, a, b; /* operands; the result replaces c */
    void *stack_pointer;
    emu_warp_instruction *waits_for;
    int line;
    unsigned index;
    bool has_ended;
    bool is_early; /* earlier kernels may still run */
};

typedef struct {
    const emu_launch *launch;
    uint32_t number, oldest_running; /* launches: this, and the first that it may overlap */
    bool is_made_wrong;              /* by the setting wrong_kernel */
    emu_thread *thread;
    char *stacks;
    const void *caller; /* in the kernel, of the access that is being checked */
} emu_running_grid;

extern emu_running_grid emu_grid;

bool emu_accept_launch(const dn_cuda_launch_config *config, const emu_kernel *kernel,
                       emu_launch *launch);
/* Gives the driver's result. `oldest_running` is the stream's, before and after. */
int emu_run_grid(const emu_launch *launch, const void *arguments, uint32_t *oldest_running);

/* These are for the running thread. The first returns when the instruction is done. */
void emu_meet(emu_warp_instruction *instruction, int line);
_Noreturn void emu_fault(int result, const char *format, ...) DN_PRINTF(2, 3);

#endif
