#include "api/adapters/registry.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/utf8.h"
#include "families/adapters.h"

#include <pthread.h>
#include <stdlib.h>

enum { MAX_ADAPTERS = 4096, MAX_NAME_BYTES = 1024 };

#define NAME_FIELD "lora_name"

typedef struct {
    char *name, *path, *base_name;
    char *folder; /* absolute */
    dn_page_key key;
    dn_lora *lora; /* NULL: dropped */
    uint64_t last_used;
} entry;

struct dn_adapter_registry {
    const dn_blueprint *base;
    const dn_adapter_options *options;
    dn_hub_options hub;

    /* Held while files are read or entries come and go, so that `lock` never is for long. */
    pthread_mutex_t changing;
    pthread_mutex_t lock;
    entry *entries; /* in order of loading */
    size_t count, capacity;
    uint64_t uses;
};

dunlin_status dn_registry_create(const dn_blueprint *base, const dn_adapter_options *options,
                                 const dn_hub_options *hub, dn_adapter_registry **registry,
                                 dunlin_error *error)
{
    dn_adapter_registry *created = *registry = malloc(sizeof *created);
    if (!created)
        return dn_fail_memory(error);
    *created = (dn_adapter_registry){base, options, *hub};
    created->hub.revision = NULL;
    pthread_mutex_init(&created->changing, NULL);
    pthread_mutex_init(&created->lock, NULL);
    return DUNLIN_OK;
}

static void free_entry(entry *gone)
{
    free(gone->name);
    free(gone->path);
    free(gone->base_name);
    free(gone->folder);
    dn_lora_release(gone->lora);
}

void dn_registry_free(dn_adapter_registry *registry)
{
    if (!registry)
        return;
    for (size_t i = 0; i < registry->count; i++)
        free_entry(&registry->entries[i]);
    free(registry->entries);
    pthread_mutex_destroy(&registry->changing);
    pthread_mutex_destroy(&registry->lock);
    free(registry);
}

/* Under either lock. */
static entry *find(const dn_adapter_registry *registry, const char *name)
{
    for (size_t i = 0; i < registry->count; i++)
        if (strcmp(registry->entries[i].name, name) == 0)
            return &registry->entries[i];
    return NULL;
}

static dunlin_status fail_unknown(const dn_adapter_registry *registry, const char *name,
                                  dunlin_error *error)
{
    dn_error_set(error, DUNLIN_ERROR_NOT_FOUND, NAME_FIELD, "no adapter is loaded as `%.200s`%s",
                 name, registry->options->limits.slots ? "" : ", and enable_lora is off");
    return DUNLIN_ERROR_NOT_FOUND;
}

/* Dropping one that a request holds would free nothing. */
static void drop_surplus(dn_adapter_registry *registry)
{
    for (;;) {
        entry *oldest = NULL;
        size_t in_memory = 0;
        for (entry *each = registry->entries; each < registry->entries + registry->count; each++) {
            in_memory += each->lora != NULL;
            if (each->lora && each->lora->holders == 1 &&
                (!oldest || each->last_used < oldest->last_used))
                oldest = each;
        }
        if (in_memory <= registry->options->most_in_memory || !oldest ||
            oldest->last_used == registry->uses)
            return;
        dn_lora_release(oldest->lora);
        oldest->lora = NULL;
    }
}

static dunlin_status fetch(const dn_adapter_registry *registry, const char *path, char **folder,
                           dunlin_error *error)
{
    dn_source *source;
    char *expanded = dn_expand_user(path);
    if (!expanded)
        return dn_fail_memory(error);
    dunlin_status status = dn_source_open(expanded, &registry->hub, &source, error);
    free(expanded);
    DN_TRY(status);
    status = dn_source_fetch(source, DN_FILES_ADAPTER, error);
    *folder = status == DUNLIN_OK ? realpath(dn_source_folder(source), NULL) : NULL;
    if (status == DUNLIN_OK && !*folder)
        status = dn_fail_errno(error, "find", dn_source_folder(source));
    dn_source_close(source);
    return status;
}

