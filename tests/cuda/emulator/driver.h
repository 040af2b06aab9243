/* The emulator's state as a driver. One lock covers all of it, kernels too. */
#ifndef DUNLIN_TESTS_CUDA_EMULATOR_DRIVER_H
#define DUNLIN_TESTS_CUDA_EMULATOR_DRIVER_H

#include "base/numbers.h"
#include "executor/cuda/driver/api.h"

#define EMU_DECLARE(name, ...) __attribute__((visibility("default"))) int name(__VA_ARGS__);
DN_CUDA_FUNCTIONS(EMU_DECLARE)

/* The driver's results that Dunlin does not tell apart. */
enum {
    EMU_INVALID_VALUE = 1,
    EMU_INVALID_DEVICE = 101,
    EMU_INVALID_IMAGE = 200,
    EMU_INVALID_CONTEXT = 201,
    EMU_PEER_ACCESS_UNSUPPORTED = 217,
    EMU_NOT_FOUND = 500,
    EMU_MISALIGNED_ADDRESS = 716,
    EMU_CAPTURE_UNSUPPORTED = 900,
    EMU_UNKNOWN = 999,
};

/* From DUNLIN_EMULATOR: see docs/cuda.md. */
typedef struct {
    size_t seed, devices, architecture, driver, multiprocessors;
    size_t memory_mb, taken_mb;
    size_t isolated_device, deaf_device; /* counted from 1 */
    size_t fail_call, fail_launch;       /* counted from 1 */
    char faulty_kernel[128], wrong_kernel[128], trace[1024];
} emu_settings;

extern emu_settings emu;

typedef struct {
    size_t number; /* of its device, from 1 */
    size_t holders, used_bytes;
    int fault; /* of a kernel, after which every call fails */
} emu_context;

extern _Thread_local emu_context *emu_current;

/* What frees must work after a fault, which in a real driver is left to the context's end. */
typedef enum { EMU_NEEDS_INIT, EMU_NEEDS_CONTEXT, EMU_FREES } emu_call_kind;
int emu_enter(emu_call_kind kind);
void emu_leave(const int *unused);

/* Starts a function of the API, and holds the lock until it returns. */
#define EMU_CALL(kind)                                                                             \
    __attribute__((cleanup(emu_leave))) const int refusal = emu_enter(kind);                       \
    if (refusal)                                                                                   \
    return refusal

/* Prints why a call is wrong, and gives `result`. */
int emu_refuse(int result, const char *format, ...) DN_PRINTF(2, 3);
void emu_trace(const char *format, ...) DN_PRINTF(1, 2);
size_t emu_most_shared_bytes(void);
/* Zeroed and never NULL. */
void *emu_allocate(size_t bytes);

#endif
