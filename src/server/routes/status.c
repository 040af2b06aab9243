/* The routes that describe the server. They run on the event loop, so they answer under any load.
 */
#include "api/adapters/calls.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

#include <inttypes.h>
#include <string.h>

static void write_card(const dn_service *service, const char *id, const char *root,
                       const char *parent, dn_buffer *out)
{
    dn_buffer_append_text(out, "{\"id\":");
    dn_write_text(out, id);
    dn_buffer_printf(
        out, ",\"object\":\"model\",\"created\":%" PRId64 ",\"owned_by\":\"dunlin\",\"root\":",
        service->started);
    dn_write_text(out, root);
    dn_buffer_append_text(out, ",\"parent\":");
    dn_write_text(out, parent);
    dn_buffer_printf(out, ",\"max_model_len\":%zu,\"permission\":[]", service->max_model_len);
    if (service->max_images)
        dn_buffer_printf(out, ",\"max_images\":%zu", service->max_images);
    dn_buffer_append_byte(out, '}');
}

static void write_adapter_card(const dn_service *service, json_object *adapter, dn_buffer *out)
{
    const char *base = dn_json_text(adapter, "base_model_name");
    write_card(service, dn_json_text(adapter, "name"), dn_json_text(adapter, "path"),
               base && dn_service_has_name(service, base, strlen(base)) ? base : service->name,
               out);
}

static dunlin_status list_models(dn_call *call, dunlin_error *error)
{
    const dn_service *service = call->service;
    dn_names names = dn_service_names(service);
    dn_buffer *out = &call->reply;
    json_object *adapters;
    DN_TRY(dn_read_adapters(service->model, &adapters, error));
    dn_buffer_append_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < names.count; i++) {
        dn_buffer_append_text(out, i ? "," : "");
        write_card(service, names.items[i], service->settings.root, NULL, out);
    }
    for (size_t i = 0; i < dn_json_length(adapters); i++) {
        dn_buffer_append_byte(out, ',');
        write_adapter_card(service, json_object_array_get_idx(adapters, i), out);
    }
    dn_buffer_append_text(out, "]}");
    json_object_put(adapters);
    return DUNLIN_OK;
}

static bool is_named(dn_text_span id, const char *name)
{
    return dn_text_span_equals(id, (dn_text_span){name, strlen(name)});
}

static bool write_named_card(const dn_service *service, json_object *adapters, dn_text_span id,
                             dn_buffer *out)
{
    dn_names names = dn_service_names(service);
    for (size_t i = 0; i < names.count; i++)
        if (is_named(id, names.items[i])) {
            write_card(service, names.items[i], service->settings.root, NULL, out);
            return true;
        }
    for (size_t i = 0; i < dn_json_length(adapters); i++) {
        json_object *adapter = json_object_array_get_idx(adapters, i);
        if (is_named(id, dn_json_text(adapter, "name"))) {
            write_adapter_card(service, adapter, out);
            return true;
        }
    }
    return false;
}

static dunlin_status show_model(dn_call *call, dunlin_error *error)
{
    /* A last slash may belong to a folder's name. */
    dn_text_span id = dn_route_argument(call), whole = {id.data, strlen(id.data)};
    json_object *adapters;
    DN_TRY(dn_read_adapters(call->service->model, &adapters, error));
    bool is_known = write_named_card(call->service, adapters, whole, &call->reply) ||
                    write_named_card(call->service, adapters, id, &call->reply);
    json_object_put(adapters);
    return is_known ? DUNLIN_OK : dn_call_refuse_model(call, whole.data, error);
}

/* The server listens only once the model is ready. */
static dunlin_status report_health(dn_call *call, dunlin_error *error)
{
    return dunlin_health(call->service->model, error);
}

static dunlin_status report_version(dn_call *call, dunlin_error *error)
{
    (void)error;
    dn_buffer_printf(&call->reply, "{\"version\":\"%s\"}", dunlin_version());
    return DUNLIN_OK;
}

static dunlin_status report_metrics(dn_call *call, dunlin_error *error)
{
    (void)error;
    dunlin_stats stats;
    dunlin_get_stats(call->service->model, &stats, sizeof stats);
    dn_metrics_write(&call->service->metrics, &stats, call->service->name, &call->reply);
    return DUNLIN_OK;
}

const dn_route dn_route_models = {.path = "/v1/models", .handle = list_models};
const dn_route dn_route_model = {.path = "/v1/models/*", .argument = "model", .handle = show_model};
const dn_route dn_route_version = {.path = "/version", .handle = report_version, .is_probe = true};
const dn_route dn_route_health = {
    .path = "/health",
    .handle = report_health,
    .content_type = "text/plain",
    .needs_no_key = true,
    .is_probe = true,
};
const dn_route dn_route_ping = {
    .path = "/ping",
    .handle = report_health,
    .content_type = "text/plain",
    .needs_no_key = true,
    .is_probe = true,
    .takes_post = true,
};
const dn_route dn_route_metrics = {
    .path = "/metrics",
    .handle = report_metrics,
    .content_type = "text/plain; version=0.0.4; charset=utf-8",
    .needs_no_key = true,
    .is_probe = true,
};
