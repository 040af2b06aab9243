/* Decides between a folder, the cache and the hub. With a cached copy to fall back on, the hub gets
 * one short chance to name a newer commit, and no failure of its stops the model. */
#include "checkpoint/hub.h"

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/gguf.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/hub/files.h"
#include "checkpoint/hub/gguf_files.h"
#include "checkpoint/hub/preview.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct dn_source {
    char *name;
    const char *tag; /* which followed the name and a colon, or NULL */
    char *gguf;      /* the path of the chosen GGUF file, or NULL */
    char *preview;   /* and of its headers, while it is not downloaded */
    char *revision;  /* NULL for a folder, which needs nothing below */
    dn_hub_settings settings;
    dn_hub_remote remote;
    dn_hub_cache cache;
    json_object *listed; /* the commit's files, once the hub has named them */
    bool hub_failed;
    /* Sets that an older snapshot can run and this one cannot yet. The ref stays with the older one
     * until there are none, so that an unfinished update leaves a model that starts offline. */
    unsigned sets_behind;
};

static unsigned usable_sets(const dn_hub_cache *cache)
{
    unsigned sets = 0;
    char missing[DN_HUB_MAX_PATH + 1];
    for (unsigned set = DN_FILES_CONFIG; set <= DN_FILES_WEIGHTS; set <<= 1)
        if (dn_hub_files_held(cache, set, missing) != DN_HUB_LACKING)
            sets |= set;
    /* The two kinds of weights are one need, which a fetch of either meets. */
    if (dn_hub_files_held(cache, DN_FILES_DRAFT_WEIGHTS, missing) != DN_HUB_LACKING)
        sets |= DN_FILES_WEIGHTS;
    if (dn_hub_files_held(cache, DN_FILES_ADAPTER, missing) != DN_HUB_LACKING)
        sets |= DN_FILES_ADAPTER;
    return sets;
}

/* Without a tag, only if the files have no other model. */
static bool wants_gguf(const dn_source *source, json_object *files)
{
    bool has_gguf = false, has_other = false;
    json_object_iter file;
    json_object_object_foreachC(files, file)
    {
        has_gguf |= dn_has_gguf_ending(file.key);
        has_other |= dn_hub_ends_with(file.key, ".safetensors");
    }
    return source->tag || (has_gguf && !has_other);
}

static dunlin_status list(dn_source *source, const char *revision, bool hurried,
                          dunlin_error *error)
{
    dn_hub_listing listing;
    DN_TRY(dn_hub_list(&source->remote, revision, hurried, &listing, error));
    if (hurried && strcmp(listing.commit, source->cache.commit) != 0) {
        /* Anyone may list a gated model: leave the cached commit only for one that can be read. */
        bool is_model = json_object_object_get_ex(listing.files, "config.json", NULL) ||
                        !json_object_object_get_ex(listing.files, DN_ADAPTER_CONFIG, NULL);
        dn_hub_file probe = {.name = is_model ? "config.json" : DN_ADAPTER_CONFIG};
        char *gguf = NULL;
        if (wants_gguf(source, listing.files) &&
            dn_gguf_choose(source->name, listing.files, source->tag, &gguf, NULL) == DUNLIN_OK)
            probe.name = gguf;
        dunlin_status status =
            dn_hub_describe(&source->remote, listing.commit, true, &probe, error);
        free(gguf);
        if (status != DUNLIN_OK) {
            json_object_put(listing.files);
            return status;
        }
        source->sets_behind = usable_sets(&source->cache);
    }
    dn_hub_cache_use_commit(&source->cache, listing.commit);
    source->listed = listing.files;
    return DUNLIN_OK;
}

static void list_if_quick(dn_source *source, const char *revision)
{
    dunlin_error cause;
    if (source->settings.offline || source->hub_failed ||
        list(source, revision, true, &cause) == DUNLIN_OK)
        return;
    source->hub_failed = true;
    dn_log(cause.status == DUNLIN_ERROR_NETWORK ? DUNLIN_LOG_INFO : DUNLIN_LOG_WARNING,
           "using the cached copy of %s: %s", source->name, cause.message);
}

