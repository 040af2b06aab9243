/* Operators, and access to attributes, items and slices. */
#ifndef DUNLIN_TEXT_JINJA_OPERATORS_H
#define DUNLIN_TEXT_JINJA_OPERATORS_H

#include "text/jinja/value.h"

/* Grouped by precedence. */
typedef enum {
    OPERATION_OR,
    OPERATION_AND,
    OPERATION_EQUAL,
    OPERATION_NOT_EQUAL,
    OPERATION_LESS,
    OPERATION_LESS_OR_EQUAL,
    OPERATION_GREATER,
    OPERATION_GREATER_OR_EQUAL,
    OPERATION_IN,
    OPERATION_NOT_IN,
    OPERATION_ADD,
    OPERATION_SUBTRACT,
    OPERATION_JOIN,
    OPERATION_MULTIPLY,
    OPERATION_DIVIDE,
    OPERATION_FLOOR_DIVIDE,
    OPERATION_MODULO,
    OPERATION_POWER
} dn_jinja_operation;

/* operators.c */

const char *dn_operation_symbol(dn_jinja_operation operation);
/* From OPERATION_EQUAL to OPERATION_NOT_IN. */
bool dn_value_compare(dn_jinja *jinja, dn_jinja_operation operation, dn_value left, dn_value right);
/* From OPERATION_ADD on. */
dn_value dn_value_compute(dn_jinja *jinja, dn_jinja_operation operation, dn_value left,
                          dn_value right);
/* Unary plus or minus. */
dn_value dn_value_sign(dn_jinja *jinja, dn_jinja_operation sign, dn_value number);

/* access.c. A dot prefers a method to an item of the same name; brackets prefer the item. */

/* `method` is what dn_jinja_find_method gives for `name`. */
dn_value dn_value_attribute(dn_jinja *jinja, dn_value object, dn_value name,
                            const dn_builtin *method);
dn_value dn_value_item(dn_jinja *jinja, dn_value object, dn_value key);
/* Each bound is an integer or none. */
dn_value dn_value_slice(dn_jinja *jinja, dn_value object, dn_value start, dn_value stop,
                        dn_value step);
/* How many of start, start + step, ... come before `stop`. */
uint64_t dn_range_length(int64_t start, int64_t stop, int64_t step);

#endif
