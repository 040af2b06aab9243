#include "cli/flags/config_file.h"

#include "base/file.h"
#include "cli/flags/use.h"
#include "cli/flags/yaml_file.h"

#include <stdlib.h>

static dunlin_status store_boolean(const dn_arguments *arguments, dn_flag_use *use,
                                   const char *text, dunlin_error *error)
{
    bool is_true;
    if (!dn_yaml_boolean(text, &is_true))
        return dn_fail_usage(error, "%s must be true or false, not '%.40s'", use->origin, text);
    /* vLLM skips `no-flag: false`. */
    if (use->negated && !is_true)
        return DUNLIN_OK;
    use->negated |= !is_true;
    return dn_store_flag(arguments, use, NULL, error);
}

static dunlin_status store_entry(const dn_arguments *arguments, dn_flag_use *use,
                                 json_object *value, dunlin_error *error)
{
    const dn_flag *flag = use->flag;
    bool is_true;
    /* A key that went missing must not leave the server open. */
    if (!value && flag->secret && !flag->optional)
        return dn_fail_usage(error, "%s cannot be empty", use->origin);
    if (!value && !use->path)
        return DUNLIN_OK;
    if (json_object_is_type(value, json_type_array) && flag->arity != DN_LIST && !use->path) {
        if (flag->arity == DN_ONE && dn_json_length(value) > 1)
            return dn_fail_usage(error, "%s takes one value, not a list", use->origin);
        for (size_t i = 0; i < dn_json_length(value); i++)
            DN_TRY(store_entry(arguments, use, json_object_array_get_idx(value, i), error));
        return DUNLIN_OK;
    }
    const char *text = json_object_is_type(value, json_type_string) ? json_object_get_string(value)
                                                                    : dn_json_dump(value);
    if (!text)
        return dn_fail_memory(error);
    if (flag->type == DN_FLAG_BOOL)
        return store_boolean(arguments, use, text, error);
    if (flag->optional && dn_yaml_boolean(text, &is_true))
        return DUNLIN_OK;
    return dn_store_flag(arguments, use, text, error);
}

static dunlin_status read_entry(unsigned command, const json_object_iter *entry,
                                const json_object *given, const dn_arguments *arguments,
                                dunlin_error *error)
{
    char *word = dn_format("--%s", entry->key);
    if (!word)
        return dn_fail_memory(error);
    dn_flag_use use;
    dunlin_status status = dn_identify_flag(command, word, &use, error);
    if (status == DUNLIN_OK && use.value)
        status = dn_fail_usage(error, "%s must be written as name: value", use.origin);
    if (status == DUNLIN_OK && dn_among("config|help", use.key))
        status = dn_fail_usage(error, "%s is only for the command line", use.origin);
    if (status == DUNLIN_OK && !dn_json_get(given, use.key))
        status = store_entry(arguments, &use, entry->val, error);
    free(word);
    return status;
}

static dunlin_status read_entries(unsigned command, const char *path, json_object *flags,
                                  const json_object *given, dn_arguments *arguments,
                                  dunlin_error *error)
{
    json_object_iter entry;
    json_object_object_foreachC(flags, entry)
    {
        dunlin_status status = read_entry(command, &entry, given, arguments, error);
        if (status != DUNLIN_OK)
            dn_error_prefix(error, "%s", path);
        DN_TRY(dn_defer_refusal(arguments, status, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_read_config_file(unsigned command, const char *path, const json_object *given,
                                  dn_arguments *arguments, dunlin_error *error)
{
    dn_buffer text = {0};
    json_object *flags = NULL;
    dunlin_error cause;
    dunlin_status status = dn_read_text(path, DN_YAML_MAX_BYTES, &text, error);
    if (status == DUNLIN_OK) {
        status = dn_yaml_read_flags(text.data ? text.data : "", text.length, &flags, &cause);
        status = status == DUNLIN_OK ? read_entries(command, path, flags, given, arguments, error)
                 : status == DUNLIN_ERROR_MEMORY
                     ? dn_fail_memory(error)
                     : dn_fail_usage(error, "%s: %s", path, cause.message);
    }
    json_object_put(flags);
    dn_buffer_free(&text);
    return status;
}
