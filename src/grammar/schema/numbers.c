/* Numbers and their bounds, which are compared digit by digit. A number with bounds has no
 * exponent.
 */
#include "grammar/notation/notation.h"
#include "grammar/schema/compiler.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define INTEGER "-?(0|[1-9]\\d{0,19})"
#define DECIMAL INTEGER "(\\.\\d{1,24})?"

enum { MOST_DECIMALS = 345, LARGEST_DIVISOR = 1000 };
static const long double BEYOND_DIGITS = 1e20L;

/* Both ends are included. */
typedef struct {
    long double least, most;
    uint32_t divisor;
} limits;

static long double exact(json_object *number)
{
    if (!json_object_is_type(number, json_type_int))
        return json_object_get_double(number);
    int64_t value = json_object_get_int64(number);
    return value < 0 ? (long double)value : (long double)json_object_get_uint64(number);
}

/* `side` is 1 for a minimum and -1 for a maximum, which is then the minimum of the negated number.
 * A reader's float of a decimal just inside an exclusive bound would be the bound, so the next
 * float takes its place. */
static long double read_bound(dn_compiler *compiler, json_object *schema, int side, bool fractions)
{
    const char *strict_name = side > 0 ? "exclusiveMinimum" : "exclusiveMaximum";
    json_object *plain =
        dn_keyword(compiler, schema, side > 0 ? "minimum" : "maximum", json_type_double);
    json_object *strict = dn_json_get(schema, strict_name);
    if (json_object_is_type(strict, json_type_boolean))
        strict = json_object_get_boolean(strict) ? plain : NULL;
    else
        strict = dn_keyword(compiler, schema, strict_name, json_type_double);
    long double bound = plain ? side * exact(plain) : -INFINITY;
    if (strict)
        bound = fmaxl(bound, fractions ? nextafter((double)(side * exact(strict)), INFINITY)
                                       : floorl(side * exact(strict)) + 1);
    return fractions ? bound : ceill(bound);
}

static uint32_t read_divisor(dn_compiler *compiler, json_object *schema, uint32_t so_far)
{
    json_object *given = dn_keyword(compiler, schema, "multipleOf", json_type_double);
    double divisor = json_object_get_double(given);
    if (!given)
        return so_far;
    if (divisor >= 1 && divisor <= LARGEST_DIVISOR && divisor == floor(divisor))
        for (uint32_t common = (uint32_t)divisor; common <= LARGEST_DIVISOR;
             common += (uint32_t)divisor)
            if (so_far == 0 || common % so_far == 0)
                return common;
    return dn_refuse_keyword(compiler, schema, "multipleOf",
                             "it must be a whole number from 1 to 1000");
}

static limits read_limits(dn_compiler *compiler, const dn_conjunction *all, bool fractions)
{
    limits found = {-INFINITY, INFINITY, 0};
    for (size_t i = 0; i < all->count; i++) {
        found.least = fmaxl(found.least, read_bound(compiler, all->schemas[i], 1, fractions));
        found.most = fminl(found.most, -read_bound(compiler, all->schemas[i], -1, fractions));
        found.divisor = read_divisor(compiler, all->schemas[i], found.divisor);
    }
    return found;
}

bool dn_allows_number(dn_compiler *compiler, const dn_conjunction *all, json_object *number)
{
    limits found = read_limits(compiler, all, dn_type_of(number) == DN_TYPE_FRACTION);
    long double value = exact(number);
    return isfinite(value) && value >= found.least && value <= found.most &&
           (!found.divisor || fmodl(value, found.divisor) == 0);
}

static dn_expr pattern(dn_graph *graph, const char *text)
{
    return dn_regex(graph, text, strlen(text), false);
}

