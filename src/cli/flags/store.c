/* Puts a flag's value into the arguments' objects. */
#include "cli/flags/use.h"
#include "cli/objects.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

json_object *dn_flag_home(const dn_arguments *arguments, const dn_flag *flag)
{
    return flag->verdict                    ? arguments->unhonoured
           : flag->target == DN_TO_MODEL    ? arguments->model_options
           : flag->target == DN_TO_SAMPLING ? arguments->sampling_options
                                            : arguments->command_options;
}

/* JSON, a size such as 4K, or else text. */
static dunlin_status set_guessed(json_object *object, const char *key, const char *text,
                                 dunlin_error *error)
{
    json_object *value;
    int64_t size;
    dunlin_status status =
        dn_json_read(&(dn_json_reader){0}, text, strlen(text), key, &value, NULL);
    if (status == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(error);
    if (status != DUNLIN_OK)
        value = isdigit((unsigned char)*text) && dn_parse_size(text, &size)
                    ? json_object_new_int64(size)
                    : json_object_new_string(text);
    if (value || status != DUNLIN_OK)
        return dn_json_set(object, key, value, error);
    return json_object_object_add(object, key, NULL) == 0 ? DUNLIN_OK : dn_fail_memory(error);
}

/* --flag.key+ a,b */
static dunlin_status extend_list(json_object *object, const char *key, const char *text,
                                 dunlin_error *error)
{
    json_object *list;
    DN_TRY(dn_object_child(object, key, json_type_array, &list, error));
    for (size_t length;; text += length + 1) {
        length = strcspn(text, ",");
        DN_TRY(dn_array_push(list, json_object_new_string_len(text, (int)length), error));
        if (text[length] == '\0')
            return DUNLIN_OK;
    }
}

static dunlin_status store_dotted(json_object *object, const dn_flag_use *use, const char *text,
                                  dunlin_error *error)
{
    bool extends = use->path_length > 0 && use->path[use->path_length - 1] == '+';
    char *path = dn_format("%s.%.*s", use->key, (int)use->path_length - extends, use->path);
    if (!path)
        return dn_fail_memory(error);
    dunlin_status status = DUNLIN_OK;
    char *rest = path;
    for (size_t depth = 0; rest && status == DUNLIN_OK; depth++) {
        const char *key = strsep(&rest, ".");
        if (*key == '\0' || depth == DN_JSON_MAX_DEPTH)
            status = dn_fail_usage(error, "%s needs 1 to %d dotted keys, none of them empty",
                                   use->origin, DN_JSON_MAX_DEPTH - 1);
        else if (rest)
            status = dn_object_child(object, key, json_type_object, &object, error);
        else
            status = (extends ? extend_list : set_guessed)(object, key, text, error);
    }
    free(path);
    return status;
}

static dunlin_status push_item(json_object *list, const dn_flag_use *use, const char *text,
                               dunlin_error *error)
{
    if (!text || *text == '\0')
        return dn_fail_usage(error, "%s cannot be empty", use->origin);
    json_object *value;
    DN_TRY(dn_parse_value(use->flag, use->origin, text, &value, error));
    return dn_array_push(list, value, error);
}

static dunlin_status store_items(json_object *object, const dn_flag_use *use, const char *text,
                                 dunlin_error *error)
{
    json_object *list, *items = NULL;
    DN_TRY(dn_object_child(object, use->key, json_type_array, &list, error));
    if (use->flag->arity == DN_LIST && text[0] == '[' &&
        dn_json_read(&(dn_json_reader){0}, text, strlen(text), use->origin, &items, NULL) ==
            DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(error);
    if (!items)
        return push_item(list, use, text, error);
    dunlin_status status = DUNLIN_OK;
    size_t count = dn_json_length(items);
    for (size_t i = 0; i < count && status == DUNLIN_OK; i++)
        status = push_item(list, use, json_object_get_string(json_object_array_get_idx(items, i)),
                           error);
    json_object_put(items);
    return status;
}

/* As in vLLM, None leaves a setting at its default, and so does an empty choice. */
static bool means_default(const dn_flag *flag, const char *text)
{
    return (flag->commands & DN_FOR_SERVERS) &&
           (strcmp(text, "None") == 0 || (*text == '\0' && flag->choices));
}

dunlin_status dn_store_flag(const dn_arguments *arguments, const dn_flag_use *use, const char *text,
                            dunlin_error *error)
{
    const dn_flag *flag = use->flag;
    json_object *object = dn_flag_home(arguments, flag), *value = NULL;
    if (flag->type == DN_FLAG_BOOL)
        return dn_json_set(object, use->key, json_object_new_boolean(!use->negated), error);
    if (use->path)
        return store_dotted(object, use, text, error);
    if (flag->arity != DN_ONE)
        return store_items(object, use, text, error);
    if (flag->verdict && flag->type == DN_FLAG_JSON)
        return set_guessed(object, use->key, text, error);
    if (!means_default(flag, text))
        DN_TRY(dn_parse_value(flag, use->origin, text, &value, error));
    if (value)
        return dn_json_set(object, use->key, value, error);
    json_object_object_del(object, use->key);
    return DUNLIN_OK;
}
