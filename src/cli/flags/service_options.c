#include "cli/flags/service_options.h"

#include "cli/commands.h"
#include "cli/objects.h"
#include "server/media/sources.h"

#include <stdlib.h>

dunlin_status dn_option_names(const dn_arguments *arguments, const char *key, dn_names *names,
                              dunlin_error *error)
{
    json_object *list = dn_json_get(arguments->command_options, key);
    size_t count = dn_json_length(list);
    const char **items = calloc(count + 1, sizeof *items);
    if (!items)
        return dn_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        items[i] = json_object_get_string(json_object_array_get_idx(list, i));
    *names = (dn_names){items, count};
    return DUNLIN_OK;
}

void dn_names_free(dn_names *names)
{
    free((void *)names->items);
    *names = (dn_names){0};
}

static dunlin_status read_media_settings(const dn_arguments *arguments,
                                         dn_service_settings *settings, dunlin_error *error)
{
    const char *folder = dn_json_text(arguments->command_options, "allowed_local_media_path");
    settings->media_folder = folder && *folder ? folder : NULL;
    DN_TRY(dn_option_names(arguments, "allowed_media_domains", &settings->media_domains, error));
    return dn_check_media_settings(settings, error);
}

dunlin_status dn_open_service(const dn_arguments *arguments, size_t max_queued, dn_service *service,
                              dunlin_error *error)
{
    *service = (dn_service){
        .settings = {
            .root = arguments->model,
            .trust_request_chat_template = dn_option_on(arguments, "trust_request_chat_template"),
            .trust_request_mm_kwargs = dn_option_on(arguments, "trust_request_mm_kwargs"),
            .enable_prompt_embeds = dn_option_on(arguments, "enable_prompt_embeds"),
            .return_tokens_as_token_ids = dn_option_on(arguments, "return_tokens_as_token_ids"),
            .force_include_usage = dn_option_on(arguments, "enable_force_include_usage"),
            .allow_adapter_updates = dn_option_on(arguments, "allow_runtime_lora_updating"),
            .is_in_development = dn_option_on(arguments, "server_dev_mode"),
            .shows_tokenizer = dn_option_on(arguments, "enable_tokenizer_info_endpoint"),
            .max_queued = max_queued,
        }};
    json_object *variables =
        dn_json_get(arguments->command_options, "default_chat_template_kwargs");
    if (variables)
        DN_TRY(dn_object_text(variables, &service->settings.default_template_kwargs, error));
    DN_TRY(dn_option_names(arguments, "served_model_name", &service->settings.served_names, error));
    DN_TRY(read_media_settings(arguments, &service->settings, error));
    DN_TRY(dn_open_model(arguments, &service->model, error));
    return dn_service_prepare(service, error);
}

void dn_close_service(dn_service *service)
{
    if (service->model)
        dunlin_close(service->model);
    dn_response_store_free(service->responses);
    dn_buffer_free(&service->tokenizer_info);
    dn_names_free(&service->settings.served_names);
    dn_names_free(&service->settings.media_domains);
}
