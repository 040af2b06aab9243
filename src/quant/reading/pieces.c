/* Reads and converts parts of weights, in parallel pieces. */
#include "quant/reading/block_rows.h"
#include "quant/reading/codes.h"
#include "quant/reading/floats.h"
#include "quant/reading/quantize.h"
#include "quant/rotation.h"

#include "base/buffer.h"

#include <math.h>
#include <stdatomic.h>

/* Files are read in pieces that stay in cache until they are taken, and never mapped: a mapping
 * would count twice towards memory, and crash if the file shrank. Whole rows of an input-major
 * tensor take a read for each column, so those pieces are as large as all threads can afford. */
enum { PIECE_BYTES = 512 << 10, SCATTERED_PIECE_BYTES = 16 << 20, ALL_PIECES_BYTES = 64 << 20 };

typedef struct {
    size_t part;
    dn_range rows;
} piece;

typedef struct {
    dn_code_reader reader;
    dn_scratch raw, lines, floats, narrow, search;
} workspace;

typedef struct {
    const dn_weight_part *parts;
    dn_take_rows *take;
    void *context;
    piece *pieces;
    size_t count, capacity;
    workspace *workspaces; /* per thread */
    atomic_bool failed;
    dunlin_error error;
} reading_job;

/* One thread at one piece. */
typedef struct {
    const reading_job *job;
    size_t thread;
    piece piece;
    const dn_weight_part *part;
    workspace *work;
    dunlin_error *error;
} task;

static bool is_scattered(const dn_weight_part *part)
{
    const dn_stored *stored = part->reading->stored;
    return stored ? stored->grids[DN_ROLE_CODES].layout->input_major
                  : dn_floats_are_scattered(part->source);
}

static size_t rows_in_a_piece(const dn_weight_part *part, size_t threads)
{
    const dn_weight_source *source = part->source;
    const dn_weight_reading *reading = part->reading;
    if (source->form)
        return part->form.rows;
    size_t row_bytes = part->form.columns * dn_float_bytes(source->type);
    if (reading->stored) {
        const dn_grid *codes = &reading->stored->grids[DN_ROLE_CODES];
        if (source->cut.transposed)
            return part->form.rows;
        /* The rows between those of the cut are loaded with them. */
        size_t spacing = dn_max(source->cut.row_step, source->cut.run_stride / source->cut.run);
        row_bytes =
            dn_divide_up(source->site.columns * spacing * codes->element_bytes, codes->per_element);
    }
    size_t bytes = is_scattered(part) ? dn_min(SCATTERED_PIECE_BYTES, ALL_PIECES_BYTES / threads)
                                      : PIECE_BYTES;
    return dn_max(bytes / row_bytes / DN_PIECE_ROWS, 1) * DN_PIECE_ROWS;
}

static bool cut_into_pieces(reading_job *job, size_t index, bool scattered, size_t threads)
{
    const dn_weight_form *form = &job->parts[index].form;
    if (!form->rows || !form->columns || is_scattered(&job->parts[index]) != scattered)
        return true;
    size_t step = rows_in_a_piece(&job->parts[index], threads);
    for (size_t first = 0; first < form->rows; first += step) {
        if (!dn_reserve(&job->pieces, &job->capacity, job->count + 1, sizeof(piece)))
            return false;
        job->pieces[job->count++] = (piece){index, {first, dn_min(step, form->rows - first)}};
    }
    return true;
}

/* `rows.first_row` counts from the piece's first. */
static void hand_over(const task *at, dn_weight_rows rows)
{
    rows.first_row += at->piece.rows.first;
    at->job->take(at->job->context, at->thread, at->piece.part, &rows);
}

/* To a form of F32 or BF16. */
static dunlin_status hand_over_expanded(const task *at, size_t first, size_t rows,
                                        const float *values_RC)
{
    const void *values = values_RC;
    if (at->part->form.type == DN_BF16) {
        size_t count = rows * at->part->form.columns;
        uint16_t *narrow = dn_scratch_reserve(&at->work->narrow, count, sizeof *narrow);
        if (!narrow)
            return dn_fail_memory(at->error);
        for (size_t i = 0; i < count; i++)
            narrow[i] = dn_to_bf16(values_RC[i]);
        values = narrow;
    }
    hand_over(at, (dn_weight_rows){first, rows, values});
    return DUNLIN_OK;
}

static void widen(float *restrict out, const void *restrict values, size_t count,
                  dn_float_type type)
{
    if (type == DN_BF16)
        for (size_t i = 0; i < count; i++)
            out[i] = dn_from_bf16(((const uint16_t *)values)[i]);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = dn_load_float(values, i, type);
}

static void adjust(float *values, size_t count, dn_adjustment by)
{
    for (size_t i = 0; by.takes_log && i < count; i++)
        values[i] = logf(-values[i]);
    for (size_t i = 0; by.offset != 0 && i < count; i++)
        values[i] += by.offset;
    for (size_t i = 0; by.factor != 0 && i < count; i++)
        values[i] *= by.factor;
}

