/* Ordered dicts, which also hold namespaces and scopes. Small ones are searched in order. */
#include "text/jinja/value.h"

enum { MOST_WITHOUT_HASHING = 16, SLOTS_PER_PAIR = 2 };

/* Equal keys must agree, so 1, 1.0 and true all hash as the float. */
static uint64_t hash_key(dn_jinja *jinja, uint64_t hash, dn_value key)
{
    dn_jinja_enter(jinja);
    if (key.kind == VALUE_STRING) {
        dn_jinja_spend(jinja, key.length / 4);
        hash = dn_hash_text(hash, dn_string_span(key));
    } else if (dn_value_is_number(key)) {
        double real = dn_value_is_true(key) ? dn_value_real(key) : 0;
        hash = dn_hash_text(hash, (dn_text_span){(const char *)&real, sizeof real});
    } else if (key.kind == VALUE_TUPLE) {
        for (size_t i = 0; i < key.length; i++)
            hash = hash_key(jinja, hash, key.items[i]);
    }
    dn_jinja_leave(jinja);
    return hash;
}

/* The slot that holds `key`, or the empty one where it belongs. */
static uint32_t *find_slot(dn_jinja *jinja, const dn_dict *dict, dn_value key)
{
    size_t slot_count = (size_t)dict->capacity * SLOTS_PER_PAIR;
    uint64_t hash = hash_key(jinja, DN_HASH_START, key);
    size_t at = (hash ^ hash >> 32) % slot_count;
    while (dict->slots[at] && !dn_value_equals(jinja, dict->pairs[dict->slots[at] - 1].key, key))
        at = (at + 1) % slot_count;
    return &dict->slots[at];
}

static void clear_slots(dn_jinja *jinja, dn_dict *dict)
{
    size_t bytes = (size_t)dict->capacity * SLOTS_PER_PAIR * sizeof *dict->slots;
    dn_jinja_spend_bytes(jinja, bytes);
    memset(dict->slots, 0, bytes);
}

static void reserve(dn_jinja *jinja, dn_dict *dict, size_t capacity)
{
    dn_pair *pairs = dn_jinja_allocate(jinja, capacity, sizeof *pairs);
    if (dict->pairs)
        memcpy(pairs, dict->pairs, dict->count * sizeof *pairs);
    dict->pairs = pairs;
    dict->capacity = (uint32_t)capacity;
    if (capacity <= MOST_WITHOUT_HASHING)
        return;
    dict->slots = dn_jinja_allocate(jinja, capacity * SLOTS_PER_PAIR, sizeof *dict->slots);
    clear_slots(jinja, dict);
    for (uint32_t i = 0; i < dict->count; i++)
        *find_slot(jinja, dict, pairs[i].key) = i + 1;
}

dn_value dn_dict_new(dn_jinja *jinja, size_t expected_count)
{
    dn_dict *dict = dn_jinja_allocate(jinja, 1, sizeof *dict);
    *dict = (dn_dict){0};
    reserve(jinja, dict, expected_count);
    return (dn_value){.kind = VALUE_DICT, .dict = dict};
}

void dn_dict_clear(dn_jinja *jinja, dn_dict *dict)
{
    dict->count = 0;
    if (dict->slots)
        clear_slots(jinja, dict);
}

/* Rules out most names at a glance: every variable and member is found this way. */
static bool may_equal(const dn_value *a, const dn_value *b)
{
    if (a->kind != VALUE_STRING || b->kind != VALUE_STRING)
        return true;
    return a->length == b->length && (a->length == 0 || a->text[0] == b->text[0]);
}

dn_value *dn_dict_find(dn_jinja *jinja, const dn_dict *dict, dn_value key)
{
    if (key.kind == VALUE_LIST || key.kind == VALUE_DICT)
        dn_jinja_fail(jinja, "%s cannot be a dict's key", dn_value_type_name(key));
    if (dict->slots) {
        uint32_t position = *find_slot(jinja, dict, key);
        return position ? &dict->pairs[position - 1].value : NULL;
    }
    for (size_t i = 0; i < dict->count; i++)
        if (may_equal(&dict->pairs[i].key, &key) && dn_value_equals(jinja, dict->pairs[i].key, key))
            return &dict->pairs[i].value;
    return NULL;
}

void dn_dict_set(dn_jinja *jinja, dn_dict *dict, dn_value key, dn_value value)
{
    dn_value *present = dn_dict_find(jinja, dict, key);
    if (present) {
        *present = value;
        return;
    }
    if (!dict->pairs || dict->count == dict->capacity)
        reserve(jinja, dict, dict->capacity ? 2 * (size_t)dict->capacity : 4);
    if (dict->slots)
        *find_slot(jinja, dict, key) = dict->count + 1;
    dict->pairs[dict->count++] = (dn_pair){key, value};
}

dn_value dn_dict_list(dn_jinja *jinja, const dn_dict *dict, dn_dict_part part)
{
    dn_value *items, list = dn_list_allocate(jinja, dict->count, &items);
    for (size_t i = 0; i < dict->count; i++) {
        dn_value both[] = {[DICT_KEYS] = dict->pairs[i].key, [DICT_VALUES] = dict->pairs[i].value};
        items[i] = part == DICT_ITEMS ? dn_tuple_of(jinja, both, 2) : both[part];
    }
    return list;
}
