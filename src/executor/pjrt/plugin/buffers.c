#include "executor/pjrt/plugin/client.h"

static const int element_types[] = {
    [DN_HLO_BOOL] = DN_PJRT_PRED, [DN_HLO_U8] = DN_PJRT_U8,        [DN_HLO_I8] = DN_PJRT_S8,
    [DN_HLO_U16] = DN_PJRT_U16,   [DN_HLO_U32] = DN_PJRT_U32,      [DN_HLO_I32] = DN_PJRT_S32,
    [DN_HLO_U64] = DN_PJRT_U64,   [DN_HLO_FP8] = DN_PJRT_F8E4M3FN, [DN_HLO_F16] = DN_PJRT_F16,
    [DN_HLO_BF16] = DN_PJRT_BF16, [DN_HLO_F32] = DN_PJRT_F32,      [DN_HLO_I4] = DN_PJRT_S4};

static dunlin_status from_host(const dn_pjrt_client *client, size_t device, dn_hlo_shape shape,
                               const void *data, int semantics, dn_pjrt_buffer **buffer,
                               dunlin_error *error)
{
    size_t rank = dn_shape_rank(shape);
    int64_t dims[DN_HLO_AXES];
    for (size_t axis = 0; axis < rank; axis++)
        dims[axis] = shape.sizes[axis];
    dn_pjrt_upload_args arguments = {.client = client->handle,
                                     .data = data,
                                     .type = element_types[shape.type],
                                     .dims = dims,
                                     .num_dims = rank,
                                     .host_buffer_semantics = semantics,
                                     .device = client->devices[device]};
    DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_CLIENT_BUFFER_FROM_HOST_BUFFER, arguments,
                        "copy to the device", error));
    dn_pjrt_destroy(client->api, DN_PJRT_EVENT_DESTROY, arguments.done_with_host_buffer);
    *buffer = arguments.buffer;
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_upload(const dn_pjrt_client *client, size_t device, dn_hlo_shape shape,
                             const void *data, dn_pjrt_buffer **buffer, dunlin_error *error)
{
    return from_host(client, device, shape, data, DN_PJRT_IMMUTABLE_ONLY_DURING_CALL, buffer,
                     error);
}

dunlin_status dn_pjrt_lend(const dn_pjrt_client *client, size_t device, dn_hlo_shape shape,
                           void *region, dn_pjrt_buffer **buffer, dunlin_error *error)
{
    return from_host(client, device, shape, region, DN_PJRT_MUTABLE_ZERO_COPY, buffer, error);
}

dunlin_status dn_pjrt_start_download(const dn_pjrt_client *client, dn_pjrt_buffer *buffer,
                                     dn_hlo_shape shape, void *data, dn_pjrt_event **event,
                                     dunlin_error *error)
{
    /* Without a layout, the bytes would come in the device's order. */
    size_t rank = dn_shape_rank(shape);
    int64_t order[DN_HLO_AXES];
    for (size_t i = 0; i < rank; i++)
        order[i] = (int64_t)(rank - 1 - i);
    dn_pjrt_layout row_major = {{sizeof row_major}, {{sizeof row_major.tiled}, order, rank}};
    dn_pjrt_download_args arguments = {
        .src = buffer, .host_layout = &row_major, .dst = data, .dst_size = dn_shape_bytes(shape)};
    DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_BUFFER_TO_HOST_BUFFER, arguments,
                        "read from the device", error));
    *event = arguments.event;
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_download(const dn_pjrt_client *client, dn_pjrt_buffer *buffer,
                               dn_hlo_shape shape, void *data, dunlin_error *error)
{
    dn_pjrt_event *event;
    DN_TRY(dn_pjrt_start_download(client, buffer, shape, data, &event, error));
    return dn_pjrt_await(client, &event, error);
}

void dn_pjrt_drop(const dn_pjrt_client *client, dn_pjrt_buffer **buffer)
{
    dn_pjrt_destroy(client->api, DN_PJRT_BUFFER_DESTROY, *buffer);
    *buffer = NULL;
}

dunlin_status dn_pjrt_await(const dn_pjrt_client *client, dn_pjrt_event **event,
                            dunlin_error *error)
{
    if (!*event)
        return DUNLIN_OK;
    dn_pjrt_object_args arguments = {.object = *event};
    dunlin_status status =
        DN_PJRT_CALL(client->api, DN_PJRT_EVENT_AWAIT, arguments, "run on the device", error);
    dn_pjrt_destroy(client->api, DN_PJRT_EVENT_DESTROY, *event);
    *event = NULL;
    return status;
}

dunlin_status dn_pjrt_await_buffer(const dn_pjrt_client *client, dn_pjrt_buffer *buffer,
                                   dunlin_error *error)
{
    dn_pjrt_part_args arguments = {.object = buffer};
    DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_BUFFER_READY_EVENT, arguments, "run on the device",
                        error));
    dn_pjrt_event *event = arguments.part;
    return dn_pjrt_await(client, &event, error);
}
