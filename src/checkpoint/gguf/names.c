#include "checkpoint/gguf/names.h"

#include "base/file.h"
#include "base/span.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { ENDING = sizeof ".gguf" - 1, PART = sizeof "-00001-of-00002" - 1, DIGITS = 5 };

bool dn_has_gguf_ending(const char *name)
{
    size_t length = strlen(name);
    return length >= ENDING && strcasecmp(name + length - ENDING, ".gguf") == 0;
}

size_t dn_gguf_part_count(const char *name)
{
    static const char digits[] = "0123456789";
    size_t length = strlen(name);
    if (length < PART + ENDING || !dn_has_gguf_ending(name))
        return 0;
    const char *part = name + length - ENDING - PART, *count = part + PART - DIGITS;
    bool fits = *part == '-' && strspn(part + 1, digits) == DIGITS &&
                strncmp(part + 1 + DIGITS, "-of-", 4) == 0 && strspn(count, digits) == DIGITS;
    return fits ? strtoul(count, NULL, 10) : 0;
}

void dn_gguf_name_part(char *name, size_t part)
{
    char *number = name + strlen(name) - ENDING - PART + 1;
    for (size_t i = DIGITS, rest = part + 1; i-- > 0; rest /= 10)
        number[i] = (char)('0' + rest % 10);
}

static size_t stem_length(const char *name)
{
    return strlen(name) - ENDING - (dn_gguf_part_count(name) ? PART : 0);
}

/* Repositories also hold image projectors, and the statistics that guided quantising. */
static bool is_model(const char *name)
{
    if (!dn_has_gguf_ending(name) || strcasestr(name, "mmproj"))
        return false;
    const char *slash = strrchr(name, '/');
    return strncasecmp(slash ? slash + 1 : name, "imatrix", strlen("imatrix")) != 0;
}

static bool has_tag(const char *name, const char *tag, bool wholly)
{
    size_t length = dn_has_gguf_ending(tag) ? stem_length(tag) : strlen(tag);
    size_t stem = stem_length(name);
    return length <= stem && strncasecmp(name + stem - length, tag, length) == 0 &&
           (length == stem || (!wholly && strchr("-._/", name[stem - length - 1])));
}

/* Lists each model once. Of one that is there both whole and in parts, *first is the whole. */
static size_t list_models(json_object *files, const char *tag, const char **first, dn_buffer *list)
{
    const char *last = NULL;
    size_t count = 0;
    json_object_iter file;
    /* A whole name can also be the end of another. */
    bool wholly = false;
    json_object_object_foreachC(files, file)
    {
        wholly |= tag && is_model(file.key) && has_tag(file.key, tag, true);
    }
    json_object_object_foreachC(files, file)
    {
        if (!is_model(file.key) || (tag && !has_tag(file.key, tag, wholly)))
            continue;
        size_t stem = stem_length(file.key);
        if (!last || stem != stem_length(last) || strncmp(last, file.key, stem) != 0)
            dn_buffer_printf(list, "%s%.*s", count++ ? ", " : "", (int)stem, file.key);
        if (!last || !dn_gguf_part_count(file.key))
            *first = file.key;
        last = file.key;
    }
    return count;
}

dunlin_status dn_gguf_choose(const char *place, json_object *files, const char *tag, char **chosen,
                             dunlin_error *error)
{
    const char *first = NULL;
    dn_buffer list = {0};
    size_t count = list_models(files, tag, &first, &list);
    dunlin_status status = DUNLIN_OK;
    if (count > 1)
        status = dn_fail(error, DUNLIN_ERROR_INVALID,
                         "%s has several GGUF models; choose one with a colon and the end of its "
                         "name, as in %s:Q4_K_M. They are %s",
                         place, place, dn_text_span_of(&list).data);
    else if (!count && list_models(files, NULL, &first, &list))
        status = dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "%s has no GGUF file for %.100s, only %s",
                         place, tag, dn_text_span_of(&list).data);
    else if (!count)
        status = dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "%s has no GGUF model", place);
    else if (!(*chosen = strdup(first)))
        status = dn_fail_memory(error);
    else if (dn_gguf_part_count(first))
        dn_gguf_name_part(*chosen, 0);
    dn_buffer_free(&list);
    return status;
}

static bool add_files(json_object *files, const char *folder, const char *inner)
{
    char *path = dn_format("%s/%s", folder, inner);
    struct dirent **entries = NULL;
    int count = path ? scandir(path, &entries, NULL, alphasort) : 0;
    bool added = path != NULL;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        bool is_file = dn_has_gguf_ending(name);
        char *full = dn_format("%s%s%s", inner, name, is_file ? "" : "/");
        if (!full)
            added = false;
        else if (*name != '.' && is_file && dn_file_exists(path, name))
            added &= json_object_object_add(files, full, NULL) == 0;
        else if (*name != '.' && !is_file && !*inner)
            added &= add_files(files, folder, full);
        free(full);
        free(entries[i]);
    }
    free(entries);
    free(path);
    return added;
}

json_object *dn_gguf_files_in(const char *folder)
{
    json_object *files = json_object_new_object();
    if (files && add_files(files, folder, ""))
        return files;
    json_object_put(files);
    return NULL;
}
