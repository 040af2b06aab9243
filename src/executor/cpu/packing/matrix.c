#include "executor/cpu/packing/matrix.h"

#include "executor/cpu/packing/planes.h"
#include "quant/rotation.h"

#include <stdlib.h>

dn_matrix dn_matrix_shape(dn_float_type type, size_t rows, size_t columns, size_t panel_rows)
{
    return (dn_matrix){
        .type = type,
        .given_type = type,
        .rows = rows,
        .columns = columns,
        .panel_rows = panel_rows,
        .panel_bytes = dn_round_up(columns, DN_BLOCK) * panel_rows * dn_float_bytes(type),
    };
}

static bool keeps_row_sums(const dn_coding *coding)
{
    return coding->codes == DN_CODES_BYTE && coding->group == 0;
}

static dn_plane_shape plane_shape(const dn_matrix *matrix)
{
    return (dn_plane_shape){&matrix->coding, matrix->panel_rows, matrix->columns};
}

dn_matrix dn_matrix_coded(dn_coding coding, size_t rows, size_t columns, size_t panel_rows)
{
    if (coding.group >= columns && !coding.bits)
        coding.group = 0;
    dn_matrix matrix = {.rows = rows,
                        .columns = columns,
                        .panel_rows = panel_rows,
                        .is_coded = true,
                        .coding = coding};
    if (coding.bits) {
        matrix.panel_bytes = dn_plane_panel_bytes(plane_shape(&matrix));
        return matrix;
    }
    dn_panel_map map = dn_matrix_map(&matrix);
    size_t end = dn_unit_offset(&map, dn_round_up(columns, DN_BLOCK) - 1) + map.unit_bytes;
    matrix.panel_bytes =
        dn_round_up(end, 64) + (keeps_row_sums(&coding) ? panel_rows * sizeof(float) : 0);
    return matrix;
}

static bool suits_integers(const dn_coding *coding)
{
    bool suits = coding->codes != DN_CODES_FP8 && coding->group % DN_BLOCK == 0;
    for (size_t i = 0; coding->codes == DN_CODES_NIBBLE && i < DN_COUNT(coding->table); i++)
        suits &= abs(coding->table[i] - coding->centre) <= DN_MAX_LEVEL;
    return suits;
}

/* The longest that lies within a group, or that a kernel can take across groups. */
static size_t longest_chunk(const dn_coding *coding)
{
    bool spans =
        coding->codes == DN_CODES_NIBBLE && coding->group == DN_BLOCK && !coding->has_zeros;
    return (size_t)1 << __builtin_ctzll((spans ? 0 : coding->group) | DN_MAX_INTEGER_CHUNK);
}

/* Their kernel always has a scale for each block. */
static void choose_plane_input(dn_matrix *matrix, const dn_kernels *kernels,
                               dn_input_precision precision)
{
    const dn_coding *coding = &matrix->coding;
    bool fits = precision != DN_INPUT_EXACT && matrix->rounding.type == DN_ROUND_NONE &&
                (kernels->integers.dots_bytes || !dn_has_levels(coding));
    matrix->integer_chunk = fits ? DN_BLOCK : 0;
    matrix->integers = (dn_integer_recipe){.planes = precision == DN_INPUT_TWO_BYTES ? 2 : 1,
                                           .scales_blocks = true,
                                           .level_centre = coding->centre,
                                           .plane_group = (uint8_t)coding->group,
                                           .has_minimums = coding->has_minimums};
}

