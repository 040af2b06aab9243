/* Settings, devices, contexts and modules. */
#include "emulator/driver.h"

#include "kernel_runtime.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_DEVICES = 16, DEFAULT_SHARED_BYTES = 48 << 10 };

emu_settings emu = {
    .devices = 8, .architecture = 90, .driver = 13000, .multiprocessors = 4, .memory_mb = 1024};
_Thread_local emu_context *emu_current;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static emu_context contexts[MOST_DEVICES];
static emu_kernel *kernels;
static pid_t started_in;
static int trace_file = -1;
static size_t calls;

static void apply_setting(const char *setting)
{
    if (sscanf(setting, "seed=%zu", &emu.seed) + sscanf(setting, "devices=%zu", &emu.devices) +
            sscanf(setting, "architecture=%zu", &emu.architecture) +
            sscanf(setting, "driver=%zu", &emu.driver) +
            sscanf(setting, "multiprocessors=%zu", &emu.multiprocessors) +
            sscanf(setting, "memory_mb=%zu", &emu.memory_mb) +
            sscanf(setting, "taken_mb=%zu", &emu.taken_mb) +
            sscanf(setting, "isolated_device=%zu", &emu.isolated_device) +
            sscanf(setting, "deaf_device=%zu", &emu.deaf_device) +
            sscanf(setting, "fail_call=%zu", &emu.fail_call) +
            sscanf(setting, "fail_launch=%zu", &emu.fail_launch) +
            sscanf(setting, "faulty_kernel=%127s", emu.faulty_kernel) +
            sscanf(setting, "wrong_kernel=%127s", emu.wrong_kernel) +
            sscanf(setting, "trace=%1023[^,]", emu.trace) !=
        1)
        _exit(emu_refuse(2, "DUNLIN_EMULATOR has no setting '%s'", setting));
}

__attribute__((constructor)) static void read_settings(void)
{
    const char *given = getenv("DUNLIN_EMULATOR");
    char text[2048], *rest;
    snprintf(text, sizeof text, "%s", given ? given : "");
    for (char *setting = strtok_r(text, ",", &rest); setting; setting = strtok_r(NULL, ",", &rest))
        apply_setting(setting);
    emu.devices = dn_min(emu.devices, MOST_DEVICES);
    if (emu.trace[0])
        trace_file = open(emu.trace, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
}

static void write_line(int file, const char *prefix, const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    dprintf(file, "%s%s\n", prefix, text);
}

int emu_refuse(int result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(STDERR_FILENO, "CUDA emulator: ", format, arguments);
    va_end(arguments);
    return result;
}

void emu_trace(const char *format, ...)
{
    if (trace_file < 0)
        return;
    va_list arguments;
    va_start(arguments, format);
    write_line(trace_file, "", format, arguments);
    va_end(arguments);
}

void *emu_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        _exit(emu_refuse(2, "out of memory"));
    return memory;
}

int emu_enter(emu_call_kind kind)
{
    pthread_mutex_lock(&lock);
    if (started_in != getpid())
        return emu_refuse(DN_CUDA_ERROR_NOT_INITIALIZED,
                          "a call before cuInit, or after it and a fork");
    if (kind != EMU_NEEDS_INIT && !(emu_current && emu_current->holders))
        return emu_refuse(EMU_INVALID_CONTEXT, "a call on a thread with no current context");
    if (kind != EMU_NEEDS_CONTEXT)
        return DN_CUDA_SUCCESS;
    return ++calls == emu.fail_call ? EMU_UNKNOWN : emu_current->fault;
}

void emu_leave(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&lock);
}

size_t emu_most_shared_bytes(void)
{
    return (emu.architecture == 80 ? 163 : emu.architecture % 120 >= 90 ? 227 : 99) << 10;
}

int cuDriverGetVersion(int *version)
{
    *version = (int)emu.driver;
    return DN_CUDA_SUCCESS;
}

int cuInit(unsigned flags)
{
    pthread_mutex_lock(&lock);
    if (!started_in)
        started_in = getpid();
    pthread_mutex_unlock(&lock);
    EMU_CALL(EMU_NEEDS_INIT);
    return flags ? EMU_INVALID_VALUE : emu.devices ? DN_CUDA_SUCCESS : DN_CUDA_ERROR_NO_DEVICE;
}