/* Weights that are also to be dequantised go through their codes and back. */
static dunlin_status quantize_rows(const task *at, size_t first, size_t count, float *values_RC)
{
    const dn_weight_part *part = at->part;
    dn_weight_form form = {.columns = part->form.columns,
                           .is_coded = true,
                           .coding = dn_quantize_coding(part->reading->quantize, part->source->use),
                           .rotated = part->reading->rotates};
    form.groups = dn_groups_in(&form.coding, form.columns);
    void *search = dn_scratch_reserve(&at->work->search, dn_quantize_scratch_bytes(&form), 1);
    if (!search)
        return dn_fail_memory(at->error);
    dn_weight_rows rows = {first, count};
    if (!dn_quantize_rows(&form, values_RC, search, &rows))
        return dn_fail(at->error, DUNLIN_ERROR_INVALID,
                       "tensor %s holds a NaN or an infinity, so it cannot be quantised",
                       part->source->site.weight);
    if (part->form.is_coded) {
        hand_over(at, rows);
        return DUNLIN_OK;
    }
    dn_weight_rows_expand(&form, &rows, values_RC);
    for (size_t row = 0; form.rotated && row < count; row++)
        dn_rotate(values_RC + row * form.columns, form.columns);
    return hand_over_expanded(at, first, count, values_RC);
}

static dunlin_status read_floats(const task *at)
{
    const dn_weight_part *part = at->part;
    dn_float_type type = part->source->type;
    size_t R = at->piece.rows.count, C = part->form.columns, row_bytes = C * dn_float_bytes(type);
    char *raw = dn_scratch_reserve(&at->work->raw, R, row_bytes);
    if (!raw)
        return dn_fail_memory(at->error);
    DN_TRY(dn_read_floats(part, at->piece.rows, &at->work->lines, raw, at->error));
    bool quantizes = part->reading->quantize != DN_AS_STORED;
    if (!quantizes && part->form.type == type && !dn_source_is_vector(part->source)) {
        hand_over(at, (dn_weight_rows){0, R, raw});
        return DUNLIN_OK;
    }
    size_t step = quantizes ? DN_PIECE_ROWS : R;
    float *values_RC = dn_scratch_reserve(&at->work->floats, step * C, sizeof(float));
    if (!values_RC)
        return dn_fail_memory(at->error);
    for (size_t done = 0; done < R; done += step) {
        size_t rows = dn_min(step, R - done);
        widen(values_RC, raw + done * row_bytes, rows * C, type);
        adjust(values_RC, rows * C, part->source->adjustment);
        DN_TRY(quantizes ? quantize_rows(at, done, rows, values_RC)
                         : hand_over_expanded(at, done, rows, values_RC));
    }
    return DUNLIN_OK;
}

static dunlin_status load_codes(const task *at, dn_range rows)
{
    const dn_weight_part *part = at->part;
    rows.first += part->reading->rows.first;
    return dn_code_reader_load(&at->work->reader, part->reading->stored, &part->source->cut, rows,
                               part->form.is_coded, part->source->seed, at->error);
}

static dunlin_status read_codes(const task *at)
{
    const dn_stored *stored = at->part->reading->stored;
    size_t R = at->piece.rows.count;
    DN_TRY(load_codes(at, at->piece.rows));
    for (size_t done = 0; done < R; done += DN_PIECE_ROWS) {
        dn_weight_rows rows;
        DN_TRY(dn_code_reader_unpack(&at->work->reader, done, dn_min(DN_PIECE_ROWS, R - done),
                                     &rows, at->error));
        if (at->part->form.is_coded) {
            hand_over(at, rows);
            continue;
        }
        float *values_RC =
            dn_scratch_reserve(&at->work->floats, rows.rows * stored->columns, sizeof(float));
        if (!values_RC)
            return dn_fail_memory(at->error);
        dn_expand_stored_rows(stored, &rows, values_RC);
        DN_TRY(hand_over_expanded(at, done, rows.rows, values_RC));
    }
    return DUNLIN_OK;
}

/* Columns that start within a group are expanded from that group's start. */
static dunlin_status read_block_rows(const task *at, dn_range rows)
{
    const dn_weight_part *part = at->part;
    dn_range wanted = part->reading->columns;
    size_t lead = wanted.first % part->source->blocks->coding.group;
    dn_range columns = {wanted.first - lead, wanted.count + lead};
    dn_range of_cut = {part->reading->rows.first + at->piece.rows.first + rows.first, rows.count};
    dn_weight_rows coded;
    DN_TRY(dn_read_block_rows(part->source, of_cut, columns, &at->work->raw, &at->work->lines,
                              &coded, at->error));
    coded.first_row = rows.first;
    const dn_coding *stored = &part->source->blocks->coding;
    if (part->form.is_coded && part->form.coding.codes != stored->codes) {
        uint8_t *levels = dn_scratch_reserve(&at->work->narrow, rows.count, columns.count);
        if (!levels)
            return dn_fail_memory(at->error);
        for (size_t i = 0; i < rows.count * columns.count; i++)
            levels[i] = stored->table[coded.codes[i]];
        coded.codes = levels;
    }
    if (part->form.is_coded) {
        hand_over(at, coded);
        return DUNLIN_OK;
    }
    dn_weight_form form = {.columns = columns.count,
                           .is_coded = true,
                           .coding = dn_block_coding(part->source, columns.first)};
    form.groups = dn_groups_in(&form.coding, form.columns);
    float *values_RC =
        dn_scratch_reserve(&at->work->floats, rows.count * form.columns, sizeof(float));
    if (!values_RC)
        return dn_fail_memory(at->error);
    dn_weight_rows_expand(&form, &coded, values_RC);
    for (size_t row = 0; lead && row < rows.count; row++)
        memmove(values_RC + row * wanted.count, values_RC + row * form.columns + lead,
                wanted.count * sizeof(float));
    return hand_over_expanded(at, rows.first, rows.count, values_RC);
}