static dunlin_status open_repository(dn_source *source, const dn_hub_options *options,
                                     dunlin_error *error)
{
    const char *revision = options->revision && *options->revision ? options->revision : "main";
    if (!dn_hub_is_inner_path(revision))
        return dn_fail_field(error, "revision",
                             "revision must be a branch, a tag or a commit, not \"%.100s\"",
                             revision);
    source->revision = strdup(revision);
    if (!source->revision)
        return dn_fail_memory(error);
    DN_TRY(dn_hub_settings_read(options, &source->settings, error));
    DN_TRY(dn_hub_cache_init(&source->cache, source->settings.cache_root, source->name, error));
    source->remote = (dn_hub_remote){.settings = &source->settings, .id = source->name};

    if (dn_hub_cache_use_revision(&source->cache, revision)) {
        if (!dn_hub_is_commit(revision))
            list_if_quick(source, revision);
        return DUNLIN_OK;
    }
    dunlin_status status = list(source, revision, false, error);
    if (status == DUNLIN_ERROR_NETWORK || source->settings.offline)
        dn_error_prefix(error, "%s is not a folder, and its revision %s is not cached in %s",
                        source->name, revision, source->settings.cache_root);
    return status;
}

static dunlin_status use_gguf(dn_source *source, char *path, dunlin_error *error)
{
    source->gguf = path;
    return path ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status choose_gguf(dn_source *source, json_object *files, dunlin_error *error)
{
    if (!wants_gguf(source, files))
        return DUNLIN_OK;
    char *name;
    DN_TRY(dn_gguf_choose(source->name, files, source->tag, &name, error));
    char *path = dn_format("%s/%s", dn_source_folder(source), name);
    free(name);
    return use_gguf(source, path, error);
}

static dunlin_status choose_gguf_in_folder(dn_source *source, dunlin_error *error)
{
    const char *folder = dn_source_folder(source);
    if (!source->tag && (dn_file_exists(folder, "model.safetensors") ||
                         dn_file_exists(folder, "model.safetensors.index.json") ||
                         dn_file_exists(folder, DN_ADAPTER_CONFIG)))
        return DUNLIN_OK;
    json_object *files = dn_gguf_files_in(folder);
    dunlin_status status = files ? choose_gguf(source, files, error) : dn_fail_memory(error);
    json_object_put(files);
    return status;
}

/* Its name in the repository. */
static const char *gguf_name(const dn_source *source)
{
    return source->gguf + strlen(source->cache.snapshot) + 1;
}

static dunlin_status choose_gguf_in_repository(dn_source *source, dunlin_error *error)
{
    /* The cache may hold only some of a commit's models, and the name may mean another. */
    json_object *held = source->listed ? NULL : dn_gguf_files_in(source->cache.snapshot);
    if (held && json_object_object_length(held) > 0)
        list_if_quick(source, source->cache.commit);
    json_object_put(held);
    if (source->listed)
        return choose_gguf(source, source->listed, error);
    dunlin_status status = choose_gguf_in_folder(source, error);
    if (status == DUNLIN_OK &&
        (!source->gguf || dn_hub_gguf_held(&source->cache, gguf_name(source))))
        return DUNLIN_OK;
    if (status != DUNLIN_OK && status != DUNLIN_ERROR_NOT_FOUND)
        return status;
    free(source->gguf);
    source->gguf = NULL;
    status = list(source, source->cache.commit, false, error);
    if (status == DUNLIN_OK)
        return choose_gguf(source, source->listed, error);
    dn_error_prefix(error, "the cached copy of %s has no whole GGUF model%s%.100s", source->name,
                    source->tag ? " for " : "", source->tag ? source->tag : "");
    return status;
}

/* Takes a tag such as ":Q4_K_M" off a folder or an id. */
static void split_tag(dn_source *source)
{
    struct stat info;
    char *colon = strrchr(source->name, ':');
    if (!colon || !colon[1] || stat(source->name, &info) == 0)
        return;
    *colon = '\0';
    if (dn_is_folder(source->name) ||
        (dn_hub_is_id(source->name) && dn_hub_is_inner_path(colon + 1)))
        source->tag = colon + 1;
    else
        *colon = ':';
}

static dunlin_status open_name(dn_source *source, const dn_hub_options *options,
                               dunlin_error *error)
{
    split_tag(source);
    const char *name = source->name;
    struct stat info;
    bool exists = stat(name, &info) == 0;
    if (exists && S_ISDIR(info.st_mode))
        return choose_gguf_in_folder(source, error);
    if (exists && dn_is_gguf(name))
        return use_gguf(source, strdup(name), error);
    if (exists)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is a file; name the folder that holds %s",
                       name, strstr(name, "adapter_") ? DN_ADAPTER_CONFIG : "config.json");
    int cause = errno;
    if (dn_has_gguf_ending(name) && !source->tag && !strchr(name, '/'))
        return dn_fail_errno(error, "open", name);
    if (dn_hub_is_id(name)) {
        DN_TRY(open_repository(source, options, error));
        return choose_gguf_in_repository(source, error);
    }
    if (dn_has_gguf_ending(name))
        return dn_fail_errno(error, "open", name);
    if (cause == EACCES)
        return dn_fail(error, DUNLIN_ERROR_IO, "cannot open %s: %s", name, strerror(cause));
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                   "\"%.500s\" is neither a folder nor a hub id, which has the form OWNER/NAME",
                   name);
}

