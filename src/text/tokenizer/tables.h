/* The containers behind vocabularies, merges and added tokens. Each starts from {0}. */
#ifndef DUNLIN_TEXT_TOKENIZER_TABLES_H
#define DUNLIN_TEXT_TOKENIZER_TABLES_H

#include "base/span.h"

typedef struct {
    int32_t *ids;
    size_t count, capacity;
} dn_id_list;

bool dn_id_list_append(dn_id_list *list, const int32_t *ids, size_t count);

/* Strings numbered from 0 in the order of their arrival. */
typedef struct {
    dn_buffer bytes;
    uint32_t *ends;
    size_t count, capacity;
} dn_string_list;

bool dn_string_list_append(dn_string_list *list, dn_text_span text);
void dn_string_list_free(dn_string_list *list);

static inline dn_text_span dn_string_at(const dn_string_list *list, size_t index)
{
    return dn_subspan(dn_text_span_of(&list->bytes), index ? list->ends[index - 1] : 0,
                      list->ends[index]);
}

/* A hash table from 64-bit keys, other than UINT64_MAX, to two numbers. */
typedef struct {
    uint64_t inverted_key; /* so that a free slot is 0 */
    int32_t first, second;
} dn_map_entry;

typedef struct {
    dn_map_entry *slots;
    size_t count;
    unsigned bits; /* there are 2^bits slots */
} dn_map;

static inline uint64_t dn_pair_key(int32_t left, int32_t right)
{
    return (uint64_t)left << 32 | (uint32_t)right;
}

/* The top `bits` bits of a product that every bit of `key` affects. */
static inline size_t dn_spread(uint64_t key, unsigned bits)
{
    return (size_t)((key ^ key >> 29) * 0x9e3779b97f4a7c15u >> (64 - bits));
}

/* The entry, or NULL. */
const dn_map_entry *dn_map_find(const dn_map *map, uint64_t key);
/* Makes room for `count` entries in all. */
bool dn_map_reserve(dn_map *map, size_t count);
/* Adds or overwrites. */
bool dn_map_put(dn_map *map, uint64_t key, int32_t first, int32_t second);

/* A list of distinct strings, searchable by content. */
typedef struct {
    dn_string_list list;
    dn_map by_hash;
    size_t longest; /* in bytes */
} dn_string_set;

/* The string's number, or -1. */
int32_t dn_string_set_find(const dn_string_set *set, dn_text_span text);
/* The string's number, old or new, or -1 when out of memory. */
int32_t dn_string_set_add(dn_string_set *set, dn_text_span text);
void dn_string_set_free(dn_string_set *set);

/* Texts of valid UTF-8, each with a value. An edge leads from a node and a character to a node and
 * its value. Node 0 is the root. */
typedef struct {
    dn_map edges;
} dn_text_trie;

typedef struct {
    int32_t node;  /* or -1 if no text goes this way */
    int32_t value; /* or -1 if no text ends here */
} dn_text_trie_place;

/* A text that is there already keeps its value, and an empty one is left out. */
bool dn_text_trie_add(dn_text_trie *trie, dn_text_span text, int32_t value);

/* Follows the character at *at, and steps over it. */
static inline dn_text_trie_place dn_text_trie_step(const dn_text_trie *trie, int32_t node,
                                                   dn_text_span text, size_t *at)
{
    const dn_map_entry *edge =
        dn_map_find(&trie->edges, dn_pair_key(node, dn_next_character(text, at)));
    return edge ? (dn_text_trie_place){edge->first, edge->second} : (dn_text_trie_place){-1, -1};
}

#endif
