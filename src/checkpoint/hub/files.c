#include "checkpoint/hub/files.h"

#include "base/log.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/modules.h"

#include <stdio.h>
#include <string.h>

#define CONFIG "config.json"
#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define ARCHIVE "pytorch_model.bin"
#define TEMPLATES DN_TEMPLATES_FOLDER "/"

typedef enum {
    REQUIRED,
    VITAL,      /* a repository may lack it, but one that has it is of no use without it */
    SUBSTITUTE, /* does the vital file's job in a repository without it */
    USUAL,
    OPTIONAL
} importance;

static const struct {
    const char *name;
    dn_file_set set;
    importance importance;
} small_files[] = {
    {CONFIG, DN_FILES_CONFIG, REQUIRED},
    {"generation_config.json", DN_FILES_CONFIG, USUAL},
    {"hf_quant_config.json", DN_FILES_CONFIG, OPTIONAL},
    {"quantize_config.json", DN_FILES_CONFIG, OPTIONAL},
    {"quant_config.json", DN_FILES_CONFIG, OPTIONAL},
    {DN_ADAPTER_CONFIG, DN_FILES_ADAPTER, REQUIRED},
    {DN_MODULES_FILE, DN_FILES_CONFIG, OPTIONAL},
    {"preprocessor_config.json", DN_FILES_CONFIG, OPTIONAL},
    {"processor_config.json", DN_FILES_CONFIG, OPTIONAL},
    {"tokenizer.json", DN_FILES_TEXT, VITAL},
    {"tiktoken.model", DN_FILES_TEXT, SUBSTITUTE},
    {"vocab.txt", DN_FILES_TEXT, SUBSTITUTE},
    {"tokenizer_config.json", DN_FILES_TEXT, USUAL},
    {"special_tokens_map.json", DN_FILES_TEXT, OPTIONAL},
    {"added_tokens.json", DN_FILES_TEXT, OPTIONAL},
    {"chat_template.jinja", DN_FILES_TEXT, OPTIONAL},
    {"chat_template.json", DN_FILES_TEXT, OPTIONAL},
};

const char *dn_hub_next_small_file(unsigned sets, size_t *row)
{
    while (*row < DN_COUNT(small_files) && !(small_files[*row].set & sets))
        ++*row;
    return *row < DN_COUNT(small_files) ? small_files[(*row)++].name : NULL;
}

/* Sets of names are JSON objects with null values, which keep their order and drop repeats. */
static bool contains(const json_object *names, const char *name)
{
    return json_object_object_get_ex(names, name, NULL);
}

static dunlin_status add(json_object *names, const char *name, dunlin_error *error)
{
    return json_object_object_add(names, name, NULL) == 0 ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status add_mapped_shards(json_object *map, json_object *names, dunlin_error *error)
{
    if (!json_object_is_type(map, json_type_object) || json_object_object_length(map) == 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "weight_map must name each tensor's file");
    json_object_iter entry;
    json_object_object_foreachC(map, entry)
    {
        const char *shard = dn_json_text(map, entry.key);
        if (!shard || !dn_hub_is_inner_path(shard) ||
            strlen(shard) != (size_t)json_object_get_string_len(entry.val))
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "weight_map must name files inside the model's folder, not %.100s",
                           dn_json_shown(entry.val));
        DN_TRY(add(names, shard, error));
    }
    return DUNLIN_OK;
}

