/* Checks each load and store of a kernel: its bounds and alignment, races in shared memory, and
 * what earlier kernels may still be writing. */
#ifndef DUNLIN_TESTS_CUDA_EMULATOR_ACCESSES_H
#define DUNLIN_TESTS_CUDA_EMULATOR_ACCESSES_H

/* Poisons shared memory, and forgets the last block's copies. */
void emu_start_block(void);
/* After a barrier, what its threads did before it can no longer race among them. */
void emu_order_block(void);
void emu_order_warp(unsigned warp);
/* A row of ldmatrix, which the warp reads as one. */
void emu_check_matrix_row(const void *row);

#endif
