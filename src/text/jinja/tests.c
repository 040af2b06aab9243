/* The tests that follow `is`. */
#include "text/jinja/builtins.h"
#include "text/jinja/text.h"

/* An undefined value passes as an empty sequence, and as callable. */
enum {
    ANY_DEFINED = ~(1 << VALUE_UNDEFINED),
    ANY_NUMBER = 1 << VALUE_BOOLEAN | 1 << VALUE_INTEGER | 1 << VALUE_FLOAT,
    ANY_SEQUENCE = 1 << VALUE_UNDEFINED | 1 << VALUE_STRING | 1 << VALUE_LIST | 1 << VALUE_TUPLE |
                   1 << VALUE_RANGE | 1 << VALUE_DICT,
    ANY_ITERABLE = ANY_SEQUENCE | 1 << VALUE_VIEW | 1 << VALUE_ITERATOR | 1 << VALUE_LOOP,
    ANY_CALLABLE = 1 << VALUE_UNDEFINED | 1 << VALUE_LOOP | 1 << VALUE_MACRO | 1 << VALUE_BUILTIN
};

static dn_value test_kind(dn_jinja *jinja, const dn_jinja_call *call)
{
    (void)jinja;
    int kind = call->self.flavor == FLAVOR_WIDE ? VALUE_INTEGER : call->self.kind;
    return dn_boolean((unsigned)call->variant >> kind & 1);
}

static dn_value test_truth(dn_jinja *jinja, const dn_jinja_call *call)
{
    (void)jinja;
    return dn_boolean(call->self.kind == VALUE_BOOLEAN && call->self.integer == call->variant);
}

static dn_value test_escaped(dn_jinja *jinja, const dn_jinja_call *call)
{
    (void)jinja;
    return dn_boolean(call->self.flavor == FLAVOR_MARKUP);
}

/* The variant is the remainder to look for. */
static dn_value test_remainder(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value divisor = call->is_given[0] ? call->given[0] : dn_integer(2);
    dn_value remainder = dn_value_compute(jinja, OPERATION_MODULO, call->self, divisor);
    return dn_boolean(dn_value_equals(jinja, remainder, dn_integer(call->variant)));
}

static dn_value test_case(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value text = dn_value_to_string(jinja, call->self);
    return dn_boolean(dn_string_is_all(jinja, text, (dn_character_class)call->variant));
}

static dn_value test_compare(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_jinja_operation operation = (dn_jinja_operation)call->variant;
    return dn_boolean(dn_value_compare(jinja, operation, call->self, call->given[0]));
}

static dn_value test_same(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value left = call->self, right = call->given[0];
    if (left.kind != right.kind || left.kind == VALUE_UNDEFINED)
        return dn_boolean(false);
    if (left.kind == VALUE_DICT || dn_value_is_array(left))
        return dn_boolean(left.text == right.text && left.length == right.length);
    return dn_boolean(dn_value_equals(jinja, left, right));
}

static dn_value test_names_filter(dn_jinja *jinja, const dn_jinja_call *call)
{
    (void)jinja;
    return dn_boolean(dn_jinja_find_filter(call->self) != NULL);
}

static dn_value test_names_test(dn_jinja *jinja, const dn_jinja_call *call)
{
    (void)jinja;
    return dn_boolean(dn_jinja_find_test(call->self) != NULL);
}

const dn_builtin *dn_jinja_find_test(dn_value name)
{
    static const dn_builtin tests[] = {
        {"defined", test_kind, "", .variant = ANY_DEFINED},
        {"undefined", test_kind, "", .variant = 1 << VALUE_UNDEFINED},
        {"none", test_kind, "", .variant = 1 << VALUE_NONE},
        {"boolean", test_kind, "", .variant = 1 << VALUE_BOOLEAN},
        {"integer", test_kind, "", .variant = 1 << VALUE_INTEGER},
        {"float", test_kind, "", .variant = 1 << VALUE_FLOAT},
        {"number", test_kind, "", .variant = ANY_NUMBER},
        {"string", test_kind, "", .variant = 1 << VALUE_STRING},
        {"mapping", test_kind, "", .variant = 1 << VALUE_DICT},
        {"sequence", test_kind, "", .variant = ANY_SEQUENCE},
        {"iterable", test_kind, "", .variant = ANY_ITERABLE},
        {"callable", test_kind, "", .variant = ANY_CALLABLE},
        {"true", test_truth, "", .variant = true},
        {"false", test_truth, "", .variant = false},
        {"escaped", test_escaped, .parameters = ""},
        {"even", test_remainder, "", .variant = 0},
        {"odd", test_remainder, "", .variant = 1},
        {"divisibleby", test_remainder, "num", .variant = 0},
        {"lower", test_case, "", .variant = CLASS_LOWER},
        {"upper", test_case, "", .variant = CLASS_UPPER},
        {"sameas", test_same, .parameters = "other"},
        {"filter", test_names_filter, .parameters = ""},
        {"test", test_names_test, .parameters = ""},
        {"in", test_compare, "seq", .variant = OPERATION_IN},
        {"==", test_compare, "other", .variant = OPERATION_EQUAL},
        {"eq", test_compare, "other", .variant = OPERATION_EQUAL},
        {"equalto", test_compare, "other", .variant = OPERATION_EQUAL},
        {"!=", test_compare, "other", .variant = OPERATION_NOT_EQUAL},
        {"ne", test_compare, "other", .variant = OPERATION_NOT_EQUAL},
        {"<", test_compare, "other", .variant = OPERATION_LESS},
        {"lt", test_compare, "other", .variant = OPERATION_LESS},
        {"lessthan", test_compare, "other", .variant = OPERATION_LESS},
        {"<=", test_compare, "other", .variant = OPERATION_LESS_OR_EQUAL},
        {"le", test_compare, "other", .variant = OPERATION_LESS_OR_EQUAL},
        {">", test_compare, "other", .variant = OPERATION_GREATER},
        {"gt", test_compare, "other", .variant = OPERATION_GREATER},
        {"greaterthan", test_compare, "other", .variant = OPERATION_GREATER},
        {">=", test_compare, "other", .variant = OPERATION_GREATER_OR_EQUAL},
        {"ge", test_compare, "other", .variant = OPERATION_GREATER_OR_EQUAL},
    };
    return dn_builtin_find(tests, DN_COUNT(tests), name);
}
