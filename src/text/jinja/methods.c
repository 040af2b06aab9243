/* The methods of Python's strings, lists and dicts. */
#include "text/jinja/interpreter.h"
#include "text/jinja/text.h"

enum {
    OF_STRING = 1 << VALUE_STRING,
    OF_LIST = 1 << VALUE_LIST,
    OF_DICT = 1 << VALUE_DICT,
    OF_LOOP = 1 << VALUE_LOOP,
    OF_SEQUENCE = OF_STRING | OF_LIST | 1 << VALUE_TUPLE
};

/* The variant of a row without a function. */
enum { LACKING, MUTATING };

static dn_value method_strip(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_string_strip(jinja, call->self, call->given[0], (dn_side)call->variant);
}

static dn_value method_split(dn_jinja *jinja, const dn_jinja_call *call)
{
    int64_t most = dn_call_integer(jinja, call, 1, -1);
    return dn_string_split(jinja, call->self, call->given[0], most, (dn_side)call->variant);
}

static dn_value method_splitlines(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_string_split_lines(jinja, call->self, dn_value_is_true(call->given[0]));
}

static dn_value method_partition(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value separator = dn_call_string(jinja, call, 0), empty = dn_string_from("");
    dn_value halves = dn_string_split(jinja, call->self, separator, 1, (dn_side)call->variant);
    if (halves.length == 2) {
        size_t at = halves.items[0].length;
        dn_value found = dn_string_part(call->self, at, at + separator.length);
        return dn_tuple_of(jinja, (dn_value[]){halves.items[0], found, halves.items[1]}, 3);
    }
    dn_value parts[] = {empty, empty, empty};
    parts[call->variant == SIDE_LEFT ? 0 : 2] = call->self;
    return dn_tuple_of(jinja, parts, 3);
}

static dn_value method_case(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_string_change_case(jinja, call->self, (dn_case)call->variant);
}

static dn_value method_is_all(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_boolean(dn_string_is_all(jinja, call->self, (dn_character_class)call->variant));
}

static dn_value method_replace(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value old = dn_call_string(jinja, call, 0), replacement = dn_call_string(jinja, call, 1);
    if (call->self.flavor == FLAVOR_MARKUP)
        replacement = dn_string_escape(jinja, replacement);
    int64_t most = dn_call_integer(jinja, call, 2, -1);
    dn_value result = dn_string_replace(jinja, call->self, old, replacement, most);
    result.flavor = call->self.flavor;
    return result;
}

/* The part of self between the arguments `start` and `end`. */
static dn_value searched_part(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_value_slice(jinja, call->self, call->given[1], call->given[2], dn_none());
}

static dn_value method_has_affix(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value text = searched_part(jinja, call);
    bool is_tuple = call->given[0].kind == VALUE_TUPLE;
    const dn_value *affixes = is_tuple ? call->given[0].items : call->given;
    for (size_t i = 0; i < (is_tuple ? call->given[0].length : 1); i++) {
        dn_value affix = dn_value_require_string(jinja, affixes[i], call->name);
        if (dn_string_has_affix(jinja, text, affix, (dn_side)call->variant))
            return dn_boolean(true);
    }
    return dn_boolean(false);
}

static dn_value method_remove_affix(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value text = call->self, affix = dn_call_string(jinja, call, 0);
    if (!dn_string_has_affix(jinja, text, affix, (dn_side)call->variant))
        return text;
    size_t start = call->variant == SIDE_LEFT ? affix.length : 0;
    return dn_string_part(text, start, start + text.length - affix.length);
}

static dn_value method_find(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value within = searched_part(jinja, call);
    if (within.kind != VALUE_STRING) {
        for (size_t i = 0; i < within.length; i++)
            if (dn_value_equals(jinja, within.items[i], call->given[0]))
                return dn_integer(within.items + i - call->self.items);
        return dn_integer(-1);
    }
    dn_value part = dn_call_string(jinja, call, 0);
    size_t at = call->variant == SIDE_LEFT ? dn_string_find(jinja, within, part, 0)
                                           : dn_string_find_last(jinja, within, part);
    if (at == DN_NOT_FOUND)
        return dn_integer(-1);
    dn_value before = dn_string(call->self.text, (size_t)(within.text - call->self.text) + at);
    return dn_integer((int64_t)dn_string_count_characters(jinja, before));
}

static dn_value method_index(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value index = method_find(jinja, call);
    if (index.integer < 0)
        dn_jinja_fail(jinja, "%s did not find what it looked for", call->name);
    return index;
}

