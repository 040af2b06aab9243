#include "executor/pjrt/plugin/find.h"

#include "base/buffer.h"
#include "base/log.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const IN_PACKAGES[] = {
    [DN_PJRT_CUDA] = "jax_plugins/xla_cuda*/xla_cuda_plugin.so",
    [DN_PJRT_ROCM] = "jax_plugins/xla_rocm*/xla_rocm_plugin.so",
    [DN_PJRT_TPU] = "libtpu/libtpu.so",
};

static unsigned long read_hexadecimal(const char *folder, const char *name)
{
    char path[PATH_MAX], text[16] = "";
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    bool was_read = fgets(text, sizeof text, file);
    fclose(file);
    return was_read ? strtoul(text, NULL, 16) : 0;
}

/* Google's network cards and disks have the same vendor. */
static bool is_tpu(const char *pci_device)
{
    enum { GOOGLE = 0x1ae0 };
    static const unsigned long models[] = {0x27, 0x56, 0x5e, 0x62, 0x63, 0x6f, 0x76};
    unsigned long model = read_hexadecimal(pci_device, "vendor") == GOOGLE
                              ? read_hexadecimal(pci_device, "device")
                              : 0;
    for (size_t i = 0; i < DN_COUNT(models); i++)
        if (model == models[i])
            return true;
    return false;
}

static bool has_tpu(void)
{
    glob_t devices = {0};
    bool found = false;
    if (glob("/sys/bus/pci/devices/*", GLOB_NOSORT, NULL, &devices) == 0)
        for (size_t i = 0; !found && i < devices.gl_pathc; i++)
            found = is_tpu(devices.gl_pathv[i]);
    globfree(&devices);
    return found;
}

bool dn_host_has(dn_platform platform)
{
    if (platform == DN_PJRT_CUDA)
        return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0;
    return platform == DN_PJRT_ROCM ? access("/dev/kfd", F_OK) == 0 : has_tpu();
}

typedef struct {
    const char *plugin; /* a pattern within a folder of packages */
    dn_buffer found;
} search;

/* Whether the file and all folders above it belong to root, to this user or to `keeper`, and not
 * everyone may replace what is in them. `path` has no links. */
static bool is_out_of_strangers_reach(const char *path, uid_t keeper)
{
    char part[PATH_MAX];
    snprintf(part, sizeof part, "%s", path);
    for (char *slash; (slash = strrchr(part, '/')); *slash = '\0') {
        struct stat info;
        if (stat(part, &info) != 0 ||
            (info.st_uid != 0 && info.st_uid != geteuid() && info.st_uid != keeper) ||
            (info.st_mode & S_IWOTH && !(S_ISDIR(info.st_mode) && info.st_mode & S_ISVTX)))
            return false;
    }
    return true;
}

/* Whoever owns the folder that led to a match is trusted, as for the programs in it. But a pattern
 * leaves that folder, so that /tmp/bin leads to /tmp/lib, which anyone can make. */
static void consider(search *state, const char *match, size_t folder_length)
{
    char folder[PATH_MAX], path[PATH_MAX];
    struct stat info;
    snprintf(folder, sizeof folder, "%.*s", (int)folder_length, match);
    if (stat(folder, &info) != 0 || !realpath(match, path))
        return;
    if (is_out_of_strangers_reach(path, info.st_uid))
        dn_buffer_append_text(&state->found, path);
    else
        dn_log(DUNLIN_LOG_WARNING,
               "not loading %s, since other users can change it; --pjrt-plugin would", path);
}

/* A relative folder would let the working directory supply code. */
static void look_in(search *state, const char *folder, size_t length, const char *to_packages)
{
    if (state->found.length || !length || folder[0] != '/')
        return;
    dn_buffer pattern = {0};
    for (size_t i = 0; i < length; i++)
        dn_buffer_printf(&pattern, "%s%c", strchr("*?[\\", folder[i]) ? "\\" : "", folder[i]);
    dn_buffer_printf(&pattern, "%s/%s", to_packages, state->plugin);
    glob_t matches = {0};
    int outcome = pattern.failed ? GLOB_NOSPACE : glob(pattern.data, 0, NULL, &matches);
    /* The last is of the latest version. */
    for (size_t i = outcome == 0 ? matches.gl_pathc : 0; i-- > 0 && !state->found.length;)
        consider(state, matches.gl_pathv[i], length);
    state->found.failed |= outcome == GLOB_NOSPACE;
    globfree(&matches);
    dn_buffer_free(&pattern);
}

static void look_in_each(search *state, const char *folders, const char *to_packages)
{
    while (folders && *folders) {
        size_t length = strcspn(folders, ":");
        look_in(state, folders, length, to_packages);
        folders += length + (folders[length] == ':');
    }
}

static void look_beside(search *state, const char *file, const char *to_packages)
{
    const char *slash = strrchr(file, '/');
    look_in(state, file, slash ? (size_t)(slash - file) : 0, to_packages);
}

#define FROM_PREFIX "/lib*/python3*/*-packages"

dunlin_status dn_find_plugin(dn_platform platform, char **path, dunlin_error *error)
{
    search state = {IN_PACKAGES[platform]};
    const char *named = platform == DN_PJRT_TPU ? getenv("TPU_LIBRARY_PATH") : NULL;
    if (named && named[0] == '/')
        dn_buffer_append_text(&state.found, named);
    look_in_each(&state, getenv("PYTHONPATH"), "");
    look_in_each(&state, getenv("VIRTUAL_ENV"), FROM_PREFIX);
    look_in_each(&state, getenv("CONDA_PREFIX"), FROM_PREFIX);
    /* The environment that Dunlin's own wheel is in: as the library, or as the command. */
    Dl_info library;
    if (dladdr(IN_PACKAGES, &library) && library.dli_fname)
        look_beside(&state, library.dli_fname, "/..");
    char command[PATH_MAX] = "";
    if (readlink("/proc/self/exe", command, sizeof command - 1) > 0)
        look_beside(&state, command, "/.." FROM_PREFIX);
    look_in_each(&state, getenv("HOME"), "/.local" FROM_PREFIX);
    look_in_each(&state, getenv("PATH"), "/.." FROM_PREFIX);
    bool failed = state.found.failed;
    if (!state.found.length)
        dn_buffer_free(&state.found);
    *path = state.found.data;
    if (!failed)
        return DUNLIN_OK;
    free(*path);
    *path = NULL;
    return dn_fail_memory(error);
}
