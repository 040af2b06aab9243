/* dunlin serve. */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/flags/service_options.h"
#include "cli/log/server_log.h"
#include "cli/objects.h"
#include "cli/run/terminal.h"
#include "server/bounds.h"
#include "server/http/server.h"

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

static dunlin_status read_tls(const dn_arguments *arguments, dn_tls *tls, dunlin_error *error)
{
    const json_object *options = arguments->command_options;
    dn_tls_files files = {
        .certificate = dn_json_text(options, "ssl_certfile"),
        .key = dn_json_text(options, "ssl_keyfile"),
        .authorities = dn_json_text(options, "ssl_ca_certs"),
        .clients = (dn_client_check)dn_option_integer(arguments, "ssl_cert_reqs", 0),
    };
    if (!files.certificate && (files.key || files.authorities || files.clients))
        return dn_fail_usage(error, "the other --ssl flags need --ssl-certfile");
    if (files.clients && !files.authorities)
        return dn_fail_usage(error, "--ssl-cert-reqs needs --ssl-ca-certs");
    if (files.authorities && !files.clients)
        dn_log(DUNLIN_LOG_WARNING, "as in vLLM, clients are checked against --ssl-ca-certs only "
                                   "under --ssl-cert-reqs 1 or 2");
    return files.certificate ? dn_tls_load(&files, tls, error) : DUNLIN_OK;
}

static dunlin_status read_settings(const dn_arguments *arguments, dn_http_settings *settings,
                                   dunlin_error *error)
{
    settings->idle_timeout_s =
        (int)dn_option_integer(arguments, "idle_timeout", DN_DEFAULT_IDLE_TIMEOUT_S);
    settings->shutdown_timeout_s =
        (int)dn_option_integer(arguments, "shutdown_timeout", DN_DEFAULT_SHUTDOWN_TIMEOUT_S);
    DN_TRY(dn_option_names(arguments, "allowed_origins", &settings->access.origins, error));
    settings->access.allows_credentials = dn_option_on(arguments, "allow_credentials");
    settings->root_path = dn_json_text(arguments->command_options, "root_path");
    settings->log = dn_log_request;
    settings->sends_request_ids = !dn_option_off(arguments, "enable_request_id_headers");
    DN_TRY(read_tls(arguments, &settings->tls, error));
    return read_keys(arguments, &settings->access.keys, error);
}

static dunlin_status bind_socket(const dn_arguments *arguments, dn_socket *bound,
                                 dunlin_error *error)
{
    const char *path = dn_json_text(arguments->command_options, "uds");
    const char *host = dn_json_text(arguments->command_options, "host");
    if (path)
        return dn_socket_bind_path(path, bound, error);
    return dn_socket_bind(host ? host : "127.0.0.1",
                          (int)dn_option_integer(arguments, "port", DEFAULT_PORT), bound, error);
}

static const char *text_or_none(const json_object *report, const char *key)
{
    const char *text = dn_json_text(report, key);
    return text ? text : "none";
}

static dunlin_status log_setup(const dunlin_model *model, dunlin_error *error)
{
    json_object *report;
    DN_TRY(dn_model_report(model, &report, error));
    const char *device = text_or_none(report, "device");
    dn_log(DUNLIN_LOG_INFO, "Device: %s (%s); kernels: %s; threads: %.0f; ranks: %.0f", device,
           text_or_none(report, strcmp(device, "cpu") == 0 ? "cpu" : "device_description"),
           text_or_none(report, "kernels"), dn_object_number(report, "threads"),
           dn_object_number(report, "ranks"));
    dn_log(DUNLIN_LOG_INFO, "Context: %.0f tokens; KV cache: %s for %.0f tokens; sequences: %.0f",
           dn_object_number(report, "max_model_len"),
           dn_format_bytes(dn_object_number(report, "kv_cache_bytes")).text,
           dn_object_number(report, "kv_cache_tokens"), dn_object_number(report, "max_num_seqs"));
    dn_log(DUNLIN_LOG_INFO, "Tool call parser: %s; reasoning parser: %s; speculation: %s",
           text_or_none(report, "tool_call_parser"), text_or_none(report, "reasoning_parser"),
           text_or_none(report, "speculation"));
    json_object_put(report);
    return DUNLIN_OK;
}

static dunlin_status serve(const dn_arguments *arguments, const dn_http_settings *settings,
                           dunlin_error *error)
{
    dn_log(DUNLIN_LOG_INFO, "Dunlin %s is loading %s", dunlin_version(), arguments->model);
    dn_socket bound;
    DN_TRY(bind_socket(arguments, &bound, error));
    if (!bound.is_loopback && settings->access.keys.count == 0 &&
        settings->tls.clients != DN_CLIENTS_REQUIRED)
        dn_log(DUNLIN_LOG_WARNING,
               "%s is open to the network with no key, so anyone who reaches it can use the model; "
               "set --api-key or VLLM_API_KEY",
               bound.address);

    dn_service service;
    int64_t max_queued = dn_option_integer(arguments, "max_num_queued_reqs", DN_DEFAULT_MAX_QUEUED);
    dunlin_status status = dn_open_service(arguments, (size_t)max_queued, &service, error);
    if (status == DUNLIN_OK)
        status = log_setup(service.model, error);
    if (status == DUNLIN_OK)
        status = dn_http_serve(&service, &bound, settings, error);
    dn_close_service(&service);
    dn_socket_close(&bound);
    return status;
}

dunlin_status dn_serve_main(const dn_arguments *arguments, dunlin_error *error)
{
    dn_http_settings settings = {0};
    dunlin_status status = read_settings(arguments, &settings, error);
    if (status == DUNLIN_OK)
        status = serve(arguments, &settings, error);
    dn_tls_free(&settings.tls);
    dn_names_free(&settings.access.keys);
    dn_names_free(&settings.access.origins);
    return status;
}
