/* The devices that a process takes from a plug-in, numbered from 0, and arrays on them. */
#ifndef DUNLIN_EXECUTOR_PJRT_PLUGIN_CLIENT_H
#define DUNLIN_EXECUTOR_PJRT_PLUGIN_CLIENT_H

#include "executor/pjrt/hlo/hlo.h"
#include "executor/pjrt/plugin/plugin.h"

enum { DN_PJRT_MAX_DEVICES = 64 };

typedef enum { DN_PJRT_CPU, DN_PJRT_CUDA, DN_PJRT_ROCM, DN_PJRT_TPU, DN_PJRT_OTHER } dn_platform;

typedef struct {
    const dn_pjrt_api *api;
    void *handle;
    dn_platform platform;
    char device_kind[64];
    char *identity; /* changes with anything here that an executable depends on */
    size_t device_count;
    void *devices[DN_PJRT_MAX_DEVICES];
    int device_ids[DN_PJRT_MAX_DEVICES];
} dn_pjrt_client;

/* Takes the `index`th run of `count` devices. Close it also after a failure. */
dunlin_status dn_pjrt_client_open(const char *path, size_t count, size_t index,
                                  dn_pjrt_client *client, dunlin_error *error);
void dn_pjrt_client_close(dn_pjrt_client *client);

/* The least of any device. */
dunlin_status dn_pjrt_memory(const dn_pjrt_client *client, size_t *total_bytes, size_t *free_bytes,
                             dunlin_error *error);

/* `data` is row-major, and is read before this returns. */
dunlin_status dn_pjrt_upload(const dn_pjrt_client *client, size_t device, dn_hlo_shape shape,
                             const void *data, dn_pjrt_buffer **buffer, dunlin_error *error);
/* For the CPU's plug-in: the array lives in `region`, which must outlast all that comes of it. */
dunlin_status dn_pjrt_lend(const dn_pjrt_client *client, size_t device, dn_hlo_shape shape,
                           void *region, dn_pjrt_buffer **buffer, dunlin_error *error);
/* `data` must stay until the event has been awaited. */
dunlin_status dn_pjrt_start_download(const dn_pjrt_client *client, dn_pjrt_buffer *buffer,
                                     dn_hlo_shape shape, void *data, dn_pjrt_event **event,
                                     dunlin_error *error);
dunlin_status dn_pjrt_download(const dn_pjrt_client *client, dn_pjrt_buffer *buffer,
                               dn_hlo_shape shape, void *data, dunlin_error *error);
/* Work that has started with the buffer goes on. Leaves NULL, which it also takes. */
void dn_pjrt_drop(const dn_pjrt_client *client, dn_pjrt_buffer **buffer);

/* Waits, frees the event and leaves NULL, which it also takes. */
dunlin_status dn_pjrt_await(const dn_pjrt_client *client, dn_pjrt_event **event,
                            dunlin_error *error);
dunlin_status dn_pjrt_await_buffer(const dn_pjrt_client *client, dn_pjrt_buffer *buffer,
                                   dunlin_error *error);

#endif
