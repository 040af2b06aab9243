/* Products with weights. No quantised matrix is ever expanded as a whole. */
#include "executor/pjrt/graph/blocks/blocks.h"

enum { ROUTER_TILE = 16 };

/* Some rows of a stack. Those arrays that it lacks are none. */
typedef struct {
    dn_hlo_value values_RC, scales_RG, zeros_RG;
} weight_rows;

/* The place of the first operand's one axis that the second lacks, in it and in the result. */
static void find_row_axis(const char *axes, size_t *in_operand, size_t *in_result)
{
    const char *second = strchr(axes, ',') + 1, *result = strchr(axes, '>') + 1;
    *in_operand = 0;
    while (memchr(second, axes[*in_operand], (size_t)(result - second)))
        ++*in_operand;
    *in_result = (size_t)(strchr(result, axes[*in_operand]) - result);
}

dn_hlo_value dn_emit_einsum(const dn_trace *trace, const char *axes, dn_hlo_value x,
                            dn_hlo_value operand)
{
    if (operand.shape.type == DN_HLO_F16)
        x = dn_hlo_clamp(x, -65504, 65504);
    x = dn_hlo_convert(x, operand.shape.type);
    size_t axis, result_axis;
    find_row_axis(axes, &axis, &result_axis);
    size_t rows = x.shape.sizes[axis];
    x = dn_hlo_pad(x, axis, dn_max(rows, trace->graph->tuning.least_rows), 0);
    return dn_hlo_slice(dn_hlo_einsum(axes, x, operand), result_axis, 0, rows);
}

static dn_hlo_value read_array(dn_trace *trace, const dn_stack *stack, dn_stack_array array)
{
    dn_hlo_shape shape = dn_stack_shape(stack, array);
    return dn_shape_rank(shape) ? dn_trace_read(trace, stack->first_array + array, shape)
                                : (dn_hlo_value){0};
}

/* Rows of a stack's array as what they stand for. Raw nibbles become I32. */
static dn_hlo_value interpret(const dn_stack *stack, dn_stack_array array, dn_hlo_value rows)
{
    dn_hlo_type type = dn_stack_type(stack, array);
    if (type != DN_HLO_I4 || !stack->is_raw)
        return dn_hlo_bitcast(rows, type);
    dn_hlo_value half = dn_hlo_iota(rows.hlo, DN_SHAPE(DN_HLO_I32, 2, 1), 0);
    dn_hlo_value lead = dn_hlo_with("add", dn_hlo_with("multiply", half, -4), 28);
    dn_hlo_value bytes = dn_hlo_expand(dn_hlo_convert(rows, DN_HLO_I32), 1);
    dn_hlo_value nibbles =
        dn_hlo_with("shift_right_arithmetic", dn_hlo_binary("shift_left", bytes, lead), 28);
    return dn_hlo_reshape(nibbles, DN_SIZES(rows.shape.sizes[0], stack->columns));
}

/* A member's `count` rows of one of a stack's arrays. */
static dn_hlo_value read_member(dn_trace *trace, const dn_stack *stack, dn_stack_array array,
                                dn_hlo_value member, size_t count)
{
    dn_hlo_value all = read_array(trace, stack, array);
    if (!all.hlo || stack->members == 1)
        return all;
    return interpret(stack, array,
                     dn_hlo_rows(all, dn_hlo_with("multiply", member, (double)count), count));
}

/* A value for each row of a member. */
static dn_hlo_value read_column(dn_trace *trace, const dn_stack *stack, dn_stack_array array,
                                dn_hlo_value member)
{
    return dn_hlo_at(read_member(trace, stack, array, member, stack->rows), 1, 0);
}

dn_hlo_value dn_emit_floats(dn_trace *trace, dn_weight_id id)
{
    const dn_stack *stack = &trace->own->stacks[id];
    return dn_hlo_reshape(read_array(trace, stack, DN_STACK_VALUES),
                          DN_SIZES(stack->members, stack->rows, stack->columns));
}

dn_hlo_value dn_emit_vector(dn_trace *trace, dn_weight_id id)
{
    return read_column(trace, &trace->own->stacks[id], DN_STACK_VALUES, DN_NO_MEMBER);
}

static dn_hlo_value widen_scales(dn_hlo_value scales)
{
    if (scales.shape.type != DN_HLO_U8)
        return dn_hlo_convert(scales, DN_HLO_F32);
    return dn_hlo_bitcast(dn_hlo_with("shift_left", dn_hlo_convert(scales, DN_HLO_I32), 23),
                          DN_HLO_F32);
}

static dn_hlo_value widen_zeros(const dn_stack *stack, dn_hlo_value zeros)
{
    return dn_hlo_with("subtract", dn_hlo_convert(zeros, DN_HLO_F32), stack->offset);
}

