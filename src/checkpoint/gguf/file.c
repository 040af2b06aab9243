#include "checkpoint/gguf/file.h"

#include "base/file.h"
#include "base/numbers.h"
#include "base/words.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/gguf/types.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    MAX_HEADER_BYTES = 256 << 20,
    MAX_KEYS = 1 << 16,
    MAX_TENSORS = 1 << 16,
    MAX_NAME_BYTES = 255,
    MAX_AXES = 4,
    MAX_SHORT_LIST = 1024,
    PIECE_BYTES = 1 << 16
};
enum { BOOLEAN = 7, LIST = 9, F64 = 12 };

static const struct {
    size_t bytes;
    bool is_signed;
} SCALARS[] = {{1}, {1, true}, {2}, {2, true}, {4},       {4, true}, {4},
               {1}, {0},       {0}, {8},       {8, true}, {8}};

static const char *const LIST_KEYS[DN_GGUF_LISTS] = {
    "tokenizer.ggml.tokens", "tokenizer.ggml.merges", "tokenizer.ggml.scores",
    "tokenizer.ggml.token_type"};

/* A place in one part's header, which is read only as far as it is needed. */
typedef struct {
    dn_gguf *part;
    const dn_tensor_file *file;
    size_t file_bytes, at;
    dunlin_error *error;
    dn_gguf_supply *supply; /* NULL: the file is whole */
    void *context;
    size_t listed; /* numbers that are held in lists */
} cursor;

/* Steps over `bytes`, which are then in memory. */
static dunlin_status pass(cursor *in, size_t bytes)
{
    dn_buffer *header = &in->part->header;
    if (bytes > in->file_bytes - in->at)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID,
                       "truncated: it ends within its header, after %zu bytes; download it again",
                       in->file_bytes);
    if (bytes > MAX_HEADER_BYTES - in->at)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID, "its header passes the limit of %d MB",
                       MAX_HEADER_BYTES >> 20);
    in->at += bytes;
    if (in->at <= header->length)
        return DUNLIN_OK;
    size_t end = dn_min(in->at + PIECE_BYTES, in->file_bytes);
    if (!dn_reserve(&header->data, &header->capacity, end, 1))
        return dn_fail_memory(in->error);
    if (in->supply)
        DN_TRY(in->supply(in->context, header->length, end - header->length, in->error));
    DN_TRY(dn_tensor_file_read(in->file, header->length, end - header->length,
                               header->data + header->length, in->error));
    header->length = end;
    return DUNLIN_OK;
}

static dunlin_status read_unsigned(cursor *in, size_t bytes, uint64_t *value)
{
    *value = 0;
    DN_TRY(pass(in, bytes));
    memcpy(value, in->part->header.data + in->at - bytes, bytes);
    return DUNLIN_OK;
}

/* The text lasts until the next read. */
static dunlin_status read_string(cursor *in, dn_text_span *text)
{
    uint64_t length;
    DN_TRY(read_unsigned(in, 8, &length));
    DN_TRY(pass(in, length));
    *text = (dn_text_span){in->part->header.data + in->at - length, length};
    return DUNLIN_OK;
}

/* Names go into messages, so they must be printable. */
static dunlin_status read_name(cursor *in, char name[MAX_NAME_BYTES + 1])
{
    dn_text_span text;
    DN_TRY(read_string(in, &text));
    bool is_fit = text.length <= MAX_NAME_BYTES;
    for (size_t i = 0; is_fit && i < text.length; i++)
        is_fit = (unsigned char)text.data[i] >= ' ' && text.data[i] != '\x7f';
    if (!is_fit)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID,
                       "damaged: the name before byte %zu has control characters, or more than the "
                       "limit of %d bytes",
                       in->at, MAX_NAME_BYTES);
    memcpy(name, text.data, text.length);
    name[text.length] = '\0';
    return DUNLIN_OK;
}

static double number_at(const dn_gguf *gguf, dn_gguf_list list, size_t index)
{
    size_t bytes = SCALARS[list.type].bytes;
    union {
        uint64_t bits;
        float f32;
        double f64;
    } raw = {0};
    memcpy(&raw, gguf->header.data + list.start + index * bytes, bytes);
    if (list.type == DN_GGUF_F32 || list.type == F64)
        return list.type == F64 ? raw.f64 : raw.f32;
    uint64_t sign = SCALARS[list.type].is_signed ? UINT64_C(1) << (8 * bytes - 1) : 0;
    return (double)(raw.bits & ~sign) - (double)(raw.bits & sign);
}

