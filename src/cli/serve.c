/* dunlin serve. */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/flags/service_options.h"
#include "server/bounds.h"
#include "server/http/server.h"

#include <unistd.h>

enum { DEFAULT_PORT = 8000 };

/* Whoever gives the flag wants a guarded server, so a key that went missing is an error. */
static dunlin_status read_keys(const dn_arguments *arguments, dn_names *keys, dunlin_error *error)
{
    DN_TRY(dn_option_names(arguments, "api_key", keys, error));
    if (keys->count == 0 && dn_json_get(arguments->command_options, "api_key"))
        return dn_fail_usage(error, "--api-key cannot be empty");
    for (size_t i = 0; i < keys->count; i++) {
        const char *fault = dn_access_key_fault(keys->items[i]);
        if (fault)
            return dn_fail_usage(error, "--api-key %s", fault);
    }
    return DUNLIN_OK;
}

static dunlin_status read_settings(const dn_arguments *arguments, dn_http_settings *settings,
                                   dunlin_error *error)
{
    settings->idle_timeout_s =
        (int)dn_option_integer(arguments, "idle_timeout", DN_DEFAULT_IDLE_TIMEOUT_S);
    settings->shutdown_timeout_s =
        (int)dn_option_integer(arguments, "shutdown_timeout", DN_DEFAULT_SHUTDOWN_TIMEOUT_S);
    DN_TRY(dn_option_names(arguments, "allowed_origins", &settings->access.origins, error));
    return read_keys(arguments, &settings->access.keys, error);
}

static dunlin_status serve(const dn_arguments *arguments, const dn_http_settings *settings,
                           dunlin_error *error)
{
    const char *host = dn_json_text(arguments->command_options, "host");
    dn_socket bound;
    DN_TRY(dn_socket_bind(host ? host : "127.0.0.1",
                          (int)dn_option_integer(arguments, "port", DEFAULT_PORT), &bound, error));
    if (!bound.is_loopback && settings->access.keys.count == 0)
        dn_log(DUNLIN_LOG_WARNING,
               "%s is open to the network with no key, so anyone who reaches it can use the model; "
               "set --api-key or VLLM_API_KEY",
               bound.address);

    dn_service service;
    int64_t max_queued = dn_option_integer(arguments, "max_num_queued_reqs", DN_DEFAULT_MAX_QUEUED);
    dunlin_status status = dn_open_service(arguments, (size_t)max_queued, &service, error);
    if (status == DUNLIN_OK)
        status = dn_http_serve(&service, &bound, settings, error);
    dn_close_service(&service);
    if (bound.fd >= 0)
        close(bound.fd);
    return status;
}

dunlin_status dn_serve_main(const dn_arguments *arguments, dunlin_error *error)
{
    dn_http_settings settings = {0};
    dunlin_status status = read_settings(arguments, &settings, error);
    if (status == DUNLIN_OK)
        status = serve(arguments, &settings, error);
    dn_names_free(&settings.access.keys);
    dn_names_free(&settings.access.origins);
    return status;
}