/* The values of the codes, which are exact in BF16, as [rows][groups][group]. */
static dn_hlo_value decode(const dn_stack *stack, dn_hlo_value codes_RC, dn_hlo_type type)
{
    dn_hlo_value codes = dn_hlo_reshape(
        codes_RC, DN_SIZES(codes_RC.shape.sizes[0], stack->groups, stack->coding.group));
    if (stack->has_table) {
        float levels[DN_COUNT(stack->coding.table)];
        for (size_t code = 0; code < DN_COUNT(levels); code++)
            levels[code] = (float)(stack->coding.table[code] - stack->offset);
        dn_hlo_value table =
            dn_hlo_constant(codes.hlo, DN_SHAPE(DN_HLO_F32, DN_COUNT(levels)), levels);
        codes = dn_hlo_gather(table, dn_hlo_with("add", dn_hlo_convert(codes, DN_HLO_I32), 8));
    }
    return dn_hlo_convert(codes, type);
}

/* The weights of some rows, but for their factors. */
static dn_hlo_value expand(const dn_stack *stack, weight_rows rows, dn_hlo_type type)
{
    bool is_plain = !rows.zeros_RG.hlo && !rows.scales_RG.hlo;
    dn_hlo_value w = decode(stack, rows.values_RC, is_plain ? type : DN_HLO_F32);
    if (rows.zeros_RG.hlo)
        w = dn_hlo_subtract(w, dn_hlo_expand(widen_zeros(stack, rows.zeros_RG), 2));
    if (rows.scales_RG.hlo)
        w = dn_hlo_multiply(w, dn_hlo_expand(widen_scales(rows.scales_RG), 2));
    return dn_hlo_reshape(dn_hlo_convert(w, type), DN_SIZES(w.shape.sizes[0], stack->columns));
}

/* With a `count`, rows from `index` on; without, the rows that `index` lists. */
static weight_rows pick_rows(dn_trace *trace, const dn_stack *stack, dn_hlo_value index,
                             size_t count)
{
    dn_hlo_value picked[DN_STACK_ZEROS + 1];
    for (dn_stack_array array = 0; array < DN_COUNT(picked); array++) {
        dn_hlo_value rows = picked[array] = read_array(trace, stack, array);
        if (!rows.hlo)
            continue;
        if (stack->is_transposed)
            rows = dn_hlo_transpose(rows, "10");
        if (count != rows.shape.sizes[0])
            rows = count ? dn_hlo_rows(rows, index, count) : dn_hlo_gather(rows, index);
        picked[array] = interpret(stack, array, rows);
    }
    return (weight_rows){picked[DN_STACK_VALUES], picked[DN_STACK_SCALES], picked[DN_STACK_ZEROS]};
}

/* Multiplies by the codes themselves, and then scales each group's sum. An accelerator's compiler
 * reads the codes inside such a product, and would not if they were scaled first. */
static dn_hlo_value multiply_by_groups(dn_trace *trace, const dn_stack *stack, weight_rows rows,
                                       dn_hlo_value x_TC)
{
    dn_hlo_value x = dn_hlo_convert(x_TC, stack->operand);
    x = dn_hlo_reshape(x, DN_SIZES(x.shape.sizes[0], stack->groups, stack->coding.group));
    dn_hlo_value y_GTR =
        dn_emit_einsum(trace, "tgc,rgc->gtr", x, decode(stack, rows.values_RC, stack->operand));
    if (rows.zeros_RG.hlo) {
        dn_hlo_value sums =
            dn_hlo_transpose(dn_hlo_fold("add", dn_hlo_convert(x, DN_HLO_F32)), "102");
        dn_hlo_value zeros = dn_hlo_transpose(widen_zeros(stack, rows.zeros_RG), "10");
        y_GTR = dn_hlo_subtract(y_GTR, dn_hlo_multiply(sums, dn_hlo_expand(zeros, 1)));
    }
    if (rows.scales_RG.hlo) {
        dn_hlo_value scales = dn_hlo_transpose(widen_scales(rows.scales_RG), "10");
        y_GTR = dn_hlo_multiply(y_GTR, dn_hlo_expand(scales, 1));
    }
    return dn_hlo_reduce("add", y_GTR, 0);
}