double dn_gguf_number_at(const dn_gguf *gguf, dn_gguf_list_name list, size_t index)
{
    return number_at(gguf, gguf->lists[list], index);
}

dn_text_span dn_gguf_next_string(const dn_gguf *gguf, size_t *at)
{
    uint64_t length;
    memcpy(&length, gguf->header.data + *at, sizeof length);
    *at += sizeof length + length;
    return (dn_text_span){gguf->header.data + *at - length, length};
}

static json_object *number_as_json(const dn_gguf *gguf, dn_gguf_list list, size_t index)
{
    double number = number_at(gguf, list, index);
    if (list.type == BOOLEAN)
        return json_object_new_boolean(number != 0);
    bool is_integer = list.type != DN_GGUF_F32 && list.type != F64 && number < 0x1p63;
    return is_integer ? json_object_new_int64((int64_t)number) : json_object_new_double(number);
}

bool dn_gguf_append(json_object *list, json_object *item)
{
    if (list && item && json_object_array_add(list, item) == 0)
        return true;
    json_object_put(item);
    return false;
}

static json_object *list_as_json(cursor *in, dn_gguf_list list)
{
    const dn_gguf *gguf = in->part;
    size_t same = list.type != DN_GGUF_STRING && list.count;
    while (same && same < list.count && number_at(gguf, list, same) == number_at(gguf, list, 0))
        same++;
    if (same && same == list.count)
        return number_as_json(gguf, list, 0);
    if (!same || list.count > MAX_SHORT_LIST || (in->listed += list.count) > MAX_KEYS)
        return json_object_new_string("a list");
    json_object *items = json_object_new_array();
    for (size_t i = 0; items && i < list.count; i++)
        if (!dn_gguf_append(items, number_as_json(gguf, list, i))) {
            json_object_put(items);
            return NULL;
        }
    return items;
}

static dunlin_status read_value(cursor *in, const char *key, json_object **value)
{
    dn_gguf_list list = {.count = 1};
    DN_TRY(read_unsigned(in, 4, &list.type));
    bool is_list = list.type == LIST;
    if (is_list) {
        uint64_t count;
        DN_TRY(read_unsigned(in, 4, &list.type));
        DN_TRY(read_unsigned(in, 8, &count));
        list.count = count;
    }
    if (list.type >= DN_COUNT(SCALARS) || list.type == LIST)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID, "damaged: %s has the unknown type %" PRIu64,
                       key, list.type);
    list.start = in->at;
    dn_text_span text = {"", 0};
    for (size_t i = 0; list.type == DN_GGUF_STRING && i < list.count; i++)
        DN_TRY(read_string(in, &text));
    DN_TRY(pass(in, dn_size_product(list.count, SCALARS[list.type].bytes)));
    for (dn_gguf_list_name name = 0; name < DN_GGUF_LISTS; name++) {
        if (strcmp(key, LIST_KEYS[name]) != 0)
            continue;
        bool wants_texts = name <= DN_GGUF_MERGES;
        if (!is_list || wants_texts != (list.type == DN_GGUF_STRING))
            return dn_fail(in->error, DUNLIN_ERROR_INVALID, "%s must be a list of %s", key,
                           wants_texts ? "strings" : "numbers");
        in->part->lists[name] = list;
    }
    *value = !is_list && list.type == DN_GGUF_STRING
                 ? json_object_new_string_len(text.data, (int)text.length)
                 : list_as_json(in, list);
    return DUNLIN_OK;
}

static dunlin_status check_start(cursor *in)
{
    uint64_t magic = 0, version;
    if (in->file_bytes >= 4)
        DN_TRY(read_unsigned(in, 4, &magic));
    if (memcmp(&magic, "vers", 4) == 0)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID,
                       "a Git LFS pointer, not the weights; run `git lfs pull` in that folder");
    if (memcmp(&magic, "GGUF", 4) != 0)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID,
                       "not a GGUF file (%zu bytes); download it again", in->file_bytes);
    DN_TRY(read_unsigned(in, 4, &version));
    if (version == 2 || version == 3)
        return DUNLIN_OK;
    if (version && version % (1 << 24) == 0)
        return dn_fail(in->error, DUNLIN_ERROR_UNSUPPORTED, "big-endian GGUF is not supported");
    return dn_fail(in->error, DUNLIN_ERROR_UNSUPPORTED,
                   "GGUF version %" PRIu64 " is not supported, only 2 and 3", version);
}

