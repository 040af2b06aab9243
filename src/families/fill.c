/* Reads, converts and packs the weights, in parallel pieces. */
#include "families/weights.h"

#include "base/log.h"
#include "quant/dummy.h"
#include "quant/reader.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Files are read in pieces that stay in cache until they are packed, and never mapped: a mapping
 * would count twice towards memory, and crash if the file shrank. Whole rows of an input-major
 * tensor take a read for each column, so those pieces are as large as all threads can afford. */
enum { PIECE_BYTES = 512 << 10, SCATTERED_PIECE_BYTES = 16 << 20, ALL_PIECES_BYTES = 64 << 20 };

typedef struct {
    const dn_slot *slot;
    size_t first, count; /* rows of the cut, or for copied floats lines of the longer stride */
} piece;

typedef struct {
    dn_reader reader;
    dn_scratch raw, floats, narrow, search, panel;
} workspace;

typedef struct {
    const dn_tensors *tensors;
    const dn_packing *packing;
    uint64_t seed;
    piece *pieces;
    size_t count, capacity;
    workspace *workspaces; /* per thread */
    atomic_bool failed;
    dunlin_error error;
} filling;

/* Floats go by the axis whose values lie furthest apart, so that a piece is one range of the file.
 */
static bool goes_by_rows(const dn_view *view)
{
    return view->row_stride >= view->column_stride;
}

static bool cut_into_pieces(filling *fill, const dn_slot *slot, size_t threads)
{
    const dn_view *view = &slot->view;
    size_t length = goes_by_rows(view) ? view->rows : view->columns, bytes = PIECE_BYTES;
    size_t stride = dn_max(view->row_stride, view->column_stride) * dn_float_bytes(slot->type);
    if (slot->stored || dn_is_quantised_at_load(slot, fill->packing)) {
        const dn_grid *codes = slot->stored ? &slot->stored->grids[DN_ROLE_CODES] : NULL;
        length = slot->cut.rows;
        stride = slot->site.columns * slot->cut.row_step;
        stride = codes ? dn_divide_up(stride * codes->element_bytes, codes->per_element)
                       : stride * dn_float_bytes(slot->type);
        if (codes ? codes->layout->input_major : slot->input_major)
            bytes = dn_min(SCATTERED_PIECE_BYTES, ALL_PIECES_BYTES / threads);
    }
    size_t step = dn_max(bytes / stride / DN_BLOCK, 1) * DN_BLOCK;
    for (size_t first = 0; first < length; first += step) {
        if (!dn_reserve(&fill->pieces, &fill->capacity, fill->count + 1, sizeof(piece)))
            return false;
        fill->pieces[fill->count++] = (piece){slot, first, dn_min(step, length - first)};
    }
    return true;
}

static dunlin_status read_floats(const filling *fill, const dn_slot *slot, size_t first,
                                 size_t count, void *out, dunlin_error *error)
{
    size_t bytes = dn_float_bytes(slot->type);
    if (slot->tensor)
        return dn_tensor_read(fill->tensors, slot->tensor, first * bytes, count * bytes, out,
                              error);
    bool is_norm = strstr(slot->name, "norm") != NULL;
    size_t inputs = slot->shape.sizes[slot->shape.axes - 1];
    int exponent = is_norm ? -1 : !slot->matrix ? -6 : dn_dummy_exponent(inputs);
    dn_dummy_floats(dn_dummy_seed(fill->seed, slot->name), slot->type, exponent, !is_norm, first,
                    count, out);
    return DUNLIN_OK;
}

/* Reads the values of `patch` into work->raw. With `by_lines`, it comes without what lies between
 * its lines in the file, and its longer stride shrinks to match. */
static dunlin_status read_patch(const filling *fill, const dn_slot *slot, dn_patch *patch,
                                bool by_lines, workspace *work, dunlin_error *error)
{
    size_t first = slot->view.offset + patch->first_row * patch->row_stride +
                   patch->first_column * patch->column_stride;
    bool by_rows = goes_by_rows(&slot->view);
    size_t *stride = by_rows ? &patch->row_stride : &patch->column_stride;
    size_t lines = by_rows ? patch->rows : patch->columns, bytes = dn_float_bytes(slot->type);
    size_t line = 1 + (by_rows ? (patch->columns - 1) * patch->column_stride
                               : (patch->rows - 1) * patch->row_stride);
    by_lines = by_lines && line < *stride;
    size_t runs = by_lines ? lines : 1, run = by_lines ? line : (lines - 1) * *stride + line;
    char *raw = dn_scratch_reserve(&work->raw, runs * run, bytes);
    if (!raw)
        return dn_fail_memory(error);
    for (size_t i = 0; i < runs; i++)
        DN_TRY(read_floats(fill, slot, first + i * *stride, run, raw + i * run * bytes, error));
    *stride = by_lines ? line : *stride;
    return DUNLIN_OK;
}

