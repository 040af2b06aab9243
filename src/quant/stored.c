#include "quant/stored.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

dunlin_status dn_fail_tensor(const dn_tensors *tensors, const dn_tensor *tensor,
                             dunlin_error *error, const char *format, ...)
{
    char rest[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rest, sizeof rest, format, arguments);
    va_end(arguments);
    return dn_fail(error, DUNLIN_ERROR_INVALID, "%s: tensor %s %s",
                   tensors->files[tensor->file].path, tensor->name, rest);
}

/* Of the first type in the list. */
static bool starts_with_type(const char *dtypes, const char *dtype)
{
    size_t length = strlen(dtype);
    return strncmp(dtypes, dtype, length) == 0 && (!dtypes[length] || dtypes[length] == ',');
}

static const struct element_type {
    const char *dtype;
    size_t bytes;
    dn_scales as_scale; /* DN_SCALES_NONE: a signed integer */
} ELEMENT_TYPES[] = {
    {"F32", 4, DN_SCALES_F32},      {"BF16", 2, DN_SCALES_BF16},    {"F16", 2, DN_SCALES_F16},
    {"F8_E4M3", 1, DN_SCALES_E4M3}, {"F8_E8M0", 1, DN_SCALES_E8M0}, {"U8", 1, DN_SCALES_E8M0},
    {"I8", 1, DN_SCALES_NONE},      {"I32", 4, DN_SCALES_NONE},     {"I64", 8, DN_SCALES_NONE},
};

static const struct element_type *element_type(const char *dtypes)
{
    for (size_t i = 0; i < DN_COUNT(ELEMENT_TYPES); i++)
        if (starts_with_type(dtypes, ELEMENT_TYPES[i].dtype))
            return &ELEMENT_TYPES[i];
    return NULL;
}

/* One element of a tensor of floats or integers. */
static dunlin_status read_number(const dn_tensors *tensors, const dn_tensor *tensor, size_t index,
                                 float *value, dunlin_error *error)
{
    const struct element_type *type = element_type(tensor->dtype);
    if (!type)
        return dn_fail_tensor(tensors, tensor, error, "is %s, not a float", tensor->dtype);
    union {
        int8_t i8;
        int32_t i32;
        int64_t i64;
    } raw = {.i64 = 0};
    DN_TRY(dn_tensor_read(tensors, tensor, index * type->bytes, type->bytes, &raw, error));
    *value = type->as_scale != DN_SCALES_NONE ? dn_load_scale(&raw, 0, type->as_scale)
             : type->bytes == 1               ? (float)raw.i8
             : type->bytes == 4               ? (float)raw.i32
                                              : (float)raw.i64;
    return DUNLIN_OK;
}

dunlin_status dn_tensor_scale(const dn_tensors *tensors, const dn_tensor *tensor, size_t index,
                              float *value, dunlin_error *error)
{
    DN_TRY(read_number(tensors, tensor, index, value, error));
    if (isfinite(*value) && *value > 0)
        return DUNLIN_OK;
    if (isnan(*value))
        return dn_fail_tensor(tensors, tensor, error, "holds a NaN scale");
    return dn_fail_tensor(tensors, tensor, error,
                          "holds %g, but a scale must be finite and above 0", (double)*value);
}

dn_tensor_name dn_module_path(const char *weight)
{
    dn_tensor_name path;
    snprintf(path.text, sizeof path.text, "%s", weight);
    char *dot = strrchr(path.text, '.');
    if (dot && strcmp(dot, ".weight") == 0)
        *dot = '\0';
    return path;
}

/* A stack of experts is no module, so all its tensors are named after its weight. */
static dn_tensor_name tensor_name(const char *weight, const char *suffix)
{
    dn_tensor_name name = dn_module_path(weight);
    size_t length = strlen(name.text);
    bool is_module = weight[length] != '\0', of_module = *suffix == '.';
    const char *joint = of_module ? (is_module ? "." : "_") : weight + length;
    snprintf(name.text + length, sizeof name.text - length, "%s%s", joint, suffix + of_module);
    return name;
}