static dunlin_status read_metadata(cursor *in, uint64_t *tensor_count)
{
    uint64_t keys;
    DN_TRY(check_start(in));
    DN_TRY(read_unsigned(in, 8, tensor_count));
    DN_TRY(read_unsigned(in, 8, &keys));
    if (keys > MAX_KEYS)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID, "it has more than the limit of %d keys",
                       MAX_KEYS);
    json_object *metadata = in->part->metadata = json_object_new_object();
    for (size_t i = 0; i < keys; i++) {
        char key[MAX_NAME_BYTES + 1];
        json_object *value;
        DN_TRY(read_name(in, key));
        if (dn_json_get(metadata, key))
            return dn_fail(in->error, DUNLIN_ERROR_INVALID, "it has the key %s twice", key);
        DN_TRY(read_value(in, key, &value));
        DN_TRY(dn_json_set(metadata, key, value, in->error));
    }
    return metadata ? DUNLIN_OK : dn_fail_memory(in->error);
}

static dunlin_status size_tensor(const char *name, uint64_t type_number, dn_tensor *tensor,
                                 dunlin_error *error)
{
    const dn_gguf_type *type = dn_gguf_type_numbered(type_number);
    if (!type)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "tensor %s has the unknown type %" PRIu64,
                       name, type_number);
    if (!type->values)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "tensor %s has the type %s, which is not supported; choose a file such as "
                       "Q4_K_M, IQ4_XS or Q8_0",
                       name, type->name);
    size_t elements = dn_shape_elements(&tensor->shape);
    if (!elements || elements > SIZE_MAX / 8 ||
        tensor->shape.sizes[tensor->shape.axes - 1] % type->values)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "tensor %s has shape %s, which is not whole blocks of %s", name,
                       dn_shape_describe(&tensor->shape).text, type->name);
    tensor->dtype = type->name;
    tensor->bytes = elements / type->values * type->bytes;
    return DUNLIN_OK;
}

static dunlin_status read_tensor(cursor *in, dn_tensor *tensor)
{
    char name[MAX_NAME_BYTES + 1];
    uint64_t axes, size, type, offset;
    DN_TRY(read_name(in, name));
    DN_TRY(read_unsigned(in, 4, &axes));
    if (!axes || axes > MAX_AXES)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID, "tensor %s has %" PRIu64 " axes", name,
                       axes);
    tensor->shape.axes = axes;
    while (axes-- > 0) {
        DN_TRY(read_unsigned(in, 8, &size));
        tensor->shape.sizes[axes] = size;
    }
    DN_TRY(read_unsigned(in, 4, &type));
    DN_TRY(read_unsigned(in, 8, &offset));
    DN_TRY(size_tensor(name, type, tensor, in->error));
    tensor->offset = offset;
    tensor->name = strdup(name);
    return tensor->name ? DUNLIN_OK : dn_fail_memory(in->error);
}

/* They may not overlap, so a file stands for no more weights than it holds. */
static dunlin_status place_tensors(const cursor *in, dn_tensor *tensors, size_t count)
{
    dn_fields fields = {in->part->metadata, in->error};
    size_t alignment = (size_t)dn_field_integer(&fields, "general.alignment", 32, 1, 1 << 30);
    DN_TRY(fields.status);
    size_t start = dn_round_up(in->at, alignment), end = 0;
    size_t room = in->file_bytes - dn_min(start, in->file_bytes);
    for (dn_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->offset < end || tensor->offset % alignment)
            return dn_fail(in->error, DUNLIN_ERROR_INVALID,
                           "damaged: tensor %s is not aligned, or starts before the one before it "
                           "ends",
                           tensor->name);
        if (tensor->offset > room || tensor->bytes > room - tensor->offset)
            return dn_fail(in->error, DUNLIN_ERROR_INVALID,
                           "truncated: tensor %s lies beyond its %zu bytes; download it again",
                           tensor->name, in->file_bytes);
        end = tensor->offset + tensor->bytes;
        tensor->offset += start;
    }
    return DUNLIN_OK;
}

static dunlin_status read_tensors(cursor *in, uint64_t count, dn_tensors *all)
{
    size_t first = all->count;
    if (count > MAX_TENSORS - first)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID, "it has more than the limit of %d tensors",
                       MAX_TENSORS);
    while (all->count < first + count) {
        dn_tensor tensor = {.file = all->file_count - 1};
        if (!dn_reserve(&all->tensors, &all->capacity, all->count + 1, sizeof tensor))
            return dn_fail_memory(in->error);
        DN_TRY(read_tensor(in, &tensor));
        all->tensors[all->count++] = tensor;
    }
    return count ? place_tensors(in, all->tensors + first, count) : DUNLIN_OK;
}

