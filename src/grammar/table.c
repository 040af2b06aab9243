#include "grammar/table.h"

#include "base/numbers.h"
#include "base/spare_time.h"

#include <stdlib.h>

static int ascending(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

void dn_words_sort(dn_words *list)
{
    if (list->count > 1)
        qsort(list->words, list->count, sizeof *list->words, ascending);
}

static uint32_t *find_slot(const dn_table *table, const uint32_t *words, size_t count)
{
    uint64_t hash = count;
    for (size_t i = 0; i < count; i++)
        hash = (hash + words[i]) * 0x9e3779b97f4a7c15;
    for (size_t at = dn_mix(hash);; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        size_t length;
        const uint32_t *held = *slot ? dn_table_list(table, *slot - 1, &length) : NULL;
        if (!held || (length == count && memcmp(held, words, count * sizeof *words) == 0))
            return slot;
    }
}

static bool grow(dn_table *table)
{
    size_t slot_count = dn_max(4 * table->slot_count, 64);
    uint32_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    free(table->slots);
    table->slots = slots;
    table->slot_count = slot_count;
    for (uint32_t number = 0; number < table->ends.count; number++) {
        dn_give_way();
        size_t count;
        const uint32_t *words = dn_table_list(table, number, &count);
        *find_slot(table, words, count) = number + 1;
    }
    return true;
}

uint32_t dn_table_number(dn_table *table, const uint32_t *words, size_t count)
{
    dn_give_way();
    if (2 * table->ends.count >= table->slot_count && !grow(table))
        return DN_TABLE_FULL;
    uint32_t *slot = find_slot(table, words, count);
    if (*slot)
        return *slot - 1;
    dn_words *all = &table->words;
    if (!dn_reserve(&all->words, &all->capacity, all->count + count + 1, sizeof *words) ||
        !dn_words_push(&table->ends, (uint32_t)(all->count + count)))
        return DN_TABLE_FULL;
    memcpy(all->words + all->count, words, count * sizeof *words);
    all->count += count;
    *slot = (uint32_t)table->ends.count;
    return *slot - 1;
}

void dn_table_free(dn_table *table)
{
    free(table->words.words);
    free(table->ends.words);
    free(table->slots);
}
