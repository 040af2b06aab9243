#include "server/service.h"

#include "api/adapters/calls.h"
#include "base/json.h"
#include "server/bounds.h"

#include <string.h>
#include <time.h>

static size_t read_size(dn_fields *report, const char *key)
{
    return (size_t)dn_field_integer(report, key, 0, 0, INT64_MAX);
}

dunlin_status dn_service_check_adapter_name(const dn_service *service, const char *name,
                                            dunlin_error *error)
{
    if (!dn_service_has_name(service, name, strlen(name)))
        return DUNLIN_OK;
    return dn_fail_field(error, "lora_name", "the adapter `%.200s` has a name of the base model",
                         name);
}

static dunlin_status check_adapter_names(const dn_service *service, dunlin_error *error)
{
    json_object *adapters;
    DN_TRY(dn_read_adapters(service->model, &adapters, error));
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; status == DUNLIN_OK && i < dn_json_length(adapters); i++)
        status = dn_service_check_adapter_name(
            service, dn_json_text(json_object_array_get_idx(adapters, i), "name"), error);
    json_object_put(adapters);
    return status;
}

dunlin_status dn_service_prepare(dn_service *service, dunlin_error *error)
{
    DN_TRY(check_adapter_names(service, error));
    service->responses = dn_response_store_new(DN_MAX_STORED_RESPONSES, DN_MAX_STORED_BYTES);
    if (!service->responses)
        return dn_fail_memory(error);
    const char *text = dunlin_describe(service->model);
    json_object *report;
    DN_TRY(dn_json_parse(text, strlen(text), "the model's report", &report, error));
    dn_fields fields = {report, error, DUNLIN_OK};
    service->name = dn_service_names(service).items[0];
    service->started = time(NULL);
    service->max_model_len = read_size(&fields, "max_model_len");
    service->max_num_seqs = read_size(&fields, "max_num_seqs");
    service->vocab_size = read_size(&fields, "vocab_size");
    service->hidden_size = read_size(&fields, "hidden_size");
    service->max_images = read_size(&fields, "max_images");
    service->has_default_max_tokens = dn_json_get(report, "default_max_tokens") != NULL;
    json_object_put(report);

    for (size_t token = 0; token < service->vocab_size; token++) {
        size_t length = 0;
        dunlin_token_bytes(service->model, (int32_t)token, &length);
        if (length > service->longest_token_bytes)
            service->longest_token_bytes = length;
    }
    return fields.status;
}

dn_names dn_service_names(const dn_service *service)
{
    dn_names names = service->settings.served_names;
    return names.count ? names : (dn_names){&service->settings.root, 1};
}

bool dn_service_has_name(const dn_service *service, const char *name, size_t length)
{
    dn_names names = dn_service_names(service);
    for (size_t i = 0; i < names.count; i++)
        if (strlen(names.items[i]) == length && memcmp(names.items[i], name, length) == 0)
            return true;
    return false;
}

size_t dn_max_body_bytes(const dn_service *service)
{
    if (service->settings.enable_prompt_embeds)
        return DN_MAX_EMBEDS_BODY_BYTES;
    return service->max_images ? DN_MAX_IMAGES_BODY_BYTES : DN_MAX_BODY_BYTES;
}
