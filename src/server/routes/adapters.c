/* POST /v1/load_lora_adapter and /v1/unload_lora_adapter. */
#include "server/routes/routes.h"

#include <string.h>

static dunlin_status check_allowed(dn_call *call, dunlin_error *error)
{
    if (call->service->settings.allow_adapter_updates)
        return DUNLIN_OK;
    call->refusal.status = 404;
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                   "%s needs a server that runs with --enable-lora and "
                   "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1",
                   call->route->path);
}

static const char *read_text(dn_fields *fields, const char *key)
{
    dn_field_require(fields, key);
    const char *text = dn_field_string(fields, key, "");
    if (!*text || strlen(text) != dn_body_text_length(dn_json_get(fields->object, key)))
        dn_fields_fail(fields, key, "%s must be a string that is not empty and has no NUL", key);
    return text;
}

static dunlin_status confirm(dn_call *call, dunlin_status status, const char *name,
                             const char *deed)
{
    if (status == DUNLIN_ERROR_NOT_FOUND)
        call->refusal.status = 404;
    DN_TRY(status);
    dn_buffer_printf(&call->reply, "Success: LoRA adapter '%s' %s successfully.", name, deed);
    return DUNLIN_OK;
}

static dunlin_status load(dn_call *call, dunlin_error *error)
{
    DN_TRY(check_allowed(call, error));
    dn_fields fields = {call->body, error, DUNLIN_OK};
    const char *name = read_text(&fields, "lora_name"), *path = read_text(&fields, "lora_path");
    const char *options =
        dn_field_bool(&fields, "load_inplace", false) ? "{\"load_inplace\":true}" : NULL;
    DN_TRY(fields.status);
    DN_TRY(dn_service_check_adapter_name(call->service, name, error));
    return confirm(call, dunlin_load_adapter(call->service->model, name, path, options, error),
                   name, "added");
}

static dunlin_status unload(dn_call *call, dunlin_error *error)
{
    DN_TRY(check_allowed(call, error));
    dn_fields fields = {call->body, error, DUNLIN_OK};
    const char *name = read_text(&fields, "lora_name");
    DN_TRY(fields.status);
    return confirm(call, dunlin_unload_adapter(call->service->model, name, error), name, "removed");
}

const dn_route dn_route_load_adapter = {
    .path = "/v1/load_lora_adapter",
    .handle = load,
    .fields = DN_OF_ADAPTER_ROUTES,
    .content_type = "text/plain; charset=utf-8",
    .changes_server = true,
};

const dn_route dn_route_unload_adapter = {
    .path = "/v1/unload_lora_adapter",
    .handle = unload,
    .fields = DN_OF_ADAPTER_ROUTES,
    .content_type = "text/plain; charset=utf-8",
    .changes_server = true,
};
