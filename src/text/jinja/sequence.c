/* Building strings and lists, and iterating over values. */
#include "text/jinja/origins.h"
#include "text/jinja/text.h"

dn_value dn_string_take(dn_jinja *jinja, size_t mark)
{
    size_t length = jinja->output.length - mark;
    if (length == 0)
        return dn_string_from("");
    char *text = dn_jinja_allocate(jinja, length, 1);
    memcpy(text, jinja->output.data + mark, length);
    dn_buffer_truncate(&jinja->output, mark);
    dn_value string = dn_string(text, length);
    dn_origins_move(jinja, &jinja->origins, mark, &string);
    return string;
}

dn_value dn_list_allocate(dn_jinja *jinja, size_t count, dn_value **items)
{
    *items = dn_jinja_allocate(jinja, count, sizeof **items);
    dn_jinja_spend(jinja, count);
    return (dn_value){.kind = VALUE_LIST, .length = (uint32_t)count, .items = *items};
}

dn_value dn_list_empty(void)
{
    static const dn_value no_items[1];
    return (dn_value){.kind = VALUE_LIST, .items = no_items};
}

static void extend(dn_jinja *jinja, dn_value *sequence, const void *more, size_t count)
{
    size_t item_size = sequence->kind == VALUE_STRING ? 1 : sizeof(dn_value);
    size_t used = sequence->length * item_size, added = count * item_size;
    dn_storage *storage = sequence->storage;
    if (!storage || storage->next != sequence->text + used || storage->left < added) {
        size_t capacity = (used + added) / 2 * 3 + 2 * sizeof(dn_value);
        storage = dn_jinja_allocate(jinja, 1, sizeof *storage + capacity);
        dn_jinja_spend_bytes(jinja, used);
        char *start = memcpy(storage + 1, sequence->text, used);
        *storage = (dn_storage){.next = start + used, .left = capacity - used, .start = start};
        if (sequence->kind == VALUE_STRING)
            dn_origins_copy(jinja, &storage->origins, 0, *sequence);
        sequence->text = start;
        sequence->storage = storage;
    }
    dn_jinja_spend_bytes(jinja, added);
    memcpy(storage->next, more, added);
    storage->next += added;
    storage->left -= added;
    sequence->length += (uint32_t)count;
}

void dn_list_push(dn_jinja *jinja, dn_value *list, dn_value item)
{
    extend(jinja, list, &item, 1);
}

dn_value dn_value_concatenate(dn_jinja *jinja, dn_value left, dn_value right)
{
    if (right.length == 0)
        return left;
    extend(jinja, &left, right.text, right.length);
    if (left.kind == VALUE_STRING)
        dn_origins_copy(jinja, &left.storage->origins,
                        (size_t)(left.storage->next - left.storage->start) - right.length, right);
    return left;
}

dn_value dn_list_reverse(dn_jinja *jinja, dn_value sequence)
{
    dn_value *items, list = dn_list_allocate(jinja, sequence.length, &items);
    for (size_t i = 0; i < list.length; i++)
        items[i] = dn_value_at(sequence, list.length - 1 - i);
    return list;
}

dn_value dn_tuple_of(dn_jinja *jinja, const dn_value *items, size_t count)
{
    dn_value *copy, tuple = dn_list_allocate(jinja, count, &copy);
    memcpy(copy, items, count * sizeof *copy);
    tuple.kind = VALUE_TUPLE;
    return tuple;
}

dn_value dn_iterator_over(dn_jinja *jinja, dn_value list)
{
    dn_value *unread = dn_jinja_allocate(jinja, 1, sizeof *unread);
    *unread = list;
    return (dn_value){.kind = VALUE_ITERATOR, .unread = unread};
}

size_t dn_value_length(dn_jinja *jinja, dn_value value)
{
    if (dn_value_holds_items(value))
        return value.length;
    if (value.kind == VALUE_STRING)
        return dn_string_count_characters(jinja, value);
    if (value.kind == VALUE_DICT)
        return value.dict->count;
    if (value.kind == VALUE_UNDEFINED)
        return 0;
    dn_jinja_fail(jinja, "%s has no length", dn_value_type_name(value));
}

static dn_value list_characters(dn_jinja *jinja, dn_value string)
{
    dn_value *items;
    dn_value list = dn_list_allocate(jinja, dn_string_count_characters(jinja, string), &items);
    for (size_t i = 0, at = 0; i < list.length; i++) {
        size_t start = at;
        dn_string_next(string, &at);
        items[i] = dn_string_part(string, start, at);
        items[i].flavor = FLAVOR_PLAIN;
    }
    return list;
}

dn_value dn_value_iterate(dn_jinja *jinja, dn_value value)
{
    if (dn_value_holds_items(value))
        return value;
    switch (value.kind) {
    case VALUE_STRING:
        return list_characters(jinja, value);
    case VALUE_DICT:
        return dn_dict_list(jinja, value.dict, DICT_KEYS);
    case VALUE_UNDEFINED:
        return dn_list_empty();
    case VALUE_ITERATOR: {
        dn_value unread = *value.unread;
        *value.unread = dn_list_empty();
        return unread;
    }
    default:
        dn_jinja_fail(jinja, "cannot iterate over %s", dn_value_type_name(value));
    }
}

dn_value dn_value_to_list(dn_jinja *jinja, dn_value value)
{
    dn_value sequence = dn_value_iterate(jinja, value);
    if (sequence.kind != VALUE_RANGE)
        return (dn_value){.kind = VALUE_LIST, .length = sequence.length, .items = sequence.items};
    dn_value *items, list = dn_list_allocate(jinja, sequence.length, &items);
    for (size_t i = 0; i < list.length; i++)
        items[i] = dn_value_at(sequence, i);
    return list;
}
