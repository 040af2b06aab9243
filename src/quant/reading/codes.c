#include "quant/reading/codes.h"

#include "quant/reading/dummy.h"

#include <math.h>
#include <stdlib.h>

enum { GATHER_COLUMNS = 16 };

void dn_code_reader_free(dn_code_reader *reader)
{
    for (size_t i = 0; i < DN_COUNT(reader->windows); i++) {
        free(reader->windows[i].data.bytes);
        free(reader->windows[i].column_bits.bytes);
    }
    free(reader->codes.bytes);
    free(reader->scales.bytes);
    free(reader->zeros.bytes);
}

static size_t entries_in_a_row(const dn_code_reader *reader, dn_tensor_role role)
{
    const dn_stored *stored = reader->stored;
    return role != DN_ROLE_CODES ? stored->groups
           : reader->sorted      ? stored->packed_columns
                                 : stored->columns;
}

static size_t first_entry(const dn_stored *stored, dn_tensor_role role)
{
    return role == DN_ROLE_CODES ? stored->first_column : stored->first_group;
}

static size_t entries_per_element(const dn_grid *grid)
{
    return grid->layout->packs_rows ? 1 : grid->per_element;
}

static size_t element_row(const dn_grid *grid, size_t row)
{
    return row / grid->layout->block.rows / (grid->layout->packs_rows ? grid->per_element : 1);
}

/* Whether a row's entries lie one after the other, in the order that is wanted. */
static bool is_contiguous(const dn_code_reader *reader, dn_tensor_role role)
{
    const dn_grid *grid = &reader->stored->grids[role];
    return !grid->layout->input_major && !grid->layout->packs_rows &&
           first_entry(reader->stored, role) % grid->per_element == 0 &&
           !(role == DN_ROLE_CODES && reader->sorted);
}

static bool locate_columns(dn_code_reader *reader, dn_tensor_role role, size_t column_bytes)
{
    const dn_stored *stored = reader->stored;
    const dn_grid *grid = &stored->grids[role];
    size_t count = entries_in_a_row(reader, role), per_element = entries_per_element(grid);
    size_t *bits = dn_scratch_reserve(&reader->windows[role].column_bits, count, sizeof *bits);
    for (size_t k = 0; bits && k < count; k++) {
        /* Padding meets inputs of 0, so any column will do for it. */
        size_t column = role == DN_ROLE_CODES && reader->sorted
                            ? dn_min(stored->order[k], stored->columns - 1)
                            : k;
        column += first_entry(stored, role) % per_element;
        bits[k] = column / per_element * column_bytes * 8 +
                  column % per_element * grid->layout->field_bits;
    }
    return bits != NULL;
}

static dunlin_status load_window(dn_code_reader *reader, dn_tensor_role role, dn_range reach,
                                 uint64_t seed, dunlin_error *error)
{
    const dn_stored *stored = reader->stored;
    const dn_grid *grid = &stored->grids[role];
    dn_window *window = &reader->windows[role];
    size_t first = window->first_row = element_row(grid, reach.first);
    size_t last_row = reach.first + reach.count - 1;
    size_t rows = element_row(grid, last_row) + 1 - first, per_element = entries_per_element(grid);
    size_t first_column = first_entry(stored, role) / per_element;
    size_t end =
        first_entry(stored, role) + (role == DN_ROLE_CODES ? stored->columns : stored->groups);
    size_t columns = dn_divide_up(end, per_element) - first_column;
    size_t size = grid->element_bytes;
    bool input_major = grid->layout->input_major;
    window->row_bytes = input_major ? size : columns * size;
    uint8_t *data = dn_scratch_reserve(&window->data, rows * columns, size);
    bool needs_columns = role != DN_ROLE_CODES || !is_contiguous(reader, role);
    if (!data || (needs_columns && !locate_columns(reader, role, input_major ? rows * size : size)))
        return dn_fail_memory(error);

    /* A part of the inner axis is one run of the file for each line of the outer. */
    size_t line = input_major ? grid->element_rows : grid->element_columns;
    size_t lines = input_major ? columns : rows;
    size_t inner = input_major ? rows : columns, runs = inner < line ? lines : 1;
    size_t run_bytes = (inner < line ? inner : inner * lines) * size;
    size_t start = grid->expert * grid->element_rows * grid->element_columns +
                   (input_major ? first_column * line + first : first * line + first_column);
    for (size_t run = 0; run < runs; run++, data += run_bytes) {
        size_t offset = (start + run * line) * size;
        if (grid->tensor)
            DN_TRY(dn_tensor_read(stored->tensors, grid->tensor, offset, run_bytes, data, error));
        else
            dn_dummy_bytes(stored, role, seed, offset, run_bytes, data);
    }
    return DUNLIN_OK;
}