const dn_tensor *dn_find_weight(const dn_tensors *tensors, const char *weight)
{
    static const char *const suffixes[] = {"", "_packed", ".qweight", "_blocks"};
    const dn_tensor *tensor = NULL;
    for (size_t i = 0; tensors && !tensor && i < DN_COUNT(suffixes); i++)
        tensor = dn_tensors_find(tensors, tensor_name(weight, suffixes[i]).text);
    return tensor;
}

/* `dtypes` starts with one that the layout allows. */
static dn_grid make_grid(const dn_layout *layout, const dn_site *site, const char *dtypes)
{
    size_t bytes = element_type(dtypes)->bytes;
    dn_grid grid = {
        .layout = layout,
        .element_bytes = bytes,
        .per_element = layout->field_bits ? bytes * 8 / layout->field_bits : 1,
        .element_rows = dn_divide_up(site->rows, layout->block.rows),
        .element_columns = dn_divide_up(site->columns, layout->block.columns),
        .expert = site->expert,
        .is_signed = starts_with_type(dtypes, "I8"),
    };
    size_t *packed = layout->packs_rows ? &grid.element_rows : &grid.element_columns;
    *packed = dn_divide_up(*packed, grid.per_element);
    if (layout->last_axis)
        grid.element_columns = dn_round_up(grid.element_columns, layout->last_axis);
    return grid;
}

static dn_shape shape_of(const dn_grid *grid, const dn_site *site)
{
    const dn_layout *layout = grid->layout;
    dn_shape shape = {0};
    if (site->experts)
        shape.sizes[shape.axes++] = site->experts;
    if (layout->role == DN_ROLE_SHAPE) {
        shape.sizes[shape.axes++] = 2;
        return shape;
    }
    shape.sizes[shape.axes++] = layout->input_major ? grid->element_columns : grid->element_rows;
    size_t inner = layout->input_major ? grid->element_rows : grid->element_columns;
    if (layout->has_block_axes)
        shape.sizes[shape.axes++] = 1;
    if (layout->last_axis)
        shape.sizes[shape.axes++] = inner / layout->last_axis;
    if (layout->role != DN_ROLE_GROUP_INDEX)
        shape.sizes[shape.axes++] = layout->last_axis ? layout->last_axis : inner;
    return shape;
}

/* A scalar may be [], [1] or [1, 1], and a column [N] or [N, 1]. */
static bool same_but_for_final_ones(dn_shape a, dn_shape b)
{
    while (a.axes && a.sizes[a.axes - 1] == 1)
        a.axes--;
    while (b.axes && b.sizes[b.axes - 1] == 1)
        b.axes--;
    return dn_shape_equal(&a, &b);
}

static dunlin_status check_tensor(const dn_stored *stored, const dn_layout *layout,
                                  const dn_tensor *tensor, dn_grid *grid, dunlin_error *error)
{
    if (!dn_is_listed(layout->dtypes, tensor->dtype))
        return dn_fail_tensor(stored->tensors, tensor, error,
                              "is %s, but quantization_config calls for %s%s", tensor->dtype,
                              strchr(layout->dtypes, ',') ? "one of " : "", layout->dtypes);
    dn_grid found = make_grid(layout, &stored->site, tensor->dtype);
    dn_shape shape = shape_of(&found, &stored->site);
    /* A stack of experts may have one scale for all. */
    bool shared = layout->block.rows == DN_WHOLE && layout->block.columns == DN_WHOLE &&
                  layout->role != DN_ROLE_SHAPE && dn_shape_elements(&tensor->shape) == 1;
    if (shared)
        found.expert = 0;
    else if (!same_but_for_final_ones(tensor->shape, shape))
        return dn_fail_tensor(
            stored->tensors, tensor, error, "has shape %s, but config.json calls for %s",
            dn_shape_describe(&tensor->shape).text, dn_shape_describe(&shape).text);
    *grid = found;
    grid->tensor = tensor;
    return DUNLIN_OK;
}

