/* What kernels that were compiled for the host call in the emulator. A `line` is the caller's, by
 * which threads that meet are seen to have come to the same place. */
#ifndef DUNLIN_TESTS_CUDA_KERNEL_RUNTIME_H
#define DUNLIN_TESTS_CUDA_KERNEL_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct emu_kernel {
    const char *name;
    void (*run)(const void *arguments);
    size_t argument_bytes, most_threads;
    size_t most_shared_bytes; /* these two are the driver's */
    struct emu_kernel *next;
} emu_kernel;

void emu_register(emu_kernel *kernel);

typedef enum { EMU_THREAD, EMU_THREADS, EMU_BLOCK, EMU_BLOCKS = EMU_BLOCK + 3 } emu_coordinate;
/* These are constant for as long as a thread runs. */
__attribute__((const)) unsigned emu_coordinate_of(int coordinate);
__attribute__((const)) void *emu_shared_memory(void);

bool emu_sync_block(bool vote, int line);
void emu_sync_warp(int line);
void emu_wait_for_earlier_kernels(void);
void emu_let_next_kernel_start(void);

/* A lane's registers, as a vector so that they are passed without touching memory. */
typedef uint32_t emu_words __attribute__((vector_size(16)));
typedef enum { EMU_BF16, EMU_F16, EMU_INT8 } emu_operand_type;

uint64_t emu_shuffle(uint64_t value, unsigned from_lane, int line);
uint32_t emu_ballot(bool vote, int line);
emu_words emu_load_matrices(const void *row, int count, bool transposed, int line);
uint32_t emu_transpose_matrix(uint32_t pair, int line);
emu_words emu_mma(emu_operand_type type, emu_words c, emu_words a, uint32_t b0, uint32_t b1,
                  int line);

void emu_check_alignment(const void *address, size_t bytes);
void emu_check_atomic(void *address, size_t bytes);
emu_words emu_load_16(const void *from);
void emu_store_16(void *to, emu_words value);
emu_words emu_load_weights(const void *from);
void emu_copy_async(void *to, const void *from, size_t bytes, size_t read);
void emu_commit_copies(void);
void emu_wait_for_copies(size_t pending);

uint32_t emu_pack_pair(emu_operand_type type, float low, float high);
uint32_t emu_fma_pair(emu_operand_type type, uint32_t a, uint32_t b, uint32_t c);

#endif