static dunlin_status read_folder(const dn_adapter_registry *registry, const char *folder,
                                 dn_lora **lora, dunlin_error *error)
{
    dn_peft peft = {0};
    dn_adapter adapter = {0};
    dunlin_status status = dn_peft_open(folder, &peft, error);
    if (status == DUNLIN_OK)
        status = dn_adapter_read(registry->base, &peft, registry->options->limits.rank,
                                 dn_machine_probe().available_bytes, &adapter, error);
    dn_peft_close(&peft);
    if (status == DUNLIN_OK)
        return dn_lora_create(&registry->base->model, adapter, lora, error);
    free(adapter.changes);
    return status;
}

static dunlin_status blame(dunlin_status status, const char *name, dunlin_error *error)
{
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "the adapter `%.200s`", name);
    return status;
}

static dunlin_status check_names(const dn_adapter_registry *registry, dn_adapter_names names,
                                 dunlin_error *error)
{
    size_t length = names.name ? strlen(names.name) : 0;
    if (!registry->options->limits.slots)
        return dn_fail_field(error, "enable_lora", "adapters need enable_lora, which is off");
    if (!length || length > MAX_NAME_BYTES || dn_utf8_valid_length(names.name, length) < length)
        return dn_fail_field(error, NAME_FIELD, "an adapter's name must be 1 to %d bytes of UTF-8",
                             MAX_NAME_BYTES);
    if (!names.path || !*names.path)
        return dn_fail_field(error, "lora_path", "the path of the adapter `%.200s` is empty",
                             names.name);
    return DUNLIN_OK;
}

static dunlin_status check_room(dn_adapter_registry *registry, const char *name, bool replaces,
                                dunlin_error *error)
{
    pthread_mutex_lock(&registry->lock);
    bool is_taken = find(registry, name), is_full = !is_taken && registry->count == MAX_ADAPTERS;
    pthread_mutex_unlock(&registry->lock);
    if (is_taken && !replaces)
        return dn_fail_field(error, NAME_FIELD,
                             "the adapter `%.200s` has already been loaded; set load_inplace to "
                             "replace it",
                             name);
    if (is_full)
        return dn_fail_field(error, NAME_FIELD, "the limit of %d adapters are loaded; unload one",
                             MAX_ADAPTERS);
    return DUNLIN_OK;
}

