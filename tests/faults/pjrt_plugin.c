/* A PJRT plug-in that passes its calls on to the one at FAKE_PJRT_INNER, but for these variables:
 *
 *   FAKE_PJRT_VERSION=0.40  the version that it states
 *   FAKE_PJRT_PLATFORM=tpu  it poses as an accelerator of this platform
 *   FAKE_PJRT_MEMORY=N      with so many bytes
 *   FAKE_PJRT_SCRATCH=N     the bytes of work space that it states for every program
 *   FAKE_PJRT_STALL=1       making a client says "stalled" and never ends
 *   FAKE_PJRT_FAIL=WHAT     create, compile, load, upload, execute or await fails
 *   FAKE_PJRT_WHILE=FILE    but only while that exists
 *   FAKE_PJRT_TRACE=FILE    gets a line for each such call and each download: its name, the clock's
 *                           nanoseconds at its start and end, and the bytes that it reads back
 */
#include "executor/pjrt/plugin/c_api.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { INTERNAL = 13 };

typedef struct {
    const char *call, *message;
    int code;
} failure;

static failure failures[] = {
    {"create", "No visible fake devices.", INTERNAL},
    {"compile", "the fake compiler gave up", INTERNAL},
    {"load", "the executable is for another device", INTERNAL},
    {"upload", "Out of memory on the fake device", DN_PJRT_RESOURCE_EXHAUSTED},
    {"execute", "the fake device fell off the bus", INTERNAL},
    {"await", "the fake device fell off the bus", INTERNAL},
};

static const dn_pjrt_api *inner;
static dn_pjrt_api api;
static failure *chosen;
static const char *trigger, *platform;
static int64_t memory_bytes, scratch_bytes;
static int trace = -1;

static long long nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void *pass_on(const char *call, dn_pjrt_entry entry, void *arguments, size_t bytes)
{
    bool fails = chosen && strcmp(call, chosen->call) == 0 && (!trigger || !access(trigger, F_OK));
    long long start = nanoseconds();
    /* Work that has failed has also ended. */
    void *error = fails && entry != DN_PJRT_EVENT_AWAIT ? NULL : inner->functions[entry](arguments);
    if (trace >= 0)
        dprintf(trace, "%s %lld %lld %zu\n", call, start, nanoseconds(), bytes);
    return fails && !error ? chosen : error;
}