static dunlin_status check_place(const json_object *metadata, size_t part, size_t parts,
                                 dunlin_error *error)
{
    dn_fields fields = {metadata, error};
    size_t own = (size_t)dn_field_integer(&fields, "split.no", 0, 0, INT32_MAX);
    size_t count = dn_max((size_t)dn_field_integer(&fields, "split.count", 1, 0, INT32_MAX), 1);
    DN_TRY(fields.status);
    if (own == part && count == parts)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "it is part %zu of %zu, so its name must end in -%05zu-of-%05zu.gguf", own + 1,
                   count, own + 1, count);
}

/* Adds the part's file, and if `with_tensors` its tensors, to `all`. */
static dunlin_status read_part(const char *path, size_t index, bool with_tensors, cursor in,
                               dn_tensors *all)
{
    dunlin_error *error = in.error;
    DN_TRY(dn_tensors_add_file(all, strdup(path), error));
    struct stat info;
    const dn_tensor_file *file = &all->files[all->file_count - 1];
    if (fstat(file->fd, &info) != 0)
        return dn_fail_errno(error, "read", path);
    in.file = file;
    in.file_bytes = (size_t)info.st_size;
    uint64_t count = 0;
    dunlin_status status = read_metadata(&in, &count);
    if (status == DUNLIN_OK)
        status = check_place(in.part->metadata, index, dn_max(dn_gguf_part_count(path), 1), error);
    if (status == DUNLIN_OK && with_tensors)
        status = read_tensors(&in, count, all);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", path);
    return status;
}

/* A missing tensor need not be noticed later: without output.weight the embedding would serve. */
static dunlin_status check_total(const char *path, const dn_gguf *gguf, dunlin_error *error)
{
    json_object *total = dn_json_get(gguf->metadata, "split.tensors.count");
    if (!total || json_object_get_uint64(total) == gguf->tensors.count)
        return DUNLIN_OK;
    return dn_fail(
        error, DUNLIN_ERROR_INVALID,
        "%s: the parts hold %zu tensors, and split.tensors.count is %.40s; download them all again",
        path, gguf->tensors.count, dn_json_shown(total));
}

static dunlin_status read_parts(char *path, bool with_tensors, dn_gguf *gguf, dunlin_error *error)
{
    size_t parts = dn_gguf_part_count(path);
    if (parts)
        dn_gguf_name_part(path, 0);
    DN_TRY(read_part(path, 0, with_tensors, (cursor){gguf, .error = error}, &gguf->tensors));
    for (size_t index = 1; with_tensors && index < parts; index++) {
        dn_gguf_name_part(path, index);
        dn_gguf part = {0};
        dunlin_status status =
            read_part(path, index, true, (cursor){&part, .error = error}, &gguf->tensors);
        dn_gguf_close(&part);
        DN_TRY(status);
    }
    if (with_tensors && parts > 1)
        DN_TRY(check_total(path, gguf, error));
    return dn_tensors_sort_distinct(&gguf->tensors, error);
}

dunlin_status dn_gguf_open(const char *path, bool with_tensors, dn_gguf *gguf, dunlin_error *error)
{
    *gguf = (dn_gguf){0};
    char *name = strdup(path);
    dunlin_status status =
        name ? read_parts(name, with_tensors, gguf, error) : dn_fail_memory(error);
    free(name);
    return status;
}

dunlin_status dn_gguf_fill_in(const char *path, size_t part, dn_gguf_supply *supply, void *context,
                              dunlin_error *error)
{
    dn_gguf gguf = {0};
    cursor in = {&gguf, .error = error, .supply = supply, .context = context};
    dunlin_status status = read_part(path, part, true, in, &gguf.tensors);
    for (size_t i = 0; status == DUNLIN_OK && i < gguf.tensors.count; i++) {
        const dn_tensor *tensor = &gguf.tensors.tensors[i];
        if (dn_gguf_is_for_rope(tensor->name))
            status = supply(context, tensor->offset, dn_min(tensor->bytes, PIECE_BYTES), error);
    }
    dn_gguf_close(&gguf);
    return status;
}

bool dn_gguf_is_for_rope(const char *tensor)
{
    return dn_among(DN_GGUF_ROPE_DIVISORS "|" DN_GGUF_ROPE_SHORT "|" DN_GGUF_ROPE_LONG, tensor);
}

void dn_gguf_close(dn_gguf *gguf)
{
    dn_buffer_free(&gguf->header);
    json_object_put(gguf->metadata);
    dn_tensors_close(&gguf->tensors);
}