/* Leaves in `fresh` what is to be freed. */
static dunlin_status install(dn_adapter_registry *registry, entry *fresh, dunlin_error *error)
{
    pthread_mutex_lock(&registry->lock);
    entry *place = find(registry, fresh->name);
    if (!place &&
        dn_reserve(&registry->entries, &registry->capacity, registry->count + 1, sizeof(entry))) {
        place = &registry->entries[registry->count++];
        *place = (entry){0};
    }
    if (place) {
        entry replaced = *place;
        *place = *fresh;
        *fresh = replaced;
        place->key = place->lora->key;
        place->last_used = ++registry->uses;
        drop_surplus(registry);
    }
    pthread_mutex_unlock(&registry->lock);
    return place ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status read_and_install(dn_adapter_registry *registry, entry *fresh, bool replaces,
                                      dunlin_error *error)
{
    DN_TRY(check_room(registry, fresh->name, replaces, error));
    DN_TRY(blame(read_folder(registry, fresh->folder, &fresh->lora, error), fresh->name, error));
    return install(registry, fresh, error);
}

dunlin_status dn_registry_load(dn_adapter_registry *registry, dn_adapter_names names, bool replaces,
                               dunlin_error *error)
{
    DN_TRY(check_names(registry, names, error));
    DN_TRY(check_room(registry, names.name, replaces, error));
    entry fresh = {strdup(names.name), strdup(names.path),
                   names.base_name ? strdup(names.base_name) : NULL};
    dunlin_status status =
        fresh.name && fresh.path && (fresh.base_name || !names.base_name)
            ? blame(fetch(registry, names.path, &fresh.folder, error), names.name, error)
            : dn_fail_memory(error);
    if (status == DUNLIN_OK) {
        pthread_mutex_lock(&registry->changing);
        status = read_and_install(registry, &fresh, replaces, error);
        pthread_mutex_unlock(&registry->changing);
    }
    free_entry(&fresh);
    if (status == DUNLIN_OK)
        dn_log(DUNLIN_LOG_DEBUG, "loaded the adapter %s from %s", names.name, names.path);
    return status;
}

static dn_adapter_names module_at(const dn_adapter_registry *registry, size_t index)
{
    json_object *module = json_object_array_get_idx(registry->options->modules, index);
    return (dn_adapter_names){dn_json_text(module, "name"), dn_json_text(module, "path"),
                              dn_json_text(module, "base_model_name")};
}

dunlin_status dn_registry_check_modules(const dn_adapter_registry *registry, dunlin_error *error)
{
    for (size_t i = 0; i < dn_json_length(registry->options->modules); i++) {
        dn_adapter_names names = module_at(registry, i);
        DN_TRY(check_names(registry, names, error));
        char *folder = NULL;
        dn_peft peft = {0};
        dunlin_status status = fetch(registry, names.path, &folder, error);
        if (status == DUNLIN_OK)
            status = dn_peft_open(folder, &peft, error);
        dn_peft_close(&peft);
        free(folder);
        DN_TRY(blame(status, names.name, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_registry_load_modules(dn_adapter_registry *registry, dunlin_error *error)
{
    for (size_t i = 0; i < dn_json_length(registry->options->modules); i++) {
        dn_adapter_names names = module_at(registry, i);
        if (find(registry, names.name))
            return dn_fail_field(error, "lora_modules", "lora_modules names `%.200s` twice",
                                 names.name);
        DN_TRY(dn_registry_load(registry, names, false, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_registry_unload(dn_adapter_registry *registry, const char *name,
                                 dunlin_error *error)
{
    pthread_mutex_lock(&registry->changing);
    entry *found = find(registry, name);
    if (found) {
        pthread_mutex_lock(&registry->lock);
        free_entry(found);
        entry *last = &registry->entries[--registry->count];
        memmove(found, found + 1, (size_t)(last - found) * sizeof *found);
        pthread_mutex_unlock(&registry->lock);
    }
    pthread_mutex_unlock(&registry->changing);
    return found ? DUNLIN_OK : fail_unknown(registry, name, error);
}

void dn_registry_list(dn_adapter_registry *registry, dn_buffer *out)
{
    pthread_mutex_lock(&registry->lock);
    dn_buffer_append_byte(out, '[');
    for (size_t i = 0; i < registry->count; i++) {
        const entry *each = &registry->entries[i];
        dn_buffer_append_text(out, i ? ",{\"name\":" : "{\"name\":");
        dn_json_append_string(out, each->name);
        dn_buffer_append_text(out, ",\"path\":");
        dn_json_append_string(out, each->path);
        dn_buffer_append_text(out, ",\"base_model_name\":");
        dn_json_append_string(out, each->base_name);
        dn_buffer_append_byte(out, '}');
    }
    dn_buffer_append_byte(out, ']');
    pthread_mutex_unlock(&registry->lock);
}

/* False for an unknown name. *lora is NULL if its values were dropped. */
static bool hold(dn_adapter_registry *registry, const char *name, dn_lora **lora)
{
    pthread_mutex_lock(&registry->lock);
    entry *found = find(registry, name);
    if (found && lora) {
        *lora = dn_lora_hold(found->lora);
        found->last_used = ++registry->uses;
        drop_surplus(registry);
    }
    pthread_mutex_unlock(&registry->lock);
    return found;
}

static dunlin_status read_again(dn_adapter_registry *registry, const char *name, dn_lora **lora,
                                dunlin_error *error)
{
    if (!hold(registry, name, lora))
        return fail_unknown(registry, name, error);
    if (*lora) /* another thread has */
        return DUNLIN_OK;
    entry *found = find(registry, name);
    dn_lora *read;
    DN_TRY(blame(read_folder(registry, found->folder, &read, error), name, error));
    if (!dn_lora_has_key(read, &found->key)) {
        dn_lora_release(read);
        return dn_fail_field(error, NAME_FIELD,
                             "the adapter `%.200s` has changed in %s since it was loaded; load it "
                             "again",
                             name, found->folder);
    }
    pthread_mutex_lock(&registry->lock);
    found->lora = read;
    *lora = dn_lora_hold(read);
    drop_surplus(registry);
    pthread_mutex_unlock(&registry->lock);
    return DUNLIN_OK;
}

dunlin_status dn_registry_take(dn_adapter_registry *registry, const char *name, size_t length,
                               dn_lora **lora, dunlin_error *error)
{
    if (strlen(name) != length || !hold(registry, name, lora))
        return fail_unknown(registry, name, error);
    if (!lora || *lora)
        return DUNLIN_OK;
    pthread_mutex_lock(&registry->changing);
    dunlin_status status = read_again(registry, name, lora, error);
    pthread_mutex_unlock(&registry->changing);
    return status;
}
