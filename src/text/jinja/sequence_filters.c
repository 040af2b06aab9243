/* Filters on lists, dicts and other things with items. */
#include "text/jinja/builtins.h"
#include "text/jinja/text.h"

enum { KEEPS_PASSING = 1, TESTS_ATTRIBUTE = 2 };

/* The keys that an attribute such as "function.name" or "0" stands for. None has no keys. */
static dn_value parse_path(dn_jinja *jinja, dn_value attribute)
{
    dn_value path = dn_list_empty();
    if (attribute.kind != VALUE_STRING)
        return attribute.kind == VALUE_NONE ? path : dn_tuple_of(jinja, &attribute, 1);
    dn_value names = dn_string_split(jinja, attribute, dn_string_from("."), -1, SIDE_LEFT);
    for (size_t i = 0; i < names.length; i++) {
        dn_value key = names.items[i];
        if (dn_string_is_all(jinja, key, CLASS_DECIMAL))
            key = dn_builtin_call(jinja, dn_jinja_find_filter(dn_string_from("int")), key,
                                  (dn_jinja_arguments){0});
        dn_list_push(jinja, &path, key);
    }
    return path;
}

/* `fallback`, unless none, stands in for what is undefined on the way. */
static dn_value follow_or(dn_jinja *jinja, dn_value item, dn_value path, dn_value fallback)
{
    dn_jinja_spend(jinja, 1 + (uint64_t)path.length);
    for (size_t i = 0; i < path.length; i++) {
        item = dn_value_item(jinja, item, path.items[i]);
        if (item.kind == VALUE_UNDEFINED && fallback.kind != VALUE_NONE)
            item = fallback;
    }
    return item;
}

static dn_value follow(dn_jinja *jinja, dn_value item, dn_value path)
{
    return follow_or(jinja, item, path, dn_none());
}

/* What an item is sorted or told apart by. */
static dn_value key_of(dn_jinja *jinja, dn_value item, dn_value path, dn_value case_sensitive)
{
    dn_value key = follow(jinja, item, path);
    bool ignores_case = key.kind == VALUE_STRING && !dn_value_is_true(case_sensitive);
    return ignores_case ? dn_string_change_case(jinja, key, CASE_LOWER) : key;
}

static dn_value filter_length(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_integer((int64_t)dn_value_length(jinja, call->self));
}

static dn_value filter_list(dn_jinja *jinja, const dn_jinja_call *call)
{
    return dn_value_to_list(jinja, call->self);
}

/* The variant is the index: 0 or -1. */
static dn_value filter_end(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value self = call->self, index = dn_integer(call->variant);
    if (self.kind != VALUE_ITERATOR)
        return dn_value_item(jinja, self.kind == VALUE_STRING ? self : filter_list(jinja, call),
                             index);
    if (call->variant != 0)
        dn_value_reject(jinja, self, call->name, "a list");
    dn_value first = dn_value_item(jinja, *self.unread, index);
    *self.unread = dn_value_slice(jinja, *self.unread, dn_integer(1), dn_none(), dn_none());
    return first;
}

static dn_value filter_reverse(dn_jinja *jinja, const dn_jinja_call *call)
{
    if (call->self.kind == VALUE_STRING)
        return dn_value_slice(jinja, call->self, dn_none(), dn_none(), dn_integer(-1));
    dn_value reversed = dn_list_reverse(jinja, dn_value_iterate(jinja, call->self));
    return call->self.kind == VALUE_ITERATOR ? reversed : dn_iterator_over(jinja, reversed);
}

static dn_value self_pairs(dn_jinja *jinja, const dn_jinja_call *call)
{
    if (call->self.kind != VALUE_DICT)
        dn_value_reject(jinja, call->self, call->name, "a dict");
    return dn_dict_list(jinja, call->self.dict, DICT_ITEMS);
}

static dn_value filter_items(dn_jinja *jinja, const dn_jinja_call *call)
{
    bool is_undefined = call->self.kind == VALUE_UNDEFINED;
    return dn_iterator_over(jinja, is_undefined ? dn_list_empty() : self_pairs(jinja, call));
}

static dn_value filter_join(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value items = filter_list(jinja, call), path = parse_path(jinja, call->given[1]);
    size_t mark = jinja->output.length;
    for (size_t i = 0; i < items.length; i++) {
        if (i && call->is_given[0])
            dn_value_write(jinja, call->given[0]);
        dn_value_write(jinja, follow(jinja, items.items[i], path));
    }
    return dn_string_take(jinja, mark);
}