static dunlin_status add_shards(const dn_hub_cache *cache, json_object *names, dunlin_error *error)
{
    json_object *index;
    DN_TRY(dn_json_load(cache->snapshot, INDEX, &index, error));
    dunlin_status status = add_mapped_shards(dn_json_get(index, "weight_map"), names, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s/" INDEX, cache->snapshot);
    json_object_put(index);
    return status;
}

static bool holds_weights(const dn_hub_cache *cache, char missing[DN_HUB_MAX_PATH + 1])
{
    if (dn_hub_cache_has(cache, WEIGHTS))
        return true;
    json_object *shards = json_object_new_object();
    const char *lacked = shards && add_shards(cache, shards, NULL) == DUNLIN_OK ? NULL : WEIGHTS;
    if (!lacked) {
        json_object_iter shard;
        json_object_object_foreachC(shards, shard)
        {
            if (!lacked && !dn_hub_cache_has(cache, shard.key))
                lacked = shard.key;
        }
    }
    bool held = !lacked;
    if (lacked)
        snprintf(missing, DN_HUB_MAX_PATH + 1, "%s", lacked);
    json_object_put(shards);
    return held;
}

/* An index is opened in preference, so beside one the archive is of no use. */
static bool holds_archive(const dn_hub_cache *cache)
{
    return dn_hub_cache_has(cache, ARCHIVE) && !dn_hub_cache_has(cache, INDEX);
}

static bool is_unsettled(const dn_hub_cache *cache, unsigned sets, size_t row)
{
    const char *name = small_files[row].name;
    return (sets & small_files[row].set) && !dn_hub_cache_has(cache, name) &&
           (small_files[row].importance == REQUIRED || !dn_hub_cache_known_absent(cache, name));
}

static size_t list_stage_files(const dn_hub_cache *cache, unsigned sets, dn_module_need *needs)
{
    return dn_module_needs(cache->snapshot, sets & DN_FILES_CONFIG, sets & DN_FILES_WEIGHTS, needs);
}

static dn_hub_holding stage_files_held(const dn_hub_cache *cache, unsigned sets,
                                       char missing[DN_HUB_MAX_PATH + 1])
{
    dn_module_need needs[DN_MAX_MODULE_NEEDS];
    dn_hub_holding holding = DN_HUB_COMPLETE;
    for (size_t i = 0, count = list_stage_files(cache, sets, needs); i < count; i++) {
        const char *name = needs[i].name.text, *fallback = needs[i].fallback.text;
        if (dn_hub_cache_has(cache, name) || (*fallback ? dn_hub_cache_has(cache, fallback)
                                                        : dn_hub_cache_known_absent(cache, name)))
            continue;
        if (needs[i].is_needed) {
            snprintf(missing, DN_HUB_MAX_PATH + 1, "%.*s", (int)DN_HUB_MAX_PATH, name);
            return DN_HUB_LACKING;
        }
        holding = DN_HUB_USABLE;
    }
    return holding;
}

static bool holds_substitute(const dn_hub_cache *cache)
{
    for (size_t i = 0; i < DN_COUNT(small_files); i++)
        if (small_files[i].importance == SUBSTITUTE && dn_hub_cache_has(cache, small_files[i].name))
            return true;
    return false;
}

dn_hub_holding dn_hub_files_held(const dn_hub_cache *cache, unsigned sets,
                                 char missing[DN_HUB_MAX_PATH + 1])
{
    dn_hub_holding holding = stage_files_held(cache, sets, missing);
    if (holding == DN_HUB_LACKING)
        return holding;
    for (size_t i = 0; i < DN_COUNT(small_files); i++) {
        if (!is_unsettled(cache, sets, i))
            continue;
        importance rank = small_files[i].importance;
        if (rank == REQUIRED || (rank == VITAL && !holds_substitute(cache))) {
            snprintf(missing, DN_HUB_MAX_PATH + 1, "%s", small_files[i].name);
            return DN_HUB_LACKING;
        }
        holding = DN_HUB_USABLE;
    }
    if ((sets & DN_FILES_ADAPTER) && !dn_hub_cache_has(cache, DN_ADAPTER_WEIGHTS) &&
        !dn_hub_cache_has(cache, DN_ADAPTER_ARCHIVE)) {
        snprintf(missing, DN_HUB_MAX_PATH + 1, DN_ADAPTER_WEIGHTS);
        return DN_HUB_LACKING;
    }
    bool needs_safetensors =
        (sets & DN_FILES_WEIGHTS) || ((sets & DN_FILES_DRAFT_WEIGHTS) && !holds_archive(cache));
    return !needs_safetensors || holds_weights(cache, missing) ? holding : DN_HUB_LACKING;
}

void dn_hub_files_warn(const dn_hub_cache *cache, const char *id, unsigned sets)
{
    for (size_t i = 0; i < DN_COUNT(small_files); i++)
        if (small_files[i].importance == USUAL && is_unsettled(cache, sets, i))
            dn_log(DUNLIN_LOG_WARNING, "going on without %s, which the cached copy of %s lacks",
                   small_files[i].name, id);
}

static bool any_ends_with(json_object *names, const char *end)
{
    json_object_iter entry;
    json_object_object_foreachC(names, entry)
    {
        if (dn_hub_ends_with(entry.key, end))
            return true;
    }
    return false;
}

static dunlin_status fail_for_format(const char *id, json_object *listed, const char *wanted,
                                     dunlin_error *error)
{
    if (contains(listed, DN_ADAPTER_CONFIG))
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, DN_NOT_A_MODEL, id);
    if (!any_ends_with(listed, ".safetensors")) {
        if (any_ends_with(listed, ".bin") || any_ends_with(listed, ".pt") ||
            any_ends_with(listed, ".pth"))
            return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                           "%s has only pickle weights, and Dunlin reads safetensors; choose a "
                           "revision that has them, or save the model again with transformers",
                           id);
    }
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                   "%s has no %s, so it is not a model as transformers saves one", id, wanted);
}

dunlin_status dn_hub_files_check_weights(const char *id, json_object *listed, dunlin_error *error)
{
    if (contains(listed, WEIGHTS) || contains(listed, INDEX))
        return DUNLIN_OK;
    return fail_for_format(id, listed, WEIGHTS " or " INDEX, error);
}

