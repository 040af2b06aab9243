/* A weight on the devices. All of them run one program, so their shares get one form and are padded
 * with zeros to one size. A layer's experts, or its heads' matrices, are stacked in the same way.
 * All that differs between the members of a stack, or between layers, is in arrays. */
#ifndef DUNLIN_EXECUTOR_PJRT_WEIGHTS_STACK_H
#define DUNLIN_EXECUTOR_PJRT_WEIGHTS_STACK_H

#include "executor/executor.h"
#include "executor/pjrt/weights/uploader.h"

typedef struct {
    const dn_model *shards; /* one for each device, or one that all hold */
    size_t shard_count, devices;
    dn_model_setup setup;
    bool is_cpu;
} dn_holders;

enum { DN_MAX_PIECES = 4 };

/* For each piece, `count` ids that lie `stride` bytes apart. A device's members are those of which
 * it has rows. A member's pieces, such as its gate and its up matrix, lie one below the other. */
typedef struct {
    const dn_weight_id *first[DN_MAX_PIECES];
    size_t pieces, count, stride;
} dn_weight_list;

typedef enum {
    DN_STACK_VALUES,   /* [members * rows][columns]: floats, or codes less `offset` */
    DN_STACK_SCALES,   /* [members * rows][groups], if there are several groups */
    DN_STACK_ZEROS,    /* [members * rows][groups] */
    DN_STACK_FACTORS,  /* [members * rows][1], with the scale of a single group */
    DN_STACK_ORDER,    /* [members][columns]; `inputs` stands for a zero */
    DN_STACK_ROUNDING, /* [members][DN_ROUNDING_TERMS] */
    DN_STACK_BOUNDS,   /* [DN_BOUND_TERMS], of a stack of one */
    DN_STACK_ARRAYS
} dn_stack_array;

enum { DN_LEAST_INPUT, DN_MOST_INPUT, DN_LEAST_OUTPUT, DN_MOST_OUTPUT, DN_BOUND_TERMS };

/* The divisor of a peak is here since XLA would multiply by a constant's reciprocal, which can give
 * other codes. It is 0 for a member that is not rounded. */
enum {
    DN_ROUNDING_SCALE,
    DN_ROUNDING_ZERO,
    DN_ROUNDING_GLOBAL_SCALE,
    DN_ROUNDING_DIVISOR,
    DN_ROUNDING_TERMS
};

typedef struct {
    dn_weight_list list;
    dn_weight_role role;
    size_t members, rows, columns; /* no members: no device has any of it */
    size_t piece_rows[DN_MAX_PIECES];
    size_t inputs;       /* the columns before they are ordered and padded */
    dn_hlo_type operand; /* of its products. Floats are held in it */
    bool is_coded, has_order, has_bounds;
    bool has_table; /* nibbles stand for coding.table[code + 8] - offset */
    bool spreads;   /* members with shorter groups leave gaps, which the order fills with zeros */
    dn_coding coding;
    size_t groups;
    int offset;
    dn_rounding rounding; /* without what is in its array */
    dn_array first_array;

    /* XLA's CPU would rearrange an F32 matrix in each product, unless the values are
     * [members * columns][rows]. */
    bool is_transposed;
    /* It would also widen a whole array of narrow floats or nibbles to take some rows in a loop. So
     * these are unsigned integers, and a byte has a nibble from each half of its row. */
    bool is_raw;
} dn_stack;

/* Reads no values. */
dunlin_status dn_stack_plan(dn_stack *stack, const dn_holders *holders, dn_weight_list list,
                            dunlin_error *error);
/* If all have one form, the first takes the others as further pieces, and they lose their members.
 * One product then serves for all. */
void dn_stacks_merge(dn_stack *const *stacks, size_t count);
/* With no axes if the stack lacks that array. */
dn_hlo_shape dn_stack_shape(const dn_stack *stack, dn_stack_array array);
/* What its elements stand for, also if the stack is raw. */
dn_hlo_type dn_stack_type(const dn_stack *stack, dn_stack_array array);
/* On each device. */
size_t dn_stack_bytes(const dn_stack *stack);
dunlin_status dn_stack_load(const dn_stack *stack, const dn_holders *holders, dn_pool *pool,
                            dn_uploader uploader, dunlin_error *error);

/* ---- For planning and loading ---- */

static inline const dn_weight *dn_listed_weight(dn_weight_list list, const dn_model *shard,
                                                size_t piece, size_t index)
{
    const dn_weight_id *id = (const void *)((const char *)list.first[piece] + index * list.stride);
    return &shard->weights[*id];
}

/* Columns that share a scale, or 0 for all. */
static inline size_t dn_form_group(const dn_weight_form *form)
{
    return form->groups > 1 ? form->coding.group : 0;
}

bool dn_hold_the_same(dn_weight_list list, const dn_model *a, const dn_model *b);
/* Whether no earlier shard holds just what this one does. */
bool dn_is_first_holder(const dn_holders *holders, dn_weight_list list, size_t shard);

#endif
