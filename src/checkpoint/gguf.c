#include "checkpoint/gguf.h"

#include "checkpoint/gguf/names.h"
#include "checkpoint/gguf/renaming.h"
#include "checkpoint/gguf/settings.h"
#include "checkpoint/gguf/vocabulary.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Ollama's files have no ending. */
bool dn_is_gguf(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    char magic[4] = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool has_magic = fd >= 0 && read(fd, magic, sizeof magic) > 0 && memcmp(magic, "GGUF", 4) == 0;
    if (fd >= 0)
        close(fd);
    return has_magic || dn_has_gguf_ending(path);
}

bool dn_gguf_has_tokenizer(const char *path)
{
    dn_gguf gguf;
    bool has_none =
        dn_gguf_open(path, false, &gguf, NULL) == DUNLIN_OK && !gguf.lists[DN_GGUF_TOKENS].count;
    dn_gguf_close(&gguf);
    return !has_none;
}

static dunlin_status naming(const char *path, dunlin_status status, dunlin_error *error)
{
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", path);
    return status;
}

static dunlin_status write_text(const char *path, dn_gguf_writer *write, dn_buffer *json,
                                dunlin_error *error)
{
    dn_gguf gguf;
    dunlin_status status = dn_gguf_open(path, false, &gguf, error);
    if (status == DUNLIN_OK)
        status = naming(path, write(&gguf, json, error), error);
    dn_gguf_close(&gguf);
    return status;
}

dunlin_status dn_gguf_read_tokenizer(const char *path, dn_buffer *json, dunlin_error *error)
{
    return write_text(path, dn_gguf_write_tokenizer, json, error);
}

static dunlin_status load_written(const char *path, dn_gguf_writer *write, json_object **object,
                                  dunlin_error *error)
{
    dn_buffer json = {0};
    dunlin_status status = write_text(path, write, &json, error);
    if (status == DUNLIN_OK)
        status = dn_json_parse(json.data, json.length, path, object, error);
    dn_buffer_free(&json);
    return status;
}

static dunlin_status load_config(const char *path, json_object **config, dunlin_error *error)
{
    dn_gguf gguf;
    dunlin_status status = dn_gguf_open(path, true, &gguf, error);
    if (status == DUNLIN_OK)
        status = naming(path, dn_gguf_make_config(&gguf, config, error), error);
    dn_gguf_close(&gguf);
    return status;
}

dunlin_status dn_load_settings(const char *folder, const char *file, json_object **object,
                               dunlin_error *error)
{
    *object = NULL;
    if (!dn_is_gguf(folder))
        return dn_json_load_optional(folder, file, object, error);
    if (strcmp(file, "config.json") == 0)
        return load_config(folder, object, error);
    if (strcmp(file, "generation_config.json") == 0)
        return load_written(folder, dn_gguf_write_generation_config, object, error);
    if (strcmp(file, "tokenizer_config.json") == 0)
        return load_written(folder, dn_gguf_write_tokenizer_config, object, error);
    return DUNLIN_OK;
}

dunlin_status dn_gguf_open_tensors(const char *path, dn_tensors *tensors, dunlin_error *error)
{
    dn_gguf gguf;
    dunlin_status status = dn_gguf_open(path, true, &gguf, error);
    if (status == DUNLIN_OK)
        status = naming(path, dn_gguf_rename(&gguf, tensors, error), error);
    tensors->files = gguf.tensors.files;
    tensors->file_count = tensors->file_capacity = gguf.tensors.file_count;
    gguf.tensors.files = NULL;
    gguf.tensors.file_count = 0;
    dn_gguf_close(&gguf);
    return status == DUNLIN_OK ? dn_tensors_sort_distinct(tensors, error) : status;
}
