/* Finds the one form that holds all members of a stack on all devices. */
#include "executor/pjrt/weights/stack.h"

/* What the members have in common, and the most that any needs. */
typedef struct {
    dn_weight_role role;
    bool is_vector, any_floats, any_coded, any_fp8, any_integers;
    dn_float_type float_type;
    bool one_table; /* all are nibbles with the same values */
    size_t shortest_group, longest_group, most_groups, most_columns;
} survey;

bool dn_hold_the_same(dn_weight_list list, const dn_model *a, const dn_model *b)
{
    for (size_t i = 0; i < list.pieces * list.count; i++) {
        const dn_weight *x = dn_listed_weight(list, a, i / list.count, i % list.count);
        const dn_weight *y = dn_listed_weight(list, b, i / list.count, i % list.count);
        if (x->rows.first != y->rows.first || x->rows.count != y->rows.count ||
            x->columns.first != y->columns.first || x->columns.count != y->columns.count)
            return false;
    }
    return true;
}

bool dn_is_first_holder(const dn_holders *holders, dn_weight_list list, size_t shard)
{
    for (size_t earlier = 0; earlier < shard; earlier++)
        if (dn_hold_the_same(list, &holders->shards[earlier], &holders->shards[shard]))
            return false;
    return true;
}

static size_t common_divisor(size_t a, size_t b)
{
    while (b) {
        size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static void note_coding(dn_stack *stack, survey *all, const dn_weight_form *form)
{
    const dn_coding *coding = &form->coding;
    if (!all->any_coded) {
        stack->coding = *coding;
        all->one_table = true;
    }
    all->any_coded = true;
    all->any_fp8 |= coding->codes == DN_CODES_FP8;
    all->any_integers |= coding->codes != DN_CODES_FP8;
    all->one_table &= coding->codes == DN_CODES_NIBBLE &&
                      memcmp(coding->table, stack->coding.table, sizeof coding->table) == 0;
    stack->coding.has_zeros |= coding->has_zeros || coding->centre != stack->coding.centre;
    if (coding->scales != stack->coding.scales)
        stack->coding.scales = DN_SCALES_F32;
    all->shortest_group = common_divisor(all->shortest_group, dn_form_group(form));
    all->longest_group = dn_max(all->longest_group, dn_form_group(form));
    all->most_groups = dn_max(all->most_groups, form->groups);
}

static dunlin_status note_rounding(dn_stack *stack, const dn_weight *weight, dn_rounding rounding,
                                   dunlin_error *error)
{
    rounding.scale = rounding.zero = rounding.global_scale = 0;
    if (stack->rounding.type != DN_ROUND_NONE && !dn_rounding_equal(&stack->rounding, &rounding))
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "%s rounds its activations in another way than the layer's other experts, "
                       "which a PJRT device cannot follow; set activation_quant to none",
                       weight->name);
    stack->rounding = rounding;
    return DUNLIN_OK;
}

static dunlin_status note_member(dn_stack *stack, survey *all, const dn_model_setup *setup,
                                 const dn_weight *weight, dunlin_error *error)
{
    dn_weight_part part = {0};
    dunlin_status status = dn_weight_open(weight->source, weight->rows, weight->columns,
                                          &setup->conversion, &part, error);
    const dn_weight_form *form = &part.form;
    if (status == DUNLIN_OK) {
        all->role = weight->role;
        all->is_vector = dn_is_vector(weight);
        stack->rows = dn_max(stack->rows, form->rows);
        stack->inputs = dn_max(stack->inputs, weight->columns.count);
        stack->has_order |= form->order != NULL;
        stack->has_bounds |= weight->bounds != NULL;
        all->most_columns = dn_max(all->most_columns, form->columns);
        if (form->is_coded) {
            note_coding(stack, all, form);
        } else {
            all->float_type =
                all->any_floats && all->float_type != form->type ? DN_F32 : form->type;
            all->any_floats = true;
        }
        if (setup->activation_quant == DN_ACTIVATIONS_CHECKPOINT &&
            form->rounding.type != DN_ROUND_NONE)
            status = note_rounding(stack, weight, form->rounding, error);
    }
    dn_weight_close(&part);
    return status;
}

/* With `auto`, floats are multiplied in the type that they were published in. */
static dn_hlo_type choose_operand(const survey *all, dn_dtype dtype)
{
    if (dtype == DN_DTYPE_FLOAT32 || all->is_vector || all->role == DN_WEIGHT_ROUTER)
        return DN_HLO_F32;
    if (dtype == DN_DTYPE_BFLOAT16 || all->any_coded || all->float_type == DN_BF16)
        return DN_HLO_BF16;
    return all->float_type == DN_F16 ? DN_HLO_F16 : DN_HLO_F32;
}

static void choose_groups(dn_stack *stack, const survey *all)
{
    /* Cutting a group or following an activation order gives each device its own length. */
    stack->spreads = stack->has_order && all->longest_group != all->shortest_group;
    size_t group = stack->spreads ? all->longest_group : all->shortest_group;
    if (!group)
        group = dn_round_up(all->most_columns, DN_GROUP_UNIT);
    stack->coding.group = group;
    stack->groups =
        dn_max(dn_divide_up(all->most_columns, group), stack->spreads ? all->most_groups : 1);
    stack->columns = stack->groups * group;
    if (stack->groups == 1)
        stack->coding.scales = DN_SCALES_NONE;
}

/* Codes are signed, since those are what XLA's products read directly. */
static void choose_codes(dn_stack *stack, const survey *all)
{
    dn_coding *coding = &stack->coding;
    if (all->any_fp8) {
        coding->has_zeros = false;
        return;
    }
    coding->codes = all->one_table ? DN_CODES_NIBBLE : DN_CODES_BYTE;
    for (size_t code = 0; all->one_table && code < DN_COUNT(coding->table); code++)
        stack->has_table |= coding->table[code] != code;
    stack->offset = stack->has_table ? coding->centre : all->one_table ? 8 : 128;
    coding->has_zeros |= coding->centre != stack->offset;
}

dunlin_status dn_stack_plan(dn_stack *stack, const dn_holders *holders, dn_weight_list list,
                            dunlin_error *error)
{
    *stack = (dn_stack){.list = list};
    survey all = {0};
    for (size_t shard = 0; shard < holders->shard_count; shard++) {
        if (!dn_is_first_holder(holders, list, shard))
            continue;
        size_t members = 0;
        for (size_t i = 0; i < list.count; i++) {
            const dn_weight *weight = dn_listed_weight(list, &holders->shards[shard], 0, i);
            if (!weight->rows.count)
                continue;
            DN_TRY(note_member(stack, &all, &holders->setup, weight, error));
            members++;
        }
        stack->members = dn_max(stack->members, members);
    }
    stack->role = all.role;
    stack->operand = choose_operand(&all, holders->setup.dtype);
    stack->columns = all.most_columns;
    stack->piece_rows[0] = stack->rows;
    /* Experts that mix floats, FP8 and integers have only floats in common. */
    stack->is_coded = all.any_coded && !all.any_floats && !(all.any_fp8 && all.any_integers);
    if (stack->is_coded) {
        choose_groups(stack, &all);
        choose_codes(stack, &all);
    }
    if (holders->is_cpu && !all.is_vector && all.role != DN_WEIGHT_LATENT_UP) {
        stack->is_transposed = !stack->is_coded && stack->operand == DN_HLO_F32;
        stack->is_raw = stack->is_coded || stack->members > 1;
    }
    if (dn_size_product(stack->members, dn_max(stack->rows, stack->columns)) > INT32_MAX)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "%s is too large for a PJRT device",
                       dn_listed_weight(list, holders->shards, 0, 0)->name);
    return DUNLIN_OK;
}

