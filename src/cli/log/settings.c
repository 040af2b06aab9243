#include "cli/log/settings.h"

#include "base/environment.h"
#include "base/log.h"

/* DN_LEVELS for what is no level. */
static dn_level level_named(const char *name)
{
    dn_level level = DN_DEBUG;
    if (dn_is_listed("NOTSET, trace", name))
        return level;
    while (level < DN_LEVELS && strcasecmp(name, dn_level_names[level]) != 0)
        level++;
    return level;
}

dn_level dn_level_from_environment(void)
{
    const char *name = dn_variable("VLLM_LOGGING_LEVEL");
    dn_level level = name ? level_named(name) : DN_INFO;
    return level == DN_LEVELS ? DN_WARNING : level;
}

static dunlin_status read_member(const char *key, json_object *value, dn_log_settings *settings,
                                 dunlin_error *error)
{
    const char *text = json_object_get_string(value);
    if (dn_among("configure_logging|pylogging_config_file", key)) {
        dn_log(DUNLIN_LOG_INFO, "--logging-config.%s has no effect: the log is not Python's", key);
    } else if (strcmp(key, "formatter") == 0) {
        if (!dn_is_listed("text, json", text))
            return dn_fail_usage(error, "--logging-config.formatter must be text or json");
        settings->is_json = strcasecmp(text, "json") == 0;
    } else if (strcmp(key, "log_level") == 0) {
        if (level_named(text) == DN_LEVELS)
            return dn_fail_usage(
                error,
                "--logging-config.log_level must be DEBUG, INFO, WARNING, ERROR or CRITICAL");
        settings->least = level_named(text);
    } else {
        return dn_fail_usage(
            error, "--logging-config has no key %.60s; it takes formatter and log_level", key);
    }
    return DUNLIN_OK;
}

dunlin_status dn_read_log_settings(const dn_arguments *arguments, dn_log_settings *settings,
                                   dunlin_error *error)
{
    const json_object *options = arguments->command_options;
    *settings = (dn_log_settings){
        .least = dn_level_from_environment(),
        .quiet_paths = dn_json_text(options, "disable_access_log_for_endpoints"),
    };
    json_object *config = dn_json_get(options, "logging_config");
    json_object_iter entry;
    if (config)
        json_object_object_foreachC(config, entry)
        {
            if (entry.val)
                DN_TRY(read_member(entry.key, entry.val, settings, error));
        }
    const char *level =
        dn_option_on(arguments, "verbose") ? "DEBUG" : dn_json_text(options, "log_level");
    if (level)
        settings->least = level_named(level);
    level = dn_json_text(options, "uvicorn_log_level");
    if (level)
        settings->least_of_requests = level_named(level);
    if (dn_option_on(arguments, "disable_uvicorn_access_log") &&
        settings->least_of_requests < DN_ERROR)
        settings->least_of_requests = DN_ERROR;
    return DUNLIN_OK;
}
