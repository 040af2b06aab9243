#include "checkpoint/safetensors.h"

#include "base/file.h"
#include "base/json.h"
#include "base/numbers.h"
#include "checkpoint/gguf.h"
#include "checkpoint/hub.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/torch/archive.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_HEADER_BYTES = 100000000 };
static const char SINGLE_FILE[] = "model.safetensors";
static const char INDEX_FILE[] = "model.safetensors.index.json";
static const char ARCHIVE_FILE[] = "pytorch_model.bin";

static const struct {
    const char *name;
    size_t bits;
} DTYPES[] = {{"BOOL", 8},    {"U8", 8},     {"I8", 8},   {"F8_E4M3", 8},     {"F8_E5M2", 8},
              {"F8_E8M0", 8}, {"U16", 16},   {"I16", 16}, {"F16", 16},        {"BF16", 16},
              {"U32", 32},    {"I32", 32},   {"F32", 32}, {"U64", 64},        {"I64", 64},
              {"F64", 64},    {"C64", 64},   {"F4", 4},   {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
              {"F6_E2M3", 6}, {"F6_E3M2", 6}};

/* Reads a list of up to `most` sizes, and gives their count or SIZE_MAX. */
static size_t read_sizes(json_object *list, size_t *sizes, size_t most)
{
    if (!json_object_is_type(list, json_type_array) || json_object_array_length(list) > most)
        return SIZE_MAX;
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *item = json_object_array_get_idx(list, i);
        if (!json_object_is_type(item, json_type_int) || json_object_get_int64(item) < 0)
            return SIZE_MAX;
        sizes[i] = (size_t)json_object_get_int64(item);
    }
    return json_object_array_length(list);
}

static dunlin_status parse_entry(const char *name, json_object *entry, dn_tensor *tensor,
                                 dunlin_error *error)
{
    const char *dtype = dn_json_text(entry, "dtype");
    size_t bits = 0, range[2] = {0};
    for (size_t i = 0; dtype && i < DN_COUNT(DTYPES); i++)
        if (strcmp(dtype, DTYPES[i].name) == 0) {
            tensor->dtype = DTYPES[i].name;
            bits = DTYPES[i].bits;
        }
    if (!bits)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "tensor %s has the unknown dtype \"%.20s\"",
                       name, dtype ? dtype : "");
    tensor->shape.axes = read_sizes(dn_json_get(entry, "shape"), tensor->shape.sizes, DN_MAX_AXES);
    if (tensor->shape.axes == SIZE_MAX ||
        read_sizes(dn_json_get(entry, "data_offsets"), range, 2) != 2 || range[1] < range[0])
        return dn_fail(error, DUNLIN_ERROR_INVALID, "tensor %s has a bad shape or data_offsets",
                       name);
    tensor->offset = range[0];
    tensor->bytes = range[1] - range[0];
    size_t needed_bits = dn_size_product(dn_shape_elements(&tensor->shape), bits);
    if (needed_bits % 8 || needed_bits / 8 != tensor->bytes)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "tensor %s is %s %s, which takes %zu bytes, but its offsets span %zu", name,
                       tensor->dtype, dn_shape_describe(&tensor->shape).text, needed_bits / 8,
                       tensor->bytes);
    tensor->name = strdup(name);
    return tensor->name ? DUNLIN_OK : dn_fail_memory(error);
}

