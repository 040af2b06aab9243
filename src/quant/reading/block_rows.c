#include "quant/reading/block_rows.h"

#include "checkpoint/gguf/types.h"

#include <math.h>

/* Scales of dummy weights: 2^-12 in F16, and 2^-8 in E8M0. */
enum { DUMMY_F16 = 0x0c00, DUMMY_E8M0 = 119 };

typedef struct {
    uint8_t *codes, *scales, *minimums;
    int8_t *multiples, *minimum_multiples;
    uint16_t *spans;
} arrays;

/* NULL if the columns lie in order. */
static const dn_transposition *moved_columns(const dn_weight_source *source)
{
    const dn_row_order *order = source->tensor ? &source->tensor->order : NULL;
    return order && order->kind == DN_COLUMNS_TRANSPOSED ? &order->moved : NULL;
}

dn_coding dn_block_coding(const dn_weight_source *source, size_t first_column)
{
    dn_coding coding = source->blocks->coding;
    coding.has_spans &= first_column % DN_SPAN == 0 && !moved_columns(source);
    return coding;
}

/* Of one block's scale, and of its minimum. */
static size_t header_bytes(const dn_coding *coding)
{
    return coding->has_spans ? sizeof(uint16_t) : dn_scale_bytes(coding->scales);
}

static void make_up_blocks(const dn_weight_source *source, const dn_gguf_type *type, size_t offset,
                           size_t bytes, uint8_t *out)
{
    const dn_coding *coding = &source->blocks->coding;
    const uint16_t scales[2] = {header_bytes(coding) == 1 ? DUMMY_E8M0 : DUMMY_F16, DUMMY_F16};
    for (size_t at = 0; at < bytes; at += type->bytes) {
        for (size_t i = 0; i < type->bytes; i += sizeof(uint64_t)) {
            uint64_t random = dn_mix(source->seed + offset + at + i);
            memcpy(out + at + i, &random, dn_min(sizeof random, type->bytes - i));
        }
        memcpy(out + at + source->blocks->scale_at, scales,
               header_bytes(coding) << coding->has_minimums);
    }
}

/* Returns whether its scales are finite. */
static bool unpack_block(const dn_block_format *format, const uint8_t *block, size_t index,
                         arrays to)
{
    const dn_coding *coding = &format->coding;
    const uint8_t *header = block + format->scale_at;
    size_t size = header_bytes(coding);
    dn_scales type = size == 1 ? DN_SCALES_E8M0 : DN_SCALES_F16;
    float scale = dn_load_scale(header, 0, type);
    float minimum = coding->has_minimums ? dn_load_scale(header, 1, type) : 0;
    if (!coding->has_spans) {
        format->unpack(block, (dn_block_values){to.codes + index * coding->group});
        for (size_t i = 0; i < size; i++) {
            to.scales[index * size + i] = header[i];
            to.minimums[index * size + i] = coding->has_minimums ? header[size + i] : 0;
        }
        return isfinite(scale + minimum);
    }
    size_t groups = DN_SPAN / coding->group, first = index * groups;
    format->unpack(block, (dn_block_values){to.codes + index * DN_SPAN, to.multiples + first,
                                            to.minimum_multiples + first});
    memcpy(to.spans + 2 * index, header, size << coding->has_minimums);
    for (size_t i = first; i < first + groups; i++)
        ((float *)(void *)to.scales)[i] = scale * (float)to.multiples[i];
    for (size_t i = first; coding->has_minimums && i < first + groups; i++)
        ((float *)(void *)to.minimums)[i] = minimum * (float)to.minimum_multiples[i];
    return isfinite(scale + minimum);
}

/* Keeps `kept` of each row's `all` bytes. */
static void trim(void *array, size_t rows, size_t all, dn_range kept)
{
    for (size_t row = 0; kept.count < all && row < rows; row++)
        memmove((char *)array + row * kept.count, (char *)array + row * all + kept.first,
                kept.count);
}