static dunlin_status read_blocks(const task *at)
{
    size_t R = at->piece.rows.count;
    for (size_t done = 0; done < R; done += DN_PIECE_ROWS)
        DN_TRY(read_block_rows(at, (dn_range){done, dn_min(DN_PIECE_ROWS, R - done)}));
    return DUNLIN_OK;
}

/* Only one head's matrix is ever transposed, so the whole part is one piece. */
static dunlin_status read_transposed_codes(const task *at)
{
    size_t R = at->part->form.rows, C = at->part->form.columns;
    float *values_RC = dn_scratch_reserve(&at->work->floats, R * C, sizeof(float));
    float *values_CR = dn_scratch_reserve(&at->work->lines, DN_PIECE_ROWS * R, sizeof(float));
    if (!values_RC || !values_CR)
        return dn_fail_memory(at->error);
    DN_TRY(load_codes(at, (dn_range){0, C}));
    for (size_t done = 0; done < C; done += DN_PIECE_ROWS) {
        dn_weight_rows rows;
        DN_TRY(dn_code_reader_unpack(&at->work->reader, done, dn_min(DN_PIECE_ROWS, C - done),
                                     &rows, at->error));
        dn_expand_stored_rows(at->part->reading->stored, &rows, values_CR);
        for (size_t row = 0; row < R; row++)
            for (size_t k = 0; k < rows.rows; k++)
                values_RC[row * C + done + k] = values_CR[k * R + row];
    }
    return hand_over_expanded(at, 0, R, values_RC);
}

static void read_pieces(void *context, size_t thread, size_t begin, size_t end)
{
    reading_job *job = context;
    for (size_t i = begin; i < end && !job->failed; i++) {
        dunlin_error error;
        const dn_weight_part *part = &job->parts[job->pieces[i].part];
        task at = {job, thread, job->pieces[i], part, &job->workspaces[thread], &error};
        if (part->source->form) {
            hand_over(&at, *part->source->all_rows);
            continue;
        }
        dunlin_status status = part->source->blocks           ? read_blocks(&at)
                               : !part->reading->stored       ? read_floats(&at)
                               : part->source->cut.transposed ? read_transposed_codes(&at)
                                                              : read_codes(&at);
        if (status != DUNLIN_OK && !atomic_exchange(&job->failed, true))
            job->error = error;
    }
}

static void free_workspace(workspace *work)
{
    dn_code_reader_free(&work->reader);
    free(work->raw.bytes);
    free(work->lines.bytes);
    free(work->floats.bytes);
    free(work->narrow.bytes);
    free(work->search.bytes);
}

static dunlin_status read_parts(reading_job *job, size_t count, bool scattered, dn_pool *pool,
                                dunlin_error *error)
{
    size_t threads = dn_pool_threads(pool);
    bool planned = true;
    for (size_t i = 0; planned && i < count; i++)
        planned = cut_into_pieces(job, i, scattered, threads);
    job->workspaces = planned ? calloc(threads, sizeof *job->workspaces) : NULL;
    dunlin_status status = job->workspaces ? DUNLIN_OK : dn_fail_memory(error);
    /* A caller may read one weight at a time, whose few pieces must still reach all threads. */
    size_t grain = job->count < 16 * threads ? 1 : 4;
    if (status == DUNLIN_OK)
        dn_pool_for(pool, job->count, grain, read_pieces, job);
    if (job->failed)
        status = dn_fail(error, job->error.status, "%s", job->error.message);
    for (size_t i = 0; job->workspaces && i < threads; i++)
        free_workspace(&job->workspaces[i]);
    free(job->workspaces);
    free(job->pieces);
    return status;
}

/* The large pieces go first, so that their buffers are gone before the weights fill their memory.
 */
dunlin_status dn_weights_read(const dn_weight_part *parts, size_t count, dn_pool *pool,
                              dn_take_rows *take, void *context, dunlin_error *error)
{
    DN_TRY(read_parts(&(reading_job){parts, take, context}, count, true, pool, error));
    return read_parts(&(reading_job){parts, take, context}, count, false, pool, error);
}