/* The unsigned decimals above `bound`, or also equal to it. */
static dn_expr above(dn_graph *graph, long double bound, bool or_equal)
{
    char text[MOST_DECIMALS + 32];
    int decimals = 0;
    do
        snprintf(text, sizeof text, "%.*Lf", decimals, fminl(bound, BEYOND_DIGITS));
    while (bound != floorl(bound) && strtod(text, NULL) != (double)bound &&
           ++decimals < MOST_DECIMALS);
    size_t point = strspn(text, "0123456789");
    text[point] = decimals ? '.' : '\0'; /* the program's locale may have written a comma */
    dn_expr digit = dn_symbols(graph, '0', '9'), digits = dn_repeat(graph, digit, 0, DN_UNBOUNDED);
    dn_expr fraction = pattern(graph, "(\\.\\d*)?");
    dn_expr rest = or_equal ? (decimals ? digits : fraction)
                            : pattern(graph, decimals ? "\\d*[1-9]\\d*" : "\\.\\d*[1-9]\\d*");
    for (size_t i = strlen(text); i-- > 0;) {
        uint32_t symbol = (uint8_t)text[i], later = (uint32_t)(point - i - 1);
        dn_expr any = i > point   ? digits
                      : i < point ? dn_then(graph, dn_repeat(graph, digit, later, later), fraction)
                                  : DN_NOTHING;
        rest = dn_either(graph, dn_then(graph, dn_symbol(graph, symbol), rest),
                         dn_then(graph, dn_symbols(graph, symbol + 1, '9'), any));
    }
    return dn_either(
        graph, rest,
        dn_then(graph, dn_repeat(graph, digit, (uint32_t)point + 1, DN_UNBOUNDED), fraction));
}

/* Keeps the numbers whose magnitude on the side of `sign` is at least `bound`, or for a bound that
 * is not positive, whose magnitude on the other side is within it. */
static dn_expr keep_from(dn_graph *graph, dn_expr numbers, long double bound, dn_expr sign,
                         dn_expr other_sign)
{
    if (bound <= -BEYOND_DIGITS)
        return numbers;
    if (bound > 0)
        return dn_both(graph, numbers, dn_then(graph, sign, above(graph, bound, true)));
    return dn_except(graph, numbers, dn_then(graph, other_sign, above(graph, fabsl(bound), false)));
}

static dn_expr multiples(dn_graph *graph, uint32_t divisor)
{
    dn_expr after[LARGEST_DIVISOR] = {0}; /* by the remainder so far */
    for (uint32_t i = 0; i < divisor; i++)
        after[i] = dn_declare(graph);
    for (uint32_t i = 0; i < divisor; i++) {
        dn_expr ways = i ? DN_NOTHING : pattern(graph, "(\\.0)?");
        for (uint32_t digit = 0; digit < 10; digit++)
            ways = dn_either(
                graph, ways,
                dn_then(graph, dn_symbol(graph, '0' + digit), after[(i * 10 + digit) % divisor]));
        dn_define(graph, after[i], ways);
    }
    return dn_then(graph, pattern(graph, "-?"), after[0]);
}

dn_expr dn_compile_number(dn_compiler *compiler, const dn_conjunction *all, bool fractions)
{
    dn_graph *graph = compiler->graph;
    limits found = read_limits(compiler, all, fractions);
    if (found.least == -INFINITY && found.most == INFINITY && !found.divisor) {
        /* Its characters are its bytes. */
        dn_expr *kept = &compiler->any_number[fractions];
        if (!*kept)
            *kept = pattern(graph, fractions ? DECIMAL "([eE][+-]?\\d{1,3})?" : INTEGER);
        return *kept;
    }
    dn_expr numbers = pattern(graph, !fractions      ? INTEGER
                                     : found.divisor ? INTEGER "|-?(0|[1-9]\\d{0,14})\\.0"
                                                     : DECIMAL);
    dn_expr minus = dn_symbol(graph, '-');
    numbers = keep_from(graph, numbers, found.least, DN_EMPTY, minus);
    numbers = keep_from(graph, numbers, -found.most, minus, DN_EMPTY);
    return found.divisor ? dn_both(graph, numbers, multiples(graph, found.divisor)) : numbers;
}
