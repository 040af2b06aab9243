#include "text/tokenizer/tables.h"

#include <stdlib.h>

bool dn_id_list_append(dn_id_list *list, const int32_t *ids, size_t count)
{
    if (list->count + count > list->capacity &&
        !dn_reserve(&list->ids, &list->capacity, list->count + count, sizeof *ids))
        return false;
    for (size_t i = 0; i < count; i++)
        list->ids[list->count++] = ids[i];
    return true;
}

bool dn_string_list_append(dn_string_list *list, dn_text_span text)
{
    dn_buffer_append(&list->bytes, text.data, text.length);
    if (list->bytes.failed || list->bytes.length > UINT32_MAX ||
        !dn_reserve(&list->ends, &list->capacity, list->count + 1, sizeof *list->ends))
        return false;
    list->ends[list->count++] = (uint32_t)list->bytes.length;
    return true;
}

void dn_string_list_free(dn_string_list *list)
{
    dn_buffer_free(&list->bytes);
    free(list->ends);
}

/* The slot that holds `key`, or the free one where it belongs. */
static dn_map_entry *slot_for(const dn_map *map, uint64_t key)
{
    size_t mask = ((size_t)1 << map->bits) - 1, at = dn_spread(key, map->bits);
    while (map->slots[at].inverted_key && map->slots[at].inverted_key != ~key)
        at = (at + 1) & mask;
    return &map->slots[at];
}

const dn_map_entry *dn_map_find(const dn_map *map, uint64_t key)
{
    const dn_map_entry *slot = map->slots ? slot_for(map, key) : NULL;
    return slot && slot->inverted_key ? slot : NULL;
}

bool dn_map_reserve(dn_map *map, size_t count)
{
    if (map->slots && count * 2 <= (size_t)1 << map->bits)
        return true;
    dn_map larger = {.count = map->count, .bits = 6};
    while (count * 2 > (size_t)1 << larger.bits)
        larger.bits++;
    larger.slots = calloc((size_t)1 << larger.bits, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t i = 0; map->slots && i < (size_t)1 << map->bits; i++)
        if (map->slots[i].inverted_key)
            *slot_for(&larger, ~map->slots[i].inverted_key) = map->slots[i];
    free(map->slots);
    *map = larger;
    return true;
}

bool dn_map_put(dn_map *map, uint64_t key, int32_t first, int32_t second)
{
    if (!dn_map_reserve(map, map->count + 1))
        return false;
    dn_map_entry *slot = slot_for(map, key);
    map->count += !slot->inverted_key;
    *slot = (dn_map_entry){~key, first, second};
    return true;
}

/* The string's number, or -1 and in *key where to file it. Strings whose hashes collide take the
 * keys that follow. */
static int32_t locate(const dn_string_set *set, dn_text_span text, uint64_t *key)
{
    *key = dn_hash_text(DN_HASH_START, text) >> 1;
    for (const dn_map_entry *entry; (entry = dn_map_find(&set->by_hash, *key)); ++*key)
        if (dn_text_span_equals(dn_string_at(&set->list, (size_t)entry->first), text))
            return entry->first;
    return -1;
}

int32_t dn_string_set_find(const dn_string_set *set, dn_text_span text)
{
    uint64_t key;
    return text.length > set->longest ? -1 : locate(set, text, &key);
}

int32_t dn_string_set_add(dn_string_set *set, dn_text_span text)
{
    uint64_t key;
    int32_t index = locate(set, text, &key);
    if (index >= 0)
        return index;
    index = (int32_t)set->list.count;
    if (text.length > set->longest)
        set->longest = text.length;
    bool added =
        dn_string_list_append(&set->list, text) && dn_map_put(&set->by_hash, key, index, 0);
    return added ? index : -1;
}

void dn_string_set_free(dn_string_set *set)
{
    dn_string_list_free(&set->list);
    free(set->by_hash.slots);
}

bool dn_text_trie_add(dn_text_trie *trie, dn_text_span text, int32_t value)
{
    dn_map *edges = &trie->edges;
    if (!dn_map_reserve(edges, edges->count + text.length))
        return false;
    int32_t node = 0;
    for (size_t at = 0; at < text.length;) {
        uint64_t key = dn_pair_key(node, dn_next_character(text, &at));
        dn_map_entry *edge = slot_for(edges, key);
        if (!edge->inverted_key)
            *edge = (dn_map_entry){~key, (int32_t)++edges->count, -1};
        if (at == text.length && edge->second < 0)
            edge->second = value;
        node = edge->first;
    }
    return true;
}
