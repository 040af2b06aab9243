/* Packs one device's share of a stack on the host, and uploads it. */
#include "executor/pjrt/weights/stack.h"

#include <assert.h>

typedef struct {
    size_t member, first_row;
} destination;

typedef struct {
    const dn_stack *stack;
    dn_weight_part *parts;
    destination *destinations; /* beside them */
    size_t part_count;
    void *arrays[DN_STACK_ARRAYS];
    float *expanded; /* DN_PIECE_ROWS rows for each thread */
} packing;

static float *scratch_of(const packing *job, size_t thread)
{
    return job->expanded + thread * DN_PIECE_ROWS * job->stack->columns;
}

/* Where a member's column goes. */
static size_t place_of(const dn_stack *stack, const dn_weight_form *form, size_t column)
{
    size_t group = dn_form_group(form);
    return stack->spreads && group ? column / group * stack->coding.group + column % group : column;
}

/* The member's group that a group of the stack stands for. */
static size_t group_behind(const dn_stack *stack, const dn_weight_form *form, size_t group)
{
    size_t own = dn_form_group(form);
    return !own ? 0 : stack->spreads ? group : group * stack->coding.group / own;
}

static dn_weight_rows row_of(const dn_weight_form *form, const dn_weight_rows *rows, size_t row)
{
    dn_weight_rows one = {.first_row = rows->first_row + row, .rows = 1};
    if (!form->is_coded) {
        one.floats = (const char *)rows->floats + row * form->columns * dn_float_bytes(form->type);
        return one;
    }
    one.codes = rows->codes + row * form->columns;
    one.factors = rows->factors + row;
    if (form->coding.scales != DN_SCALES_NONE)
        one.scales =
            (const char *)rows->scales + row * form->groups * dn_scale_bytes(form->coding.scales);
    if (form->coding.has_zeros)
        one.zeros = rows->zeros + row * form->groups;
    return one;
}

static void pack_floats(const packing *job, size_t thread, const dn_weight_form *form,
                        const dn_weight_rows *row, size_t index)
{
    const dn_stack *stack = job->stack;
    size_t bytes = dn_hlo_type_bytes(stack->operand);
    void *out = (char *)job->arrays[DN_STACK_VALUES] + index * stack->columns * bytes;
    dn_float_type type = stack->operand == DN_HLO_F32    ? DN_F32
                         : stack->operand == DN_HLO_BF16 ? DN_BF16
                                                         : DN_F16;
    if (!form->is_coded && form->type == type) {
        memcpy(out, row->floats, form->columns * bytes);
        return;
    }
    float *values = type == DN_F32 ? out : scratch_of(job, thread);
    dn_weight_rows_expand(form, row, values);
    for (size_t k = 0; type == DN_BF16 && k < form->columns; k++)
        ((uint16_t *)out)[k] = dn_to_bf16(values[k]);
}

static void pack_transposed(const packing *job, size_t thread, size_t part,
                            const dn_weight_rows *rows)
{
    const dn_stack *stack = job->stack;
    const dn_weight_form *form = &job->parts[part].form;
    destination to = job->destinations[part];
    float *values = scratch_of(job, thread);
    for (size_t first = 0; first < rows->rows; first += DN_PIECE_ROWS) {
        dn_weight_rows some = row_of(form, rows, first);
        some.rows = dn_min(DN_PIECE_ROWS, rows->rows - first);
        dn_weight_rows_expand(form, &some, values);
        float *out = (float *)job->arrays[DN_STACK_VALUES] +
                     to.member * stack->columns * stack->rows + to.first_row + some.first_row;
        for (size_t k = 0; k < form->columns; k++)
            for (size_t row = 0; row < some.rows; row++)
                out[k * stack->rows + row] = values[row * form->columns + k];
    }
}

static void pack_codes(const dn_stack *stack, const dn_weight_form *form, const uint8_t *codes,
                       uint8_t *out)
{
    size_t run = stack->spreads && dn_form_group(form) ? dn_form_group(form) : form->columns;
    bool widens = form->coding.codes != stack->coding.codes;
    bool nibbles = stack->coding.codes == DN_CODES_NIBBLE;
    uint8_t sign = stack->coding.codes == DN_CODES_FP8 ? 0 : nibbles ? 8 : 128;
    for (size_t first = 0; first < form->columns; first += run) {
        uint8_t *to = out + place_of(stack, form, first);
        for (size_t k = 0; k < dn_min(run, form->columns - first); k++)
            to[k] = (widens ? form->coding.table[codes[first + k]] : codes[first + k]) ^ sign;
    }
}