static dn_value method_count(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value within = searched_part(jinja, call);
    int64_t count = 0;
    if (within.kind != VALUE_STRING) {
        for (size_t i = 0; i < within.length; i++)
            count += dn_value_equals(jinja, within.items[i], call->given[0]);
        return dn_integer(count);
    }
    dn_value part = dn_call_string(jinja, call, 0);
    if (part.length == 0)
        return dn_integer((int64_t)dn_string_count_characters(jinja, within) + 1);
    for (size_t at = 0; (at = dn_string_find(jinja, within, part, at)) != DN_NOT_FOUND; count++)
        at += part.length;
    return dn_integer(count);
}

static dn_value method_join(dn_jinja *jinja, const dn_jinja_call *call)
{
    if (call->self.flavor == FLAVOR_MARKUP)
        dn_jinja_refuse(jinja, "joining with a string that is marked safe");
    dn_value items = dn_value_to_list(jinja, call->given[0]);
    size_t mark = jinja->output.length;
    for (size_t i = 0; i < items.length; i++) {
        if (i)
            dn_value_write(jinja, call->self);
        dn_value_write(jinja, dn_value_require_string(jinja, items.items[i], call->name));
    }
    return dn_string_take(jinja, mark);
}

static dn_value method_format(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value positional = dn_arguments_positional(jinja, call->all);
    dn_value named = dn_arguments_named(jinja, call->all);
    return dn_string_format_braces(jinja, call->self, positional, named.dict);
}

/* How many characters self falls short of the argument `width`. */
static int64_t shortfall(dn_jinja *jinja, const dn_jinja_call *call)
{
    int64_t width = dn_call_integer(jinja, call, 0, 0);
    int64_t length = (int64_t)dn_string_count_characters(jinja, call->self);
    return width > length ? width - length : 0;
}

/* The variant has the sides to pad. */
static dn_value method_pad(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value fill = call->is_given[1] ? dn_call_string(jinja, call, 1) : dn_string_from(" ");
    if (dn_string_count_characters(jinja, fill) != 1)
        dn_jinja_fail(jinja, "%s pads with exactly one character", call->name);
    int64_t padding = shortfall(jinja, call), before = call->variant == SIDE_LEFT ? padding : 0;
    if (call->variant == SIDE_BOTH)
        before = padding / 2 + (padding % 2 && call->given[0].integer % 2);
    size_t mark = jinja->output.length;
    dn_jinja_write_repeated(jinja, fill.text, fill.length, before);
    dn_value_write(jinja, call->self);
    dn_jinja_write_repeated(jinja, fill.text, fill.length, padding - before);
    return dn_string_take(jinja, mark);
}

static dn_value method_zfill(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value text = call->self;
    size_t sign = text.length && (text.text[0] == '-' || text.text[0] == '+');
    size_t mark = jinja->output.length;
    dn_value_write(jinja, dn_string_part(text, 0, sign));
    dn_jinja_write_repeated(jinja, "0", 1, shortfall(jinja, call));
    dn_value_write(jinja, dn_string_part(text, sign, text.length));
    return dn_string_take(jinja, mark);
}

static dn_value method_get(dn_jinja *jinja, const dn_jinja_call *call)
{
    const dn_value *value = dn_dict_find(jinja, call->self.dict, call->given[0]);
    return value ? *value : call->given[1];
}

static dn_value method_view(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value view = dn_dict_list(jinja, call->self.dict, (dn_dict_part)call->variant);
    view.kind = VALUE_VIEW;
    view.view_name = call->name;
    return view;
}

/* Lists and dicts never change, so a copy can be the thing itself. */
static dn_value method_copy(dn_jinja *jinja, const dn_jinja_call *call)
{
    (void)jinja;
    return call->self;
}

bool dn_method_mutates(const dn_builtin *method)
{
    return !method->function && method->variant == MUTATING;
}