static dn_value filter_sum(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value items = filter_list(jinja, call), path = parse_path(jinja, call->given[0]);
    dn_value sum = call->is_given[1] ? call->given[1] : dn_integer(0);
    for (size_t i = 0; i < items.length; i++)
        sum = dn_value_compute(jinja, OPERATION_ADD, sum, follow(jinja, items.items[i], path));
    return sum;
}

/* The variant is the order in which a better item stands to the best so far. */
static dn_value filter_extreme(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value items = filter_list(jinja, call), path = parse_path(jinja, call->given[1]);
    dn_pair best = {.value = dn_undefined(dn_string_from(call->name))};
    for (size_t i = 0; i < items.length; i++) {
        dn_value key = key_of(jinja, items.items[i], path, call->given[0]);
        if (i == 0 || dn_value_order(jinja, key, best.key) == (dn_order)call->variant)
            best = (dn_pair){key, items.items[i]};
    }
    return best.value;
}

static dn_value filter_unique(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value items = filter_list(jinja, call), path = parse_path(jinja, call->given[1]);
    dn_dict first_seen = {0};
    for (size_t i = 0; i < items.length; i++) {
        dn_value key = key_of(jinja, items.items[i], path, call->given[0]);
        if (!dn_dict_find(jinja, &first_seen, key))
            dn_dict_set(jinja, &first_seen, key, items.items[i]);
    }
    return dn_iterator_over(jinja, dn_dict_list(jinja, &first_seen, DICT_VALUES));
}

/* Sorts by each of `attributes` in turn. */
static dn_value sort_list(dn_jinja *jinja, dn_value list, dn_value attributes,
                          dn_value case_sensitive, dn_value reverse)
{
    dn_value *paths, *sorted;
    dn_list_allocate(jinja, attributes.length, &paths);
    for (size_t a = 0; a < attributes.length; a++)
        paths[a] = parse_path(jinja, attributes.items[a]);
    dn_pair *pairs = dn_jinja_allocate(jinja, list.length, sizeof *pairs);
    for (size_t i = 0; i < list.length; i++) {
        dn_value *keys;
        pairs[i] = (dn_pair){dn_list_allocate(jinja, attributes.length, &keys), list.items[i]};
        for (size_t a = 0; a < attributes.length; a++)
            keys[a] = key_of(jinja, list.items[i], paths[a], case_sensitive);
    }
    dn_pairs_sort(jinja, pairs, list.length, dn_value_is_true(reverse));
    dn_value result = dn_list_allocate(jinja, list.length, &sorted);
    for (size_t i = 0; i < list.length; i++)
        sorted[i] = pairs[i].value;
    return result;
}

static dn_value filter_sort(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value by = call->given[2];
    dn_value attributes = by.kind == VALUE_STRING
                              ? dn_string_split(jinja, by, dn_string_from(","), -1, SIDE_LEFT)
                              : dn_tuple_of(jinja, &by, 1);
    return sort_list(jinja, filter_list(jinja, call), attributes, call->given[1], call->given[0]);
}

static dn_value filter_dictsort(dn_jinja *jinja, const dn_jinja_call *call)
{
    bool by_value = dn_string_is(call->given[1], "value");
    if (call->is_given[1] && !by_value && !dn_string_is(call->given[1], "key"))
        dn_jinja_fail(jinja, "dictsort sorts by 'key' or by 'value'");
    dn_value index = dn_integer(by_value);
    return sort_list(jinja, self_pairs(jinja, call), dn_tuple_of(jinja, &index, 1), call->given[0],
                     call->given[2]);
}

static dn_value filter_batch(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value items = filter_list(jinja, call), rows = dn_list_empty();
    int64_t width = dn_call_integer(jinja, call, 0, 0);
    if (width < 1)
        dn_jinja_fail(jinja, "batch needs a count of 1 or more");
    while (items.length) {
        dn_value row = dn_value_slice(jinja, items, dn_none(), dn_integer(width), dn_none());
        items = dn_value_slice(jinja, items, dn_integer(width), dn_none(), dn_none());
        while (row.length < width && call->given[1].kind != VALUE_NONE)
            dn_list_push(jinja, &row, call->given[1]);
        dn_list_push(jinja, &rows, row);
    }
    return dn_iterator_over(jinja, rows);
}

/* Removes the first positional argument and gives it. */
static dn_value shift(dn_jinja *jinja, const dn_jinja_call *call, dn_jinja_arguments *arguments)
{
    if (arguments->positional_count == 0)
        dn_jinja_fail(jinja, "%s needs more arguments", call->name);
    arguments->count--;
    arguments->positional_count--;
    return arguments->pairs++->value;
}

