#include "cache/kept/weight_file.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/numbers.h"
#include "cache/kept/build.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const char MAGIC[sizeof((dn_weight_footer){0}.magic)] = "dunlin-pack";

char *dn_weight_folder(void)
{
    return dn_in_own_cache("/weights/");
}

char *dn_weight_path(const dn_page_key *place)
{
    char name[64];
    snprintf(name, sizeof name, "/weights/%016llx" DN_WEIGHT_FILE_ENDING,
             (unsigned long long)place->words[0]);
    return dn_in_own_cache(name);
}

static dn_page_key seal_of(const dn_weight_footer *footer, const void *table)
{
    dn_page_key key = dn_page_key_extend(&(dn_page_key){0}, table, footer->table_bytes);
    return dn_page_key_extend(&key, footer, offsetof(dn_weight_footer, seal));
}

void dn_weight_footer_sign(dn_weight_footer *footer, const void *table)
{
    footer->build = dn_build_key();
    footer->seal = seal_of(footer, table);
    memcpy(footer->magic, MAGIC, sizeof MAGIC);
    footer->version = DN_WEIGHT_FILE_VERSION;
}

static bool same(dn_page_key a, dn_page_key b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

static const char *read_footer(dn_weight_file *file)
{
    dn_weight_footer *footer = &file->footer;
    size_t before = file->bytes - sizeof *footer;
    memcpy(footer, file->data + before, sizeof *footer);
    if (memcmp(footer->magic, MAGIC, sizeof MAGIC) != 0)
        return "it is cut short or damaged";
    if (footer->version != DN_WEIGHT_FILE_VERSION)
        return "its format is of another version of Dunlin";
    if (footer->data_bytes > before || footer->table_bytes != before - footer->data_bytes)
        return "it is cut short or damaged";
    file->table = file->data + footer->data_bytes;
    footer->folder[sizeof footer->folder - 1] = footer->summary[sizeof footer->summary - 1] = '\0';
    return same(seal_of(footer, file->table), footer->seal) ? NULL : "it is damaged";
}

/* Kernels trust the offsets in packed weights, so the file must be as safe as the program. */
static const char *fault_of(const struct stat *info)
{
    if (!S_ISREG(info->st_mode))
        return "it is not a file";
    if ((info->st_uid != geteuid() && info->st_uid != 0) || info->st_mode & (S_IWGRP | S_IWOTH))
        return "other users can write to it";
    return (size_t)info->st_size < sizeof(dn_weight_footer) ? "it is cut short" : NULL;
}

static dunlin_status map(int fd, const char *path, dn_weight_file *file, dunlin_error *error)
{
    struct stat info;
    if (fstat(fd, &info) != 0)
        return dn_fail_errno(error, "read", path);
    const char *fault = fault_of(&info);
    if (!fault) {
        void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, fd, 0);
        if (data == MAP_FAILED)
            return dn_fail_errno(error, "map", path);
        *file = (dn_weight_file){data, (size_t)info.st_size};
        fault = read_footer(file);
    }
    return fault ? dn_fail(error, DUNLIN_ERROR_INVALID, "%s: %s", path, fault) : DUNLIN_OK;
}

dunlin_status dn_weight_file_open(const char *path, dn_weight_file *file, dunlin_error *error)
{
    *file = (dn_weight_file){0};
    /* Without O_NONBLOCK, a pipe in its place would wait for ever. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return dn_fail_errno(error, "read", path);
    dunlin_status status = map(fd, path, file, error);
    close(fd);
    if (status != DUNLIN_OK)
        dn_weight_file_close(file);
    return status;
}

void dn_weight_file_close(dn_weight_file *file)
{
    if (file->data)
        munmap((void *)file->data, file->bytes);
    file->data = NULL;
}

const char *dn_weight_file_staleness(const dn_weight_file *file, const dn_weight_origin *origin)
{
    if (!same(file->footer.build, dn_build_key()))
        return "another build of Dunlin made it";
    return origin && origin->has_state && !same(file->footer.state, origin->state)
               ? "the checkpoint has changed since it was made"
               : NULL;
}

bool dn_weight_file_is_sound(const dn_weight_file *file)
{
    dn_page_key checksum = {0};
    size_t end = file->bytes - sizeof file->footer;
    for (size_t at = 0; at < end; at += DN_WEIGHT_PIECE_BYTES)
        checksum =
            dn_page_key_extend(&checksum, file->data + at, dn_min(DN_WEIGHT_PIECE_BYTES, end - at));
    return same(checksum, file->footer.checksum);
}