static void pack_coded(const packing *job, size_t thread, const dn_weight_form *form,
                       const dn_weight_rows *row, size_t index)
{
    const dn_stack *stack = job->stack;
    const dn_coding *from = &form->coding;
    assert(row->codes && row->factors);
    uint8_t *values = job->arrays[DN_STACK_VALUES];
    if (stack->is_raw && stack->coding.codes == DN_CODES_NIBBLE) {
        size_t half = stack->columns / 2;
        uint8_t *nibbles = memset(scratch_of(job, thread), 0, stack->columns);
        pack_codes(stack, form, row->codes, nibbles);
        for (size_t k = 0; k < half; k++)
            values[index * half + k] = (uint8_t)(nibbles[k] | nibbles[half + k] << 4);
    } else {
        pack_codes(stack, form, row->codes, values + index * stack->columns);
    }
    ((float *)job->arrays[DN_STACK_FACTORS])[index] =
        row->factors[0] * (stack->groups == 1 ? dn_load_scale(row->scales, 0, from->scales) : 1);

    char *scales = job->arrays[DN_STACK_SCALES];
    uint8_t *zeros = job->arrays[DN_STACK_ZEROS];
    size_t bytes = dn_scale_bytes(stack->coding.scales);
    for (size_t group = 0; group < stack->groups; group++) {
        size_t own = group_behind(stack, form, group), at = index * stack->groups + group;
        if (own >= dn_max(form->groups, 1))
            break;
        if (scales && row->scales && from->scales == stack->coding.scales)
            memcpy(scales + at * bytes, (const char *)row->scales + own * bytes, bytes);
        else if (scales)
            memcpy(scales + at * bytes, &(float){dn_load_scale(row->scales, own, from->scales)},
                   sizeof(float));
        if (zeros)
            zeros[at] = from->has_zeros ? row->zeros[own] : from->centre;
    }
}

static void take_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows)
{
    const packing *job = context;
    const dn_weight_form *form = &job->parts[part].form;
    destination to = job->destinations[part];
    if (job->stack->is_transposed) {
        pack_transposed(job, thread, part, rows);
        return;
    }
    for (size_t i = 0; i < rows->rows; i++) {
        dn_weight_rows row = row_of(form, rows, i);
        size_t index = to.member * job->stack->rows + to.first_row + row.first_row;
        if (job->stack->is_coded)
            pack_coded(job, thread, form, &row, index);
        else
            pack_floats(job, thread, form, &row, index);
    }
}

static void pack_order(const dn_stack *stack, const dn_weight_form *form, size_t inputs,
                       int32_t *order)
{
    for (size_t k = 0; k < stack->columns; k++)
        order[k] = (int32_t)stack->inputs;
    for (size_t k = 0; k < form->columns; k++) {
        size_t input = form->order ? form->order[k] : k;
        if (input < inputs)
            order[place_of(stack, form, k)] = (int32_t)input;
    }
}

static void pack_rounding(const dn_rounding *rounding, float *terms)
{
    const float DIVISORS[] = {[DN_ROUND_INT8] = rounding->asymmetric ? 255 : 127.5F,
                              [DN_ROUND_FP8] = 448,
                              [DN_ROUND_FP4] = 6};
    terms[DN_ROUNDING_SCALE] = rounding->scale;
    terms[DN_ROUNDING_ZERO] = rounding->zero;
    terms[DN_ROUNDING_GLOBAL_SCALE] = rounding->global_scale;
    terms[DN_ROUNDING_DIVISOR] = DIVISORS[rounding->type];
}

static void pack_bounds(const dn_bounds *bounds, float *terms)
{
    terms[DN_LEAST_INPUT] = bounds->least_input;
    terms[DN_MOST_INPUT] = bounds->most_input;
    terms[DN_LEAST_OUTPUT] = bounds->least_output;
    terms[DN_MOST_OUTPUT] = bounds->most_output;
}