dunlin_status dn_source_open(const char *name, const dn_hub_options *options, dn_source **source,
                             dunlin_error *error)
{
    *source = NULL;
    dn_source *opened = calloc(1, sizeof *opened);
    if (!opened)
        return dn_fail_memory(error);
    opened->name = strdup(name ? name : "");
    dunlin_status status = opened->name
                               ? open_name(opened, options ? options : &(dn_hub_options){0}, error)
                               : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        *source = opened;
    else
        dn_source_close(opened);
    return status;
}

/* Gets the listing, unless the cache can do without it. */
static dunlin_status list_if_needed(dn_source *source, unsigned sets, dunlin_error *error)
{
    char missing[DN_HUB_MAX_PATH + 1];
    dn_hub_holding holding = dn_hub_files_held(&source->cache, sets, missing);
    if (holding == DN_HUB_USABLE) {
        list_if_quick(source, source->cache.commit);
        if (!source->listed)
            dn_hub_files_warn(&source->cache, source->name, sets);
    }
    if (holding != DN_HUB_LACKING)
        return DUNLIN_OK;
    dunlin_status status = list(source, source->cache.commit, false, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "the cached copy of %s lacks %s", source->name, missing);
    return status;
}

/* A copy that would start offline also starts when an optional file cannot be added to it. */
static dunlin_status fetch_listed(dn_source *source, unsigned sets, dunlin_error *error)
{
    bool is_usable = !dn_source_lacks(source, sets | DN_FILES_DRAFT_WEIGHTS);
    dunlin_error cause;
    dunlin_status status =
        dn_hub_files_fetch(&source->remote, &source->cache, source->listed, sets, &cause);
    bool is_from_outside = status == DUNLIN_ERROR_NETWORK || status == DUNLIN_ERROR_IO ||
                           status == DUNLIN_ERROR_NOT_FOUND;
    if (is_usable && is_from_outside) {
        dn_log(DUNLIN_LOG_WARNING, "using the cached copy of %s: %s", source->name, cause.message);
        return DUNLIN_OK;
    }
    if (status != DUNLIN_OK && error)
        *error = cause;
    return status;
}

/* Headers serve until weights are asked for. Who asks first for the text alone may keep the path,
 * so gets the whole file. */
