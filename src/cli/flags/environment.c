/* vLLM's environment variables, which stand in for flags that were not given. */
#include "base/environment.h"
#include "base/log.h"
#include "cli/flags/binding.h"
#include "cli/flags/flags.h"
#include "cli/flags/vllm_server.h"
#include "cli/objects.h"
#include "server/bounds.h"
#include "server/http/access.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Here or elsewhere. */
static const char HONOURED[] =
    "VLLM_API_KEY|VLLM_CPU_KVCACHE_SPACE|VLLM_CPU_OMP_THREADS_BIND|VLLM_HTTP_TIMEOUT_KEEP_ALIVE|"
    "VLLM_SERVER_DEV_MODE|"
    "VLLM_LOGGING_LEVEL|VLLM_ALLOW_LONG_MAX_MODEL_LEN|VLLM_ALLOW_RUNTIME_LORA_UPDATING";

static dunlin_status apply_api_key(json_object *options, dunlin_error *error)
{
    const char *key = getenv("VLLM_API_KEY"); /* an empty one is refused, not taken for none */
    json_object *keys;
    if (!key || dn_json_get(options, "api_key"))
        return DUNLIN_OK;
    const char *fault = dn_access_key_fault(key);
    if (fault)
        return dn_fail_usage(error, "VLLM_API_KEY %s; unset it to serve without a key", fault);
    DN_TRY(dn_object_child(options, "api_key", json_type_array, &keys, error));
    return dn_array_push(keys, json_object_new_string(key), error);
}

static dunlin_status apply_switch(json_object *options, const char *name, const char *key,
                                  dunlin_error *error)
{
    const char *text = getenv(name);
    if (!text || !dn_is_listed("1, true", text) || dn_json_get(options, key))
        return DUNLIN_OK;
    return dn_json_set(options, key, json_object_new_boolean(true), error);
}

static dunlin_status apply_kv_space(json_object *options, dunlin_error *error)
{
    static const char name[] = "VLLM_CPU_KVCACHE_SPACE", key[] = "kv_cache_memory_bytes";
    static const dn_flag gibibytes = {.type = DN_FLAG_NUMBER, .least = 0, .most = 1 << 20};
    const char *text = dn_variable(name);
    if (!text || dn_json_get(options, key))
        return DUNLIN_OK;
    json_object *value;
    DN_TRY(dn_parse_value(&gibibytes, name, text, &value, error));
    int64_t bytes = (int64_t)(json_object_get_double(value) * 0x1p30);
    json_object_put(value);
    return bytes ? dn_json_set(options, key, json_object_new_int64(bytes), error) : DUNLIN_OK;
}

/* vLLM's concerns only idle connections, and ours also slow clients, so it can only raise ours. */
static dunlin_status apply_keep_alive(json_object *options, dunlin_error *error)
{
    static const char name[] = "VLLM_HTTP_TIMEOUT_KEEP_ALIVE", key[] = "idle_timeout";
    static const dn_flag seconds = {.type = DN_FLAG_INTEGER, .least = 0, .most = INT32_MAX};
    const char *text = dn_variable(name);
    if (!text || dn_json_get(options, key))
        return DUNLIN_OK;
    json_object *value;
    DN_TRY(dn_parse_value(&seconds, name, text, &value, error));
    if (json_object_get_int64(value) > DN_DEFAULT_IDLE_TIMEOUT_S)
        return dn_json_set(options, key, value, error);
    json_object_put(value);
    dn_log(DUNLIN_LOG_INFO, "%s has no effect: idle clients stay for --idle-timeout, %d s", name,
           DN_DEFAULT_IDLE_TIMEOUT_S);
    return DUNLIN_OK;
}

static dunlin_status judge_variables(dn_verdicts *verdicts, dunlin_error *error)
{
    for (char **entry = environ; *entry; entry++) {
        char name[96];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);
        const char *text = dn_variable(name);
        if (strncmp(name, "VLLM_", 5) != 0 || !text || dn_among(HONOURED, name))
            continue;
        static const dn_vllm_setting other = {.reason = "Dunlin has no such setting"};
        const dn_vllm_setting *setting = dn_vllm_setting_named(dn_vllm_variables, name);
        json_object *value = json_object_new_string(text);
        if (!value)
            return dn_fail_memory(error);
        dn_judge_setting(verdicts, setting ? setting : &other, name, value);
        json_object_put(value);
    }
    return DUNLIN_OK;
}

dunlin_status dn_apply_environment(unsigned command, dn_arguments *arguments, dunlin_error *error)
{
    if (command & (DN_FOR_PULL | DN_WITHOUT_MODEL))
        return DUNLIN_OK;
    json_object *options = arguments->command_options;
    if (command == DN_FOR_SERVE) {
        DN_TRY(dn_defer_refusal(arguments, apply_api_key(options, error), error));
        DN_TRY(dn_defer_refusal(arguments, apply_keep_alive(options, error), error));
        DN_TRY(apply_switch(options, "VLLM_ALLOW_RUNTIME_LORA_UPDATING",
                            "allow_runtime_lora_updating", error));
        DN_TRY(apply_switch(options, "VLLM_SERVER_DEV_MODE", "server_dev_mode", error));
    }
    if (command & DN_FOR_SERVERS)
        DN_TRY(judge_variables(&arguments->verdicts, error));
    DN_TRY(dn_defer_refusal(arguments, apply_kv_space(arguments->model_options, error), error));
    const char *rank = dn_variable("OMPI_COMM_WORLD_LOCAL_RANK");
    return dn_defer_refusal(arguments,
                            dn_bind_rank_to_cpus(rank ? strtoul(rank, NULL, 10) : 0, error), error);
}