static void lay_out(packing *job, size_t threads, dn_arena *arena)
{
    for (dn_stack_array array = 0; array < DN_STACK_ARRAYS; array++) {
        dn_hlo_shape shape = dn_stack_shape(job->stack, array);
        if (dn_shape_rank(shape))
            job->arrays[array] = dn_arena_take(arena, dn_shape_bytes(shape), 1);
    }
    job->expanded =
        dn_arena_take(arena, threads * DN_PIECE_ROWS * job->stack->columns, sizeof(float));
    size_t parts = job->stack->members * job->stack->list.pieces;
    job->parts = dn_arena_take(arena, parts, sizeof *job->parts);
    job->destinations = dn_arena_take(arena, parts, sizeof *job->destinations);
}

static dunlin_status open_part(packing *job, const dn_holders *holders, const dn_weight *weight,
                               destination to, dunlin_error *error)
{
    const dn_stack *stack = job->stack;
    int32_t *orders = job->arrays[DN_STACK_ORDER];
    float *roundings = job->arrays[DN_STACK_ROUNDING];
    dn_weight_part *part = &job->parts[job->part_count];
    job->destinations[job->part_count++] = to;
    DN_TRY(dn_weight_open(weight->source, weight->rows, weight->columns, &holders->setup.conversion,
                          part, error));
    if (orders)
        pack_order(stack, &part->form, weight->columns.count, orders + to.member * stack->columns);
    if (roundings)
        pack_rounding(&part->form.rounding, roundings + to.member * DN_ROUNDING_TERMS);
    if (stack->has_bounds)
        pack_bounds(weight->bounds, job->arrays[DN_STACK_BOUNDS]);
    return DUNLIN_OK;
}

static dunlin_status pack(packing *job, const dn_holders *holders, const dn_model *shard,
                          dn_pool *pool, dunlin_error *error)
{
    const dn_stack *stack = job->stack;
    for (size_t piece = 0, first_row = 0; piece < stack->list.pieces; piece++) {
        for (size_t i = 0, member = 0; i < stack->list.count; i++) {
            const dn_weight *weight = dn_listed_weight(stack->list, shard, piece, i);
            if (weight->rows.count)
                DN_TRY(open_part(job, holders, weight, (destination){member++, first_row}, error));
        }
        first_row += stack->piece_rows[piece];
    }
    return job->part_count
               ? dn_weights_read(job->parts, job->part_count, pool, take_rows, job, error)
               : DUNLIN_OK;
}

static dunlin_status upload(const packing *job, const dn_holders *holders, size_t shard,
                            dn_uploader uploader, dunlin_error *error)
{
    const dn_stack *stack = job->stack;
    for (size_t device = shard; device < holders->devices; device++) {
        if (!dn_hold_the_same(stack->list, &holders->shards[shard],
                              &holders->shards[device % holders->shard_count]))
            continue;
        for (dn_stack_array array = 0; array < DN_STACK_ARRAYS; array++)
            if (job->arrays[array])
                DN_TRY(uploader.put(uploader.context, (dn_range){device, 1},
                                    stack->first_array + array, dn_stack_shape(stack, array),
                                    job->arrays[array], error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_stack_load(const dn_stack *stack, const dn_holders *holders, dn_pool *pool,
                            dn_uploader uploader, dunlin_error *error)
{
    dunlin_status status = DUNLIN_OK;
    for (size_t shard = 0; shard < holders->shard_count && status == DUNLIN_OK; shard++) {
        if (!dn_is_first_holder(holders, stack->list, shard))
            continue;
        packing job = {stack};
        dn_arena arena = {0};
        lay_out(&job, dn_pool_threads(pool), &arena);
        DN_TRY(dn_arena_commit(&arena, "a weight on its way to the device", error));
        lay_out(&job, dn_pool_threads(pool), &arena);
        status = pack(&job, holders, &holders->shards[shard], pool, error);
        for (size_t i = 0; i < job.part_count; i++)
            dn_weight_close(&job.parts[i]);
        if (status == DUNLIN_OK)
            status = upload(&job, holders, shard, uploader, error);
        dn_arena_free(&arena);
    }
    return status;
}