dunlin_status dn_code_reader_load(dn_code_reader *reader, const dn_stored *stored,
                                  const dn_cut *cut, dn_range rows, bool sorted, uint64_t seed,
                                  dunlin_error *error)
{
    reader->stored = stored;
    reader->cut = cut;
    reader->first_row = rows.first;
    reader->sorted = sorted && stored->order;
    if (!dn_scratch_reserve(&reader->codes, stored->packed_columns, DN_PIECE_ROWS) ||
        !dn_scratch_reserve(&reader->scales, stored->groups, DN_PIECE_ROWS * sizeof(float)) ||
        !dn_scratch_reserve(&reader->zeros, stored->groups, DN_PIECE_ROWS))
        return dn_fail_memory(error);
    for (dn_tensor_role role = 0; role <= DN_ROLE_ZEROS; role++)
        if (stored->grids[role].layout)
            DN_TRY(load_window(reader, role, dn_cut_reach(cut, rows), seed, error));
    return DUNLIN_OK;
}

/* Where loaded row `index` starts in its window. */
static size_t row_bit(const dn_code_reader *reader, dn_tensor_role role, size_t index)
{
    const dn_grid *grid = &reader->stored->grids[role];
    const dn_layout *layout = grid->layout;
    const dn_window *window = &reader->windows[role];
    size_t row = dn_cut_row(reader->cut, reader->first_row + index);
    size_t field = layout->packs_rows ? row / layout->block.rows % grid->per_element : 0;
    if (layout->even_ones_first)
        field = field / 2 + field % 2 * 4;
    return (element_row(grid, row) - window->first_row) * window->row_bytes * 8 +
           field * layout->field_bits;
}

static void split_nibbles(uint8_t *restrict out, const uint8_t *restrict packed, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        out[2 * i] = packed[i] & 15;
        out[2 * i + 1] = packed[i] >> 4;
    }
    if (count % 2)
        out[count - 1] = packed[count / 2] & 15;
}

/* A few columns of every row in turn, since the lines of an input-major window lie far apart. */
static void gather_fields(uint8_t *restrict out, const uint8_t *restrict data,
                          const size_t *row_bits, size_t rows, const size_t *column_bits,
                          size_t columns, unsigned mask)
{
    for (size_t first = 0; first < columns; first += GATHER_COLUMNS) {
        size_t end = dn_min(first + GATHER_COLUMNS, columns);
        for (size_t row = 0; row < rows; row++)
            for (size_t k = first; k < end; k++) {
                size_t bit = row_bits[row] + column_bits[k];
                out[row * columns + k] = (uint8_t)(data[bit / 8] >> bit % 8 & mask);
            }
    }
}

/* Codes or zeros, a byte each. Signed ones become offset binary. */
static void unpack_fields(const dn_code_reader *reader, dn_tensor_role role, size_t first,
                          size_t rows, uint8_t *out)
{
    const dn_grid *grid = &reader->stored->grids[role];
    const dn_window *window = &reader->windows[role];
    size_t columns = entries_in_a_row(reader, role), row_bits[DN_PIECE_ROWS];
    bool nibbles = grid->layout->field_bits == 4, contiguous = is_contiguous(reader, role);
    for (size_t row = 0; row < rows; row++) {
        row_bits[row] = row_bit(reader, role, first + row);
        if (contiguous && nibbles)
            split_nibbles(out + row * columns, window->data.bytes + row_bits[row] / 8, columns);
        else if (contiguous)
            memcpy(out + row * columns, window->data.bytes + row_bits[row] / 8, columns);
    }
    if (!contiguous)
        gather_fields(out, window->data.bytes, row_bits, rows,
                      (const void *)window->column_bits.bytes, columns, nibbles ? 15 : 255);
    uint8_t centre = reader->stored->coding.centre;
    if (grid->is_signed)
        for (size_t i = 0; i < rows * columns; i++)
            out[i] += centre;
}

static bool has_fp8_nan(const uint8_t *codes, size_t count)
{
    uint8_t carries = 0;
    for (size_t i = 0; i < count; i++)
        carries |= (uint8_t)((codes[i] & 0x7f) + 1);
    return carries & 0x80;
}

/* One pass over each type's bits. E8M0's NaN reads as infinity. */
static bool are_finite(const uint8_t *scales, size_t count, dn_scales type)
{
    if (type == DN_SCALES_E4M3)
        return !has_fp8_nan(scales, count);
    if (type == DN_SCALES_E8M0)
        return !memchr(scales, 255, count);
    bool finite = true;
    for (size_t i = 0; i < count; i++)
        finite &= isfinite(dn_load_scale(scales, i, type)) != 0;
    return finite;
}

static dunlin_status unpack_scales(dn_code_reader *reader, size_t first, size_t rows,
                                   dunlin_error *error)
{
    const dn_stored *stored = reader->stored;
    const dn_window *window = &reader->windows[DN_ROLE_SCALES];
    const size_t *column_bits = (const void *)window->column_bits.bytes;
    size_t size = dn_scale_bytes(stored->scale_type), groups = stored->groups;
    bool contiguous = is_contiguous(reader, DN_ROLE_SCALES);
    for (size_t row = 0; row < rows; row++) {
        const uint8_t *from = window->data.bytes + row_bit(reader, DN_ROLE_SCALES, first + row) / 8;
        uint8_t *to = reader->scales.bytes + row * groups * size;
        if (contiguous)
            memcpy(to, from, groups * size);
        for (size_t group = 0; !contiguous && group < groups; group++)
            memcpy(to + group * size, from + column_bits[group] / 8, size);
        reader->factors[row] = stored->factor * (stored->coding.scales != DN_SCALES_NONE
                                                     ? 1
                                                     : dn_load_scale(to, 0, stored->scale_type));
    }
    if (!stored->tensors || are_finite(reader->scales.bytes, rows * groups, stored->scale_type))
        return DUNLIN_OK;
    return dn_fail_tensor(stored->tensors, stored->used[DN_ROLE_SCALES], error,
                          "holds a scale that is NaN or infinite");
}