static dunlin_status choose_adapter(const char *id, json_object *listed, json_object *names,
                                    dunlin_error *error)
{
    const char *weights =
        contains(listed, DN_ADAPTER_ARCHIVE) && !contains(listed, DN_ADAPTER_WEIGHTS)
            ? DN_ADAPTER_ARCHIVE
            : DN_ADAPTER_WEIGHTS;
    const char *needed = contains(listed, DN_ADAPTER_CONFIG) ? weights : DN_ADAPTER_CONFIG;
    if (contains(listed, needed))
        return add(names, weights, error);
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                   "%s has no %s, so it is not an adapter as PEFT saves one", id, needed);
}

static dunlin_status choose_files(const char *id, json_object *listed, unsigned sets,
                                  json_object *names, dunlin_error *error)
{
    if ((sets & DN_FILES_CONFIG) && !contains(listed, CONFIG))
        return fail_for_format(id, listed, CONFIG, error);
    if (sets & DN_FILES_ADAPTER)
        DN_TRY(choose_adapter(id, listed, names, error));
    /* Templates go first. No marker says that there are none, so they count as cached once the
     * files after them are. */
    json_object_iter entry;
    json_object_object_foreachC(listed, entry)
    {
        if ((sets & DN_FILES_TEXT) && strncmp(entry.key, TEMPLATES, strlen(TEMPLATES)) == 0 &&
            dn_hub_ends_with(entry.key, ".jinja"))
            DN_TRY(add(names, entry.key, error));
    }
    /* Likewise the vital files go last, so that a killed download never looks usable. */
    for (int rank = OPTIONAL; rank >= REQUIRED; rank--)
        for (size_t i = 0; i < DN_COUNT(small_files); i++)
            if ((int)small_files[i].importance == rank && (sets & small_files[i].set) &&
                contains(listed, small_files[i].name))
                DN_TRY(add(names, small_files[i].name, error));
    if (!(sets & (DN_FILES_WEIGHTS | DN_FILES_DRAFT_WEIGHTS)))
        return DUNLIN_OK;
    if (contains(listed, WEIGHTS) || contains(listed, INDEX))
        return add(names, contains(listed, WEIGHTS) ? WEIGHTS : INDEX, error);
    if (!(sets & DN_FILES_WEIGHTS) && contains(listed, ARCHIVE))
        return add(names, ARCHIVE, error);
    return dn_hub_files_check_weights(id, listed, error);
}

/* Once modules.json is there. */
static dunlin_status fetch_stage_files(json_object *names, dn_hub_remote *remote,
                                       const dn_hub_cache *cache, json_object *listed,
                                       unsigned sets, dunlin_error *error)
{
    dn_module_need needs[DN_MAX_MODULE_NEEDS];
    size_t count = list_stage_files(cache, sets, needs);
    for (size_t i = 0; i < count; i++) {
        const char *name = needs[i].name.text;
        if (!contains(listed, name)) {
            dn_hub_cache_mark_absent(cache, name);
            name = needs[i].fallback.text;
        }
        if (*name && contains(listed, name))
            DN_TRY(add(names, name, error));
    }
    return count ? dn_hub_download(remote, cache, names, error) : DUNLIN_OK;
}

static dunlin_status fetch_into(json_object *names, dn_hub_remote *remote,
                                const dn_hub_cache *cache, json_object *listed, unsigned sets,
                                dunlin_error *error)
{
    DN_TRY(choose_files(remote->id, listed, sets, names, error));
    DN_TRY(dn_hub_download(remote, cache, names, error));
    DN_TRY(fetch_stage_files(names, remote, cache, listed, sets, error));
    for (size_t i = 0; i < DN_COUNT(small_files); i++)
        if (is_unsettled(cache, sets, i))
            dn_hub_cache_mark_absent(cache, small_files[i].name);
    if (!contains(names, INDEX))
        return DUNLIN_OK;

    /* Spares transformers a request for the single file. */
    dn_hub_cache_mark_absent(cache, WEIGHTS);
    DN_TRY(add_shards(cache, names, error));
    json_object_iter entry;
    json_object_object_foreachC(names, entry)
    {
        if (!contains(listed, entry.key))
            return dn_fail(error, DUNLIN_ERROR_INVALID, INDEX " names %s, which %s does not have",
                           entry.key, remote->id);
    }
    return dn_hub_download(remote, cache, names, error);
}

dunlin_status dn_hub_files_fetch(dn_hub_remote *remote, const dn_hub_cache *cache,
                                 json_object *listed, unsigned sets, dunlin_error *error)
{
    json_object *names = json_object_new_object();
    if (!names)
        return dn_fail_memory(error);
    dunlin_status status = fetch_into(names, remote, cache, listed, sets, error);
    json_object_put(names);
    return status;
}