void dn_matrix_choose_input(dn_matrix *matrix, const dn_kernels *kernels,
                            dn_input_precision precision)
{
    const dn_coding *coding = &matrix->coding;
    const dn_rounding *rounding = &matrix->rounding;
    if (coding->bits) {
        choose_plane_input(matrix, kernels, precision);
        return;
    }
    bool bytes = coding->codes == DN_CODES_BYTE, widens = bytes && !kernels->integers.dots_bytes;
    if (rounding->type != DN_ROUND_NONE) {
        bool shifted = rounding->asymmetric || rounding->zero != 0;
        bool by_token = rounding->type == DN_ROUND_INT8 && !rounding->group;
        precision =
            by_token && (!shifted || keeps_row_sums(coding)) ? DN_INPUT_BYTES : DN_INPUT_EXACT;
    }
    /* Widened twice over, bytes would be slower than floats. */
    bool has_planes = precision == DN_INPUT_TWO_BYTES;
    matrix->integer_chunk = 0;
    if (!matrix->is_coded || !suits_integers(coding) || precision == DN_INPUT_EXACT ||
        (has_planes && widens))
        return;
    bool by_block = precision == DN_INPUT_BYTES_BY_BLOCK;
    size_t chunk = by_block && (bytes || coding->has_multiples) ? DN_BLOCK : longest_chunk(coding);
    bool scales_blocks = chunk > DN_BLOCK && !coding->has_multiples &&
                         (by_block || dn_chunks_span_groups(coding, chunk));
    matrix->integer_chunk = chunk;
    matrix->integers = (dn_integer_recipe){
        .planes = has_planes ? 2 : 1,
        .scales_blocks = scales_blocks,
        .widens = widens,
        .level_centre = coding->centre,
        .byte_centre = dn_unpacked_coding(*coding, chunk, kernels->integers.dots_bytes).centre};
}

size_t dn_matrix_bytes(const dn_matrix *matrix)
{
    return dn_size_product(dn_divide_up(matrix->rows, matrix->panel_rows), matrix->panel_bytes);
}

/* Moves `unit` bytes at a time, a block of columns of each row in turn, so that both sides stay in
 * the first-level cache whatever the row stride. */
static inline void pack_units(char *panel, size_t panel_rows, const char *values, size_t unit,
                              size_t rows, size_t row_bytes, size_t units)
{
    for (size_t first = 0; first < units; first += DN_BLOCK) {
        size_t end = dn_min(first + DN_BLOCK, units);
        for (size_t row = 0; row < rows; row++)
            for (size_t i = first; i < end; i++)
                memcpy(panel + (i * panel_rows + row) * unit, values + row * row_bytes + i * unit,
                       unit);
    }
}

static void pack_narrowed(const dn_matrix *matrix, uint16_t *panel, const char *values, size_t rows)
{
    size_t C = matrix->columns, panel_rows = matrix->panel_rows;
    dn_float_type given = matrix->given_type;
    for (size_t first = 0; first < C; first += DN_BLOCK)
        for (size_t row = 0; row < rows; row++)
            for (size_t k = first; k < dn_min(first + DN_BLOCK, C); k++)
                panel[dn_panel_index(DN_BF16, panel_rows, row, k)] =
                    dn_to_bf16(dn_load_float(values, row * C + k, given));
}

static void pack_floats(const dn_matrix *matrix, char *panel, const char *values, size_t rows)
{
    size_t bytes = dn_float_bytes(matrix->type), panel_rows = matrix->panel_rows;
    size_t C = matrix->columns, row_bytes = C * bytes;
    if (matrix->given_type != matrix->type) {
        pack_narrowed(matrix, (uint16_t *)(void *)panel, values, rows);
        return;
    }
    if (matrix->type == DN_F16) {
        pack_units(panel, panel_rows, values, 2, rows, row_bytes, C);
        return;
    }
    /* One F32 or a pair of BF16s. */
    pack_units(panel, panel_rows, values, 4, rows, row_bytes, row_bytes / 4);
    for (size_t row = 0; row_bytes % 4 && row < rows; row++)
        memcpy(panel + dn_panel_index(DN_BF16, panel_rows, row, C - 1) * bytes,
               values + (row + 1) * row_bytes - bytes, bytes);
}

static void pack_multiples(const dn_matrix *matrix, char *panel, const dn_weight_rows *from,
                           size_t row)
{
    dn_panel_map map = dn_matrix_map(matrix);
    size_t lane = row % matrix->panel_rows, groups = dn_groups_in(&matrix->coding, matrix->columns);
    const int8_t *multiples = from->multiples + row * groups;
    for (size_t group = 0; group < groups; group++)
        panel[map.first_group + group * map.group_bytes + lane] = (char)multiples[group];
    for (size_t k = 0; k < matrix->columns; k += DN_SPAN) {
        size_t group = k / DN_SPAN_GROUP;
        uint16_t scale =
            dn_to_bf16(dn_load_scale(from->scales, row * groups + group, DN_SCALES_BF16) /
                       (float)multiples[group]);
        memcpy(panel + dn_span_offset(matrix->panel_rows, k) + lane * sizeof scale, &scale,
               sizeof scale);
    }
}

