#include "checkpoint/gguf/renaming.h"

#include "base/words.h"
#include "checkpoint/gguf/architectures.h"
#include "checkpoint/gguf/types.h"

#include <stdio.h>
#include <stdlib.h>

enum { NAME_BYTES = 320, MAX_RENAMED = 1 << 20, LONGEST_GROUP = 32 };

static const dn_gguf_name END_NAMES[] = {
    {"token_embd", "model.embed_tokens"},
    {"output_norm", "model.norm"},
    {"output", "lm_head"},
    {"per_layer_token_embd", "model.embed_tokens_per_layer"},
    {"per_layer_model_proj", "model.per_layer_model_projection"},
    {"per_layer_proj_norm", "model.per_layer_projection_norm"},
    {NULL}};

typedef struct {
    const dn_gguf *gguf;
    const dn_gguf_architecture *architecture;
    size_t query_heads, key_heads;
    size_t layers, prediction_layers; /* the second are the last of the first, and are left out */
    dn_transposition values;          /* of a delta net */
    dn_tensors *renamed;
    dunlin_error *error;
} renaming;

/* A stored name, taken apart. */
typedef struct {
    const dn_gguf_name *row;
    char layer[32]; /* the original's start */
    size_t number;  /* of the layer */
    bool is_in_layer;
    const char *ending;
} parsed_name;

static const dn_gguf_name *find_row(const dn_gguf_name *rows, const char *name, const char **ending)
{
    for (; rows && rows->stored; rows++) {
        size_t length = strlen(rows->stored);
        if (strncmp(name, rows->stored, length) != 0)
            continue;
        *ending = name + length;
        if (dn_among(strchr(rows->stored, '.') ? "" : ".weight|.bias|", *ending))
            return rows;
    }
    return NULL;
}

static parsed_name parse_name(const dn_gguf_architecture *architecture, const char *name)
{
    parsed_name parsed = {0};
    size_t digits = strncmp(name, "blk.", 4) == 0 ? strspn(name + 4, "0123456789") : 0;
    if (!digits || digits > 6 || name[4 + digits] != '.') {
        parsed.row = find_row(END_NAMES, name, &parsed.ending);
        return parsed;
    }
    snprintf(parsed.layer, sizeof parsed.layer, "model.layers.%.*s.", (int)digits, name + 4);
    parsed.is_in_layer = true;
    parsed.number = strtoul(name + 4, NULL, 10);
    parsed.row = find_row(architecture->names, name + 5 + digits, &parsed.ending);
    if (!parsed.row)
        parsed.row = find_row(dn_gguf_shared_names, name + 5 + digits, &parsed.ending);
    return parsed;
}

static dunlin_status add(const renaming *job, dn_tensor tensor, const parsed_name *name,
                         size_t expert)
{
    dn_tensors *all = job->renamed;
    const char *original = name->row->original, *mark = strchr(original, '#');
    if (all->count == MAX_RENAMED)
        return dn_fail(job->error, DUNLIN_ERROR_INVALID,
                       "its layers and experts add up to more than the limit of %d weights",
                       MAX_RENAMED);
    if (!dn_reserve(&all->tensors, &all->capacity, all->count + 1, sizeof tensor))
        return dn_fail_memory(job->error);
    tensor.name = mark ? dn_format("%s%.*s%zu%s%s", name->layer, (int)(mark - original), original,
                                   expert, mark + 1, name->ending)
                       : dn_format("%s%s%s", name->layer, original, name->ending);
    if (!tensor.name)
        return dn_fail_memory(job->error);
    all->tensors[all->count++] = tensor;
    return DUNLIN_OK;
}

static dunlin_status fail_shape(const renaming *job, const dn_tensor *tensor, const char *expected)
{
    return dn_fail(job->error, DUNLIN_ERROR_INVALID, "tensor %s has shape %s, which is not %s",
                   tensor->name, dn_shape_describe(&tensor->shape).text, expected);
}

static dunlin_status add_heads(const renaming *job, dn_tensor tensor, const parsed_name *name,
                               size_t heads)
{
    size_t rows = tensor.shape.sizes[0];
    if (!job->architecture->pairs_rows)
        return add(job, tensor, name, 0);
    if (rows % (2 * heads) || tensor.bytes % rows)
        return fail_shape(job, &tensor, "whole heads of an even size");
    tensor.order =
        (dn_row_order){DN_ROWS_TRANSPOSED, tensor.bytes / rows, {0, 1, 2, rows / heads / 2}};
    return add(job, tensor, name, 0);
}