static dunlin_status unpack_zeros(dn_code_reader *reader, size_t first, size_t rows,
                                  dunlin_error *error)
{
    const dn_stored *stored = reader->stored;
    const dn_coding *coding = &stored->coding;
    uint8_t *zeros = reader->zeros.bytes, mask = coding->codes == DN_CODES_NIBBLE ? 15 : 255;
    unpack_fields(reader, DN_ROLE_ZEROS, first, rows, zeros);
    for (size_t i = 0; i < rows * stored->groups; i++) {
        /* Only GPTQ's zeros wrap around. */
        if (stored->scheme->zero_offset)
            zeros[i] = (uint8_t)((zeros[i] + stored->scheme->zero_offset) & mask);
        if (zeros[i] > mask)
            return dn_fail_tensor(stored->tensors, stored->used[DN_ROLE_ZEROS], error,
                                  "holds a zero point that does not fit in 4 bits");
        if (!coding->has_zeros && zeros[i] != coding->centre)
            return dn_fail_tensor(
                stored->tensors, stored->used[DN_ROLE_ZEROS], error,
                "holds the zero point %d, but quantization_config says that the weights are "
                "symmetric, which means %d%s",
                zeros[i], coding->centre,
                stored->grids[DN_ROLE_ZEROS].layout->input_major
                    ? "; check sym and checkpoint_format"
                    : "");
    }
    return DUNLIN_OK;
}

dunlin_status dn_code_reader_unpack(dn_code_reader *reader, size_t first, size_t rows,
                                    dn_weight_rows *out, dunlin_error *error)
{
    const dn_stored *stored = reader->stored;
    *out = (dn_weight_rows){.first_row = first,
                            .rows = rows,
                            .codes = reader->codes.bytes,
                            .scales = reader->scales.bytes,
                            .zeros = reader->zeros.bytes,
                            .factors = reader->factors};
    unpack_fields(reader, DN_ROLE_CODES, first, rows, reader->codes.bytes);
    if (stored->tensors && stored->coding.codes == DN_CODES_FP8 &&
        has_fp8_nan(out->codes, rows * entries_in_a_row(reader, DN_ROLE_CODES)))
        return dn_fail_tensor(stored->tensors, stored->used[DN_ROLE_CODES], error,
                              "holds a NaN code");
    DN_TRY(unpack_scales(reader, first, rows, error));
    return stored->grids[DN_ROLE_ZEROS].layout ? unpack_zeros(reader, first, rows, error)
                                               : DUNLIN_OK;
}

/* `group_of` has each column's group, or is NULL if they come in order. */
static void expand(const dn_coding *coding, size_t columns, size_t groups, const uint32_t *group_of,
                   const dn_weight_rows *rows, float *out_RC)
{
    float values[256];
    for (size_t code = 0; code < DN_COUNT(values); code++)
        values[code] = coding->codes == DN_CODES_FP8    ? dn_from_fp8((uint8_t)code)
                       : coding->codes == DN_CODES_BYTE ? (float)code
                                                        : (float)coding->table[code % 16];
    /* Columns that certainly share a scale. */
    size_t run = group_of ? 1 : coding->group ? coding->group : columns;
    for (size_t row = 0; row < rows->rows; row++)
        for (size_t first = 0, index = 0; first < columns; first += run, index++) {
            size_t group = row * groups + (group_of ? group_of[first] : index);
            float scale = dn_load_scale(rows->scales, group, coding->scales) * rows->factors[row];
            float zero = coding->has_zeros ? rows->zeros[group] : coding->centre;
            size_t end = row * columns + dn_min(first + run, columns);
            for (size_t i = row * columns + first; i < end; i++)
                out_RC[i] = (values[rows->codes[i]] - zero) * scale;
            for (size_t i = row * columns + first; coding->has_minimums && i < end; i++)
                out_RC[i] +=
                    dn_load_scale(rows->minimums, group, coding->scales) * rows->factors[row];
        }
}

void dn_expand_stored_rows(const dn_stored *stored, const dn_weight_rows *rows, float *out_RC)
{
    expand(&stored->coding, stored->columns, stored->groups, stored->group_of, rows, out_RC);
}

void dn_weight_rows_expand(const dn_weight_form *form, const dn_weight_rows *rows, float *out_RC)
{
    if (form->is_coded)
        expand(&form->coding, form->columns, form->groups, NULL, rows, out_RC);
    for (size_t i = 0; !form->is_coded && i < rows->rows * form->columns; i++)
        out_RC[i] = dn_load_float(rows->floats, i, form->type);
}