int cuGetErrorString(int result, const char **text)
{
    static const char *const texts[EMU_UNKNOWN + 1] = {
        [EMU_INVALID_VALUE] = "invalid argument",
        [DN_CUDA_ERROR_OUT_OF_MEMORY] = "out of memory",
        [DN_CUDA_ERROR_NO_DEVICE] = "no CUDA-capable device is detected",
        [DN_CUDA_ERROR_ILLEGAL_ADDRESS] = "an illegal memory access was encountered",
        [EMU_MISALIGNED_ADDRESS] = "misaligned address",
        [DN_CUDA_ERROR_LAUNCH_FAILED] = "unspecified launch failure",
        [EMU_CAPTURE_UNSUPPORTED] = "operation not permitted when stream is capturing",
        [EMU_UNKNOWN] = "unknown error",
    };
    *text = (size_t)result < DN_COUNT(texts) ? texts[result] : NULL;
    return *text ? DN_CUDA_SUCCESS : EMU_INVALID_VALUE;
}

int cuDeviceGetCount(int *count)
{
    EMU_CALL(EMU_NEEDS_INIT);
    *count = (int)emu.devices;
    return DN_CUDA_SUCCESS;
}

static int check_device(int device)
{
    return (size_t)device < emu.devices ? DN_CUDA_SUCCESS : EMU_INVALID_DEVICE;
}

int cuDeviceGet(int *device, int index)
{
    EMU_CALL(EMU_NEEDS_INIT);
    *device = index;
    return check_device(index);
}

int cuDeviceGetName(char *name, int bytes, int device)
{
    EMU_CALL(EMU_NEEDS_INIT);
    snprintf(name, bytes, "Emulated GPU");
    return check_device(device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device)
{
    EMU_CALL(EMU_NEEDS_INIT);
    const size_t values[] = {
        [DN_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = emu.multiprocessors,
        [DN_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 64 << 10,
        [DN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = emu.architecture / 10,
        [DN_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = emu.architecture % 10,
        [DN_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = emu_most_shared_bytes(),
    };
    if ((size_t)attribute >= DN_COUNT(values))
        return EMU_INVALID_VALUE;
    *value = (int)values[attribute];
    return check_device(device);
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    EMU_CALL(EMU_NEEDS_INIT);
    if (check_device(device))
        return EMU_INVALID_DEVICE;
    emu_trace("device %d", device);
    contexts[device].number = (size_t)device + 1;
    contexts[device].holders++;
    *context = &contexts[device];
    return DN_CUDA_SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    EMU_CALL(EMU_NEEDS_INIT);
    if (check_device(device) || !contexts[device].holders)
        return emu_refuse(EMU_INVALID_CONTEXT, "a context is released more often than retained");
    if (!--contexts[device].holders)
        contexts[device].fault = DN_CUDA_SUCCESS;
    return DN_CUDA_SUCCESS;
}

int cuCtxSetCurrent(void *context)
{
    EMU_CALL(EMU_NEEDS_INIT);
    emu_current = context;
    return DN_CUDA_SUCCESS;
}

void emu_register(emu_kernel *kernel)
{
    kernel->next = kernels;
    kernels = kernel;
    kernel->most_shared_bytes = DEFAULT_SHARED_BYTES;
}

/* The image is only looked at: its kernels were compiled into this library. */
int cuModuleLoadData(void **module, const void *image)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    const uint32_t fatbin_magic = 0xba55ed50;
    if ((uintptr_t)image % 8 || memcmp(image, &fatbin_magic, sizeof fatbin_magic) != 0)
        return emu_refuse(EMU_INVALID_IMAGE, "a module is not an aligned fatbin");
    *module = emu_allocate(1);
    return DN_CUDA_SUCCESS;
}

int cuModuleUnload(void *module)
{
    EMU_CALL(EMU_FREES);
    free(module);
    return DN_CUDA_SUCCESS;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    emu_kernel *kernel = kernels;
    while (kernel && strcmp(kernel->name, name) != 0)
        kernel = kernel->next;
    *function = kernel;
    if (!kernel || !module)
        return emu_refuse(EMU_NOT_FOUND, "no kernel is named %s; is this library stale?", name);
    return DN_CUDA_SUCCESS;
}

int cuFuncSetAttribute(void *function, int attribute, int value)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    if (attribute != DN_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
        (size_t)value > emu_most_shared_bytes())
        return emu_refuse(EMU_INVALID_VALUE, "attribute %d cannot be %d", attribute, value);
    ((emu_kernel *)function)->most_shared_bytes = value;
    return DN_CUDA_SUCCESS;
}

int cuFuncGetParamInfo(void *function, size_t index, size_t *offset, size_t *bytes)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    *offset = 0;
    *bytes = ((emu_kernel *)function)->argument_bytes;
    return index ? EMU_INVALID_VALUE : DN_CUDA_SUCCESS;
}
