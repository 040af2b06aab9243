#include "executor/pjrt/plugin/client.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/pool.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

static dunlin_status read_text(const dn_pjrt_client *client, dn_pjrt_entry entry, void *object,
                               char *text, size_t size, dunlin_error *error)
{
    dn_pjrt_list_args arguments = {.object = object};
    DN_TRY(DN_PJRT_CALL(client->api, entry, arguments, "describe the device", error));
    snprintf(text, size, "%.*s", (int)arguments.count, (const char *)arguments.items);
    return DUNLIN_OK;
}

static dunlin_status create(dn_pjrt_client *client, const dn_pjrt_named_value *options,
                            size_t count, dunlin_error *error)
{
    static const char *const names[DN_PJRT_OTHER] = {"cpu", "cuda", "rocm", "tpu"};
    dn_pjrt_client_args arguments = {.create_options = options, .num_options = count};
    DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_CLIENT_CREATE, arguments,
                        "open the PJRT plug-in's devices", error));
    client->handle = arguments.client;
    char name[32];
    DN_TRY(
        read_text(client, DN_PJRT_CLIENT_PLATFORM_NAME, client->handle, name, sizeof name, error));
    for (client->platform = 0; client->platform < DN_PJRT_OTHER; client->platform++)
        if (strcmp(name, names[client->platform]) == 0)
            break;
    return DUNLIN_OK;
}

/* Left alone, a GPU's plug-in takes three quarters of every card at once. */
static dunlin_status create_for_gpus(dn_pjrt_client *client, size_t count, size_t first,
                                     dunlin_error *error)
{
    int64_t visible[DN_PJRT_MAX_DEVICES];
    for (size_t i = 0; i < count; i++)
        visible[i] = (int64_t)(first + i);
    const dn_pjrt_named_value options[] = {
        dn_pjrt_named("preallocate", (dn_pjrt_named_value){.type = DN_PJRT_BOOL}),
        dn_pjrt_named("memory_fraction",
                      (dn_pjrt_named_value){.type = DN_PJRT_FLOAT, .float_value = 0.95F}),
        dn_pjrt_named("visible_devices", (dn_pjrt_named_value){.type = DN_PJRT_INT64_LIST,
                                                               .int64_array_value = visible,
                                                               .value_size = count})};
    return create(client, options, DN_COUNT(options), error);
}

/* A plug-in refuses options that it does not know, and tells what it is only once it has a client.
 * `first` becomes the place of our first device among those that the client has. */
static dunlin_status create_for(dn_pjrt_client *client, const char *path, size_t count,
                                size_t *first, dunlin_error *error)
{
    const char *name = basename(path);
    size_t wanted = *first;
    *first = 0;
    if (strstr(name, "cuda") || strstr(name, "rocm"))
        return create_for_gpus(client, count, wanted, error);
    DN_TRY(create(client, NULL, 0, error));
    if (client->platform != DN_PJRT_CPU) {
        *first = wanted;
        return DUNLIN_OK;
    }
    dn_pjrt_destroy(client->api, DN_PJRT_CLIENT_DESTROY, client->handle);
    client->handle = NULL;
    dn_pjrt_named_value option =
        dn_pjrt_named("cpu_device_count",
                      (dn_pjrt_named_value){.type = DN_PJRT_INT64, .int64_value = (int64_t)count});
    return create(client, &option, 1, error);
}

static dunlin_status take_devices(dn_pjrt_client *client, size_t count, size_t first,
                                  dunlin_error *error)
{
    dn_pjrt_list_args all = {.object = client->handle};
    DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_CLIENT_ADDRESSABLE_DEVICES, all, "list the devices",
                        error));
    if (all.count < first + count)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the parallel sizes need %zu devices on this host, but the PJRT plug-in has "
                       "%zu",
                       first + count, all.count);
    for (size_t i = 0; i < count; i++) {
        client->devices[i] = ((void *const *)all.items)[first + i];
        dn_pjrt_part_args description = {.object = client->devices[i]};
        DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_DEVICE_GET_DESCRIPTION, description,
                            "describe the device", error));
        dn_pjrt_number_args id = {.object = description.part};
        DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_DEVICE_DESCRIPTION_ID, id, "describe the device",
                            error));
        client->device_ids[i] = id.number;
        DN_TRY(read_text(client, DN_PJRT_DEVICE_DESCRIPTION_KIND, description.part,
                         client->device_kind, sizeof client->device_kind, error));
    }
    client->device_count = count;
    return DUNLIN_OK;
}

static dunlin_status identify(dn_pjrt_client *client, const char *path, dunlin_error *error)
{
    char version[256];
    struct stat file;
    DN_TRY(read_text(client, DN_PJRT_CLIENT_PLATFORM_VERSION, client->handle, version,
                     sizeof version, error));
    if (stat(path, &file) != 0)
        return dn_fail_errno(error, "read", path);
    client->identity = dn_format("%s\n%s\n%d %lld %lld.%ld", client->device_kind, version,
                                 client->api->minor_version, (long long)file.st_size,
                                 (long long)file.st_mtim.tv_sec, file.st_mtim.tv_nsec);
    return client->identity ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status open_client(const char *path, size_t count, size_t first,
                                 dn_pjrt_client *client, dunlin_error *error)
{
    DN_TRY(dn_pjrt_load(path, &client->api, error));
    DN_TRY(create_for(client, path, count, &first, error));
    DN_TRY(take_devices(client, count, first, error));
    return identify(client, path, error);
}

typedef struct {
    const char *path;
    size_t count, first;
    dn_pjrt_client *client;
    dunlin_error *error;
    dunlin_status status;
} opening;

static void *open_aside(void *context)
{
    opening *job = context;
    job->status = open_client(job->path, job->count, job->first, job->client, job->error);
    return NULL;
}

dunlin_status dn_pjrt_client_open(const char *path, size_t count, size_t index,
                                  dn_pjrt_client *client, dunlin_error *error)
{
    *client = (dn_pjrt_client){0};
    if (count > DN_PJRT_MAX_DEVICES)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "the parallel sizes need %zu devices in one process, and the limit is %d",
                       count, DN_PJRT_MAX_DEVICES);
    /* The plug-in's threads inherit that one's mask of all signals. This one goes on taking them,
     * since libtpu may wait without end for the other hosts of a slice. */
    opening job = {path, count, index * count, client, error};
    pthread_t thread;
    DN_TRY(dn_thread_start(&thread, open_aside, &job, error));
    pthread_join(thread, NULL);
    return job.status;
}

void dn_pjrt_client_close(dn_pjrt_client *client)
{
    dn_pjrt_destroy(client->api, DN_PJRT_CLIENT_DESTROY, client->handle);
    free(client->identity);
    *client = (dn_pjrt_client){0};
}

dunlin_status dn_pjrt_memory(const dn_pjrt_client *client, size_t *total_bytes, size_t *free_bytes,
                             dunlin_error *error)
{
    *total_bytes = *free_bytes = SIZE_MAX;
    for (size_t i = 0; i < client->device_count; i++) {
        dn_pjrt_memory_args stats = {.device = client->devices[i]};
        DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_DEVICE_MEMORY_STATS, stats,
                            "learn the device's memory", error));
        if (!stats.bytes_limit_is_set)
            return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                           "the PJRT plug-in does not say how much memory %s has",
                           client->device_kind);
        size_t limit = (size_t)stats.bytes_limit;
        *total_bytes = dn_min(*total_bytes, limit);
        *free_bytes = dn_min(*free_bytes, limit - dn_min(limit, (size_t)stats.bytes_in_use));
    }
    return DUNLIN_OK;
}