#define PASS_ON(call, entry)                                                                       \
    static void *on_##call(void *arguments)                                                        \
    {                                                                                              \
        return pass_on(#call, entry, arguments, 0);                                                \
    }

PASS_ON(create, DN_PJRT_CLIENT_CREATE)
PASS_ON(compile, DN_PJRT_CLIENT_COMPILE)
PASS_ON(load, DN_PJRT_EXECUTABLE_DESERIALIZE_AND_LOAD)
PASS_ON(upload, DN_PJRT_CLIENT_BUFFER_FROM_HOST_BUFFER)
PASS_ON(execute, DN_PJRT_LOADED_EXECUTABLE_EXECUTE)
PASS_ON(await, DN_PJRT_EVENT_AWAIT)

static void *on_download(void *arguments)
{
    return pass_on("download", DN_PJRT_BUFFER_TO_HOST_BUFFER, arguments,
                   ((dn_pjrt_download_args *)arguments)->dst_size);
}

static void *give_text(void *arguments, const char *text)
{
    dn_pjrt_list_args *list = arguments;
    list->items = text;
    list->count = strlen(text);
    return NULL;
}

static bool is_ours(const void *arguments)
{
    return ((const dn_pjrt_object_args *)arguments)->object == chosen;
}

static void *destroy_error(void *arguments)
{
    return is_ours(arguments) ? NULL : inner->functions[DN_PJRT_ERROR_DESTROY](arguments);
}

static void *give_message(void *arguments)
{
    return is_ours(arguments) ? give_text(arguments, chosen->message)
                              : inner->functions[DN_PJRT_ERROR_MESSAGE](arguments);
}

static void *give_code(void *arguments)
{
    if (!is_ours(arguments))
        return inner->functions[DN_PJRT_ERROR_GET_CODE](arguments);
    ((dn_pjrt_number_args *)arguments)->number = chosen->code;
    return NULL;
}

static void *give_platform(void *arguments)
{
    return give_text(arguments, platform);
}

static void *give_kind(void *arguments)
{
    return give_text(arguments, "Fake Accelerator");
}

static void *give_memory(void *arguments)
{
    dn_pjrt_memory_args *stats = arguments;
    stats->bytes_limit = memory_bytes;
    stats->bytes_limit_is_set = true;
    return NULL;
}

static void *give_scratch(void *arguments)
{
    ((dn_pjrt_scratch_args *)arguments)->temp_size_in_bytes = scratch_bytes;
    return NULL;
}

static void *stall(void *arguments)
{
    dprintf(STDOUT_FILENO, "stalled\n");
    pause();
    return on_create(arguments);
}

static void read_variables(void)
{
    const char *version = getenv("FAKE_PJRT_VERSION"), *memory = getenv("FAKE_PJRT_MEMORY");
    const char *failing = getenv("FAKE_PJRT_FAIL"), *trace_path = getenv("FAKE_PJRT_TRACE");
    if (version) {
        char *dot;
        api.major_version = (int)strtol(version, &dot, 10);
        api.minor_version = (int)strtol(dot + 1, NULL, 10);
    }
    for (size_t i = 0; failing && i < sizeof failures / sizeof *failures; i++)
        if (strcmp(failing, failures[i].call) == 0)
            chosen = &failures[i];
    if (trace_path)
        trace = open(trace_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    const char *scratch = getenv("FAKE_PJRT_SCRATCH");
    scratch_bytes = scratch ? strtoll(scratch, NULL, 10) : 0;
    trigger = getenv("FAKE_PJRT_WHILE");
    platform = getenv("FAKE_PJRT_PLATFORM");
    memory_bytes = memory ? strtoll(memory, NULL, 10) : 1 << 28;
}

const dn_pjrt_api *GetPjrtApi(void);

const dn_pjrt_api *GetPjrtApi(void)
{
    if (inner)
        return &api;
    const char *path = getenv("FAKE_PJRT_INNER");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    void *symbol = library ? dlsym(library, "GetPjrtApi") : NULL;
    if (!symbol)
        return NULL;
    const dn_pjrt_api *(*get_api)(void);
    memcpy(&get_api, &symbol, sizeof get_api);
    inner = get_api();
    api = *inner;
    api.head.struct_size = sizeof api;
    read_variables();
    api.functions[DN_PJRT_ERROR_DESTROY] = destroy_error;
    api.functions[DN_PJRT_ERROR_MESSAGE] = give_message;
    api.functions[DN_PJRT_ERROR_GET_CODE] = give_code;
    api.functions[DN_PJRT_CLIENT_CREATE] = getenv("FAKE_PJRT_STALL") ? stall : on_create;
    api.functions[DN_PJRT_CLIENT_COMPILE] = on_compile;
    api.functions[DN_PJRT_EXECUTABLE_DESERIALIZE_AND_LOAD] = on_load;
    api.functions[DN_PJRT_CLIENT_BUFFER_FROM_HOST_BUFFER] = on_upload;
    api.functions[DN_PJRT_LOADED_EXECUTABLE_EXECUTE] = on_execute;
    api.functions[DN_PJRT_EVENT_AWAIT] = on_await;
    api.functions[DN_PJRT_BUFFER_TO_HOST_BUFFER] = on_download;
    if (scratch_bytes)
        api.functions[DN_PJRT_EXECUTABLE_GET_COMPILED_MEMORY_STATS] = give_scratch;
    if (platform) {
        api.functions[DN_PJRT_CLIENT_PLATFORM_NAME] = give_platform;
        api.functions[DN_PJRT_DEVICE_DESCRIPTION_KIND] = give_kind;
        api.functions[DN_PJRT_DEVICE_MEMORY_STATS] = give_memory;
    }
    return &api;
}