/* Expands as many rows at a time as stay in a cache. The last block overlaps the one before. */
static dn_hlo_value multiply_by_blocks(dn_trace *trace, const dn_stack *stack,
                                       dn_hlo_value first_row, dn_hlo_value x_TC)
{
    size_t R = stack->rows, T = x_TC.shape.sizes[0];
    size_t blocks = dn_divide_up(R * stack->columns, trace->graph->tuning.expanded_values);
    size_t rows = dn_min(R, dn_round_up(dn_divide_up(R, blocks), 64));
    dn_hlo_value x = dn_hlo_convert(x_TC, stack->operand);
    if (rows == R)
        return dn_emit_einsum(trace, "tc,rc->tr", x,
                              expand(stack, pick_rows(trace, stack, first_row, R), stack->operand));

    dn_hlo_value state[] = {dn_hlo_number(first_row, 0),
                            dn_hlo_full(x.hlo, DN_SHAPE(DN_HLO_F32, R, T), 0)};
    dn_hlo_loop loop = dn_hlo_while(state, DN_COUNT(state));
    dn_hlo_do(dn_hlo_is(state[0], "LT", (double)R));
    dn_hlo_value row = dn_hlo_with("minimum", state[0], (double)(R - rows));
    dn_hlo_value w =
        expand(stack, pick_rows(trace, stack, dn_hlo_add(first_row, row), rows), stack->operand);
    state[1] = dn_hlo_set_rows(state[1], row, dn_emit_einsum(trace, "tc,rc->rt", x, w));
    state[0] = dn_hlo_with("add", state[0], (double)rows);
    dn_hlo_end_while(loop);
    return dn_hlo_transpose(state[1], "10");
}

/* The groups' sums must take less memory than expanded weights would. One token's product becomes a
 * reduction, which can also look codes up in a table. */
static bool prefers_groups(const dn_trace *trace, const dn_stack *stack, size_t tokens)
{
    return !trace->graph->is_cpu &&
           (tokens == 1 || (!stack->has_table && 8 * tokens <= stack->coding.group));
}

/* `least` is DN_LEAST_INPUT or DN_LEAST_OUTPUT. */
static dn_hlo_value bound(dn_trace *trace, const dn_stack *stack, size_t least, dn_hlo_value x)
{
    dn_hlo_value bounds = read_array(trace, stack, DN_STACK_BOUNDS);
    if (!bounds.hlo)
        return x;
    x = dn_hlo_maximum(x, dn_hlo_at(bounds, 0, least));
    return dn_hlo_minimum(x, dn_hlo_at(bounds, 0, least + 1));
}

static dn_hlo_value prepare_input(dn_trace *trace, const dn_stack *stack, dn_hlo_value member,
                                  dn_hlo_value x)
{
    dn_hlo_value terms = read_member(trace, stack, DN_STACK_ROUNDING, member, 1);
    dn_hlo_value order = read_member(trace, stack, DN_STACK_ORDER, member, 1);
    x = bound(trace, stack, DN_LEAST_INPUT, x);
    if (terms.hlo)
        x = dn_emit_rounding(&stack->rounding, dn_hlo_at(terms, 0, 0), x);
    if (!order.hlo)
        return dn_hlo_pad(x, 1, stack->columns, 0);
    /* Not rows of the transpose: XLA would fold that into the product, and sum in another order. */
    size_t T = x.shape.sizes[0], stride = stack->inputs + 1;
    dn_hlo_value row_T = dn_hlo_iota(x.hlo, DN_SHAPE(DN_HLO_I32, T, 1), 0);
    dn_hlo_value index_TC = dn_hlo_add(dn_hlo_with("multiply", row_T, (double)stride), order);
    return dn_hlo_gather(dn_hlo_reshape(dn_hlo_pad(x, 1, stride, 0), DN_SIZES(T * stride)),
                         index_TC);
}

static dn_hlo_value multiply(dn_trace *trace, const dn_stack *stack, dn_hlo_value member,
                             dn_hlo_value x)
{
    if (stack->is_transposed)
        return dn_emit_einsum(trace, "tc,cr->tr", x,
                              read_member(trace, stack, DN_STACK_VALUES, member, stack->columns));
    if (!stack->is_coded)
        return dn_emit_einsum(trace, "tc,rc->tr", x,
                              read_member(trace, stack, DN_STACK_VALUES, member, stack->rows));
    dn_hlo_value first_row = member.hlo ? dn_hlo_with("multiply", member, (double)stack->rows)
                                        : dn_hlo_full(x.hlo, DN_SCALAR(DN_HLO_I32), 0);
    dn_hlo_value y_TR =
        prefers_groups(trace, stack, x.shape.sizes[0])
            ? multiply_by_groups(trace, stack, pick_rows(trace, stack, first_row, stack->rows), x)
            : multiply_by_blocks(trace, stack, first_row, x);
    return dn_hlo_multiply(y_TR, read_column(trace, stack, DN_STACK_FACTORS, member));
}

/* XLA's CPU orders an F32 product's sums by its number of rows, so a router's is always the same.
 */