static const dn_builtin *shift_builtin(dn_jinja *jinja, const dn_jinja_call *call,
                                       dn_jinja_arguments *arguments, bool is_filter)
{
    dn_value name = shift(jinja, call, arguments);
    const dn_builtin *builtin = is_filter ? dn_jinja_find_filter(name) : dn_jinja_find_test(name);
    if (!builtin)
        dn_builtin_fail_unknown(jinja, is_filter ? "filter" : "test", name);
    return builtin;
}

static dn_value filter_select(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value kept = dn_list_empty(), path = dn_list_empty();
    if (!dn_value_is_true(call->self))
        return dn_iterator_over(jinja, kept);
    dn_jinja_arguments rest = call->all;
    if (call->variant & TESTS_ATTRIBUTE)
        path = parse_path(jinja, shift(jinja, call, &rest));
    const dn_builtin *test = rest.count ? shift_builtin(jinja, call, &rest, false) : NULL;
    dn_value items = filter_list(jinja, call);
    for (size_t i = 0; i < items.length; i++) {
        dn_value value = follow(jinja, items.items[i], path);
        bool passes = dn_value_is_true(test ? dn_builtin_call(jinja, test, value, rest) : value);
        if (passes == (call->variant & KEEPS_PASSING))
            dn_list_push(jinja, &kept, items.items[i]);
    }
    return dn_iterator_over(jinja, kept);
}

static dn_value map_attribute(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value path = parse_path(jinja, call->given[0]);
    dn_value *mapped, list = dn_list_allocate(jinja, call->self.length, &mapped);
    for (size_t i = 0; i < list.length; i++)
        mapped[i] = follow_or(jinja, call->self.items[i], path, call->given[1]);
    return dn_iterator_over(jinja, list);
}

static dn_value filter_map(dn_jinja *jinja, const dn_jinja_call *call)
{
    static const dn_builtin by_attribute = {"map", map_attribute,
                                            .parameters = "attribute default?"};
    if (!dn_value_is_true(call->self))
        return dn_iterator_over(jinja, dn_list_empty());
    dn_value items = filter_list(jinja, call);
    dn_jinja_arguments rest = call->all;
    if (rest.positional_count == 0)
        return dn_builtin_call(jinja, &by_attribute, items, rest);
    const dn_builtin *filter = shift_builtin(jinja, call, &rest, true);
    dn_value *mapped, list = dn_list_allocate(jinja, items.length, &mapped);
    for (size_t i = 0; i < list.length; i++)
        mapped[i] = dn_builtin_call(jinja, filter, items.items[i], rest);
    return dn_iterator_over(jinja, list);
}

const dn_builtin *dn_jinja_find_sequence_filter(dn_value name)
{
    static const dn_builtin filters[] = {
        {"batch", filter_batch, .parameters = "linecount fill_with?"},
        {"count", filter_length, .parameters = ""},
        {"dictsort", filter_dictsort, .parameters = "case_sensitive? by? reverse?"},
        {"first", filter_end, "", .variant = 0},
        {"items", filter_items, .parameters = ""},
        {"join", filter_join, .parameters = "d? attribute?"},
        {"last", filter_end, "", .variant = -1},
        {"length", filter_length, .parameters = ""},
        {"list", filter_list, .parameters = ""},
        {"map", filter_map, .parameters = "*"},
        {"max", filter_extreme, "case_sensitive? attribute?", .variant = ORDER_GREATER},
        {"min", filter_extreme, "case_sensitive? attribute?", .variant = ORDER_LESS},
        {"reject", filter_select, "*", .variant = 0},
        {"rejectattr", filter_select, "*", .variant = TESTS_ATTRIBUTE},
        {"reverse", filter_reverse, .parameters = ""},
        {"select", filter_select, "*", .variant = KEEPS_PASSING},
        {"selectattr", filter_select, "*", .variant = KEEPS_PASSING | TESTS_ATTRIBUTE},
        {"sort", filter_sort, .parameters = "reverse? case_sensitive? attribute?"},
        {"sum", filter_sum, .parameters = "attribute? start?"},
        {"unique", filter_unique, .parameters = "case_sensitive? attribute?"},
        {.name = "groupby"},
        {.name = "random"},
        {.name = "slice"},
    };
    return dn_builtin_find(filters, DN_COUNT(filters), name);
}
