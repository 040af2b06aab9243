#include "executor/pjrt/plugin/plugin.h"

#include "base/file.h"
#include "base/numbers.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { OLDEST_MINOR_VERSION = 70, MOST_PLUGINS = 8 };

static void call_for_nothing(const dn_pjrt_api *api, dn_pjrt_entry entry, void *arguments)
{
    void (*function)(void *);
    memcpy(&function, &api->functions[entry], sizeof function);
    function(arguments);
}

static dunlin_status take_error(const dn_pjrt_api *api, void *failure, const char *action,
                                dunlin_error *error)
{
    dn_pjrt_list_args text = {{sizeof text}, failure};
    dn_pjrt_number_args code = {{sizeof code}, failure};
    call_for_nothing(api, DN_PJRT_ERROR_MESSAGE, &text);
    api->functions[DN_PJRT_ERROR_GET_CODE](&code);
    dunlin_status status =
        code.number == DN_PJRT_RESOURCE_EXHAUSTED ? DUNLIN_ERROR_MEMORY : DUNLIN_ERROR_DEVICE;
    dn_error_set(error, status, NULL, "cannot %s: %.*s", action,
                 (int)dn_min(text.count, sizeof error->message), (const char *)text.items);
    call_for_nothing(api, DN_PJRT_ERROR_DESTROY,
                     &(dn_pjrt_object_args){{sizeof(dn_pjrt_object_args)}, failure});
    return status;
}

dunlin_status dn_pjrt_call(const dn_pjrt_api *api, dn_pjrt_entry entry, dn_pjrt_head *arguments,
                           size_t bytes, const char *action, dunlin_error *error)
{
    arguments->struct_size = bytes;
    void *failure = api->functions[entry](arguments);
    return failure ? take_error(api, failure, action, error) : DUNLIN_OK;
}

void dn_pjrt_destroy(const dn_pjrt_api *api, dn_pjrt_entry entry, void *object)
{
    dn_pjrt_object_args arguments = {.object = object};
    if (object)
        DN_PJRT_CALL(api, entry, arguments, "release", NULL);
}

dn_pjrt_named_value dn_pjrt_named(const char *name, dn_pjrt_named_value value)
{
    value.head.struct_size = sizeof value;
    value.name = name;
    value.name_size = strlen(name);
    if (value.type != DN_PJRT_INT64_LIST)
        value.value_size = value.type == DN_PJRT_STRING ? strlen(value.string_value) : 1;
    return value;
}

/* Plug-ins write to stderr unless these are set. What the user has set stays. */
static void silence_logs(void)
{
    static const char *const variables[] = {"TF_CPP_MIN_LOG_LEVEL", "TPU_STDERR_LOG_LEVEL"};
    for (size_t i = 0; i < DN_COUNT(variables); i++)
        setenv(variables[i], "3", 0);
}

static dunlin_status check_version(const dn_pjrt_api *api, const char *path, dunlin_error *error)
{
    if (api->major_version == 0 && api->minor_version >= OLDEST_MINOR_VERSION &&
        api->head.struct_size >= sizeof *api)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                   "the PJRT plug-in %s is too %s: its interface has version %d.%d, and Dunlin "
                   "needs 0.%d or a later 0.x",
                   path, api->major_version > 0 ? "new" : "old", api->major_version,
                   api->minor_version, OLDEST_MINOR_VERSION);
}

/* dlopen maps a file without looking at its length, and the process would die at the missing end.
 */
static bool is_cut_short(const char *path, size_t bytes)
{
    ElfW(Ehdr) header;
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool is_elf =
        fread(&header, sizeof header, 1, file) && !memcmp(header.e_ident, ELFMAG, SELFMAG);
    fclose(file);
    return is_elf && header.e_shoff + (size_t)header.e_shnum * header.e_shentsize > bytes;
}

static dunlin_status open_library(const char *path, const dn_pjrt_api **api, dunlin_error *error)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return dn_fail_errno(error, "open the PJRT plug-in", path);
    if (!S_ISREG(info.st_mode))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the PJRT plug-in %s is not a file: name its shared library", path);
    if (is_cut_short(path, (size_t)info.st_size))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the PJRT plug-in %s is cut short: install it again", path);
    /* dlopen would look for a bare name among the system's libraries. */
    char *whole_path = realpath(path, NULL);
    if (!whole_path)
        return dn_fail_errno(error, "open the PJRT plug-in", path);
    void *library = dlopen(whole_path, RTLD_NOW | RTLD_LOCAL);
    free(whole_path);
    if (!library)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "cannot load %s as a PJRT plug-in: %s", path,
                       dlerror());
    const dn_pjrt_api *(*get_api)(void);
    void *symbol = dlsym(library, "GetPjrtApi");
    memcpy(&get_api, &symbol, sizeof get_api);
    *api = get_api ? get_api() : NULL;
    if (!*api)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is not a PJRT plug-in: %s", path,
                       get_api ? "its GetPjrtApi gives nothing" : "it has no GetPjrtApi");
    return check_version(*api, path, error);
}

static dunlin_status initialize_once(const dn_pjrt_api *api, dunlin_error *error)
{
    static const dn_pjrt_api *initialized[MOST_PLUGINS];
    size_t i = 0;
    while (i < MOST_PLUGINS && initialized[i] && initialized[i] != api)
        i++;
    if (i == MOST_PLUGINS)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "a process can load %d PJRT plug-ins",
                       MOST_PLUGINS);
    dn_pjrt_head arguments = {0};
    if (!initialized[i])
        DN_TRY(dn_pjrt_call(api, DN_PJRT_PLUGIN_INITIALIZE, &arguments, sizeof arguments,
                            "start the PJRT plug-in", error));
    initialized[i] = api;
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_load(const char *path, const dn_pjrt_api **api, dunlin_error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    silence_logs();
    dunlin_status status = open_library(path, api, error);
    if (status == DUNLIN_OK)
        status = initialize_once(*api, error);
    pthread_mutex_unlock(&lock);
    return status;
}
