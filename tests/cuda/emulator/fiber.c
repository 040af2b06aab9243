#include "emulator/fiber.h"

#include <string.h>

/* A fiber's stack holds the registers that a call must keep, and where it goes on. */
#if defined(__x86_64__)
enum { FRAME_WORDS = 8, RETURN_WORD = 6 };
__asm__(".pushsection .text; .globl emu_fiber_switch; .hidden emu_fiber_switch; emu_fiber_switch:"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp;"
        "ret; .popsection");
#elif defined(__aarch64__)
enum { FRAME_WORDS = 20, RETURN_WORD = 1 };
#define EACH_PAIR(op)                                                                              \
    op " x29, x30, [sp];" op " x19, x20, [sp, 16];" op " x21, x22, [sp, 32];" op                   \
       " x23, x24, [sp, 48];" op " x25, x26, [sp, 64];" op " x27, x28, [sp, 80];" op               \
       " d8, d9, [sp, 96];" op " d10, d11, [sp, 112];" op " d12, d13, [sp, 128];" op               \
       " d14, d15, [sp, 144];"
#define SAVE "sub sp, sp, 160;" EACH_PAIR("stp")
#define RESTORE EACH_PAIR("ldp") "add sp, sp, 160;"
__asm__(".pushsection .text; .balign 4; .globl emu_fiber_switch; .hidden emu_fiber_switch;"
        "emu_fiber_switch:" SAVE "mov x2, sp; str x2, [x0]; mov sp, x1;" RESTORE
        "ret; .popsection");
#else
#error "The emulator's fibers are for x86-64 and AArch64."
#endif

void *emu_fiber_create(void *stack_top, void (*start)(void))
{
    void **frame = (void **)stack_top - FRAME_WORDS;
    memcpy(&frame[RETURN_WORD], &start, sizeof start);
    return frame;
}
