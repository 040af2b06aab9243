/* Python's two ways of formatting: the % operator and str.format(). */
#include "text/jinja/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { MOST_PRECISION = 100, NUMBER_BYTES = 512 };

typedef struct {
    char fill, align; /* '=' pads between the sign and the digits */
    char sign;        /* what stands before a positive number, or 0 */
    char type;
    int64_t width, precision; /* -1 if not given */
} field_style;

/* Each of these consumes the start of `rest`. */

static char take_one_of(dn_value *rest, const char *choices)
{
    if (rest->length == 0 || rest->text[0] == '\0' || !strchr(choices, rest->text[0]))
        return 0;
    *rest = dn_string_part(*rest, 1, rest->length);
    return rest->text[-1];
}

static dn_value take_until(dn_jinja *jinja, dn_value *rest, const char *stops)
{
    size_t at = 0;
    while (at < rest->length && (rest->text[at] == '\0' || !strchr(stops, rest->text[at])))
        at++;
    dn_jinja_spend(jinja, 1 + at / 2);
    dn_value taken = dn_string_part(*rest, 0, at);
    *rest = dn_string_part(*rest, at, rest->length);
    return taken;
}

static int64_t take_number(dn_jinja *jinja, dn_value *rest)
{
    int64_t number = -1;
    for (char digit; number < INT32_MAX && (digit = take_one_of(rest, "0123456789"));) {
        dn_jinja_spend(jinja, 1);
        number = (number < 0 ? 0 : number * 10) + (digit - '0');
    }
    return number;
}

static void take_sizes(dn_jinja *jinja, dn_value *rest, field_style *style)
{
    style->width = take_number(jinja, rest);
    style->precision = take_one_of(rest, ".") ? take_number(jinja, rest) : -1;
}

static void print_real(dn_jinja *jinja, double real, const field_style *style, char *text)
{
    int precision = style->precision < 0 ? 6 : (int)style->precision;
    if (style->precision > MOST_PRECISION)
        dn_jinja_refuse(jinja, "a precision above %d", MOST_PRECISION);
    const char *format = style->type == 'f' ? "%.*f" : style->type == 'e' ? "%.*e" : "%.*g";
    int length = snprintf(text, NUMBER_BYTES, format, precision, isnan(real) ? NAN : real);
    dn_jinja_spend(jinja, 40 + (uint64_t)length);
}

static void print_integer(dn_jinja *jinja, int64_t integer, const field_style *style, char *text)
{
    if (style->precision >= 0)
        dn_jinja_refuse(jinja, "formatting an integer with a precision");
    const char *format = style->type == 'x'   ? "%s%" PRIx64
                         : style->type == 'X' ? "%s%" PRIX64
                         : style->type == 'o' ? "%s%" PRIo64
                                              : "%s%" PRIu64;
    snprintf(text, NUMBER_BYTES, format, integer < 0 ? "-" : "",
             integer < 0 ? -(uint64_t)integer : (uint64_t)integer);
}

static void write_padded(dn_jinja *jinja, char sign, dn_value text, const field_style *style)
{
    int64_t padding = style->width - (sign != 0) - (int64_t)dn_string_count_characters(jinja, text);
    int64_t before = style->align == '>' ? padding : style->align == '^' ? padding / 2 : 0;
    int64_t between = style->align == '=' ? padding : 0;
    dn_jinja_write_repeated(jinja, &style->fill, 1, before);
    dn_jinja_write(jinja, &sign, sign != 0);
    dn_jinja_write_repeated(jinja, &style->fill, 1, between);
    dn_value_write(jinja, text);
    dn_jinja_write_repeated(jinja, &style->fill, 1, padding - before - between);
}

static void write_field(dn_jinja *jinja, dn_value value, const field_style *style)
{
    if (style->type == 's') {
        dn_value text = dn_value_to_string(jinja, value);
        if (style->precision >= 0)
            text = dn_string_part(text, 0, dn_string_offset(jinja, text, style->precision));
        write_padded(jinja, 0, text, style);
        return;
    }
    if (!dn_value_is_number(value))
        dn_value_reject(jinja, value, "this format", "a number");
    char number[NUMBER_BYTES];
    if (strchr("feg", style->type))
        print_real(jinja, dn_value_real(value), style, number);
    else
        print_integer(jinja, dn_value_require_integer(jinja, value, "this format"), style, number);
    bool negative = number[0] == '-';
    write_padded(jinja, negative ? '-' : style->sign, dn_string_from(number + negative), style);
}

static dn_value to_repr(dn_jinja *jinja, dn_value value)
{
    size_t mark = jinja->output.length;
    dn_value_write_repr(jinja, value);
    return dn_string_take(jinja, mark);
}

static dn_value pick_named(dn_jinja *jinja, const dn_dict *named, dn_value name)
{
    const dn_value *value = dn_dict_find(jinja, named, name);
    if (!value)
        dn_jinja_fail(jinja, "the format has no value for '%.*s'", DN_QUOTE(name));
    return *value;
}

static dn_value pick_positional(dn_jinja *jinja, dn_value positional, size_t index)
{
    if (index >= positional.length)
        dn_jinja_fail(jinja, "the format has more fields than values");
    return positional.items[index];
}

