/* Turns a word into tokens: start from characters, then apply the merge of lowest rank, leftmost
 * first, until none is left. */
#include "text/tokenizer/models/bpe.h"

#include "base/spare_time.h"

#include <stdlib.h>

enum { NONE = -1, QUEUE_FANOUT = 4 };

/* An item of a linked list, and the merge that would join it to the next. */
typedef struct dn_symbol {
    int32_t entry, previous, next;
    int32_t rank, merged;
} symbol;

size_t dn_bpe_seam(const dn_bpe *bpe, int32_t left, int32_t right)
{
    dn_text_span before = dn_string_at(&bpe->vocabulary->names.list, (size_t)left);
    dn_text_span after = dn_string_at(&bpe->vocabulary->names.list, (size_t)right);
    size_t end = before.length, start = 0;
    int32_t last = before.length ? dn_previous_character(before, &end) : 0;
    int32_t first = after.length ? dn_next_character(after, &start) : 0;
    return dn_spread(dn_pair_key(last, first), DN_SEAM_BITS);
}

static bool has_bit(const uint8_t *bits, size_t index)
{
    return bits[index / 8] >> index % 8 & 1;
}

/* The queue is a heap of ranks in the high half and positions in the low half. */
static void enqueue(dn_bpe_merger *merger, uint64_t item)
{
    uint64_t *queue = merger->queue;
    size_t at = merger->queue_count++;
    for (; at > 0 && queue[(at - 1) / QUEUE_FANOUT] > item; at = (at - 1) / QUEUE_FANOUT)
        queue[at] = queue[(at - 1) / QUEUE_FANOUT];
    queue[at] = item;
}

static uint64_t dequeue(dn_bpe_merger *merger)
{
    uint64_t *queue = merger->queue;
    size_t count = --merger->queue_count, at = 0;
    uint64_t least = queue[0], moved = queue[count];
    for (size_t first; (first = at * QUEUE_FANOUT + 1) < count;) {
        size_t best = first;
        for (size_t child = first + 1; child < first + QUEUE_FANOUT && child < count; child++)
            best = queue[child] < queue[best] ? child : best;
        if (queue[best] >= moved)
            break;
        queue[at] = queue[best];
        at = best;
    }
    queue[at] = moved;
    return least;
}

static void propose_merge(dn_bpe_merger *merger, int32_t at)
{
    symbol *left = &merger->symbols[at];
    const dn_map_entry *merge = NULL;
    if (left->next != NONE)
        merge = dn_map_find(&merger->bpe->merges,
                            dn_pair_key(left->entry, merger->symbols[left->next].entry));
    left->rank = merge ? merge->first : NONE;
    if (merge) {
        left->merged = merge->second;
        enqueue(merger, dn_pair_key(left->rank, at));
    }
}

static void apply_merge(dn_bpe_merger *merger, int32_t at)
{
    symbol *left = &merger->symbols[at], *right = &merger->symbols[left->next];
    left->entry = left->merged;
    left->next = right->next;
    right->rank = NONE;
    if (left->next != NONE)
        merger->symbols[left->next].previous = at;
    if (left->previous != NONE)
        propose_merge(merger, left->previous);
    propose_merge(merger, at);
}

static dunlin_status merge_entries(dn_bpe_merger *merger, const int32_t *entries, size_t count,
                                   dn_id_list *tokens, dunlin_error *error)
{
    const int32_t *ids = merger->bpe->vocabulary->ids.ids;
    if (count == 1)
        return dn_id_list_append(tokens, &ids[entries[0]], 1) ? DUNLIN_OK : dn_fail_memory(error);
    /* Each merge takes one item from the queue and adds at most two. */
    if (!dn_reserve(&merger->symbols, &merger->symbol_capacity, count, sizeof(symbol)) ||
        !dn_reserve(&merger->queue, &merger->queue_capacity, 2 * count, sizeof(uint64_t)))
        return dn_fail_memory(error);
    symbol *symbols = merger->symbols;
    int32_t last = (int32_t)count - 1;
    for (int32_t at = 0; at <= last; at++) {
        dn_give_way_at((size_t)at);
        symbols[at] = (symbol){entries[at], at - 1, at < last ? at + 1 : NONE, NONE, NONE};
    }
    for (int32_t at = 0; at < last; at++) {
        DN_TRY(dn_poll_interrupt((size_t)at, error));
        propose_merge(merger, at);
    }
    for (size_t round = 0; merger->queue_count > 0; round++) {
        DN_TRY(dn_poll_interrupt(round, error));
        uint64_t item = dequeue(merger);
        int32_t rank = (int32_t)(item >> 32), at = (int32_t)(item & UINT32_MAX);
        if (symbols[at].rank == rank) /* otherwise one of the pair has been merged since */
            apply_merge(merger, at);
    }
    for (int32_t at = 0; at != NONE; at = symbols[at].next)
        if (!dn_id_list_append(tokens, &ids[symbols[at].entry], 1))
            return dn_fail_memory(error);
    return DUNLIN_OK;
}