/* An order, a rounding or bounds would be of one piece's input. */
static bool can_merge(const dn_stack *a, const dn_stack *b)
{
    const dn_coding *x = &a->coding, *y = &b->coding;
    bool same_codes = x->codes == y->codes && x->scales == y->scales && x->group == y->group &&
                      x->has_zeros == y->has_zeros && a->offset == b->offset &&
                      memcmp(x->table, y->table, sizeof x->table) == 0;
    return b->list.pieces == 1 && !b->has_order && !b->has_bounds &&
           b->rounding.type == DN_ROUND_NONE && b->members && a->members == b->members &&
           a->columns == b->columns && a->operand == b->operand && a->is_coded == b->is_coded &&
           (!a->is_coded || same_codes);
}

void dn_stacks_merge(dn_stack *const *stacks, size_t count)
{
    dn_stack *first = stacks[0];
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        rows += stacks[i]->rows;
        if (!can_merge(first, stacks[i]) || first->members * rows > INT32_MAX)
            return;
    }
    for (size_t i = 1; i < count; i++) {
        first->list.first[first->list.pieces++] = stacks[i]->list.first[0];
        first->piece_rows[i] = stacks[i]->rows;
        stacks[i]->members = 0;
    }
    first->rows = rows;
}

static dn_hlo_shape typed_shape(const dn_stack *stack, dn_stack_array array)
{
    static const dn_hlo_type CODES[] = {
        [DN_CODES_FP8] = DN_HLO_FP8, [DN_CODES_BYTE] = DN_HLO_I8, [DN_CODES_NIBBLE] = DN_HLO_I4};
    static const dn_hlo_type SCALES[] = {[DN_SCALES_F32] = DN_HLO_F32,
                                         [DN_SCALES_BF16] = DN_HLO_BF16,
                                         [DN_SCALES_F16] = DN_HLO_F16,
                                         [DN_SCALES_E4M3] = DN_HLO_FP8,
                                         [DN_SCALES_E8M0] = DN_HLO_U8};
    const dn_coding *coding = &stack->coding;
    size_t rows = stack->members * stack->rows;
    bool coded = stack->is_coded;
    if (array == DN_STACK_VALUES && rows && stack->is_transposed)
        return DN_SHAPE(stack->operand, stack->members * stack->columns, stack->rows);
    if (array == DN_STACK_VALUES && rows)
        return DN_SHAPE(coded ? CODES[coding->codes] : stack->operand, rows, stack->columns);
    if (array == DN_STACK_SCALES && coded && coding->scales != DN_SCALES_NONE)
        return DN_SHAPE(SCALES[coding->scales], rows, stack->groups);
    if (array == DN_STACK_ZEROS && coded && coding->has_zeros)
        return DN_SHAPE(DN_HLO_U8, rows, stack->groups);
    if (array == DN_STACK_FACTORS && coded)
        return DN_SHAPE(DN_HLO_F32, rows, 1);
    if (array == DN_STACK_ORDER && stack->has_order)
        return DN_SHAPE(DN_HLO_I32, stack->members, stack->columns);
    if (array == DN_STACK_ROUNDING && stack->rounding.type != DN_ROUND_NONE)
        return DN_SHAPE(DN_HLO_F32, stack->members, DN_ROUNDING_TERMS);
    if (array == DN_STACK_BOUNDS && stack->has_bounds)
        return DN_SHAPE(DN_HLO_F32, DN_BOUND_TERMS);
    return DN_SCALAR(DN_HLO_F32);
}

dn_hlo_type dn_stack_type(const dn_stack *stack, dn_stack_array array)
{
    return typed_shape(stack, array).type;
}

dn_hlo_shape dn_stack_shape(const dn_stack *stack, dn_stack_array array)
{
    dn_hlo_shape shape = typed_shape(stack, array);
    if (!stack->is_raw)
        return shape;
    if (shape.type == DN_HLO_I4)
        return DN_SHAPE(DN_HLO_U8, shape.sizes[0], shape.sizes[1] / 2);
    if (shape.type == DN_HLO_FP8)
        shape.type = DN_HLO_U8;
    if (shape.type == DN_HLO_BF16 || shape.type == DN_HLO_F16)
        shape.type = DN_HLO_U16;
    return shape;
}

size_t dn_stack_bytes(const dn_stack *stack)
{
    size_t bytes = 0;
    for (dn_stack_array array = 0; array < DN_STACK_ARRAYS; array++) {
        dn_hlo_shape shape = dn_stack_shape(stack, array);
        if (dn_shape_rank(shape))
            bytes = dn_size_sum(bytes, dn_shape_bytes(shape) / (shape.type == DN_HLO_I4 ? 2 : 1));
    }
    return bytes;
}
