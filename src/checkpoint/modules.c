#include "checkpoint/modules.h"

#include "base/file.h"
#include "base/words.h"
#include "checkpoint/hub/names.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_FILE_BYTES = 1 << 20 };

static dunlin_status read_entry(const json_object *item, dn_module_entry *entry,
                                dunlin_error *error)
{
    static const char package[] = "sentence_transformers.";
    dn_fields fields = {item, error, DUNLIN_OK};
    dn_field_require(&fields, "type");
    const char *type = dn_field_string(&fields, "type", "");
    const char *path = dn_field_string(&fields, "path", "");
    if (*path && (!dn_hub_is_inner_path(path) || strlen(path) >= sizeof entry->path))
        dn_fields_reject(&fields, "path", "a folder inside the model's", dn_json_get(item, "path"));
    bool is_own = strncmp(type, package, strlen(package)) == 0;
    snprintf(entry->type, sizeof entry->type, "%s", type);
    snprintf(entry->name, sizeof entry->name, "%s", is_own ? strrchr(type, '.') + 1 : "");
    snprintf(entry->path, sizeof entry->path, "%s", path);
    return fields.status;
}

static dunlin_status read_entries(const json_object *items, dn_module_list *list,
                                  dunlin_error *error)
{
    size_t count = dn_json_length(items);
    if (count == 0 || count > DN_MAX_MODULES)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "it must be a list of 1 to %d stages",
                       DN_MAX_MODULES);
    for (size_t i = 0; i < count; i++)
        DN_TRY(read_entry(json_object_array_get_idx(items, i), &list->entries[i], error));
    list->count = count;
    return DUNLIN_OK;
}

dunlin_status dn_module_list_load(const char *folder, dn_module_list *list, dunlin_error *error)
{
    list->count = 0;
    if (!dn_file_exists(folder, DN_MODULES_FILE))
        return DUNLIN_OK;
    char *path = dn_format("%s/" DN_MODULES_FILE, folder);
    dn_buffer text = {0};
    json_object *items = NULL;
    dunlin_status status =
        path ? dn_read_text(path, MAX_FILE_BYTES, &text, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        status = dn_json_read(&(dn_json_reader){0}, text.data, text.length, path, &items, error);
    if (status == DUNLIN_OK && (status = read_entries(items, list, error)) != DUNLIN_OK)
        dn_error_prefix(error, DN_MODULES_FILE);
    json_object_put(items);
    dn_buffer_free(&text);
    free(path);
    return status;
}

dn_module_file dn_module_file_named(const dn_module_entry *entry, const char *name)
{
    dn_module_file file;
    snprintf(file.text, sizeof file.text, "%s%s%.38s", entry->path, *entry->path ? "/" : "", name);
    return file;
}

bool dn_module_needs_config(const dn_module_entry *entry)
{
    return dn_among("Pooling|Dense|LayerNorm|LogitScore", entry->name);
}

size_t dn_module_needs(const char *folder, bool small_files, bool weights,
                       dn_module_need needs[DN_MAX_MODULE_NEEDS])
{
    dn_module_list list;
    size_t count = 0;
    if (dn_module_list_load(folder, &list, NULL) != DUNLIN_OK || list.count == 0)
        return 0;
    if (small_files) {
        needs[count++] = (dn_module_need){{DN_MODEL_SETTINGS_FILE}};
        needs[count++] = (dn_module_need){{DN_TEXT_SETTINGS_FILE}};
    }
    for (const dn_module_entry *entry = list.entries; entry < list.entries + list.count; entry++) {
        if (small_files && *entry->path)
            needs[count++] = (dn_module_need){dn_module_file_named(entry, "config.json"),
                                              .is_needed = dn_module_needs_config(entry)};
        if (weights && dn_among("Dense|LayerNorm", entry->name))
            needs[count++] =
                (dn_module_need){dn_module_file_named(entry, "model.safetensors"),
                                 dn_module_file_named(entry, "pytorch_model.bin"), true};
    }
    return count;
}