static const dn_builtin methods[] = {
    {"capitalize", method_case, "", CASE_CAPITALIZE, OF_STRING},
    {"center", method_pad, "width fillchar?", SIDE_BOTH, OF_STRING},
    {"changed", dn_loop_changed, "*", 0, OF_LOOP},
    {"copy", method_copy, "", 0, OF_LIST | OF_DICT},
    {"count", method_count, "value start? end?", 0, OF_SEQUENCE},
    {"cycle", dn_loop_cycle, "*", 0, OF_LOOP},
    {"endswith", method_has_affix, "suffix start? end?", SIDE_RIGHT, OF_STRING},
    {"find", method_find, "sub start? end?", SIDE_LEFT, OF_STRING},
    {"format", method_format, "*", 0, OF_STRING},
    {"get", method_get, "key default?", 0, OF_DICT},
    {"index", method_index, "value start? end?", SIDE_LEFT, OF_SEQUENCE},
    {"isalnum", method_is_all, "", CLASS_ALNUM, OF_STRING},
    {"isalpha", method_is_all, "", CLASS_ALPHA, OF_STRING},
    {"isdecimal", method_is_all, "", CLASS_DECIMAL, OF_STRING},
    {"isdigit", method_is_all, "", CLASS_DIGIT, OF_STRING},
    {"islower", method_is_all, "", CLASS_LOWER, OF_STRING},
    {"isspace", method_is_all, "", CLASS_SPACE, OF_STRING},
    {"isupper", method_is_all, "", CLASS_UPPER, OF_STRING},
    {"items", method_view, "", DICT_ITEMS, OF_DICT},
    {"join", method_join, "iterable", 0, OF_STRING},
    {"keys", method_view, "", DICT_KEYS, OF_DICT},
    {"ljust", method_pad, "width fillchar?", SIDE_RIGHT, OF_STRING},
    {"lower", method_case, "", CASE_LOWER, OF_STRING},
    {"lstrip", method_strip, "chars?", SIDE_LEFT, OF_STRING},
    {"partition", method_partition, "sep", SIDE_LEFT, OF_STRING},
    {"removeprefix", method_remove_affix, "prefix", SIDE_LEFT, OF_STRING},
    {"removesuffix", method_remove_affix, "suffix", SIDE_RIGHT, OF_STRING},
    {"replace", method_replace, "old new count?", 0, OF_STRING},
    {"rfind", method_find, "sub start? end?", SIDE_RIGHT, OF_STRING},
    {"rindex", method_index, "sub start? end?", SIDE_RIGHT, OF_STRING},
    {"rjust", method_pad, "width fillchar?", SIDE_LEFT, OF_STRING},
    {"rpartition", method_partition, "sep", SIDE_RIGHT, OF_STRING},
    {"rsplit", method_split, "sep? maxsplit?", SIDE_RIGHT, OF_STRING},
    {"rstrip", method_strip, "chars?", SIDE_RIGHT, OF_STRING},
    {"split", method_split, "sep? maxsplit?", SIDE_LEFT, OF_STRING},
    {"splitlines", method_splitlines, "keepends?", 0, OF_STRING},
    {"startswith", method_has_affix, "prefix start? end?", SIDE_LEFT, OF_STRING},
    {"strip", method_strip, "chars?", SIDE_BOTH, OF_STRING},
    {"title", method_case, "", CASE_TITLE, OF_STRING},
    {"upper", method_case, "", CASE_UPPER, OF_STRING},
    {"values", method_view, "", DICT_VALUES, OF_DICT},
    {"zfill", method_zfill, "width", 0, OF_STRING},

    {"append", NULL, "", MUTATING, OF_LIST},
    {"clear", NULL, "", MUTATING, OF_LIST | OF_DICT},
    {"extend", NULL, "", MUTATING, OF_LIST},
    {"insert", NULL, "", MUTATING, OF_LIST},
    {"pop", NULL, "", MUTATING, OF_LIST | OF_DICT},
    {"popitem", NULL, "", MUTATING, OF_DICT},
    {"remove", NULL, "", MUTATING, OF_LIST},
    {"reverse", NULL, "", MUTATING, OF_LIST},
    {"setdefault", NULL, "", MUTATING, OF_DICT},
    {"sort", NULL, "", MUTATING, OF_LIST},
    {"update", NULL, "", MUTATING, OF_DICT},

    {"casefold", NULL, "", LACKING, OF_STRING},
    {"encode", NULL, "", LACKING, OF_STRING},
    {"expandtabs", NULL, "", LACKING, OF_STRING},
    {"format_map", NULL, "", LACKING, OF_STRING},
    {"fromkeys", NULL, "", LACKING, OF_DICT | 1 << VALUE_BUILTIN},
    {"isascii", NULL, "", LACKING, OF_STRING},
    {"isidentifier", NULL, "", LACKING, OF_STRING},
    {"isnumeric", NULL, "", LACKING, OF_STRING},
    {"isprintable", NULL, "", LACKING, OF_STRING},
    {"istitle", NULL, "", LACKING, OF_STRING},
    {"maketrans", NULL, "", LACKING, OF_STRING},
    {"swapcase", NULL, "", LACKING, OF_STRING},
    {"translate", NULL, "", LACKING, OF_STRING},
};

const dn_builtin *dn_jinja_find_method(dn_value name)
{
    return dn_builtin_find(methods, DN_COUNT(methods), name);
}
