/* Switches between stacks, without the system call that swapcontext makes. */
#ifndef DUNLIN_TESTS_CUDA_EMULATOR_FIBER_H
#define DUNLIN_TESTS_CUDA_EMULATOR_FIBER_H

/* Gives the stack pointer of a fiber that will run `start`, which must not return. */
void *emu_fiber_create(void *stack_top, void (*start)(void));
void emu_fiber_switch(void **saved_stack_pointer, void *stack_pointer);

#endif
