/* Filters on strings, numbers and single values. Those on sequences are in sequence_filters.c. */
#include "text/jinja/builtins.h"
#include "text/jinja/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static dn_value self_text(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_value_to_string(jinja, call->self);
}

static dn_value filter_default(dn_jinja *jinja, const dn_jinja_call *call)
{
    (void)jinja;
    bool replaces_false = dn_value_is_true(call->given[1]);
    if (call->self.kind != VALUE_UNDEFINED && (!replaces_false || dn_value_is_true(call->self)))
        return call->self;
    return call->is_given[0] ? call->given[0] : dn_string_from("");
}

static dn_value filter_safe(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value text = self_text(jinja, call);
    text.flavor = FLAVOR_MARKUP;
    return text;
}

static dn_value filter_escape(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_string_escape(jinja, self_text(jinja, call));
}

static dn_value filter_case(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_string_change_case(jinja, self_text(jinja, call), (dn_case)call->variant);
}

static dn_value filter_trim(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_string_strip(jinja, self_text(jinja, call), call->given[0], SIDE_BOTH);
}

static dn_value filter_replace(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value old = dn_value_to_string(jinja, call->given[0]);
    dn_value replacement = dn_value_to_string(jinja, call->given[1]);
    int64_t most = dn_call_integer(jinja, call, 2, -1);
    return dn_string_replace(jinja, self_text(jinja, call), old, replacement, most);
}

static dn_value filter_format(dn_jinja *jinja, const dn_jinja_call *call)
{
    bool is_named = call->all.count > call->all.positional_count;
    if (is_named && call->all.positional_count)
        dn_jinja_fail(jinja, "format takes arguments with names or without, not both");
    dn_value values =
        is_named ? dn_arguments_named(jinja, call->all) : dn_arguments_positional(jinja, call->all);
    return dn_string_format_percent(jinja, self_text(jinja, call), values);
}

/* An indent is a string, or a number of spaces. */
static dn_value indent_text(dn_jinja *jinja, dn_value indent)
{
    if (indent.kind == VALUE_STRING)
        return indent;
    return dn_value_compute(jinja, OPERATION_MULTIPLY, dn_string_from(" "), indent);
}

static dn_value filter_indent(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value indent = indent_text(jinja, call->is_given[0] ? call->given[0] : dn_integer(4));
    bool indents_first = dn_value_is_true(call->given[1]);
    bool indents_blank = dn_value_is_true(call->given[2]);
    dn_value text = dn_value_require_string(jinja, call->self, call->name);
    text = dn_value_concatenate(jinja, text, dn_string_from("\n"));
    dn_value lines = dn_string_split_lines(jinja, text, false);
    size_t mark = jinja->output.length;
    for (size_t i = 0; i < lines.length; i++) {
        dn_jinja_write_text(jinja, i ? "\n" : "");
        if (i == 0 ? indents_first : indents_blank || lines.items[i].length)
            dn_value_write(jinja, indent);
        dn_value_write(jinja, lines.items[i]);
    }
    dn_value indented = dn_string_take(jinja, mark);
    indented.flavor = text.flavor;
    return indented;
}

static dn_value filter_truncate(dn_jinja *jinja, const dn_jinja_call *call)
{
    int64_t length = dn_call_integer(jinja, call, 0, 255);
    int64_t leeway = dn_call_integer(jinja, call, 3, 5);
    dn_value end = call->is_given[2] ? dn_call_string(jinja, call, 2) : dn_string_from("...");
    int64_t end_length = (int64_t)dn_value_length(jinja, end);
    if (length < end_length || leeway < 0)
        dn_jinja_fail(jinja, "truncate needs room for its ending, and a leeway of 0 or more");
    if ((int64_t)dn_value_length(jinja, call->self) - length <= leeway)
        return call->self;
    dn_value text = dn_value_require_string(jinja, call->self, call->name);
    text = dn_string_part(text, 0, dn_string_offset(jinja, text, length - end_length));
    if (!dn_value_is_true(call->given[1]))
        text = dn_string_split(jinja, text, dn_string_from(" "), 1, SIDE_RIGHT).items[0];
    return dn_value_compute(jinja, OPERATION_ADD, text, end);
}

