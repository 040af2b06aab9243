/* Numbers lists of words: equal lists get the same number, counted from 0. */
#ifndef DUNLIN_GRAMMAR_TABLE_H
#define DUNLIN_GRAMMAR_TABLE_H

#include "base/buffer.h"

typedef struct {
    uint32_t *words;
    size_t count, capacity;
} dn_words;

static inline bool dn_words_push(dn_words *list, uint32_t word)
{
    if (list->count == list->capacity &&
        !dn_reserve(&list->words, &list->capacity, list->count + 1, sizeof word))
        return false;
    list->words[list->count++] = word;
    return true;
}

void dn_words_sort(dn_words *list);

/* Start from {0}. */
typedef struct {
    dn_words words, ends;
    uint32_t *slots; /* numbers plus 1 */
    size_t slot_count;
} dn_table;

#define DN_TABLE_FULL UINT32_MAX

/* A list that is new gets the number `ends.count` had before. DN_TABLE_FULL when out of memory. */
uint32_t dn_table_number(dn_table *table, const uint32_t *words, size_t count);
void dn_table_free(dn_table *table);

/* Valid until the next list is added. */
static inline const uint32_t *dn_table_list(const dn_table *table, uint32_t number, size_t *count)
{
    size_t start = number ? table->ends.words[number - 1] : 0;
    *count = table->ends.words[number] - start;
    return table->words.words + start;
}

#endif
