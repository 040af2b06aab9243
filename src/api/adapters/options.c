#include "api/adapters/options.h"

#include "base/words.h"

enum { USUAL_SLOTS = 8, MAX_SLOTS = 256, USUAL_RANK = 64, MAX_RANK = 512, USUAL_IN_MEMORY = 32 };

#define MODULES "lora_modules"

/* From "NAME=PATH", or an object's text. Release *module also after a failure. */
static dunlin_status parse_module(const char *text, json_object **module, dunlin_error *error)
{
    if (text[strspn(text, " \t\r\n")] == '{')
        return dn_json_parse(text, strlen(text), "an item", module, error);
    const char *equals = strchr(text, '=');
    if (!equals)
        return dn_fail_field(error, MODULES,
                             "an item must be NAME=PATH or an object, not \"%.200s\"", text);
    *module = json_object_new_object();
    DN_TRY(dn_json_set(*module, "name", json_object_new_string_len(text, (int)(equals - text)),
                       error));
    return dn_json_set(*module, "path", json_object_new_string(equals + 1), error);
}

static dunlin_status check_module(json_object *module, dunlin_error *error)
{
    if (!json_object_is_type(module, json_type_object))
        return dn_fail_field(error, MODULES, "an item must be NAME=PATH or an object, not %.200s",
                             dn_json_shown(module));
    dn_fields fields = {module, error, DUNLIN_OK};
    dn_field_require(&fields, "name");
    dn_field_require(&fields, "path");
    json_object_iter entry;
    json_object_object_foreachC(module, entry)
    {
        if (dn_among("name|path|base_model_name", entry.key))
            dn_field_string(&fields, entry.key, NULL);
        else if (strcmp(entry.key, "is_3d_lora_weight") != 0) /* of experts, which are refused */
            dn_fields_fail(&fields, MODULES, "an item has the unknown key %.60s", entry.key);
    }
    return fields.status;
}

static dunlin_status read_module(json_object *list, size_t index, dunlin_error *error)
{
    json_object *item = json_object_array_get_idx(list, index);
    if (json_object_is_type(item, json_type_string)) {
        json_object *module = NULL;
        dunlin_status status = parse_module(json_object_get_string(item), &module, error);
        if (status == DUNLIN_OK && json_object_array_put_idx(list, index, module) != 0)
            status = dn_fail_memory(error);
        if (status != DUNLIN_OK)
            json_object_put(module);
        DN_TRY(status);
    }
    return check_module(json_object_array_get_idx(list, index), error);
}

void dn_adapter_options_read(dn_fields *fields, dn_adapter_options *options)
{
    json_object *modules = options->modules = dn_field_array(fields, MODULES);
    for (size_t i = 0; fields->status == DUNLIN_OK && i < dn_json_length(modules); i++) {
        fields->status = read_module(modules, i, fields->error);
        if (fields->status != DUNLIN_OK)
            dn_error_prefix(fields->error, MODULES);
    }
    bool is_on = dn_field_bool(fields, "enable_lora", dn_json_length(modules) > 0);
    if (!is_on && dn_json_length(modules))
        dn_fields_fail(fields, MODULES, MODULES " needs enable_lora, which is off");
    size_t slots = (size_t)dn_field_integer(fields, "max_loras", USUAL_SLOTS, 1, MAX_SLOTS);
    options->limits =
        (dn_adapter_limits){is_on ? slots : 0, (size_t)dn_field_integer(fields, "max_lora_rank",
                                                                        USUAL_RANK, 1, MAX_RANK)};
    options->most_in_memory = (size_t)dn_field_integer(
        fields, "max_cpu_loras", (int64_t)dn_max(slots, USUAL_IN_MEMORY), 1, INT32_MAX);
}