static void pack_headers(const dn_matrix *matrix, char *panel, const dn_weight_rows *from,
                         size_t row)
{
    dn_panel_map map = dn_matrix_map(matrix);
    size_t lane = row % matrix->panel_rows, groups = dn_groups_in(&matrix->coding, matrix->columns);
    size_t scale_bytes = dn_scale_bytes(matrix->coding.scales);
    for (size_t group = 0; group < groups; group++) {
        char *header = panel + map.first_group + group * map.group_bytes;
        const char *scale = (const char *)from->scales;
        for (size_t i = 0; i < scale_bytes; i++)
            header[lane * scale_bytes + i] = scale[(row * groups + group) * scale_bytes + i];
        if (matrix->coding.has_zeros)
            header[map.zeros + lane] = (char)from->zeros[row * groups + group];
    }
}

/* One unit's columns of one row. */
static inline void pack_unit(dn_codes kind, size_t panel_rows, char *unit, size_t row,
                             uint64_t codes)
{
    uint32_t low = (uint32_t)codes, high = (uint32_t)(codes >> 32);
    if (kind == DN_CODES_FP8) {
        size_t half = row >= panel_rows / 2;
        char *lane = unit + (row - half * panel_rows / 2) * 4 + half;
#pragma GCC unroll 8
        for (size_t k = 0; k < DN_GROUP_UNIT; k++)
            lane[dn_code_index(kind, panel_rows, 0, k)] = (char)(codes >> 8 * k);
        return;
    }
    if (kind == DN_CODES_NIBBLE)
        low |= high << 4;
    else
        memcpy(unit + dn_code_index(kind, panel_rows, row, 4), &high, sizeof high);
    memcpy(unit + dn_code_index(kind, panel_rows, row, 0), &low, sizeof low);
}

/* A cache line of each row in turn: rows that lie a power of two apart share a cache set. */
static void pack_code_lines(const dn_matrix *matrix, char *panel, const uint8_t *codes, size_t rows)
{
    enum { LINE = 64 };
    dn_panel_map map = dn_matrix_map(matrix);
    size_t C = matrix->columns, panel_rows = matrix->panel_rows;
    dn_codes kind = matrix->coding.codes;
    for (size_t first = 0; first < C; first += LINE) {
        char *units[LINE / DN_GROUP_UNIT];
        size_t count = dn_min(LINE, C - first), unit_count = dn_divide_up(count, DN_GROUP_UNIT);
        for (size_t i = 0; i < unit_count; i++)
            units[i] = panel + dn_unit_offset(&map, first + i * DN_GROUP_UNIT);
        for (size_t row = 0; row < rows; row++) {
            uint64_t line[LINE / DN_GROUP_UNIT] = {0};
            if (count == LINE)
                memcpy(line, codes + row * C + first, LINE);
            else
                memcpy(line, codes + row * C + first, count);
            for (size_t i = 0; i < unit_count; i++)
                pack_unit(kind, panel_rows, units[i], row, line[i]);
        }
    }
}

static float row_sum(const dn_matrix *matrix, const dn_weight_rows *from, size_t row)
{
    int64_t zero = matrix->coding.has_zeros ? from->zeros[row] : matrix->coding.centre, sum = 0;
    for (size_t k = 0; k < matrix->columns; k++)
        sum += from->codes[row * matrix->columns + k] - zero;
    return (float)sum * dn_load_scale(from->scales, row, matrix->coding.scales) *
           from->factors[row];
}