static dn_hlo_value multiply_in_tiles(dn_trace *trace, const dn_stack *stack, dn_hlo_value x_TC)
{
    size_t T = x_TC.shape.sizes[0], padded = dn_round_up(T, ROUTER_TILE);
    x_TC = dn_hlo_pad(x_TC, 0, padded, 0);
    dn_hlo_value state[2];
    state[0] = dn_hlo_full(x_TC.hlo, DN_SCALAR(DN_HLO_I32), 0);
    state[1] = dn_hlo_full(x_TC.hlo, DN_SHAPE(DN_HLO_F32, padded, stack->rows), 0);
    dn_hlo_loop loop = dn_hlo_while(state, DN_COUNT(state));
    dn_hlo_do(dn_hlo_is(state[0], "LT", (double)padded));
    dn_hlo_value rows = dn_hlo_rows(x_TC, state[0], ROUTER_TILE);
    state[1] = dn_hlo_set_rows(state[1], state[0], multiply(trace, stack, DN_NO_MEMBER, rows));
    state[0] = dn_hlo_with("add", state[0], ROUTER_TILE);
    dn_hlo_end_while(loop);
    return dn_hlo_slice(state[1], 0, 0, T);
}

void dn_emit_linears(dn_trace *trace, const dn_linear *linears, size_t count, dn_hlo_value member,
                     dn_hlo_value x_TC, dn_hlo_value *results)
{
    dn_hlo_value y_TR = {0};
    for (size_t i = 0, first_row = 0; i < count; i++) {
        const dn_stack *matrix = &trace->own->stacks[linears[i].matrix];
        const dn_stack *bias = &trace->own->stacks[linears[i].bias];
        if (!linears[i].matrix) {
            results[i] = (dn_hlo_value){0};
            continue;
        }
        if (matrix->members) {
            dn_hlo_value x = prepare_input(trace, matrix, member, x_TC);
            y_TR = trace->graph->is_cpu && matrix->role == DN_WEIGHT_ROUTER
                       ? multiply_in_tiles(trace, matrix, x)
                       : multiply(trace, matrix, member, x);
            first_row = 0;
        }
        results[i] = dn_hlo_slice(y_TR, 1, first_row, matrix->piece_rows[0]);
        first_row += matrix->piece_rows[0];
        if (bias->members)
            results[i] = dn_hlo_add(results[i], read_column(trace, bias, DN_STACK_VALUES, member));
        results[i] = bound(trace, matrix, DN_LEAST_OUTPUT, results[i]);
    }
    dn_emit_changes(trace, linears, count, x_TC, results);
}

dn_hlo_value dn_emit_linear(dn_trace *trace, dn_linear linear, dn_hlo_value member,
                            dn_hlo_value x_TC)
{
    dn_hlo_value y_TR;
    dn_emit_linears(trace, &linear, 1, member, x_TC, &y_TR);
    return y_TR;
}

dn_hlo_value dn_emit_matrix_rows(dn_trace *trace, dn_weight_id id, dn_hlo_value row_T)
{
    const dn_stack *stack = &trace->own->stacks[id];
    weight_rows rows = pick_rows(trace, stack, row_T, 0);
    dn_hlo_value w = dn_hlo_convert(rows.values_RC, DN_HLO_F32);
    if (stack->is_coded) {
        dn_hlo_value factors = dn_hlo_gather(read_array(trace, stack, DN_STACK_FACTORS), row_T);
        w = dn_hlo_multiply(expand(stack, rows, DN_HLO_F32), factors);
    }
    if (!stack->has_order)
        return dn_hlo_slice(w, 1, 0, stack->inputs);
    dn_hlo_value order = dn_hlo_at(read_array(trace, stack, DN_STACK_ORDER), 0, 0);
    dn_hlo_value w_CT =
        dn_hlo_full(w.hlo, DN_SHAPE(DN_HLO_F32, stack->inputs, w.shape.sizes[0]), 0);
    return dn_hlo_transpose(dn_hlo_scatter(w_CT, order, dn_hlo_transpose(w, "10"), NULL), "10");
}

dn_hlo_value dn_emit_mlp(dn_trace *trace, const dn_mlp *mlp, dn_activation activation,
                         dn_hlo_value member, dn_hlo_value x_TD)
{
    dn_hlo_value both[2];
    dn_emit_linears(trace, (dn_linear[]){mlp->gate, mlp->up}, 2, member, x_TD, both);
    dn_hlo_value hidden = mlp->gate.matrix ? dn_emit_activation(activation, both[0], both[1])
                                           : dn_emit_activation(activation, both[1], both[0]);
    return dn_emit_linear(trace, mlp->down, member, hidden);
}