/* Takes the first alternative that fits. If none does, the first that is stored says why. */
static dunlin_status find_grid(const dn_stored *stored, dn_tensor_role role, dn_grid *grid,
                               dunlin_error *error)
{
    const dn_scheme *scheme = stored->scheme;
    const dn_layout *required = NULL;
    dunlin_status status = DUNLIN_OK;
    for (const dn_layout *layout = scheme->layouts; layout < scheme->layouts + scheme->layout_count;
         layout++) {
        if (layout->role != role)
            continue;
        required = required || layout->optional ? required : layout;
        const dn_tensor *tensor =
            stored->tensors ? dn_tensors_find(stored->tensors,
                                              tensor_name(stored->site.weight, layout->suffix).text)
                            : NULL;
        if (tensor)
            status = check_tensor(stored, layout, tensor, grid, status == DUNLIN_OK ? error : NULL);
        if (grid->tensor)
            return DUNLIN_OK;
    }
    if (status != DUNLIN_OK || !required)
        return status;
    if (stored->tensors)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the checkpoint has no tensor %s, which quantization_config calls for",
                       tensor_name(stored->site.weight, required->suffix).text);
    *grid = make_grid(required, &stored->site, required->dtypes);
    return DUNLIN_OK;
}

static dunlin_status check_stated_shape(const dn_stored *stored, dunlin_error *error)
{
    const dn_tensor *tensor = stored->used[DN_ROLE_SHAPE];
    const dn_site *site = &stored->site;
    float stated[2] = {0};
    for (size_t i = 0; tensor && i < 2; i++)
        DN_TRY(read_number(stored->tensors, tensor, 2 * site->expert + i, &stated[i], error));
    if (!tensor || (stated[0] == (float)site->rows && stated[1] == (float)site->columns))
        return DUNLIN_OK;
    return dn_fail_tensor(stored->tensors, tensor, error,
                          "says [%.0f, %.0f], but config.json calls for [%zu, %zu]",
                          (double)stated[0], (double)stated[1], site->rows, site->columns);
}

/* Leaves *value alone if the scheme has no such scale. */
static dunlin_status read_scale(const dn_stored *stored, const dn_grid *grid, float dummy,
                                float *value, dunlin_error *error)
{
    if (grid->tensor)
        return dn_tensor_scale(stored->tensors, grid->tensor, grid->expert, value, error);
    *value = grid->layout ? dummy : *value;
    return DUNLIN_OK;
}

static dunlin_status read_scalars(dn_stored *stored, const dn_grid *grids, dunlin_error *error)
{
    dn_rounding *rounding = &stored->rounding;
    bool multiply = stored->scheme->global_scales_multiply;
    float global = 1, dummy = multiply ? 0x1p-8F : 0x1p8F;
    DN_TRY(read_scale(stored, &grids[DN_ROLE_GLOBAL_SCALE], dummy, &global, error));
    float unit = stored->scheme->weight_class == DN_CLASS_FP4 ? 0.5F : 1;
    stored->factor = multiply ? unit * global : unit / global;
    DN_TRY(read_scale(stored, &grids[DN_ROLE_INPUT_SCALE], 0x1p-4F, &rounding->scale, error));
    DN_TRY(read_scale(stored, &grids[DN_ROLE_INPUT_GLOBAL_SCALE], dummy, &rounding->global_scale,
                      error));
    if (multiply && rounding->global_scale > 0)
        rounding->global_scale = 1 / fmaxf(rounding->global_scale, FLT_MIN);
    const dn_tensor *zero = grids[DN_ROLE_INPUT_ZERO].tensor;
    if (!zero)
        return DUNLIN_OK;
    DN_TRY(read_number(stored->tensors, zero, grids[DN_ROLE_INPUT_ZERO].expert, &rounding->zero,
                       error));
    if (rounding->asymmetric ? rounding->zero >= -128 && rounding->zero <= 127
                             : rounding->zero == 0)
        return DUNLIN_OK;
    return dn_fail_tensor(stored->tensors, zero, error, "holds %g, but must be %s",
                          (double)rounding->zero,
                          rounding->asymmetric ? "from -128 to 127" : "0 for symmetric inputs");
}