static dn_patch patch_of(piece part, bool by_rows)
{
    const dn_view *view = &part.slot->view;
    dn_patch patch = {0, view->rows, 0, view->columns, view->row_stride, view->column_stride};
    *(by_rows ? &patch.first_row : &patch.first_column) = part.first;
    *(by_rows ? &patch.rows : &patch.columns) = part.count;
    return patch;
}

static dunlin_status copy_floats(const filling *fill, piece part, workspace *work,
                                 dunlin_error *error)
{
    const dn_slot *slot = part.slot;
    dn_patch patch = patch_of(part, goes_by_rows(&slot->view));
    DN_TRY(read_patch(fill, slot, &patch, slot->is_sliced, work, error));
    if (slot->matrix)
        dn_matrix_pack(slot->matrix, work->raw.bytes, patch);
    for (size_t row = 0; !slot->matrix && row < patch.rows; row++)
        ((float *)*slot->vector)[patch.first_row + row] =
            dn_load_float(work->raw.bytes, row * patch.row_stride, slot->type);
    return DUNLIN_OK;
}

/* Packs rows of the slot's cut, from `first` on, into its matrix of F32 or BF16. */
static dunlin_status pack_expanded(const dn_slot *slot, size_t first, size_t rows,
                                   const float *values_RC, workspace *work, dunlin_error *error)
{
    size_t C = slot->cut.transposed ? slot->view.rows : slot->view.columns;
    const void *values = values_RC;
    if (slot->matrix->type == DN_BF16) {
        uint16_t *narrow = dn_scratch_reserve(&work->narrow, rows * C, sizeof *narrow);
        if (!narrow)
            return dn_fail_memory(error);
        for (size_t i = 0; i < rows * C; i++)
            narrow[i] = dn_to_bf16(values_RC[i]);
        values = narrow;
    }
    dn_matrix_pack(slot->matrix, values,
                   slot->cut.transposed ? (dn_patch){0, C, first, rows, 1, C}
                                        : (dn_patch){first, rows, 0, C, C, 1});
    return DUNLIN_OK;
}

static dunlin_status repack_codes(const filling *fill, piece part, workspace *work,
                                  dunlin_error *error)
{
    const dn_slot *slot = part.slot;
    dn_cut cut = slot->cut;
    bool coded = slot->matrix->is_coded;
    DN_TRY(dn_reader_load(&work->reader, slot->stored, cut.first_row + part.first * cut.row_step,
                          part.count, cut.row_step, coded, dn_dummy_seed(fill->seed, slot->name),
                          error));
    for (size_t done = 0; done < part.count; done += DN_BLOCK) {
        dn_coded_rows rows;
        DN_TRY(dn_reader_unpack(&work->reader, done, dn_min(DN_BLOCK, part.count - done), &rows,
                                error));
        rows.first_row = part.first + done;
        if (coded) {
            dn_matrix_pack_codes(slot->matrix, &rows);
            continue;
        }
        float *values_RC =
            dn_scratch_reserve(&work->floats, rows.rows * slot->stored->columns, sizeof(float));
        if (!values_RC)
            return dn_fail_memory(error);
        dn_expand_rows(slot->stored, &rows, values_RC);
        DN_TRY(pack_expanded(slot, rows.first_row, rows.rows, values_RC, work, error));
    }
    return DUNLIN_OK;
}

