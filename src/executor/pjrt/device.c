#include "executor/pjrt/device.h"

#include "executor/pjrt/plugin/find.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *hardware, *package;
} VENDORS[] = {
    [DN_PJRT_CUDA] = {"an NVIDIA GPU", "'jax[cuda13]'"},
    [DN_PJRT_ROCM] = {"an AMD GPU", "jax-rocm7-pjrt"},
    [DN_PJRT_TPU] = {"a TPU", "libtpu"},
};

static bool wants_tpu(const dn_device_request *request)
{
    return strcmp(request->name, "tpu") == 0;
}

static dunlin_status choose_platform(const dn_device_request *request, dn_platform *platform,
                                     dunlin_error *error)
{
    *platform = DN_PJRT_TPU;
    if (wants_tpu(request))
        return !request->is_guess || dn_host_has(DN_PJRT_TPU)
                   ? DUNLIN_OK
                   : dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "this host has no TPU");
    /* Whoever guesses has tried the name "tpu" before. */
    if (!request->is_guess && dn_host_has(DN_PJRT_TPU))
        return DUNLIN_OK;
    for (*platform = DN_PJRT_CUDA; *platform <= DN_PJRT_ROCM; ++*platform)
        if (dn_host_has(*platform))
            return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                   "this host shows no TPU and no NVIDIA or AMD GPU; for another device, name its "
                   "PJRT plug-in with --pjrt-plugin");
}

/* Leaves NULL if the request names the plug-in. */
static dunlin_status find(const dn_device_request *request, char **path, dunlin_error *error)
{
    if (request->plugin && !wants_tpu(request))
        return DUNLIN_OK;
    dn_platform platform;
    DN_TRY(choose_platform(request, &platform, error));
    if (request->plugin)
        return DUNLIN_OK;
    DN_TRY(dn_find_plugin(platform, path, error));
    if (*path)
        return DUNLIN_OK;
    if (!dn_host_has(platform))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "this host shows no TPU, and libtpu is not installed: on a TPU host, run "
                       "`pip install libtpu` or name the file with --pjrt-plugin");
    /* For NVIDIA's cards, PJRT is only the second choice, which nobody need install. */
    return dn_fail(error,
                   platform == DN_PJRT_CUDA ? DUNLIN_ERROR_NOT_FOUND : DUNLIN_ERROR_UNSUPPORTED,
                   "this host has %s, but not its PJRT plug-in: run `pip install %s` or name the "
                   "file with --pjrt-plugin",
                   VENDORS[platform].hardware, VENDORS[platform].package);
}

static dunlin_status open_devices(const dn_device_request *request, const char *path,
                                  dn_pjrt_device *device, dunlin_error *error)
{
    /* Off a TPU host, libtpu would wait for a cloud's metadata server. */
    if ((wants_tpu(request) || strstr(basename(path), "libtpu")) && !dn_host_has(DN_PJRT_TPU))
        setenv("TPU_SKIP_MDS_QUERY", "1", 0);
    size_t count = request->mesh.slices * request->mesh.replicas;
    dn_pjrt_client *client = &device->client;
    DN_TRY(dn_pjrt_client_open(path, count, request->index, client, error));
    if (wants_tpu(request) && client->platform != DN_PJRT_TPU)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the PJRT plug-in %s drives %s, not a TPU: use --device pjrt", path,
                       client->device_kind);
    dn_device *base = &device->base;
    base->is_host = client->platform == DN_PJRT_CPU;
    if (base->is_host && request->is_guess)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "the PJRT plug-in %s drives only the CPU",
                       path);
    int length =
        count > 1 ? snprintf(base->description, sizeof base->description, "%zu x ", count) : 0;
    snprintf(base->description + length, sizeof base->description - (size_t)length, "%s",
             base->is_host ? "XLA's CPU device" : client->device_kind);
    return base->is_host ? DUNLIN_OK
                         : dn_pjrt_memory(client, &base->memory_bytes, &base->free_bytes, error);
}

dunlin_status dn_pjrt_attach(const dn_device_request *request, dn_device **device,
                             dunlin_error *error)
{
    *device = NULL;
    char *found = NULL;
    DN_TRY(find(request, &found, error));
    dn_pjrt_device *own = calloc(1, sizeof *own);
    dunlin_status status = own ? open_devices(request, found ? found : request->plugin, own, error)
                               : dn_fail_memory(error);
    free(found);
    if (status != DUNLIN_OK) {
        dn_pjrt_detach((dn_device *)own);
        return status;
    }
    own->base.name = wants_tpu(request) ? "tpu" : "pjrt";
    *device = &own->base;
    return DUNLIN_OK;
}

void dn_pjrt_detach(dn_device *device)
{
    if (device)
        dn_pjrt_client_close(&((dn_pjrt_device *)device)->client);
    free(device);
}
