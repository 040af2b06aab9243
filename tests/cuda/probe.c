/* cuda_probe STEP...
 * Does each step to 4096 bytes of the emulator's memory, and exits with 1 at the first that fails.
 * A step is one of the words below, or a kernel of probes.cu as NAME[,BLOCKS,THREADS,SHARED], with
 * "+" before it if it overlaps the last. */
#include "emulator/driver.h"

#include <stdio.h>

enum { BYTES = 4096 };

static void *stream, *module, *pinned;
static dn_cuda_address memory;

static int launch(const char *step)
{
    dn_cuda_launch_attribute overlap = {
        .id = DN_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, .value = 1};
    dn_cuda_launch_config config = {{1, 1, 1}, {64, 1, 1}, 1024, stream, &overlap, *step == '+'};
    char name[64] = "probe_";
    sscanf(step + config.attribute_count, "%50[^,],%u,%u,%u", name + strlen(name),
           &config.blocks[1], config.threads, &config.shared_bytes);
    struct {
        dn_cuda_address words;
        const void *on_host;
    } arguments = {memory, name};
    void *function, *list[] = {&arguments};
    return cuModuleGetFunction(&function, module, name) ||
           cuLaunchKernelEx(&config, function, list, NULL);
}

static int take(const char *step)
{
    dn_cuda_address more;
    if (!strcmp(step, "input"))
        return fread(pinned, BYTES, 1, stdin) != 1;
    if (!strcmp(step, "output"))
        return fwrite(pinned, BYTES, 1, stdout) != 1;
    if (!strcmp(step, "upload"))
        return cuMemcpyHtoDAsync_v2(memory, pinned, BYTES, stream);
    if (!strcmp(step, "download"))
        return cuMemcpyDtoHAsync_v2(pinned, memory, BYTES, stream);
    if (!strcmp(step, "wait"))
        return cuStreamSynchronize(stream);
    if (!strcmp(step, "long_fill"))
        return cuMemsetD8Async(memory, 0, BYTES + 1, stream);
    if (!strcmp(step, "allocate"))
        return cuMemAlloc_v2(&more, BYTES);
    if (!strcmp(step, "capture"))
        return cuStreamBeginCapture_v2(stream, DN_CU_STREAM_CAPTURE_MODE_RELAXED);
    if (!strcmp(step, "leave_context"))
        return cuCtxSetCurrent(NULL);
    if (!strcmp(step, "peek"))
        return *(volatile char *)memory & 0; // NOLINT(performance-no-int-to-ptr)
    return launch(step);
}

int main(int count, char **steps)
{
    static const uint64_t image = 0xba55ed50;
    void *context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        cuStreamCreate(&stream, 0) || cuModuleLoadData(&module, &image) ||
        cuMemAlloc_v2(&memory, BYTES) ||
        cuMemHostAlloc(&pinned, BYTES, DN_CU_MEMHOSTALLOC_DEVICEMAP))
        return 2;
    for (int i = 1; i < count; i++)
        if (take(steps[i]))
            return 1;
    return 0;
}
