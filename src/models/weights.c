#include "models/weights.h"

#include "base/log.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

/* Files are read in pieces that stay in cache until they are packed, and never mapped: a mapping
 * would count twice towards memory, and crash if the file shrank. */
enum { PIECE_BYTES = 512 << 10 };

dn_weight_sizes dn_weights_lay_out(dn_blueprint *blueprint, size_t panel_rows, dn_arena *arena)
{
    dn_weight_sizes sizes = {0};
    for (size_t i = 0; i < blueprint->slot_count; i++) {
        dn_slot *slot = &blueprint->slots[i];
        size_t bytes = slot->view.rows * sizeof(float);
        if (slot->matrix) {
            *slot->matrix =
                dn_matrix_shape(slot->type, slot->view.rows, slot->view.columns, panel_rows);
            bytes = dn_matrix_bytes(slot->matrix);
            slot->matrix->panels = dn_arena_take(arena, bytes, 1);
            sizes.matrix_bytes[slot->type] += slot->is_router ? 0 : bytes;
        } else {
            *slot->vector = dn_arena_take(arena, bytes, 1);
        }
        sizes.bytes[slot->part] = dn_size_sum(sizes.bytes[slot->part], bytes);
        sizes.parameters[slot->part] += slot->view.rows * slot->view.columns;
    }
    return sizes;
}

typedef struct {
    const dn_slot *slot;
    dn_patch patch;
} piece;

typedef struct {
    const dn_tensors *tensors;
    uint64_t seed;
    piece *pieces;
    size_t count, capacity;
    char *buffers; /* per thread */
    size_t buffer_bytes;
    atomic_bool failed;
    dunlin_error error;
} filling;

static size_t piece_elements(const dn_patch *patch)
{
    return (patch->rows - 1) * patch->row_stride + (patch->columns - 1) * patch->column_stride + 1;
}

/* Cuts along the axis whose values lie furthest apart, so that a piece is one range of the file. */
static bool cut_into_pieces(filling *fill, const dn_slot *slot)
{
    dn_view view = slot->view;
    bool by_rows = view.row_stride >= view.column_stride;
    size_t length = by_rows ? view.rows : view.columns, bytes = dn_float_bytes(slot->type);
    size_t stride = dn_max(view.row_stride, view.column_stride) * bytes;
    size_t step = dn_max(PIECE_BYTES / stride / DN_BLOCK, 1) * DN_BLOCK;
    for (size_t first = 0; first < length; first += step) {
        dn_patch patch = {0, view.rows, 0, view.columns, view.row_stride, view.column_stride};
        *(by_rows ? &patch.first_row : &patch.first_column) = first;
        *(by_rows ? &patch.rows : &patch.columns) = dn_min(step, length - first);
        if (!dn_reserve(&fill->pieces, &fill->capacity, fill->count + 1, sizeof(piece)))
            return false;
        fill->pieces[fill->count++] = (piece){slot, patch};
        fill->buffer_bytes = dn_max(fill->buffer_bytes, piece_elements(&patch) * bytes);
    }
    return true;
}

/* Random signs and mantissas under one exponent. Each value depends only on the seed, the tensor's
 * name and its index, as if it were read from a file. */
static void make_random(const dn_slot *slot, uint64_t seed, size_t first, size_t count, void *out)
{
    for (const char *c = slot->name; *c; c++)
        seed = dn_mix(seed ^ (uint64_t)*c);
    bool is_norm = strstr(slot->name, "norm") != NULL, half = slot->type == DN_F16;
    double inputs = (double)slot->shape.sizes[slot->shape.axes - 1];
    int exponent = is_norm ? -1 : !slot->matrix ? -6 : -1 - ilogb(inputs) / 2;
    uint32_t random_bits = (is_norm ? 0 : 0x8000) | (half ? 0x3ff : 0x7f);
    uint32_t fixed_bits = half ? (uint32_t)(15 + exponent) << 10 : (uint32_t)(127 + exponent) << 7;
    uint64_t random = 0;
    for (size_t i = 0; i < count; i++, random >>= 16) {
        size_t index = first + i;
        if (i == 0 || index % 4 == 0)
            random = dn_mix(seed + index / 4) >> (index % 4 * 16);
        uint16_t value = (uint16_t)((random & random_bits) | fixed_bits);
        if (slot->type == DN_F32)
            ((float *)out)[i] = dn_from_bf16(value);
        else
            ((uint16_t *)out)[i] = value;
    }
}

static void fill_pieces(void *context, size_t thread, size_t begin, size_t end)
{
    filling *fill = context;
    char *buffer = fill->buffers + thread * fill->buffer_bytes;
    for (size_t i = begin; i < end && !fill->failed; i++) {
        const dn_slot *slot = fill->pieces[i].slot;
        dn_patch patch = fill->pieces[i].patch;
        size_t first = slot->view.offset + patch.first_row * patch.row_stride +
                       patch.first_column * patch.column_stride;
        size_t count = piece_elements(&patch), bytes = dn_float_bytes(slot->type);
        dunlin_error error;
        if (!slot->tensor) {
            make_random(slot, fill->seed, first, count, buffer);
        } else if (dn_tensor_read(fill->tensors, slot->tensor, first * bytes, count * bytes, buffer,
                                  &error) != DUNLIN_OK) {
            if (!atomic_exchange(&fill->failed, true))
                fill->error = error;
            return;
        }
        if (slot->matrix)
            dn_matrix_pack(slot->matrix, buffer, patch);
        for (size_t row = 0; !slot->matrix && row < patch.rows; row++)
            ((float *)*slot->vector)[patch.first_row + row] =
                dn_load_float(buffer, row * patch.row_stride, slot->type);
    }
}

dunlin_status dn_weights_fill(dn_blueprint *blueprint, dn_pool *pool, uint64_t seed,
                              dunlin_error *error)
{
    filling fill = {.tensors = blueprint->tensors, .seed = seed};
    bool planned = true;
    for (size_t i = 0; planned && i < blueprint->slot_count; i++) {
        const dn_slot *slot = &blueprint->slots[i];
        if (!slot->tensor)
            dn_log(DUNLIN_LOG_DEBUG, "%s %s %s: random values for the %s", slot->name,
                   dn_shape_describe(&slot->shape).text, dn_float_name(slot->type),
                   dn_part_names[slot->part]);
        planned = cut_into_pieces(&fill, slot);
    }
    fill.buffer_bytes = dn_round_up(fill.buffer_bytes + 1, 64);
    fill.buffers = planned ? calloc(dn_pool_threads(pool), fill.buffer_bytes) : NULL;
    dunlin_status status = fill.buffers ? DUNLIN_OK : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        dn_pool_for(pool, fill.count, 4, fill_pieces, &fill);
    if (fill.failed)
        status = dn_fail(error, fill.error.status, "%s", fill.error.message);
    free(fill.buffers);
    free(fill.pieces);
    return status;
}
