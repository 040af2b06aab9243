/* Checking values' types. */
#include "text/jinja/value.h"

const char *dn_value_type_name(dn_value value)
{
    static const char *const names[] = {
        [VALUE_NONE] = "none",
        [VALUE_UNDEFINED] = "an undefined value",
        [VALUE_BOOLEAN] = "a boolean",
        [VALUE_INTEGER] = "an integer",
        [VALUE_FLOAT] = "a float",
        [VALUE_STRING] = "a string",
        [VALUE_LIST] = "a list",
        [VALUE_TUPLE] = "a tuple",
        [VALUE_VIEW] = "a dict view",
        [VALUE_RANGE] = "a range",
        [VALUE_ITERATOR] = "an iterator",
        [VALUE_DICT] = "a dict",
        [VALUE_NAMESPACE] = "a namespace",
        [VALUE_LOOP] = "a loop",
        [VALUE_MACRO] = "a macro",
        [VALUE_BUILTIN] = "a function",
    };
    return names[value.kind];
}

void dn_value_require_defined(dn_jinja *jinja, dn_value value)
{
    if (value.kind != VALUE_UNDEFINED)
        return;
    if (value.flavor == FLAVOR_MUTATOR)
        dn_jinja_fail(jinja, "'%.*s' is not allowed: templates may not change a list or a dict",
                      DN_QUOTE(value));
    dn_jinja_fail(jinja, "'%.*s' is undefined", DN_QUOTE(value));
}

void dn_value_reject(dn_jinja *jinja, dn_value value, const char *user, const char *expected)
{
    dn_value_require_defined(jinja, value);
    dn_jinja_fail(jinja, "%s needs %s, not %s", user, expected, dn_value_type_name(value));
}

void dn_value_refuse_overflow(dn_jinja *jinja)
{
    dn_jinja_refuse(jinja, "an integer beyond 64 bits");
}

int64_t dn_value_require_integer(dn_jinja *jinja, dn_value value, const char *user)
{
    if (!dn_value_is_integral(value))
        dn_value_reject(jinja, value, user, "an integer");
    return value.integer;
}

dn_value dn_value_require_string(dn_jinja *jinja, dn_value value, const char *user)
{
    if (value.kind != VALUE_STRING)
        dn_value_reject(jinja, value, user, "a string");
    return value;
}

bool dn_value_is_true(dn_value value)
{
    if (dn_value_is_number(value))
        return dn_value_real(value) != 0;
    if (value.kind == VALUE_STRING || dn_value_holds_items(value))
        return value.length != 0;
    if (value.kind == VALUE_DICT)
        return value.dict->count != 0;
    return value.kind != VALUE_NONE && value.kind != VALUE_UNDEFINED;
}

bool dn_value_is_iterable(dn_value value)
{
    return dn_value_holds_items(value) || value.kind == VALUE_STRING || value.kind == VALUE_DICT ||
           value.kind == VALUE_ITERATOR || value.kind == VALUE_UNDEFINED;
}
