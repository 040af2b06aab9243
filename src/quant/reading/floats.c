#include "quant/reading/floats.h"

#include "quant/reading/dummy.h"

/* A cache line of BF16. */
enum { TRANSPOSED_LINES = 32 };

/* `count` lines of `length` values each, counted in elements of the tensor. */
typedef struct {
    size_t first, count, stride;
    size_t length, step;
} lines;

static dunlin_status read_run(const dn_weight_source *source, size_t first, size_t count, void *out,
                              dunlin_error *error)
{
    size_t bytes = dn_float_bytes(source->type);
    if (source->tensor)
        return dn_tensor_read(source->tensors, source->tensor, first * bytes, count * bytes, out,
                              error);
    dn_dummy_weights(source, first, count, out);
    return DUNLIN_OK;
}

/* Reads `from` without what lies between its lines, and gives it the strides that it then has. */
static dunlin_status read_lines(const dn_weight_source *source, lines *from, char *out,
                                dunlin_error *error)
{
    size_t span = from->length * from->step - (from->step - 1);
    if (from->stride == from->length * from->step)
        return read_run(source, from->first, (from->count - 1) * from->stride + span, out, error);
    for (size_t i = 0; i < from->count; i++)
        DN_TRY(read_run(source, from->first + i * from->stride, span,
                        out + i * span * dn_float_bytes(source->type), error));
    from->stride = span;
    return DUNLIN_OK;
}

static inline void spread(char *restrict out, size_t line_stride, size_t value_stride,
                          const char *restrict values, lines from, size_t bytes)
{
    for (size_t k = 0; k < from.length; k++)
        for (size_t i = 0; i < from.count; i++)
            memcpy(out + (i * line_stride + k * value_stride) * bytes,
                   values + (i * from.stride + k * from.step) * bytes, bytes);
}

/* The rows lie in one run of the cut. */
static lines lines_of(const dn_weight_source *source, dn_range rows, dn_range columns)
{
    const dn_site *site = &source->site;
    size_t first_row = dn_cut_row(&source->cut, rows.first), row_count = rows.count;
    size_t step = source->cut.row_step, first = site->expert * site->rows * site->columns;
    if (source->input_major || dn_source_is_vector(source))
        return (lines){first + columns.first * site->rows + first_row, columns.count, site->rows,
                       row_count, step};
    return (lines){first + first_row * site->columns + columns.first, row_count,
                   step * site->columns, columns.count, 1};
}

static dunlin_status read_rectangle(const dn_weight_source *source, lines all, dn_scratch *scratch,
                                    void *out_RC, dunlin_error *error)
{
    bool scattered = dn_floats_are_scattered(source);
    if (!scattered && all.step == 1)
        return read_lines(source, &all, out_RC, error);
    size_t bytes = dn_float_bytes(source->type);
    size_t line_stride = scattered ? 1 : all.length, value_stride = scattered ? all.count : 1;
    char *values = dn_scratch_reserve(scratch, TRANSPOSED_LINES * all.length * all.step, bytes);
    if (!values)
        return dn_fail_memory(error);
    for (size_t done = 0; done < all.count; done += TRANSPOSED_LINES) {
        lines some = all;
        some.first += done * all.stride;
        some.count = dn_min(TRANSPOSED_LINES, all.count - done);
        DN_TRY(read_lines(source, &some, values, error));
        char *out = (char *)out_RC + done * line_stride * bytes;
        if (bytes == sizeof(float))
            spread(out, line_stride, value_stride, values, some, sizeof(float));
        else
            spread(out, line_stride, value_stride, values, some, sizeof(uint16_t));
    }
    return DUNLIN_OK;
}

dunlin_status dn_read_floats(const dn_weight_part *part, dn_range rows, dn_scratch *scratch,
                             void *out_RC, dunlin_error *error)
{
    const dn_weight_source *source = part->source;
    const dn_weight_reading *reading = part->reading;
    size_t row_bytes = part->form.columns * dn_float_bytes(source->type), run = source->cut.run;
    if (source->constants) {
        memcpy(out_RC, source->constants + reading->rows.first + rows.first,
               rows.count * row_bytes);
        return DUNLIN_OK;
    }
    if (source->adjustment.is_constant) {
        memset(out_RC, 0, rows.count * row_bytes);
        return DUNLIN_OK;
    }
    if (source->cut.transposed) {
        dn_range columns = {reading->columns.first + rows.first, rows.count};
        return read_rectangle(source, lines_of(source, reading->rows, columns), scratch, out_RC,
                              error);
    }
    for (size_t done = 0; done < rows.count;) {
        size_t first = reading->rows.first + rows.first + done;
        dn_range some = {first, dn_min(run - first % run, rows.count - done)};
        DN_TRY(read_rectangle(source, lines_of(source, some, reading->columns), scratch,
                              (char *)out_RC + done * row_bytes, error));
        done += some.count;
    }
    return DUNLIN_OK;
}