static dn_value filter_wordcount(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value text = self_text(jinja, call);
    int64_t count = 0;
    bool in_word = false;
    dn_jinja_spend(jinja, text.length);
    for (size_t at = 0; at < text.length;) {
        int32_t character = dn_string_next(text, &at);
        bool is_word = character == '_' || dn_character_is(character, CLASS_ALNUM);
        count += is_word && !in_word;
        in_word = is_word;
    }
    return dn_integer(count);
}

static dn_value filter_tojson(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_json_style style = {.ensure_ascii = dn_value_is_true(call->given[0]),
                           .sort_keys = dn_value_is_true(call->given[3]),
                           .item_separator = dn_string_from(", "),
                           .key_separator = dn_string_from(": ")};
    if (call->given[1].kind != VALUE_NONE) {
        style.indent = indent_text(jinja, call->given[1]);
        style.item_separator = dn_string_from(",");
    }
    if (call->given[2].kind != VALUE_NONE) {
        dn_value pair = dn_value_to_list(jinja, call->given[2]);
        if (pair.length != 2)
            dn_jinja_fail(jinja, "tojson needs two separators");
        style.item_separator = dn_value_require_string(jinja, pair.items[0], call->name);
        style.key_separator = dn_value_require_string(jinja, pair.items[1], call->name);
    }
    size_t mark = jinja->output.length;
    dn_value_write_json(jinja, call->self, &style);
    return dn_string_take(jinja, mark);
}

/* The text for strtod or strtoll, without the spaces and underscores that Python allows. */
static dn_value bare_number(dn_jinja *jinja, dn_value string)
{
    string = dn_string_strip(jinja, string, dn_none(), SIDE_BOTH);
    dn_jinja_spend(jinja, string.length);
    char *text = dn_jinja_allocate(jinja, (size_t)string.length + 1, 1);
    size_t length = 0;
    for (size_t i = 0; i < string.length; i++)
        if (string.text[i] != '_' || i == 0 || i + 1 == string.length ||
            !isxdigit((unsigned char)string.text[i - 1]) ||
            !isxdigit((unsigned char)string.text[i + 1]))
            text[length++] = string.text[i];
    text[length] = '\0';
    return dn_string(text, length);
}

static bool read_real(dn_jinja *jinja, dn_value value, double *real)
{
    dn_value_require_defined(jinja, value);
    if (value.kind != VALUE_STRING) {
        *real = dn_value_is_number(value) ? dn_value_real(value) : 0;
        return dn_value_is_number(value);
    }
    dn_value number = bare_number(jinja, value);
    char *end;
    *real = strtod(number.text, &end);
    /* C also reads hexadecimal floats and "nan(...)". */
    return number.length && end == number.text + number.length && !strpbrk(number.text, "xX(");
}

static dn_value filter_float(dn_jinja *jinja, const dn_jinja_call *call)
{
    double real;
    if (read_real(jinja, call->self, &real))
        return dn_float(real);
    return call->is_given[0] ? call->given[0] : dn_float(0);
}

static dn_value filter_int(dn_jinja *jinja, const dn_jinja_call *call)
{
    if (dn_value_is_integral(call->self))
        return dn_integer(call->self.integer);
    int64_t base = dn_call_integer(jinja, call, 1, 10);
    if (call->self.kind == VALUE_STRING && base >= 2 && base <= 36) {
        dn_value number = bare_number(jinja, call->self);
        char *end;
        errno = 0;
        long long integer = strtoll(number.text, &end, (int)base);
        if (number.length && end == number.text + number.length) {
            if (errno == ERANGE)
                dn_value_refuse_overflow(jinja);
            return dn_integer(integer);
        }
    }
    double real;
    if (!read_real(jinja, call->self, &real) || !isfinite(real))
        return call->is_given[0] ? call->given[0] : dn_integer(0);
    if (fabs(real) >= 0x1p63)
        dn_value_refuse_overflow(jinja);
    return dn_integer((int64_t)real);
}