static void write_percent_field(dn_jinja *jinja, dn_value *rest, dn_value value)
{
    field_style style = {.fill = ' ', .align = '>'};
    bool zeros = false;
    for (char flag; (flag = take_one_of(rest, "-+ 0")); dn_jinja_spend(jinja, 1)) {
        zeros |= flag == '0';
        if (flag == '-')
            style.align = '<';
        else if (flag != '0' && style.sign != '+')
            style.sign = flag;
    }
    take_sizes(jinja, rest, &style);
    style.type = take_one_of(rest, "srdixXofeg");
    if (!style.type)
        dn_jinja_refuse(jinja, "the %% format that goes on with '%.*s'", DN_QUOTE(*rest));
    if (style.type == 'r') {
        value = to_repr(jinja, value);
        style.type = 's';
    }
    if (strchr("di", style.type) && value.kind == VALUE_FLOAT && fabs(value.real) < 0x1p63)
        value = dn_integer((int64_t)value.real);
    if (zeros && style.align == '>' && style.type != 's') {
        style.fill = '0';
        style.align = '=';
    }
    write_field(jinja, value, &style);
}

static size_t start_formatting(dn_jinja *jinja, dn_value format)
{
    if (format.flavor == FLAVOR_MARKUP)
        dn_jinja_refuse(jinja, "a format that is marked safe");
    return jinja->output.length;
}

dn_value dn_string_format_percent(dn_jinja *jinja, dn_value format, dn_value values)
{
    dn_value positional = values.kind == VALUE_TUPLE ? values : dn_tuple_of(jinja, &values, 1);
    size_t mark = start_formatting(jinja, format), used = 0;
    while (format.length) {
        dn_value_write(jinja, take_until(jinja, &format, "%"));
        if (!take_one_of(&format, "%"))
            break;
        if (take_one_of(&format, "%")) {
            dn_jinja_write_text(jinja, "%");
        } else if (values.kind == VALUE_DICT && take_one_of(&format, "(")) {
            dn_value name = take_until(jinja, &format, ")");
            take_one_of(&format, ")");
            write_percent_field(jinja, &format, pick_named(jinja, values.dict, name));
        } else {
            write_percent_field(jinja, &format, pick_positional(jinja, positional, used++));
        }
    }
    if (used < positional.length && values.kind != VALUE_DICT)
        dn_jinja_fail(jinja, "the format has fewer fields than values");
    return dn_string_take(jinja, mark);
}

static void write_brace_field(dn_jinja *jinja, dn_value value, dn_value specification)
{
    bool is_number = dn_value_is_number(value);
    field_style style = {.fill = ' '};
    dn_value rest = specification;
    if (rest.length >= 2 && rest.text[1] && strchr("<>^", rest.text[1])) {
        style.fill = rest.text[0];
        rest = dn_string_part(rest, 1, rest.length);
    }
    style.align = take_one_of(&rest, "<>^");
    style.sign = take_one_of(&rest, "+ ");
    if (take_one_of(&rest, "0") && style.fill == ' ')
        style.fill = '0';
    if (!style.align)
        style.align = !is_number ? '<' : style.fill == '0' ? '=' : '>';
    take_sizes(jinja, &rest, &style);
    style.type = take_one_of(&rest, "sdxXofeg");
    if (!style.type && value.kind != VALUE_FLOAT)
        style.type = is_number ? 'd' : 's';
    if (rest.length || !style.type)
        dn_jinja_refuse(jinja, "the format '%.*s'", DN_QUOTE(specification));
    write_field(jinja, value, &style);
}

static dn_value take_brace_value(dn_jinja *jinja, dn_value *field, dn_value positional,
                                 const dn_dict *named, size_t *used)
{
    int64_t index = take_number(jinja, field);
    dn_value name = take_until(jinja, field, "!:.[");
    dn_value value =
        name.length ? pick_named(jinja, named, name)
                    : pick_positional(jinja, positional, index < 0 ? (*used)++ : (size_t)index);
    if (!take_one_of(field, "!"))
        return value;
    return take_one_of(field, "rs") == 'r' ? to_repr(jinja, value)
                                           : dn_value_to_string(jinja, value);
}

dn_value dn_string_format_braces(dn_jinja *jinja, dn_value format, dn_value positional,
                                 const dn_dict *named)
{
    size_t mark = start_formatting(jinja, format), used = 0;
    while (format.length) {
        dn_value_write(jinja, take_until(jinja, &format, "{}"));
        char brace[] = {take_one_of(&format, "{}"), '\0'};
        if (!brace[0] || take_one_of(&format, brace)) {
            dn_jinja_write_text(jinja, brace);
            continue;
        }
        dn_value whole = take_until(jinja, &format, "}"), field = whole;
        if (brace[0] == '}' || !take_one_of(&format, "}"))
            dn_jinja_fail(jinja, "the format has an unmatched '%s'", brace);
        dn_value value = take_brace_value(jinja, &field, positional, named, &used);
        if (!take_one_of(&field, ":") && field.length)
            dn_jinja_refuse(jinja, "the format field '%.*s'", DN_QUOTE(whole));
        if (field.length)
            write_brace_field(jinja, value, field);
        else
            dn_value_write(jinja, value);
    }
    return dn_string_take(jinja, mark);
}