/* The values' rows are the tensor's last. */
static dunlin_status add_value_rows(const renaming *job, dn_tensor tensor, const parsed_name *name)
{
    dn_gguf_change change = name->row->change;
    dn_transposition moved = job->values;
    moved.unit = change == DN_VALUE_SCALARS || change == DN_RATES ? 1 : moved.unit;
    size_t rows = tensor.shape.sizes[0], own = moved.unit * moved.outer * moved.inner;
    if (!own || rows < own || tensor.bytes % rows || (change == DN_TAPS && tensor.shape.axes != 2))
        return fail_shape(job, &tensor, "that of the delta net's heads");
    moved.skipped = rows - own;
    tensor.order = (dn_row_order){DN_ROWS_TRANSPOSED, tensor.bytes / rows, moved};
    tensor.is_minus_exp = change == DN_RATES;
    if (change == DN_TAPS)
        tensor.shape = (dn_shape){3, {rows, 1, tensor.shape.sizes[1]}};
    return add(job, tensor, name, 0);
}

/* A head of whole blocks is moved as if it were a row. */
static dunlin_status add_value_columns(const renaming *job, dn_tensor tensor,
                                       const parsed_name *name)
{
    const dn_gguf_type *type = dn_gguf_type_named(tensor.dtype);
    dn_transposition moved = job->values;
    bool is_whole = moved.unit % type->values == 0;
    if (tensor.shape.axes != 2 || tensor.shape.sizes[1] != moved.unit * moved.outer * moved.inner ||
        (!is_whole && moved.unit % LONGEST_GROUP))
        return fail_shape(job, &tensor, "that of the delta net's heads, in whole groups");
    size_t head_bytes = moved.unit / type->values * type->bytes;
    moved.unit = is_whole ? 1 : moved.unit;
    if (moved.inner > 1)
        tensor.order = (dn_row_order){is_whole ? DN_ROWS_TRANSPOSED : DN_COLUMNS_TRANSPOSED,
                                      head_bytes, moved};
    return add(job, tensor, name, 0);
}

/* The name with `to` in place of `from`, or an empty one. */
static const char *exchanged(const char *name, const char *from, const char *to,
                             char out[NAME_BYTES])
{
    const char *at = strstr(name, from);
    *out = '\0';
    if (at)
        snprintf(out, NAME_BYTES, "%.*s%s%s", (int)(at - name), name, to, at + strlen(from));
    return out;
}

static dunlin_status add_each_expert(const renaming *job, dn_tensor tensor, const parsed_name *name)
{
    dn_shape stack = tensor.shape;
    size_t halves = name->row->change == DN_EACH_GATE_UP ? 2 : 1;
    if (stack.axes != 3 || stack.sizes[1] % halves)
        return fail_shape(job, &tensor, "a stack of experts");
    char original[NAME_BYTES];
    dn_gguf_name up_row = {.original = exchanged(name->row->original, "gate", "up", original)};
    parsed_name up = *name;
    up.row = &up_row;
    tensor.shape = (dn_shape){2, {stack.sizes[1] / halves, stack.sizes[2]}};
    tensor.bytes /= stack.sizes[0] * halves;
    for (size_t i = 0; i < stack.sizes[0] * halves; i++, tensor.offset += tensor.bytes)
        DN_TRY(add(job, tensor, i % halves ? &up : name, i / halves));
    return DUNLIN_OK;
}

static dunlin_status add_joined(const renaming *job, dn_tensor gate, const parsed_name *name)
{
    char other[NAME_BYTES];
    const dn_tensor *up =
        dn_tensors_find(&job->gguf->tensors, exchanged(gate.name, "_gate", "_up", other));
    if (!up || up->dtype != gate.dtype || !dn_shape_equal(&up->shape, &gate.shape))
        return dn_fail(job->error, DUNLIN_ERROR_UNSUPPORTED,
                       "tensor %s needs a tensor %s of the same type and shape", gate.name, other);
    size_t rows = gate.shape.sizes[1];
    if (gate.shape.axes < 2 || gate.bytes % (gate.shape.sizes[0] * rows))
        return fail_shape(job, &gate, "a stack of experts");
    gate.order =
        (dn_row_order){DN_ROWS_JOINED, gate.bytes / gate.shape.sizes[0] / rows,
                       .run = name->row->change == DN_GATE_AND_UP ? 1 : rows, up->file, up->offset};
    gate.shape.sizes[1] *= 2;
    gate.bytes *= 2;
    return add(job, gate, name, 0);
}