static int by_offset(const void *left, const void *right)
{
    const dn_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Adds a header's tensors, which must tile the file from `data_start` to its end. */
static dunlin_status add_tensors(dn_tensors *tensors, json_object *header, size_t data_start,
                                 size_t file_bytes, dunlin_error *error)
{
    size_t first = tensors->count;
    if (!dn_reserve(&tensors->tensors, &tensors->capacity,
                    first + (size_t)json_object_object_length(header) + 1, sizeof(dn_tensor)))
        return dn_fail_memory(error);
    json_object_iter entry;
    json_object_object_foreachC(header, entry)
    {
        if (strcmp(entry.key, "__metadata__") == 0)
            continue;
        dn_tensor tensor = {.file = tensors->file_count - 1};
        DN_TRY(parse_entry(entry.key, entry.val, &tensor, error));
        tensors->tensors[tensors->count++] = tensor;
    }
    qsort(tensors->tensors + first, tensors->count - first, sizeof(dn_tensor), by_offset);
    size_t end = 0;
    for (size_t i = first; i < tensors->count; i++) {
        dn_tensor *tensor = &tensors->tensors[i];
        if (tensor->offset != end)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "tensor %s starts at byte %zu, but the one before it ends at %zu",
                           tensor->name, tensor->offset, end);
        end += tensor->bytes;
        tensor->offset += data_start;
    }
    if (data_start + end != file_bytes)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s: it has %zu bytes, but its header describes %zu; download it again",
                       data_start + end > file_bytes ? "truncated" : "inconsistent", file_bytes,
                       data_start + end);
    return DUNLIN_OK;
}

static dunlin_status read_header(dn_tensors *tensors, const dn_tensor_file *file, bool is_archive,
                                 dunlin_error *error)
{
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return dn_fail_errno(error, "read", file->path);
    uint64_t length = UINT64_MAX;
    size_t file_bytes = (size_t)info.st_size;
    if (file_bytes >= sizeof length)
        DN_TRY(dn_tensor_file_read(file, 0, sizeof length, &length, error));
    if (memcmp(&length, "version ", sizeof length) == 0)
        return dn_fail(
            error, DUNLIN_ERROR_INVALID,
            "%s is a Git LFS pointer, not the weights; run `git lfs pull` in that folder",
            file->path);
    if (is_archive)
        return dn_torch_archive_list(tensors, file_bytes, error);
    if (length > MAX_HEADER_BYTES || length + sizeof length > file_bytes)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s is truncated, or not a safetensors file (%zu bytes); download it again",
                       file->path, file_bytes);
    char *text = malloc(length + 1);
    if (!text)
        return dn_fail_memory(error);
    json_object *header = NULL;
    dunlin_status status = dn_tensor_file_read(file, sizeof length, length, text, error);
    if (status == DUNLIN_OK)
        status = dn_json_parse(text, length, "the header", &header, error);
    if (status == DUNLIN_OK)
        status = add_tensors(tensors, header, sizeof length + length, file_bytes, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", file->path);
    json_object_put(header);
    free(text);
    return status;
}

static dunlin_status add_file(dn_tensors *tensors, const char *folder, const char *name,
                              bool is_archive, dunlin_error *error)
{
    size_t prefix = strlen(folder) + 1;
    for (size_t i = tensors->file_count; i-- > 0;)
        if (strcmp(tensors->files[i].path + prefix, name) == 0)
            return DUNLIN_OK;
    DN_TRY(dn_tensors_add_file(tensors, dn_format("%s/%s", folder, name), error));
    return read_header(tensors, &tensors->files[tensors->file_count - 1], is_archive, error);
}

/* Drops each copy of a tensor that the index places in another shard, which has it too. */
static void keep_indexed_copies(dn_tensors *tensors, const char *folder, json_object *map)
{
    dn_tensors_sort(tensors);
    size_t kept = 0;
    for (size_t first = 0, end; first < tensors->count; first = end) {
        const dn_tensor *copies = &tensors->tensors[first];
        const char *shard = dn_json_text(map, copies->name);
        size_t chosen = SIZE_MAX;
        for (end = first;
             end < tensors->count && strcmp(copies->name, tensors->tensors[end].name) == 0; end++) {
            const char *path = tensors->files[tensors->tensors[end].file].path;
            if (shard && strcmp(path + strlen(folder) + 1, shard) == 0)
                chosen = end;
        }
        for (size_t i = first; i < end; i++)
            if (chosen == SIZE_MAX || i == chosen)
                tensors->tensors[kept++] = tensors->tensors[i];
            else
                free(tensors->tensors[i].name);
    }
    tensors->count = kept;
}

