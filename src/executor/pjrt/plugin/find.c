#include "executor/pjrt/plugin/find.h"

#include "base/buffer.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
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
    if (outcome == 0) /* the last is of the latest version */
        dn_buffer_append_text(&state->found, matches.gl_pathv[matches.gl_pathc - 1]);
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
    if (named)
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
