#include "api/adapters/calls.h"

#include "api/model.h"
#include "base/floats.h"
#include "base/words.h"

static dunlin_status load(dunlin_model *model, dn_adapter_names names, json_object *options,
                          dunlin_error *error)
{
    dn_fields fields = {options, error, DUNLIN_OK};
    bool replaces = dn_field_bool(&fields, "load_inplace", false);
    names.base_name = dn_field_string(&fields, "base_model_name", NULL);
    json_object_iter entry;
    json_object_object_foreachC(options, entry)
    {
        if (!dn_among("load_inplace|base_model_name", entry.key))
            dn_fields_fail(&fields, entry.key, "unknown option %.60s", entry.key);
    }
    DN_TRY(fields.status);
    return dn_registry_load(model->adapters, names, replaces, error);
}

dunlin_status dunlin_load_adapter(dunlin_model *model, const char *name, const char *path,
                                  const char *options_json, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    DN_TRY(dn_engine_check_process(model->engine, error));
    json_object *options;
    DN_TRY(dn_parse_options_text(options_json, "the options", &options, error));
    dunlin_status status = load(model, (dn_adapter_names){name, path}, options, error);
    json_object_put(options);
    return status;
}

dunlin_status dunlin_unload_adapter(dunlin_model *model, const char *name, dunlin_error *error)
{
    DN_TRY(dn_engine_check_process(model->engine, error));
    return dn_registry_unload(model->adapters, name ? name : "", error);
}

dunlin_status dunlin_list_adapters(dunlin_model *model, char **list_json, dunlin_error *error)
{
    *list_json = NULL;
    DN_TRY(dn_engine_check_process(model->engine, error));
    dn_buffer list = {0};
    dn_registry_list(model->adapters, &list);
    *list_json = dn_buffer_take(&list);
    return *list_json ? DUNLIN_OK : dn_fail_memory(error);
}

bool dn_has_adapter(dunlin_model *model, const char *name, size_t length)
{
    return dn_registry_take(model->adapters, name, length, NULL, NULL) == DUNLIN_OK;
}

dunlin_status dn_read_adapters(dunlin_model *model, json_object **list, dunlin_error *error)
{
    char *text;
    DN_TRY(dunlin_list_adapters(model, &text, error));
    dunlin_status status =
        dn_json_read(&(dn_json_reader){0}, text, strlen(text), "the adapters", list, error);
    dunlin_free(text);
    return status;
}
