/* Python's str() and repr(). */
#include "text/jinja/origins.h"
#include "text/jinja/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_DIGITS = 17, STEPS_PER_TRIAL = 40 };

/* The number `digits` x 10^`exponent`. */
typedef struct {
    uint64_t digits;
    int exponent;
} decimal;

static bool reads_back(decimal candidate, double real)
{
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", candidate.digits, candidate.exponent);
    return strtod(text, NULL) == real;
}

static decimal round_to_digits(double real, int count)
{
    char text[48];
    snprintf(text, sizeof text, "%.*e", count - 1, real);
    decimal rounded = {0};
    const char *at = text;
    for (; *at != 'e'; at++)
        if (*at != '.')
            rounded.digits = rounded.digits * 10 + (uint64_t)(*at - '0');
    rounded.exponent = (int)strtol(at + 1, NULL, 10) - (count - 1);
    return rounded;
}

static decimal shortest_decimal(dn_jinja *jinja, double real)
{
    for (int count = 1; count < MOST_DIGITS; count++) {
        dn_jinja_spend(jinja, STEPS_PER_TRIAL);
        decimal candidate = round_to_digits(real, count);
        if (reads_back(candidate, real))
            return candidate;
        /* Floats lie twice as far apart above a power of two as below it. */
        candidate.digits++;
        if (reads_back(candidate, real))
            return candidate;
    }
    return round_to_digits(real, MOST_DIGITS);
}

static void write_float(dn_jinja *jinja, double real)
{
    if (signbit(real) && !isnan(real))
        dn_jinja_write_text(jinja, "-");
    if (!isfinite(real)) {
        dn_jinja_write_text(jinja, isnan(real) ? "nan" : "inf");
        return;
    }
    static const char zeros[] = "0000000000000000";
    decimal shortest = shortest_decimal(jinja, fabs(real));
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, shortest.digits);
    int point = count + shortest.exponent; /* digits before the decimal point */
    if (point > 16 || point < -3)
        dn_jinja_write_short(jinja, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                             point - 1);
    else if (point <= 0)
        dn_jinja_write_short(jinja, "0.%.*s%s", -point, zeros, digits);
    else if (point >= count)
        dn_jinja_write_short(jinja, "%s%.*s.0", digits, point - count, zeros);
    else
        dn_jinja_write_short(jinja, "%.*s.%s", point, digits, digits + point);
}

static void write_escape(dn_jinja *jinja, int32_t character)
{
    if (character == '\n' || character == '\r' || character == '\t')
        dn_jinja_write_text(jinja, character == '\n' ? "\\n" : character == '\r' ? "\\r" : "\\t");
    else if (character < 0x100)
        dn_jinja_write_short(jinja, "\\x%02x", (unsigned)character);
    else
        dn_jinja_write_short(jinja, character < 0x10000 ? "\\u%04x" : "\\U%08x",
                             (unsigned)character);
}

static void write_quoted(dn_jinja *jinja, dn_value string)
{
    bool has_single = memchr(string.text, '\'', string.length);
    char quote = has_single && !memchr(string.text, '"', string.length) ? '"' : '\'';
    dn_jinja_write_text(jinja, string.flavor == FLAVOR_MARKUP ? "Markup(" : "");
    dn_jinja_write(jinja, &quote, 1);
    for (size_t at = 0; at < string.length;) {
        size_t mark = jinja->output.length;
        int32_t character = dn_string_next(string, &at);
        if (character == quote || character == '\\')
            dn_jinja_write_text(jinja, "\\");
        if (dn_character_is_printable(character))
            dn_character_write(jinja, character);
        else
            write_escape(jinja, character);
        dn_output_inherits(jinja, mark, string, at - 1);
    }
    dn_jinja_write(jinja, &quote, 1);
    dn_jinja_write_text(jinja, string.flavor == FLAVOR_MARKUP ? ")" : "");
}

static void write_items(dn_jinja *jinja, const char *open, dn_value sequence, const char *close)
{
    dn_jinja_write_text(jinja, open);
    for (size_t i = 0; i < sequence.length; i++) {
        dn_jinja_write_text(jinja, i ? ", " : "");
        dn_value_write_repr(jinja, sequence.items[i]);
    }
    dn_jinja_write_text(jinja, close);
}

static void write_pairs(dn_jinja *jinja, const char *open, const dn_dict *dict, const char *close)
{
    dn_jinja_write_text(jinja, open);
    for (size_t i = 0; i < dict->count; i++) {
        dn_jinja_write_text(jinja, i ? ", " : "");
        dn_value_write_repr(jinja, dict->pairs[i].key);
        dn_jinja_write_text(jinja, ": ");
        dn_value_write_repr(jinja, dict->pairs[i].value);
    }
    dn_jinja_write_text(jinja, close);
}

void dn_value_write_repr(dn_jinja *jinja, dn_value value)
{
    dn_jinja_enter(jinja);
    switch (value.kind) {
    case VALUE_NONE:
        dn_jinja_write_text(jinja, "None");
        break;
    case VALUE_UNDEFINED:
        dn_jinja_write_text(jinja, "Undefined");
        break;
    case VALUE_BOOLEAN:
        dn_jinja_write_text(jinja, value.integer ? "True" : "False");
        break;
    case VALUE_INTEGER:
        dn_jinja_write_short(jinja, "%" PRId64, value.integer);
        break;
    case VALUE_FLOAT:
        if (value.flavor == FLAVOR_WIDE)
            dn_jinja_write_text(jinja, value.digits);
        else
            write_float(jinja, value.real);
        break;
    case VALUE_STRING:
        write_quoted(jinja, value);
        break;
    case VALUE_LIST:
        write_items(jinja, "[", value, "]");
        break;
    case VALUE_TUPLE:
        write_items(jinja, "(", value, value.length == 1 ? ",)" : ")");
        break;
    case VALUE_VIEW:
        dn_jinja_write_short(jinja, "dict_%s", value.view_name);
        write_items(jinja, "([", value, "])");
        break;
    case VALUE_DICT:
        write_pairs(jinja, "{", value.dict, "}");
        break;
    case VALUE_NAMESPACE:
        write_pairs(jinja, "<Namespace {", value.dict, "}>");
        break;
    default: /* Python prints most of these with an address, which no prompt wants. */
        dn_jinja_refuse(jinja, "printing %s", dn_value_type_name(value));
    }
    dn_jinja_leave(jinja);
}

void dn_value_write(dn_jinja *jinja, dn_value value)
{
    if (value.kind == VALUE_STRING) {
        dn_jinja_write(jinja, value.text, value.length);
        dn_origins_copy(jinja, &jinja->origins, jinja->output.length - value.length, value);
    } else if (value.kind != VALUE_UNDEFINED) {
        dn_value_write_repr(jinja, value);
    }
}

dn_value dn_value_to_string(dn_jinja *jinja, dn_value value)
{
    if (value.kind == VALUE_STRING)
        return value;
    size_t mark = jinja->output.length;
    dn_value_write(jinja, value);
    return dn_string_take(jinja, mark);
}
