/* Python's arithmetic and comparisons, on integers of 64 bits. */
#include "text/jinja/operators.h"

#include "text/jinja/origins.h"
#include "text/jinja/text.h"

#include <math.h>

const char *dn_operation_symbol(dn_jinja_operation operation)
{
    static const char *const symbols[] = {
        [OPERATION_OR] = "or",     [OPERATION_AND] = "and",
        [OPERATION_EQUAL] = "==",  [OPERATION_NOT_EQUAL] = "!=",
        [OPERATION_LESS] = "<",    [OPERATION_LESS_OR_EQUAL] = "<=",
        [OPERATION_GREATER] = ">", [OPERATION_GREATER_OR_EQUAL] = ">=",
        [OPERATION_IN] = "in",     [OPERATION_NOT_IN] = "not in",
        [OPERATION_ADD] = "+",     [OPERATION_SUBTRACT] = "-",
        [OPERATION_JOIN] = "~",    [OPERATION_MULTIPLY] = "*",
        [OPERATION_DIVIDE] = "/",  [OPERATION_FLOOR_DIVIDE] = "//",
        [OPERATION_MODULO] = "%",  [OPERATION_POWER] = "**",
    };
    return symbols[operation];
}

bool dn_value_compare(dn_jinja *jinja, dn_jinja_operation operation, dn_value left, dn_value right)
{
    if (operation == OPERATION_EQUAL || operation == OPERATION_NOT_EQUAL)
        return dn_value_equals(jinja, left, right) == (operation == OPERATION_EQUAL);
    if (operation == OPERATION_IN || operation == OPERATION_NOT_IN)
        return dn_value_contains(jinja, right, left) == (operation == OPERATION_IN);
    switch (dn_value_order(jinja, left, right)) {
    case ORDER_LESS:
        return operation == OPERATION_LESS || operation == OPERATION_LESS_OR_EQUAL;
    case ORDER_EQUAL:
        return operation == OPERATION_LESS_OR_EQUAL || operation == OPERATION_GREATER_OR_EQUAL;
    case ORDER_GREATER:
        return operation == OPERATION_GREATER || operation == OPERATION_GREATER_OR_EQUAL;
    default:
        return false;
    }
}