static dunlin_status fetch_gguf(dn_source *source, unsigned sets, dunlin_error *error)
{
    if (!source->listed ||
        (source->preview && !(sets & (DN_FILES_WEIGHTS | DN_FILES_DRAFT_WEIGHTS))))
        return DUNLIN_OK;
    dn_hub_preview_remove(source->preview);
    source->preview = NULL;
    bool previews = sets == DN_FILES_CONFIG && dn_source_lacks(source, DN_FILES_WEIGHTS);
    DN_TRY(dn_hub_gguf_fetch(&source->remote, &source->cache, source->listed, gguf_name(source),
                             previews ? &source->preview : NULL, error));
    if (!previews)
        dn_hub_cache_write_ref(&source->cache, source->revision);
    return DUNLIN_OK;
}

dunlin_status dn_source_fetch(dn_source *source, unsigned sets, dunlin_error *error)
{
    if (!source->revision)
        return DUNLIN_OK;
    if (source->gguf)
        return fetch_gguf(source, sets, error);
    if (!source->listed)
        DN_TRY(list_if_needed(source, sets, error));
    if (!source->listed)
        return DUNLIN_OK;
    DN_TRY(fetch_listed(source, sets, error));
    source->sets_behind &= ~(sets & DN_FILES_DRAFT_WEIGHTS ? sets | DN_FILES_WEIGHTS : sets);
    if (source->sets_behind == 0)
        dn_hub_cache_write_ref(&source->cache, source->revision);
    return DUNLIN_OK;
}

bool dn_source_lacks(const dn_source *source, unsigned sets)
{
    char missing[DN_HUB_MAX_PATH + 1];
    if (source->revision && source->gguf)
        return !dn_hub_gguf_held(&source->cache, gguf_name(source));
    return source->revision && dn_hub_files_held(&source->cache, sets, missing) == DN_HUB_LACKING;
}

bool dn_source_has_config_alone(const dn_source *source)
{
    static const char *const others[] = {"model.safetensors", "model.safetensors.index.json",
                                         "tokenizer.model", "vocab.json"};
    if (source->gguf)
        return false;
    if (source->revision && (source->listed || !(source->settings.offline || source->hub_failed)))
        return false;
    const char *folder = dn_source_folder(source), *name;
    bool has_more = false;
    for (size_t row = 0; (name = dn_hub_next_small_file(DN_FILES_TEXT, &row));)
        has_more |= dn_file_exists(folder, name);
    for (size_t i = 0; i < DN_COUNT(others); i++)
        has_more |= dn_file_exists(folder, others[i]);
    return !has_more;
}

/* A folder without any weights passes, as a download that has not begun would. */
static dunlin_status check_folder(const char *folder, dunlin_error *error)
{
    json_object *names = json_object_new_object();
    dunlin_status status = names ? DUNLIN_OK : dn_fail_memory(error);
    DIR *listing = opendir(folder);
    for (struct dirent *entry; listing && status == DUNLIN_OK && (entry = readdir(listing));)
        if (json_object_object_add(names, entry->d_name, NULL) != 0)
            status = dn_fail_memory(error);
    if (listing)
        closedir(listing);
    if (status == DUNLIN_OK)
        status = dn_hub_files_check_weights(folder, names, error);
    json_object_put(names);
    return status == DUNLIN_ERROR_NOT_FOUND ? DUNLIN_OK : status;
}

dunlin_status dn_source_check_weights(const dn_source *source, dunlin_error *error)
{
    if (source->gguf)
        return DUNLIN_OK;
    if (source->listed)
        return dn_hub_files_check_weights(source->name, source->listed, error);
    return source->revision ? DUNLIN_OK : check_folder(source->name, error);
}

bool dn_source_is_from_hub(const dn_source *source)
{
    return source->revision != NULL;
}

const char *dn_source_folder(const dn_source *source)
{
    if (source->gguf)
        return source->preview ? source->preview : source->gguf;
    return source->revision ? source->cache.snapshot : source->name;
}

void dn_source_close(dn_source *source)
{
    if (!source)
        return;
    dn_hub_preview_remove(source->preview);
    json_object_put(source->listed);
    dn_http_close(source->remote.http);
    dn_hub_settings_free(&source->settings);
    free(source->gguf);
    free(source->revision);
    free(source->name);
    free(source);
}