void dn_matrix_pack(dn_matrix *matrix, const dn_weight_rows *rows)
{
    for (size_t first = 0; first < rows->rows; first += matrix->panel_rows) {
        size_t index = (rows->first_row + first) / matrix->panel_rows;
        size_t count = dn_min(matrix->panel_rows, rows->rows - first);
        char *panel = matrix->panels + index * matrix->panel_bytes;
        if (!matrix->is_coded) {
            size_t row_bytes = matrix->columns * dn_float_bytes(matrix->given_type);
            pack_floats(matrix, panel, (const char *)rows->floats + first * row_bytes, count);
            continue;
        }
        if (matrix->coding.bits) {
            dn_pack_planes(plane_shape(matrix), panel, rows, (dn_range){first, count});
            continue;
        }
        pack_code_lines(matrix, panel, rows->codes + first * matrix->columns, count);
        for (size_t row = first; row < first + count; row++) {
            memcpy(panel + (row - first) * sizeof(float), rows->factors + row, sizeof(float));
            (matrix->coding.has_multiples ? pack_multiples : pack_headers)(matrix, panel, rows,
                                                                           row);
            if (keeps_row_sums(&matrix->coding))
                dn_matrix_row_sums(matrix, index)[row - first] = row_sum(matrix, rows, row);
        }
    }
}

static void read_compact_row(const dn_matrix *matrix, size_t row, float *out)
{
    const dn_compaction *compact = &matrix->compact;
    size_t rows = matrix->panel_rows, panel = row / rows, lane = row % rows;
    size_t first = dn_compact_place(rows, lane, 0);
    const uint8_t *panel_start = (const void *)(matrix->panels + panel * matrix->panel_bytes);
    for (size_t k = 0; k < matrix->columns; k++) {
        const uint8_t *pair = panel_start + k / 2 * DN_COMPACT_PAIR_BYTES * rows;
        size_t place = first + k % 2;
        unsigned code = (place < rows ? pair[2 * rows + place] : pair[rows + place] >> 4) & 15;
        out[k] = dn_from_bf16((uint16_t)(compact->high_bytes[code] << 8 | pair[place]));
    }
    for (size_t i = compact->first_escape[panel]; i < compact->first_escape[panel + 1]; i++)
        if (compact->escapes[i].lane == lane)
            out[compact->escapes[i].column] = dn_from_bf16(compact->escapes[i].bits);
}

/* A group's zero and scale are looked up once. */
static void read_coded_row(const dn_matrix *matrix, const char *panel, size_t lane, float *out)
{
    const dn_coding *coding = &matrix->coding;
    dn_panel_map map = dn_matrix_map(matrix);
    size_t rows = matrix->panel_rows, C = matrix->columns;
    for (size_t group = 0; group < C; group += map.group) {
        dn_coded_terms terms = dn_coded_terms_at(coding, &map, panel, rows, lane, group);
        const char *unit = panel + dn_unit_offset(&map, group);
        for (size_t first = group; first < dn_min(group + map.group, C);
             first += DN_GROUP_UNIT, unit += map.unit_bytes) {
#pragma GCC unroll 8
            for (size_t i = 0; i < DN_GROUP_UNIT; i++) {
                uint8_t code = dn_code_at(coding, unit, rows, lane, i);
                float value = coding->codes == DN_CODES_FP8 ? dn_from_fp8(code) : (float)code;
                size_t k = first + i;
                if (k < C)
                    out[matrix->order ? matrix->order[k] : k] = (value - terms.zero) * terms.scale;
            }
        }
    }
}

void dn_matrix_read_row(const dn_matrix *matrix, size_t row, float *out)
{
    if (matrix->compact.escapes) {
        read_compact_row(matrix, row, out);
        return;
    }
    const char *panel = matrix->panels + row / matrix->panel_rows * matrix->panel_bytes;
    size_t lane = row % matrix->panel_rows;
    if (matrix->panel_rows == 1 && matrix->type == DN_F32) {
        memcpy(out, panel, matrix->columns * sizeof *out);
        return;
    }
    if (matrix->coding.bits)
        dn_read_plane_row(plane_shape(matrix), panel, lane, out);
    else if (matrix->is_coded)
        read_coded_row(matrix, panel, lane, out);
    for (size_t k = 0; !matrix->is_coded && k < matrix->columns; k++)
        out[matrix->order ? matrix->order[k] : k] = dn_load_float(
            panel, dn_panel_index(matrix->type, matrix->panel_rows, lane, k), matrix->type);
    if (matrix->rotated)
        dn_rotate(out, matrix->columns);
}