static dunlin_status add_shards(dn_tensors *tensors, const char *folder, json_object *index,
                                dunlin_error *error)
{
    json_object *map = dn_json_get(index, "weight_map");
    if (!json_object_is_type(map, json_type_object) || json_object_object_length(map) == 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s/%s has no weight_map", folder, INDEX_FILE);
    json_object_iter entry;
    json_object_object_foreachC(map, entry)
    {
        const char *name = dn_json_text(map, entry.key);
        if (!name || !dn_hub_is_inner_path(name))
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "%s/%s: the entry for %s must name a file inside the folder", folder,
                           INDEX_FILE, entry.key);
        DN_TRY(add_file(tensors, folder, name, false, error));
    }
    keep_indexed_copies(tensors, folder, map);
    return DUNLIN_OK;
}

static dunlin_status explain_missing_weights(const char *folder, dunlin_error *error)
{
    static const char pickle[] = "PyTorch pickle files, which Dunlin does not load; save the model "
                                 "with transformers' save_pretrained to get safetensors";
    static const struct {
        const char *ending, *holds;
    } others[] = {
        {".gguf", "GGUF files but no safetensors; name one of those files"},
        {".bin", pickle},
        {".pt", pickle},
        {".pth", pickle},
        {".safetensors", "safetensors files, but neither model.safetensors nor its index"}};
    const char *holds = "no weights: neither model.safetensors nor model.safetensors.index.json";
    DIR *listing = opendir(folder);
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *ending = strrchr(entry->d_name, '.');
        for (size_t i = 0; ending && i < DN_COUNT(others); i++)
            if (strcmp(ending, others[i].ending) == 0)
                holds = others[i].holds;
    }
    if (listing)
        closedir(listing);
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "%s has %s", folder, holds);
}

static dunlin_status open_folder(const char *folder, bool allow_archive, dn_tensors *tensors,
                                 dunlin_error *error)
{
    if (dn_is_gguf(folder))
        return dn_gguf_open_tensors(folder, tensors, error);
    if (dn_file_exists(folder, SINGLE_FILE)) {
        DN_TRY(add_file(tensors, folder, SINGLE_FILE, false, error));
    } else if (dn_file_exists(folder, INDEX_FILE)) {
        json_object *index;
        DN_TRY(dn_json_load(folder, INDEX_FILE, &index, error));
        dunlin_status status = add_shards(tensors, folder, index, error);
        json_object_put(index);
        DN_TRY(status);
    } else if (allow_archive && dn_file_exists(folder, ARCHIVE_FILE)) {
        DN_TRY(add_file(tensors, folder, ARCHIVE_FILE, true, error));
    } else {
        return explain_missing_weights(folder, error);
    }
    return dn_tensors_sort_distinct(tensors, error);
}

dunlin_status dn_tensors_open(const char *folder, dn_tensors *tensors, dunlin_error *error)
{
    return open_folder(folder, false, tensors, error);
}

dunlin_status dn_tensors_open_draft(const char *folder, dn_tensors *tensors, dunlin_error *error)
{
    return open_folder(folder, true, tensors, error);
}

dunlin_status dn_tensors_open_adapter(const char *folder, dn_tensors *tensors, dunlin_error *error)
{
    bool is_archive = !dn_file_exists(folder, DN_ADAPTER_WEIGHTS);
    if (is_archive && !dn_file_exists(folder, DN_ADAPTER_ARCHIVE))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s has neither " DN_ADAPTER_WEIGHTS " nor " DN_ADAPTER_ARCHIVE, folder);
    DN_TRY(add_file(tensors, folder, is_archive ? DN_ADAPTER_ARCHIVE : DN_ADAPTER_WEIGHTS,
                    is_archive, error));
    dn_tensors_sort(tensors);
    return DUNLIN_OK;
}