/* Spells a character in byte tokens, if the vocabulary has them all. */
static bool spell_in_bytes(const dn_bpe *bpe, dn_text_span character, int32_t entries[4])
{
    for (size_t i = 0; i < character.length; i++) {
        entries[i] = bpe->vocabulary->of_byte[(unsigned char)character.data[i]];
        if (entries[i] == NONE)
            return false;
    }
    return true;
}

/* Fills merger->entries. As in the library, an unknown token waits for the next known character,
 * so byte tokens overtake it, and without an unk_token an unknown character is dropped. */
static dunlin_status look_up_characters(dn_bpe_merger *merger, dn_text_span word,
                                        dunlin_error *error)
{
    const dn_bpe *bpe = merger->bpe;
    dn_id_list *list = &merger->entries;
    if (!dn_reserve(&list->ids, &list->capacity, word.length, sizeof *list->ids))
        return dn_fail_memory(error);
    list->count = 0;
    bool unknown_waits = false;
    for (size_t at = 0; at < word.length;) {
        size_t start = at;
        dn_give_way_at(list->count);
        int32_t code = dn_next_character(word, &at);
        dn_text_span character = dn_subspan(word, start, at);
        int32_t entry = code < DN_SMALL_CHARACTERS
                            ? bpe->of_character[code]
                            : dn_string_set_find(&bpe->vocabulary->names, character);
        if (entry == NONE && spell_in_bytes(bpe, character, list->ids + list->count)) {
            list->count += character.length;
            continue;
        }
        if (entry == NONE && bpe->has_unknown && bpe->unknown == NONE)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "tokenizer.json has neither U+%04X nor its unk_token in vocab",
                           (unsigned)code);
        if (unknown_waits && (entry != NONE || !bpe->fuse_unknown))
            list->ids[list->count++] = bpe->unknown;
        unknown_waits = entry == NONE && bpe->has_unknown;
        if (entry != NONE)
            list->ids[list->count++] = entry;
    }
    if (unknown_waits)
        list->ids[list->count++] = bpe->unknown;
    return DUNLIN_OK;
}

/* Merges each stretch that no merge can leave, so the queue stays short even where the whole text
 * is one word. */
static dunlin_status merge_stretches(dn_bpe_merger *merger, dn_id_list *tokens, dunlin_error *error)
{
    const dn_bpe *bpe = merger->bpe;
    const int32_t *entries = merger->entries.ids;
    size_t count = merger->entries.count;
    for (size_t start = 0, end = 1; end <= count; end++) {
        DN_TRY(dn_poll_interrupt(end, error));
        if (end < count && has_bit(bpe->seams, dn_bpe_seam(bpe, entries[end - 1], entries[end])))
            continue;
        DN_TRY(merge_entries(merger, entries + start, end - start, tokens, error));
        start = end;
    }
    return DUNLIN_OK;
}

dunlin_status dn_merge_word(dn_bpe_merger *merger, dn_text_span word, dn_id_list *tokens,
                            dunlin_error *error)
{
    const dn_bpe *bpe = merger->bpe;
    if (!merger->merges_to_itself &&
        !(merger->merges_to_itself = calloc(bpe->vocabulary->ids.count / 8 + 1, 1)))
        return dn_fail_memory(error);
    int32_t whole = dn_string_set_find(&bpe->vocabulary->names, word);
    if (whole != NONE && (bpe->ignore_merges || has_bit(merger->merges_to_itself, (size_t)whole)))
        return dn_id_list_append(tokens, &bpe->vocabulary->ids.ids[whole], 1)
                   ? DUNLIN_OK
                   : dn_fail_memory(error);
    size_t before = tokens->count;
    DN_TRY(look_up_characters(merger, word, error));
    DN_TRY(merge_stretches(merger, tokens, error));
    if (whole != NONE && tokens->count == before + 1 &&
        tokens->ids[before] == bpe->vocabulary->ids.ids[whole])
        merger->merges_to_itself[whole / 8] |= 1 << whole % 8;
    return DUNLIN_OK;
}

void dn_bpe_merger_free(dn_bpe_merger *merger)
{
    free(merger->entries.ids);
    free(merger->symbols);
    free(merger->queue);
    free(merger->merges_to_itself);
}