static int64_t integer_power(dn_jinja *jinja, int64_t base, int64_t exponent)
{
    int64_t result = 1;
    for (; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(result, base, &result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            dn_value_refuse_overflow(jinja);
    return result;
}

/* Division rounds down, so a remainder has the sign of the divisor. */
static int64_t compute_integers(dn_jinja *jinja, dn_jinja_operation operation, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow;
    switch (operation) {
    case OPERATION_ADD:
        overflow = __builtin_add_overflow(a, b, &result);
        break;
    case OPERATION_SUBTRACT:
        overflow = __builtin_sub_overflow(a, b, &result);
        break;
    case OPERATION_MULTIPLY:
        overflow = __builtin_mul_overflow(a, b, &result);
        break;
    case OPERATION_FLOOR_DIVIDE:
        overflow = a == INT64_MIN && b == -1;
        if (!overflow)
            result = a / b - (a % b != 0 && (a < 0) != (b < 0));
        break;
    case OPERATION_MODULO:
        result = b == -1 ? 0 : a % b;
        return result != 0 && (result < 0) != (b < 0) ? result + b : result;
    default:
        return integer_power(jinja, a, b);
    }
    if (overflow)
        dn_value_refuse_overflow(jinja);
    return result;
}

static double divide_down(double a, double b, bool wants_remainder)
{
    double remainder = fmod(a, b), quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) {
        remainder += b;
        quotient -= 1;
    }
    if (wants_remainder)
        return remainder != 0 ? remainder : copysign(0, b);
    return quotient != 0 ? round(quotient) : copysign(0, a / b);
}

static double compute_floats(dn_jinja *jinja, dn_jinja_operation operation, double a, double b)
{
    switch (operation) {
    case OPERATION_ADD:
        return a + b;
    case OPERATION_SUBTRACT:
        return a - b;
    case OPERATION_MULTIPLY:
        return a * b;
    case OPERATION_DIVIDE:
        return a / b;
    case OPERATION_POWER: {
        double power = pow(a, b);
        if (!isfinite(power) && isfinite(a) && isfinite(b))
            dn_jinja_fail(jinja, "%g ** %g is not a finite real number", a, b);
        return power;
    }
    default:
        /* fmod works through the quotient bit by bit. */
        dn_jinja_spend(jinja, fabs(a / b) < 0x1p64 ? 16 : 512);
        return divide_down(a, b, operation == OPERATION_MODULO);
    }
}

static dn_value compute_numbers(dn_jinja *jinja, dn_jinja_operation operation, dn_value a,
                                dn_value b)
{
    if (a.flavor == FLAVOR_WIDE || b.flavor == FLAVOR_WIDE)
        dn_value_refuse_overflow(jinja);
    if (operation >= OPERATION_DIVIDE && operation <= OPERATION_MODULO && !dn_value_is_true(b))
        dn_jinja_fail(jinja, "division by zero");
    if (dn_value_is_integral(a) && dn_value_is_integral(b) && operation != OPERATION_DIVIDE &&
        (operation != OPERATION_POWER || b.integer >= 0))
        return dn_integer(compute_integers(jinja, operation, a.integer, b.integer));
    return dn_float(compute_floats(jinja, operation, dn_value_real(a), dn_value_real(b)));
}

static bool is_repeatable(dn_value value)
{
    return value.kind == VALUE_STRING || dn_value_is_array(value);
}

static dn_value repeat(dn_jinja *jinja, dn_value sequence, int64_t times)
{
    size_t size = sequence.length * (sequence.kind == VALUE_STRING ? 1 : sizeof(dn_value));
    size_t count = times > 0 && size ? (size_t)times : 0;
    char *bytes = dn_jinja_allocate(jinja, count, size);
    dn_jinja_spend(jinja, count + count * size / DN_JINJA_BYTES_PER_STEP);
    for (size_t i = 0; i < count; i++)
        memcpy(bytes + i * size, sequence.text, size);
    dn_origin_list origins = {0};
    for (size_t i = 0; sequence.kind == VALUE_STRING && i < count; i++)
        dn_origins_copy(jinja, &origins, i * size, sequence);
    sequence.text = bytes;
    sequence.length *= (uint32_t)count;
    sequence.storage = NULL;
    dn_origins_move(jinja, &origins, 0, &sequence);
    return sequence;
}

static dn_value add_sequences(dn_jinja *jinja, dn_value left, dn_value right)
{
    if (left.flavor == FLAVOR_MARKUP || right.flavor == FLAVOR_MARKUP) {
        left = dn_string_escape(jinja, left);
        right = dn_string_escape(jinja, right);
    }
    return dn_value_concatenate(jinja, left, right);
}

dn_value dn_value_compute(dn_jinja *jinja, dn_jinja_operation operation, dn_value left,
                          dn_value right)
{
    if (operation == OPERATION_JOIN) {
        left = dn_value_to_string(jinja, left);
        left.flavor = FLAVOR_PLAIN;
        return dn_value_concatenate(jinja, left, dn_value_to_string(jinja, right));
    }
    if (dn_value_is_number(left) && dn_value_is_number(right))
        return compute_numbers(jinja, operation, left, right);
    if (operation == OPERATION_ADD && left.kind == right.kind && is_repeatable(left))
        return add_sequences(jinja, left, right);
    if (operation == OPERATION_MULTIPLY && is_repeatable(left) && dn_value_is_integral(right))
        return repeat(jinja, left, right.integer);
    if (operation == OPERATION_MULTIPLY && is_repeatable(right) && dn_value_is_integral(left))
        return repeat(jinja, right, left.integer);
    if (operation == OPERATION_MODULO && left.kind == VALUE_STRING)
        return dn_string_format_percent(jinja, left, right);
    dn_value_require_defined(jinja, left);
    dn_value_require_defined(jinja, right);
    dn_jinja_fail(jinja, "cannot apply %s to %s and %s", dn_operation_symbol(operation),
                  dn_value_type_name(left), dn_value_type_name(right));
}

dn_value dn_value_sign(dn_jinja *jinja, dn_jinja_operation sign, dn_value number)
{
    if (!dn_value_is_number(number))
        dn_value_reject(jinja, number, dn_operation_symbol(sign), "a number");
    dn_value factor = dn_integer(sign == OPERATION_SUBTRACT ? -1 : 1);
    return compute_numbers(jinja, OPERATION_MULTIPLY, number, factor);
}
