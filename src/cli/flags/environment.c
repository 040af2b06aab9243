/* vLLM's environment variables, which stand in for flags that were not given. */
#include "cli/flags/flags.h"
#include "cli/objects.h"
#include "server/http/access.h"

#include <ctype.h>
#include <sched.h>
#include <stdlib.h>

static const char *variable(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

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

static dunlin_status apply_adapter_updates(json_object *options, dunlin_error *error)
{
    static const char key[] = "allow_runtime_lora_updating";
    const char *text = getenv("VLLM_ALLOW_RUNTIME_LORA_UPDATING");
    if (!text || !dn_is_listed("1, true", text) || dn_json_get(options, key))
        return DUNLIN_OK;
    return dn_json_set(options, key, json_object_new_boolean(true), error);
}

static dunlin_status apply_kv_space(json_object *options, dunlin_error *error)
{
    static const char name[] = "VLLM_CPU_KVCACHE_SPACE", key[] = "kv_cache_memory_bytes";
    static const dn_flag gibibytes = {.type = DN_FLAG_NUMBER, .least = 0, .most = 1 << 20};
    const char *text = variable(name);
    if (!text || dn_json_get(options, key))
        return DUNLIN_OK;
    json_object *value;
    DN_TRY(dn_parse_value(&gibibytes, name, text, &value, error));
    int64_t bytes = (int64_t)(json_object_get_double(value) * 0x1p30);
    json_object_put(value);
    return bytes ? dn_json_set(options, key, json_object_new_int64(bytes), error) : DUNLIN_OK;
}

/* Reads a list such as 0-3,8. */
static bool read_cpu_list(const char *text, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    for (char *end; isdigit((unsigned char)*text); text = end + 1) {
        unsigned long first = strtoul(text, &end, 10), last = first;
        if (end[0] == '-' && isdigit((unsigned char)end[1]))
            last = strtoul(end + 1, &end, 10);
        if (first > last || last >= CPU_SETSIZE)
            return false;
        for (unsigned long cpu = first; cpu <= last; cpu++)
            CPU_SET(cpu, cpus);
        if (*end != ',')
            return *end == '\0';
    }
    return false;
}

/* The library sizes its thread pool from the affinity that it inherits. */
static dunlin_status apply_thread_binding(dunlin_error *error)
{
    static const char name[] = "VLLM_CPU_OMP_THREADS_BIND";
    const char *text = variable(name);
    cpu_set_t cpus;
    if (!text || dn_among("auto|all|nobind", text))
        return DUNLIN_OK;
    if (!read_cpu_list(text, &cpus))
        return dn_fail_usage(error, "%s must be one list of CPUs, such as 0-3,8, not '%s'", name,
                             text);
    if (sched_setaffinity(0, sizeof cpus, &cpus) != 0)
        return dn_fail_usage(error, "%s is %s, but this process may use none of those CPUs", name,
                             text);
    return DUNLIN_OK;
}

dunlin_status dn_apply_environment(unsigned command, dn_arguments *arguments, dunlin_error *error)
{
    if (command & (DN_FOR_PULL | DN_FOR_CHECK))
        return DUNLIN_OK;
    if (command == DN_FOR_SERVE)
        DN_TRY(apply_api_key(arguments->command_options, error));
    if (command == DN_FOR_SERVE)
        DN_TRY(apply_adapter_updates(arguments->command_options, error));
    DN_TRY(apply_kv_space(arguments->model_options, error));
    return apply_thread_binding(error);
}