static void choose_coding(dn_stored *stored)
{
    static const dn_coding codings[DN_CLASSES] = {
        [DN_CLASS_FP8] = {DN_CODES_FP8},
        [DN_CLASS_INT8] = {DN_CODES_BYTE, .centre = 128},
        [DN_CLASS_INT4] = {DN_CODES_NIBBLE, .centre = 8, .table = DN_INT4_TABLE},
        [DN_CLASS_FP4] = {DN_CODES_NIBBLE, .centre = 12, .table = DN_FP4_TABLE},
    };
    const dn_grid *scales = &stored->grids[DN_ROLE_SCALES];
    dn_coding *coding = &stored->coding;
    stored->scale_type =
        element_type(scales->tensor ? scales->tensor->dtype : scales->layout->dtypes)->as_scale;
    stored->groups = scales->element_columns;
    *coding = codings[stored->scheme->weight_class];
    coding->has_zeros = stored->scheme->asymmetric;
    if (stored->groups > 1) {
        coding->scales = stored->scale_type;
        coding->group = scales->layout->block.columns;
    }
    stored->fits_coding = coding->group % DN_GROUP_UNIT == 0;
}

/* Sorts the columns by group. That gives the coding's groups only if all but the last are full. */
static dunlin_status sort_columns(dn_stored *stored, dunlin_error *error)
{
    size_t columns = stored->site.columns, group = stored->coding.group;
    size_t *filled = calloc(stored->groups, sizeof *filled);
    stored->order = calloc(columns, sizeof *stored->order);
    for (size_t k = 0; filled && stored->order && stored->fits_coding && k < columns; k++) {
        size_t index = stored->group_of[k], place = index * group + filled[index]++;
        stored->fits_coding = filled[index] <= group && place < columns;
        if (stored->fits_coding)
            stored->order[place] = (uint32_t)k;
    }
    dunlin_status status = filled && stored->order ? DUNLIN_OK : dn_fail_memory(error);
    free(filled);
    return status;
}

static dunlin_status read_group_index(dn_stored *stored, const dn_grid *grid, dunlin_error *error)
{
    size_t columns = stored->site.columns, bytes = columns * sizeof(uint32_t);
    size_t group = stored->grids[DN_ROLE_SCALES].layout->block.columns;
    uint32_t *group_of = stored->group_of = malloc(bytes);
    if (!group_of)
        return dn_fail_memory(error);
    DN_TRY(dn_tensor_read(stored->tensors, grid->tensor, stored->site.expert * bytes, bytes,
                          group_of, error));
    /* compressed-tensors fills an index that it does not use with -1. */
    bool in_order = true, unset = grid->layout->optional;
    for (size_t k = 0; k < columns; k++) {
        in_order &= group_of[k] == k / group;
        unset &= group_of[k] == UINT32_MAX;
    }
    if (in_order || unset) {
        free(group_of);
        stored->group_of = NULL;
        return DUNLIN_OK;
    }
    for (size_t k = 0; k < columns; k++)
        if (group_of[k] >= stored->groups)
            return dn_fail_tensor(stored->tensors, grid->tensor, error,
                                  "has the group index %d, which is out of the range 0 to %zu",
                                  (int)(int32_t)group_of[k], stored->groups - 1);
    return sort_columns(stored, error);
}

dunlin_status dn_stored_open(const dn_tensors *tensors, const dn_scheme *scheme, dn_site site,
                             dn_stored **opened, dunlin_error *error)
{
    dn_stored *stored = *opened = malloc(sizeof *stored);
    if (!stored)
        return dn_fail_memory(error);
    *stored = (dn_stored){site,
                          scheme,
                          tensors,
                          .columns = site.columns,
                          .rounding = scheme->rounding,
                          .packed_columns = site.columns};
    dn_grid grids[DN_ROLES] = {0};
    for (dn_tensor_role role = 0; role < DN_ROLES; role++) {
        DN_TRY(find_grid(stored, role, &grids[role], error));
        stored->used[role] = grids[role].tensor;
    }
    memcpy(stored->grids, grids, sizeof stored->grids);
    choose_coding(stored);
    DN_TRY(check_stated_shape(stored, error));
    DN_TRY(read_scalars(stored, grids, error));
    const dn_grid *index = &grids[DN_ROLE_GROUP_INDEX];
    return index->tensor ? read_group_index(stored, index, error) : DUNLIN_OK;
}

void dn_stored_free(dn_stored *stored)
{
    if (!stored)
        return;
    free(stored->group_of);
    free(stored->order);
    free(stored);
}
