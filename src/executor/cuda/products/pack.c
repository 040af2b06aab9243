/* kernels/widen.cuh reads what this writes. */
#include "executor/cuda/products/pack.h"

#include <math.h>

enum {
    LINE_BYTES = 128,
    FACTOR_BYTES = DN_STRIP_ROWS * sizeof(float),
    BIAS = 127,
    SCALE_RANGE = 31
};

static const uint8_t EVEN_LEVELS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
/* Twice the values of E2M1. */
static const int8_t FP4_LEVELS[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static dn_cuda_matrix matrix_for(const dn_weight_form *form, dn_packing packing)
{
    dn_cuda_matrix matrix = {
        .packing = packing, .rows = (uint32_t)form->rows, .columns = (uint32_t)form->columns};
    if (form->is_coded) {
        matrix.centre = form->coding.centre;
        memcpy(matrix.levels, form->coding.table, sizeof matrix.levels);
    }
    return matrix;
}

dn_cuda_matrix dn_cuda_flat_matrix(const dn_weight_form *form)
{
    dn_cuda_matrix matrix = matrix_for(form, DN_PACKED_FLAT);
    matrix.strip_bytes = matrix.columns * DN_STRIP_ROWS * (uint32_t)sizeof(float);
    return matrix;
}

static void end_strip(dn_cuda_matrix *matrix, size_t bytes, bool has_factors)
{
    matrix->factors_at = has_factors ? (uint32_t)bytes : 0;
    matrix->strip_bytes =
        (uint32_t)dn_round_up(bytes + (has_factors ? FACTOR_BYTES : 0), LINE_BYTES);
}

dn_cuda_matrix dn_cuda_plain_matrix(const dn_weight_form *form)
{
    static const dn_plain_values of_floats[] = {
        [DN_F32] = DN_PLAIN_F32, [DN_BF16] = DN_PLAIN_BF16, [DN_F16] = DN_PLAIN_F16};
    static const dn_plain_values of_codes[] = {[DN_CODES_FP8] = DN_PLAIN_FP8,
                                               [DN_CODES_BYTE] = DN_PLAIN_BYTES,
                                               [DN_CODES_NIBBLE] = DN_PLAIN_LEVELS};
    dn_cuda_matrix matrix = matrix_for(form, DN_PACKED_PLAIN);
    matrix.plain_values = form->is_coded ? of_codes[form->coding.codes] : of_floats[form->type];
    matrix.slabs = (uint32_t)dn_divide_up(form->columns, DN_PLAIN_COLUMNS);
    size_t bytes = (size_t)matrix.slabs * DN_STRIP_ROWS * dn_plain_bits(matrix.plain_values);
    if (form->is_coded) {
        size_t group = form->coding.group / DN_PLAIN_COLUMNS;
        matrix.plain_group = group ? (uint32_t)group : matrix.slabs;
        matrix.scales_at = (uint32_t)bytes;
        bytes += form->groups * DN_STRIP_ROWS * sizeof(float);
        matrix.zeros_at = form->coding.has_zeros ? (uint32_t)bytes : 0;
        bytes += form->coding.has_zeros ? form->groups * DN_STRIP_ROWS : 0;
    }
    end_strip(&matrix, bytes, form->is_coded);
    return matrix;
}

static bool is_fp4(const dn_coding *coding)
{
    bool same = true;
    for (size_t code = 0; code < DN_COUNT(FP4_LEVELS); code++)
        same &= coding->table[code] - coding->centre == FP4_LEVELS[code];
    return same;
}

/* -1 if there is none. */
static int code_of_zero(const dn_coding *coding)
{
    if (coding->codes != DN_CODES_NIBBLE)
        return coding->codes == DN_CODES_BYTE ? coding->centre : 0;
    const uint8_t *level = memchr(coding->table, coding->centre, sizeof coding->table);
    return level ? (int)(level - coding->table) : -1;
}

/* `span` columns at a time are sure to share a scale. */
static dn_packing packing_for(const dn_coding *coding, size_t span)
{
    bool is_fine = span < (size_t)DN_PACKINGS[DN_PACKED_BYTES].scale_columns;
    if (coding->codes == DN_CODES_FP8)
        return is_fine ? DN_PACKED_FINE_FP8 : DN_PACKED_FP8;
    if (coding->codes == DN_CODES_BYTE)
        return is_fine ? DN_PACKED_FINE_BYTES : DN_PACKED_BYTES;
    if (code_of_zero(coding) < 0)
        return DN_PACKED_PLAIN;
    if (memcmp(coding->table, EVEN_LEVELS, sizeof EVEN_LEVELS) == 0)
        return is_fine ? DN_PACKED_FINE_NIBBLES : DN_PACKED_NIBBLES;
    bool narrow_scales = dn_scale_bytes(coding->scales) <= 1;
    if (coding->has_zeros || !(narrow_scales || coding->scales == DN_SCALES_BF16))
        return DN_PACKED_PLAIN;
    if (is_fp4(coding))
        return narrow_scales ? DN_PACKED_FP4 : DN_PACKED_PLAIN;
    /* The centre times a scale must be exact in BF16. */
    return coding->centre & (coding->centre - 1) ? DN_PACKED_PLAIN : DN_PACKED_LEVELS;
}

dn_cuda_matrix dn_cuda_tensor_matrix(const dn_weight_form *form)
{
    size_t group = form->is_coded && form->groups > 1 ? form->coding.group : 0;
    size_t span =
        (size_t)1 << __builtin_ctzll(group | (size_t)DN_PACKINGS[DN_PACKED_FP8].slab_columns);
    dn_packing packing = form->is_coded         ? packing_for(&form->coding, span)
                         : form->type == DN_F16 ? DN_PACKED_F16
                                                : DN_PACKED_BF16;
    if (packing == DN_PACKED_PLAIN || span < (size_t)DN_PACKINGS[packing].scale_columns)
        return dn_cuda_plain_matrix(form);

    const dn_packing_traits *traits = &DN_PACKINGS[packing];
    size_t slab = (size_t)traits->slab_columns;
    dn_cuda_matrix matrix = matrix_for(form, packing);
    matrix.slabs = (uint32_t)dn_divide_up(form->columns, slab);
    size_t bytes = matrix.slabs * slab * DN_STRIP_ROWS * (size_t)traits->bits / 8;
    if (form->is_coded) {
        matrix.scales_at = (uint32_t)bytes;
        matrix.scale_shift = (uint32_t)__builtin_ctzll(span / (size_t)traits->scale_columns);
        matrix.slab_scale_bytes =
            (uint32_t)(slab / span * DN_STRIP_ROWS * (size_t)traits->scale_bytes);
        matrix.scale_step = group ? matrix.slab_scale_bytes : 0;
        bytes += (size_t)matrix.slab_scale_bytes * (group ? matrix.slabs : 1);
    }
    end_strip(&matrix, bytes, form->is_coded);
    return matrix;
}

/* One row on its way into a strip. */
typedef struct {
    const dn_cuda_matrix *matrix;
    const dn_weight_form *form;
    const dn_weight_rows *rows;
    size_t index; /* among the rows */
    size_t place; /* in the strip */
    uint8_t *strip;
} row_job;

static size_t group_at(const row_job *row, size_t column)
{
    size_t size = row->form->coding.group, groups = row->form->groups;
    return row->index * groups + (size ? dn_min(column / size, groups - 1) : 0);
}

static float scale_of(const row_job *row, size_t group)
{
    return dn_load_scale(row->rows->scales, group, row->form->coding.scales);
}

static void put_factor(const row_job *row, float more)
{
    float factor = row->rows->factors[row->index] * more;
    memcpy(row->strip + row->matrix->factors_at + row->place * sizeof factor, &factor,
           sizeof factor);
}

static void pack_flat(const row_job *row)
{
    size_t C = row->form->columns;
    for (size_t k = 0; k < C; k++) {
        float value = dn_load_float(row->rows->floats, row->index * C + k, row->form->type);
        memcpy(row->strip + (row->place * C + k) * sizeof value, &value, sizeof value);
    }
}

static void pack_plain(const row_job *row)
{
    const dn_cuda_matrix *matrix = row->matrix;
    size_t C = matrix->columns, bits = dn_plain_bits(matrix->plain_values),
           size = dn_max(bits / 8, 1);
    const uint8_t *from = row->form->is_coded ? row->rows->codes : row->rows->floats;
    from += row->index * C * size;
    for (size_t k = 0; k < C; k += DN_PLAIN_COLUMNS) {
        uint8_t *to = row->strip + (k / DN_PLAIN_COLUMNS * DN_STRIP_ROWS + row->place) * bits;
        size_t count = dn_min(DN_PLAIN_COLUMNS, C - k);
        if (bits > 4)
            memcpy(to, from + k * size, count * size);
        for (size_t i = 0; bits == 4 && i < count; i++)
            to[i / 2] |= (uint8_t)(from[k + i] << i % 2 * 4);
    }
    if (!row->form->is_coded)
        return;
    for (size_t group = 0, first = group_at(row, 0); group < row->form->groups; group++) {
        size_t at = group * DN_STRIP_ROWS + row->place;
        float scale = scale_of(row, first + group);
        memcpy(row->strip + matrix->scales_at + at * sizeof scale, &scale, sizeof scale);
        if (matrix->zeros_at)
            row->strip[matrix->zeros_at + at] = row->rows->zeros[first + group];
    }
    put_factor(row, 1);
}

/* The register of a fragment that has the pair of columns from `column` on. */
static inline size_t register_of(const row_job *row, size_t column)
{
    return row->place / 8 + column / 8 % 2 * 2;
}

/* The word that has that pair. A lane has `bits` / 4 words for each step. */
static inline uint32_t *word_of(const row_job *row, size_t column, size_t bits)
{
    size_t word = (column / DN_STEP_COLUMNS * 4 + register_of(row, column)) * bits / 16;
    size_t lane = row->place % 8 * 4 + column / 2 % 4;
    return (uint32_t *)(void *)(row->strip + word / 4 * DN_UNIT_BYTES) + lane * 4 + word % 4;
}

static inline uint32_t half_at(const row_job *row, size_t k)
{
    size_t at = row->index * row->form->columns + k;
    return row->form->type == DN_F32 ? dn_to_bf16(((const float *)row->rows->floats)[at])
                                     : ((const uint16_t *)row->rows->floats)[at];
}

static void pack_halves(row_job row)
{
    size_t C = row.form->columns;
    for (size_t k = 0; k < C; k += 2)
        *word_of(&row, k, 16) = half_at(&row, k) | (k + 1 < C ? half_at(&row, k + 1) << 16 : 0);
}

/* A pair of codes, 16 bits apart, as the bits that they get in their word. */
static inline uint32_t spread(dn_packing packing, uint32_t pair, size_t in_register)
{
    static const int fp4_sign[] = {15, 12, 14, 13}, fp4_size[] = {6, 3, 9, 0};
    const uint32_t both = 0x00010001;
    uint32_t placed = (pair & both * 0x80) << 8 | (pair & both * 0x7f) << 4;
    switch (packing) {
    case DN_PACKED_FP8:
    case DN_PACKED_FINE_FP8:
        return in_register % 2 ? (placed & both * 0x80f0) >> 4 | (placed & both * 0x0700) << 4
                               : placed;
    case DN_PACKED_BYTES:
    case DN_PACKED_FINE_BYTES:
        return pair << in_register % 2 * 8;
    case DN_PACKED_LEVELS:
        return ((pair | pair >> 8) & 0x0f0f) << (in_register / 2 * 16 + in_register % 2 * 4);
    case DN_PACKED_FP4:
        return (pair >> 3 & both) << fp4_sign[in_register] | (pair & both * 7)
                                                                 << fp4_size[in_register];
    default:
        return pair << in_register * 4;
    }
}

static int exponent_of(float x)
{
    return (int)(dn_float_bits(x) >> 23 & 0xff);
}

/* The exponent of the row's largest scale, which goes into its factor. */
static int top_exponent(const row_job *row)
{
    int top = 1;
    for (size_t group = 0; group < row->form->groups; group++) {
        int exponent = exponent_of(scale_of(row, group_at(row, 0) + group));
        top = exponent > top ? exponent : top;
    }
    return top;
}

static bool vanishes(float scale, int top)
{
    return scale == 0 || exponent_of(scale) + SCALE_RANGE < top;
}

static uint32_t scale_entry(const row_job *row, size_t group, int top)
{
    const dn_coding *coding = &row->form->coding;
    float scale = scale_of(row, group);
    bool is_gone = vanishes(scale, top);
    scale = is_gone ? 1 : ldexpf(scale, BIAS - top);
    uint32_t bits = dn_float_bits(scale);
    if (row->matrix->packing == DN_PACKED_LEVELS)
        return dn_to_bf16(scale * 0x1p126F);
    if (row->matrix->packing == DN_PACKED_FP4)
        return ((bits >> 20) - ((BIAS - SCALE_RANGE) << 3)) & 0xff;
    if (coding->codes == DN_CODES_FP8)
        return bits;
    return ((bits + 0x80) & ~0xffU) |
           (coding->has_zeros && !is_gone ? row->rows->zeros[group] : coding->centre);
}

static void pack_scales(const row_job *row, int top)
{
    const dn_cuda_matrix *matrix = row->matrix;
    const dn_packing_traits *traits = &DN_PACKINGS[matrix->packing];
    size_t span = (size_t)traits->scale_columns << matrix->scale_shift,
           size = (size_t)traits->scale_bytes;
    size_t count = (matrix->scale_step ? matrix->slabs : 1) * (size_t)traits->slab_columns / span;
    for (size_t i = 0; i < count; i++) {
        uint32_t entry = scale_entry(row, group_at(row, i * span), top);
        size_t at = i * DN_STRIP_ROWS + row->place % 8 * 2 + row->place / 8;
        memcpy(row->strip + matrix->scales_at + at * size, &entry, size);
    }
    float widened = matrix->packing == DN_PACKED_FP4          ? 2
                    : matrix->packing == DN_PACKED_LEVELS     ? 2 * DN_INTEGER_DIVISOR
                    : row->form->coding.codes == DN_CODES_FP8 ? 1
                                                              : DN_INTEGER_DIVISOR;
    put_factor(row, ldexpf(widened, top - BIAS));
}

static void pack_codes(row_job row)
{
    dn_packing packing = row.matrix->packing;
    size_t C = row.form->columns, bits = (size_t)DN_PACKINGS[packing].bits;
    size_t group = row.form->groups > 1 ? row.form->coding.group : C;
    const uint8_t *codes = row.rows->codes + row.index * C;
    int top = top_exponent(&row);
    for (size_t first = 0; first < C; first += group) {
        /* FP4's scales have no sign, so its codes take that. */
        float scale = scale_of(&row, group_at(&row, first));
        uint32_t keep = vanishes(scale, top) ? 0 : UINT32_MAX;
        uint32_t flip = !keep ? (uint32_t)code_of_zero(&row.form->coding)
                        : packing == DN_PACKED_FP4 && scale < 0 ? 8
                                                                : 0;
        for (size_t k = first, end = dn_min(first + group, C); k < end; k += 2) {
            uint32_t pair = codes[k] | (k + 1 < C ? (uint32_t)codes[k + 1] << 16 : 0);
            *word_of(&row, k, bits) |=
                spread(packing, (pair & keep) ^ (flip | flip << 16), register_of(&row, k));
        }
    }
    pack_scales(&row, top);
}

void dn_cuda_pack_strip(const dn_cuda_matrix *matrix, const dn_weight_form *form,
                        const dn_weight_rows *rows, size_t first, void *strip)
{
    memset(strip, 0, matrix->strip_bytes);
    for (size_t place = 0; place < dn_min(DN_STRIP_ROWS, rows->rows - first); place++) {
        row_job row = {matrix, form, rows, first + place, place, strip};
        if (matrix->packing == DN_PACKED_FLAT)
            pack_flat(&row);
        else if (matrix->packing == DN_PACKED_PLAIN)
            pack_plain(&row);
        else if (form->is_coded)
            pack_codes(row);
        else
            pack_halves(row);
    }
}