static bool is_joined_to_a_gate(const renaming *job, const char *name)
{
    char gate[NAME_BYTES];
    const dn_gguf_name *row =
        parse_name(job->architecture, exchanged(name, "_up", "_gate", gate)).row;
    return row && row->change >= DN_GATE_THEN_UP && dn_tensors_find(&job->gguf->tensors, gate);
}

static dunlin_status rename_tensor(const renaming *job, dn_tensor tensor)
{
    if (dn_gguf_is_for_rope(tensor.name) || is_joined_to_a_gate(job, tensor.name))
        return DUNLIN_OK;
    parsed_name name = parse_name(job->architecture, tensor.name);
    if (name.is_in_layer && name.number < job->layers &&
        name.number + job->prediction_layers >= job->layers)
        return DUNLIN_OK;
    if (!name.row)
        return dn_fail(job->error, DUNLIN_ERROR_UNSUPPORTED,
                       "unexpected tensor %s: a %s model has no use for it", tensor.name,
                       job->architecture->name);
    tensor.is_output_major = true;
    if (job->architecture->shifts_norms && strstr(tensor.name, "norm.weight") &&
        !strstr(tensor.name, "ssm_"))
        tensor.shift = 1;
    switch (name.row->change) {
    case DN_QUERY_HEADS:
        return add_heads(job, tensor, &name, job->query_heads);
    case DN_KEY_HEADS:
        return add_heads(job, tensor, &name, job->key_heads);
    case DN_VALUE_ROWS:
    case DN_VALUE_SCALARS:
    case DN_RATES:
    case DN_TAPS:
        return add_value_rows(job, tensor, &name);
    case DN_VALUE_COLUMNS:
        return add_value_columns(job, tensor, &name);
    case DN_ONE_ROW:
        if (tensor.shape.axes == 1)
            tensor.shape = (dn_shape){2, {1, tensor.shape.sizes[0]}};
        break;
    case DN_EACH_EXPERT:
    case DN_EACH_GATE_UP:
        return add_each_expert(job, tensor, &name);
    case DN_GATE_THEN_UP:
    case DN_GATE_AND_UP:
        return add_joined(job, tensor, &name);
    case DN_AS_IT_IS:
        break;
    }
    return add(job, tensor, &name, 0);
}

/* 0 counts as absent. */
static size_t read_count(const renaming *job, dn_fields *fields, const char *name, size_t fallback)
{
    char key[NAME_BYTES];
    snprintf(key, sizeof key, "%s.%s", job->architecture->name, name);
    size_t count = (size_t)dn_field_integer(fields, key, 0, 0, INT32_MAX);
    return count ? count : fallback;
}

dunlin_status dn_gguf_rename(const dn_gguf *gguf, dn_tensors *renamed, dunlin_error *error)
{
    renaming job = {gguf, .renamed = renamed, .error = error};
    DN_TRY(dn_gguf_find_architecture(gguf->metadata, &job.architecture, error));
    dn_fields fields = {gguf->metadata, error};
    job.query_heads = read_count(&job, &fields, "attention.head_count", 1);
    if (job.architecture->pairs_rows)
        job.key_heads = read_count(&job, &fields, "attention.head_count_kv", job.query_heads);
    job.layers = read_count(&job, &fields, "block_count", 1);
    job.prediction_layers = read_count(&job, &fields, "nextn_predict_layers", 0);
    size_t keys = read_count(&job, &fields, "ssm.group_count", 1);
    size_t values = read_count(&job, &fields, "ssm.time_step_rank", 1);
    job.values = (dn_transposition){0, read_count(&job, &fields, "ssm.inner_size", 0) / values,
                                    keys, values / keys};
    DN_TRY(fields.status);
    for (size_t i = 0; i < gguf->tensors.count; i++)
        DN_TRY(rename_tensor(&job, gguf->tensors.tensors[i]));
    return DUNLIN_OK;
}