static double self_real(dn_jinja *jinja, const dn_jinja_call *call)
{
    if (!dn_value_is_number(call->self))
        dn_value_reject(jinja, call->self, call->name, "a number");
    return dn_value_real(call->self);
}

static dn_value filter_abs(dn_jinja *jinja, const dn_jinja_call *call)
{
    bool negative = signbit(self_real(jinja, call));
    return dn_value_sign(jinja, negative ? OPERATION_SUBTRACT : OPERATION_ADD, call->self);
}

static dn_value filter_round(dn_jinja *jinja, const dn_jinja_call *call)
{
    enum { MOST_PLACES = 22 }; /* the last power of ten that a double holds exactly */
    double real = self_real(jinja, call);
    int64_t places = dn_call_integer(jinja, call, 0, 0);
    if (places < 0 || places > MOST_PLACES)
        dn_jinja_refuse(jinja, "rounding to fewer than 0 or more than %d places", MOST_PLACES);
    dn_value method = call->given[1];
    if (dn_string_is(method, "ceil") || dn_string_is(method, "floor")) {
        double scale = pow(10, (double)places);
        double whole = dn_string_is(method, "ceil") ? ceil(real * scale) : floor(real * scale);
        return dn_float(whole == 0 ? 0 : whole / scale);
    }
    if (call->is_given[1] && !dn_string_is(method, "common"))
        dn_jinja_fail(jinja, "round's method must be common, ceil or floor");
    if (dn_value_is_integral(call->self))
        return dn_integer(call->self.integer);
    /* printf rounds the exact binary value to even, as Python does. */
    char text[384];
    dn_jinja_spend(jinja, 40 + (uint64_t)snprintf(text, sizeof text, "%.*f", (int)places, real));
    return dn_float(strtod(text, NULL));
}

const dn_builtin *dn_jinja_find_filter(dn_value name)
{
    static const dn_builtin filters[] = {
        {"abs", filter_abs, .parameters = ""},
        {"capitalize", filter_case, "", .variant = CASE_CAPITALIZE},
        {"d", filter_default, .parameters = "default_value? boolean?"},
        {"default", filter_default, .parameters = "default_value? boolean?"},
        {"e", filter_escape, .parameters = ""},
        {"escape", filter_escape, .parameters = ""},
        {"float", filter_float, .parameters = "default?"},
        {"format", filter_format, .parameters = "*"},
        {"indent", filter_indent, .parameters = "width? first? blank?"},
        {"int", filter_int, .parameters = "default? base?"},
        {"lower", filter_case, "", .variant = CASE_LOWER},
        {"replace", filter_replace, .parameters = "old new count?"},
        {"round", filter_round, .parameters = "precision? method?"},
        {"safe", filter_safe, .parameters = ""},
        {"string", self_text, .parameters = ""},
        {"title", filter_case, "", .variant = CASE_TITLE_FILTER},
        {"tojson", filter_tojson, .parameters = "ensure_ascii? indent? separators? sort_keys?"},
        {"trim", filter_trim, .parameters = "chars?"},
        {"truncate", filter_truncate, .parameters = "length? killwords? end? leeway?"},
        {"upper", filter_case, "", .variant = CASE_UPPER},
        {"wordcount", filter_wordcount, .parameters = ""},
        {.name = "attr"},
        {.name = "center"},
        {.name = "filesizeformat"},
        {.name = "forceescape"},
        {.name = "pprint"},
        {.name = "striptags"},
        {.name = "urlencode"},
        {.name = "urlize"},
        {.name = "wordwrap"},
        {.name = "xmlattr"},
    };
    const dn_builtin *filter = dn_builtin_find(filters, DN_COUNT(filters), name);
    return filter ? filter : dn_jinja_find_sequence_filter(name);
}
