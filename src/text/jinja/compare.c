/* Python's equality, ordering and membership. */
#include "text/jinja/text.h"

static dn_order order_numbers(dn_value left, dn_value right)
{
    /* A long double holds every int64_t, so that mixed comparisons are exact. */
    long double a = left.kind == VALUE_FLOAT ? left.real : (long double)left.integer;
    long double b = right.kind == VALUE_FLOAT ? right.real : (long double)right.integer;
    return a < b ? ORDER_LESS : a > b ? ORDER_GREATER : a == b ? ORDER_EQUAL : ORDER_NONE;
}

/* The length of the common prefix of two sequences. */
static size_t count_equal_items(dn_jinja *jinja, dn_value left, dn_value right)
{
    size_t i = 0;
    while (i < left.length && i < right.length &&
           dn_value_equals(jinja, dn_value_at(left, i), dn_value_at(right, i)))
        i++;
    return i;
}

static bool dicts_equal(dn_jinja *jinja, const dn_dict *left, const dn_dict *right)
{
    if (left->count != right->count)
        return false;
    for (size_t i = 0; i < left->count; i++) {
        const dn_value *other = dn_dict_find(jinja, right, left->pairs[i].key);
        if (!other || !dn_value_equals(jinja, left->pairs[i].value, *other))
            return false;
    }
    return true;
}

static bool same_kind_equals(dn_jinja *jinja, dn_value left, dn_value right)
{
    switch (left.kind) {
    case VALUE_NONE:
    case VALUE_UNDEFINED:
        return true;
    case VALUE_LIST:
    case VALUE_TUPLE:
    case VALUE_RANGE:
        return left.length == right.length && count_equal_items(jinja, left, right) == left.length;
    case VALUE_DICT:
        return dicts_equal(jinja, left.dict, right.dict);
    case VALUE_VIEW:
        dn_jinja_refuse(jinja, "comparing dict views");
    default:
        return left.text == right.text; /* the same object */
    }
}

bool dn_value_equals(dn_jinja *jinja, dn_value left, dn_value right)
{
    if (left.kind == VALUE_STRING && right.kind == VALUE_STRING) {
        bool same_length = left.length == right.length;
        dn_jinja_spend_bytes(jinja, same_length ? left.length : 0);
        return same_length && memcmp(left.text, right.text, left.length) == 0;
    }
    dn_jinja_enter(jinja);
    bool equal = dn_value_is_number(left) && dn_value_is_number(right)
                     ? order_numbers(left, right) == ORDER_EQUAL
                     : left.kind == right.kind && same_kind_equals(jinja, left, right);
    dn_jinja_leave(jinja);
    return equal;
}

dn_order dn_value_order(dn_jinja *jinja, dn_value left, dn_value right)
{
    dn_jinja_spend(jinja, 1);
    if (dn_value_is_number(left) && dn_value_is_number(right))
        return order_numbers(left, right);
    dn_value_require_defined(jinja, left);
    dn_value_require_defined(jinja, right);
    if (left.kind != right.kind || (left.kind != VALUE_STRING && !dn_value_is_array(left)))
        dn_jinja_fail(jinja, "cannot compare %s with %s", dn_value_type_name(left),
                      dn_value_type_name(right));

    size_t shorter = left.length < right.length ? left.length : right.length;
    dn_order order = order_numbers(dn_integer(left.length), dn_integer(right.length));
    if (left.kind == VALUE_STRING) {
        /* UTF-8 sorts as its code points do. */
        dn_jinja_spend_bytes(jinja, shorter);
        int sign = memcmp(left.text, right.text, shorter);
        return sign < 0 ? ORDER_LESS : sign > 0 ? ORDER_GREATER : order;
    }
    dn_jinja_enter(jinja);
    size_t common = count_equal_items(jinja, left, right);
    if (common < shorter)
        order = dn_value_order(jinja, left.items[common], right.items[common]);
    dn_jinja_leave(jinja);
    return order;
}

bool dn_value_contains(dn_jinja *jinja, dn_value container, dn_value item)
{
    if (container.kind == VALUE_STRING) {
        dn_value part = dn_value_require_string(jinja, item, "searching a string");
        return dn_string_find(jinja, container, part, 0) != DN_NOT_FOUND;
    }
    if (container.kind == VALUE_DICT)
        return dn_dict_find(jinja, container.dict, item) != NULL;
    if (!dn_value_is_iterable(container))
        dn_value_reject(jinja, container, "'in'", "a string, a list or a dict");
    dn_value items = dn_value_iterate(jinja, container);
    for (uint32_t i = 0; i < items.length; i++) {
        if (!dn_value_equals(jinja, dn_value_at(items, i), item))
            continue;
        if (container.kind == VALUE_ITERATOR) {
            container.unread->items = items.items + i + 1;
            container.unread->length = items.length - i - 1;
        }
        return true;
    }
    return false;
}

/* Not qsort, which is unstable and would leak its buffer when a comparison fails. */
static void merge_sort(dn_jinja *jinja, dn_pair *pairs, dn_pair *scratch, size_t count,
                       dn_order overtakes)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    merge_sort(jinja, pairs, scratch, half, overtakes);
    merge_sort(jinja, pairs + half, scratch, count - half, overtakes);
    memcpy(scratch, pairs, half * sizeof *pairs);
    for (size_t left = 0, right = half, to = 0; left < half; to++) {
        bool take_right = right < count &&
                          dn_value_order(jinja, pairs[right].key, scratch[left].key) == overtakes;
        pairs[to] = take_right ? pairs[right++] : scratch[left++];
    }
}

void dn_pairs_sort(dn_jinja *jinja, dn_pair *pairs, size_t count, bool reverse)
{
    dn_pair *scratch = dn_jinja_allocate(jinja, count / 2, sizeof *scratch);
    merge_sort(jinja, pairs, scratch, count, reverse ? ORDER_GREATER : ORDER_LESS);
}