/* Whole blocks were unpacked, and the columns may start or end within one. */
static void trim_columns(const dn_coding *coding, arrays all, size_t rows, size_t unpacked,
                         dn_range columns)
{
    size_t size = dn_scale_bytes(coding->scales), groups = unpacked / coding->group;
    dn_range kept = {columns.first / coding->group, dn_groups_in(coding, columns.count)};
    trim(all.codes, rows, unpacked, columns);
    trim(all.scales, rows, groups * size, (dn_range){kept.first * size, kept.count * size});
    trim(all.minimums, rows, groups * size, (dn_range){kept.first * size, kept.count * size});
    trim(all.multiples, rows, groups, kept);
    trim(all.minimum_multiples, rows, groups, kept);
}

/* Of whole rows, which have `unit_bytes` for each unit. */
static void put_back(const dn_transposition *moved, uint8_t *array, size_t rows, size_t unit_bytes,
                     uint8_t *spare)
{
    size_t units = moved->outer * moved->inner;
    for (size_t row = 0; row < rows; row++, array += units * unit_bytes) {
        memcpy(spare, array, units * unit_bytes);
        for (size_t i = 0; i < units; i++)
            memcpy(array + i * unit_bytes,
                   spare + dn_transposed(moved, i * moved->unit) / moved->unit * unit_bytes,
                   unit_bytes);
    }
}

dunlin_status dn_read_block_rows(const dn_weight_source *source, dn_range rows, dn_range columns,
                                 dn_scratch *raw, dn_scratch *unpacked, dn_weight_rows *out,
                                 dunlin_error *error)
{
    const dn_block_format *format = source->blocks;
    const dn_gguf_type *type = dn_gguf_type_named(format->name);
    const dn_site *site = &source->site;
    dn_range reach = dn_cut_reach(&source->cut, rows);
    size_t row_bytes = dn_divide_up(site->columns, type->values) * type->bytes;
    const dn_transposition *moved = moved_columns(source);
    size_t first = moved ? 0 : columns.first / type->values;
    size_t end = moved ? site->columns : columns.first + columns.count;
    size_t blocks = dn_divide_up(end, type->values) - first;
    size_t values = rows.count * blocks * type->values, groups = values / format->coding.group;
    uint8_t *bytes = dn_scratch_reserve(raw, reach.count, dn_max(row_bytes, site->columns));
    /* Each array but the codes has room for a float a group. */
    float *factors = dn_scratch_reserve(unpacked, DN_PIECE_ROWS + 5 * groups + values / 4, 4);
    if (!bytes || !factors)
        return dn_fail_memory(error);
    size_t offset = (site->expert * site->rows + reach.first) * row_bytes;
    if (source->tensor)
        DN_TRY(dn_tensor_read(source->tensors, source->tensor, offset, reach.count * row_bytes,
                              bytes, error));
    else
        make_up_blocks(source, type, offset, reach.count * row_bytes, bytes);

    float *room = factors + DN_PIECE_ROWS;
    arrays to = {(void *)(room + 5 * groups), (void *)room,
                 (void *)(room + groups),     (void *)(room + 2 * groups),
                 (void *)(room + 3 * groups), (void *)(room + 4 * groups)};
    bool finite = true;
    for (size_t row = 0; row < rows.count; row++) {
        const uint8_t *start =
            bytes + (dn_cut_row(&source->cut, rows.first + row) - reach.first) * row_bytes;
        for (size_t block = 0; block < blocks; block++)
            finite &= unpack_block(format, start + (first + block) * type->bytes,
                                   row * blocks + block, to);
        factors[row] = format->factor != 0 ? format->factor : 1;
    }
    if (!finite && source->tensor)
        return dn_fail_tensor(source->tensors, source->tensor, error,
                              "holds a scale that is NaN or infinite");
    if (moved) {
        size_t scale_bytes =
            moved->unit / format->coding.group * dn_scale_bytes(format->coding.scales);
        put_back(moved, to.codes, rows.count, moved->unit, bytes);
        put_back(moved, to.scales, rows.count, scale_bytes, bytes);
        put_back(moved, to.minimums, rows.count, scale_bytes, bytes);
    }
    trim_columns(&format->coding, to, rows.count, blocks * type->values,
                 (dn_range){columns.first - first * type->values, columns.count});
    *out = (dn_weight_rows){.rows = rows.count,
                            .codes = to.codes,
                            .scales = to.scales,
                            .factors = factors,
                            .multiples = to.multiples,
                            .minimums = to.minimums,
                            .minimum_multiples = to.minimum_multiples,
                            .spans = to.spans};
    return DUNLIN_OK;
}