static void widen(float *restrict out, const void *restrict values, size_t first, size_t stride,
                  size_t count, dn_float_type type)
{
    if (stride == 1 && type == DN_BF16)
        for (size_t i = 0; i < count; i++)
            out[i] = dn_from_bf16(((const uint16_t *)values)[first + i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = dn_load_float(values, first + i * stride, type);
}

/* A matrix that is also to be dequantised goes through a coded panel of the workspace's. */
static dunlin_status quantize_panel(const filling *fill, const dn_slot *slot, size_t first,
                                    size_t rows, float *values_RC, workspace *work,
                                    dunlin_error *error)
{
    dn_matrix *matrix = slot->matrix, panel;
    if (!matrix->is_coded) {
        panel = dn_quantize_shape(fill->packing->target, dn_use_of(slot), rows, matrix->columns,
                                  matrix->panel_rows);
        panel.panels = dn_scratch_reserve(&work->panel, panel.panel_bytes, 1);
        if (!panel.panels)
            return dn_fail_memory(error);
        memset(panel.panels, 0, panel.panel_bytes);
        matrix = &panel;
    }
    void *search = dn_scratch_reserve(&work->search, dn_quantize_scratch_bytes(matrix), 1);
    if (!search)
        return dn_fail_memory(error);
    if (!dn_quantize_rows(matrix, matrix == slot->matrix ? first : 0, rows, values_RC, search))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "tensor %s holds a NaN or an infinity, so it cannot be quantised",
                       slot->name);
    if (matrix == slot->matrix)
        return DUNLIN_OK;
    for (size_t row = 0; row < rows; row++)
        dn_matrix_read_row(matrix, row, values_RC + row * matrix->columns);
    return pack_expanded(slot, first, rows, values_RC, work, error);
}

static dunlin_status quantize_floats(const filling *fill, piece part, workspace *work,
                                     dunlin_error *error)
{
    const dn_slot *slot = part.slot;
    dn_patch patch = patch_of(part, true);
    size_t panel_rows = slot->matrix->panel_rows, C = patch.columns;
    DN_TRY(read_patch(fill, slot, &patch, slot->input_major || slot->is_sliced, work, error));
    float *values_RC = dn_scratch_reserve(&work->floats, panel_rows * C, sizeof(float));
    if (!values_RC)
        return dn_fail_memory(error);
    for (size_t done = 0; done < part.count; done += panel_rows) {
        size_t rows = dn_min(panel_rows, part.count - done);
        for (size_t row = 0; row < rows; row++)
            widen(values_RC + row * C, work->raw.bytes, (done + row) * patch.row_stride,
                  patch.column_stride, C, slot->type);
        DN_TRY(quantize_panel(fill, slot, part.first + done, rows, values_RC, work, error));
    }
    return DUNLIN_OK;
}

static void fill_pieces(void *context, size_t thread, size_t begin, size_t end)
{
    filling *fill = context;
    workspace *work = &fill->workspaces[thread];
    for (size_t i = begin; i < end && !fill->failed; i++) {
        piece part = fill->pieces[i];
        dunlin_error error;
        dunlin_status status = part.slot->stored ? repack_codes(fill, part, work, &error)
                               : dn_is_quantised_at_load(part.slot, fill->packing)
                                   ? quantize_floats(fill, part, work, &error)
                                   : copy_floats(fill, part, work, &error);
        if (status != DUNLIN_OK && !atomic_exchange(&fill->failed, true))
            fill->error = error;
    }
}

static void free_workspace(workspace *work)
{
    dn_reader_free(&work->reader);
    free(work->raw.bytes);
    free(work->floats.bytes);
    free(work->narrow.bytes);
    free(work->search.bytes);
    free(work->panel.bytes);
}

dunlin_status dn_weights_fill(dn_blueprint *blueprint, const dn_packing *packing, dn_pool *pool,
                              uint64_t seed, dunlin_error *error)
{
    filling fill = {.tensors = blueprint->tensors, .packing = packing, .seed = seed};
    size_t threads = dn_pool_threads(pool);
    bool planned = true;
    for (size_t i = 0; planned && i < blueprint->slot_count; i++) {
        const dn_slot *slot = &blueprint->slots[i];
        if (!blueprint->tensors)
            dn_log(DUNLIN_LOG_DEBUG, "%s %s %s: random values for the %s", slot->name,
                   dn_shape_describe(&slot->shape).text,
                   slot->stored ? "quantised" : dn_float_name(slot->type),
                   dn_part_names[slot->part]);
        planned = cut_into_pieces(&fill, slot, threads);
    }
    fill.workspaces = planned ? calloc(threads, sizeof *fill.workspaces) : NULL;
    dunlin_status status = fill.workspaces ? DUNLIN_OK : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        dn_pool_for(pool, fill.count, 4, fill_pieces, &fill);
    if (fill.failed)
        status = dn_fail(error, fill.error.status, "%s", fill.error.message);
    for (size_t i = 0; fill.workspaces && i < threads; i++)
        free_workspace(&fill.workspaces[i]);
    free(fill.workspaces);
    free(fill.pieces);
    return status;
}
