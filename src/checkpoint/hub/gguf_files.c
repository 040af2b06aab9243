#include "checkpoint/hub/gguf_files.h"

#include "checkpoint/gguf/names.h"
#include "checkpoint/hub/download.h"
#include "checkpoint/hub/preview.h"

#include <stdio.h>

/* Gives false after the last. */
static bool name_part(const char *first, size_t part, char name[DN_HUB_MAX_PATH + 1])
{
    size_t parts = dn_gguf_part_count(first);
    snprintf(name, DN_HUB_MAX_PATH + 1, "%s", first);
    if (part < parts)
        dn_gguf_name_part(name, part);
    return part < parts || part == 0;
}

bool dn_hub_gguf_held(const dn_hub_cache *cache, const char *first)
{
    char name[DN_HUB_MAX_PATH + 1];
    for (size_t part = 0; name_part(first, part, name); part++)
        if (!dn_hub_cache_has(cache, name))
            return false;
    return true;
}

static dunlin_status list_parts(const char *id, json_object *listed, const char *first,
                                json_object *names, dunlin_error *error)
{
    char name[DN_HUB_MAX_PATH + 1];
    for (size_t part = 0; name_part(first, part, name); part++) {
        if (!json_object_object_get_ex(listed, name, NULL))
            return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "%s lacks the part %s", id, name);
        if (json_object_object_add(names, name, NULL) != 0)
            return dn_fail_memory(error);
    }
    return DUNLIN_OK;
}

dunlin_status dn_hub_gguf_fetch(dn_hub_remote *remote, const dn_hub_cache *cache,
                                json_object *listed, const char *first, char **preview,
                                dunlin_error *error)
{
    json_object *names = json_object_new_object();
    dunlin_status status =
        names ? list_parts(remote->id, listed, first, names, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        status = preview ? dn_hub_preview(remote, cache->commit, names, preview, error)
                         : dn_hub_download(remote, cache, names, error);
    json_object_put(names);
    return status;
}
