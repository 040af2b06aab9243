#include "engine/scheduling/recurrence.h"

_Static_assert(DN_NO_SLOT == DN_ZERO_SLOT, "a sequence without a snapshot starts from zeros");

enum {
    MOST_SNAPSHOTS = DN_MAX_SAVES - 1,
    /* Pages since the last snapshot that are worth another at any message's end, and anywhere. */
    MESSAGE_GAP = 8,
    LONGEST_GAP = 32,
    /* A generation prompt ends with up to so many tokens that the chat's next turn may lack. */
    OPENING_TOKENS = 8
};

typedef struct {
    size_t pages;
    dn_prospect prospect;
} mark;

/* Of one span, in order. */
typedef struct {
    size_t reach; /* of the last snapshot before them */
    size_t count;
    mark marks[MOST_SNAPSHOTS + 1];
} mark_list;

static size_t pages_before(const mark_list *list, size_t index)
{
    return index ? list->marks[index - 1].pages : list->reach;
}

static bool is_worth_more(const mark_list *list, size_t one, size_t other)
{
    const mark *marks = list->marks;
    if (marks[one].prospect != marks[other].prospect)
        return marks[one].prospect > marks[other].prospect;
    return marks[one].pages - pages_before(list, one) >
           marks[other].pages - pages_before(list, other);
}

static void add_mark(mark_list *list, mark added)
{
    list->marks[list->count++] = added;
    if (list->count <= MOST_SNAPSHOTS)
        return;
    size_t least = 0;
    for (size_t i = 1; i < list->count; i++)
        least = is_worth_more(list, i, least) ? least : i;
    for (list->count--; least < list->count; least++)
        list->marks[least] = list->marks[least + 1];
}

/* Another sequence has run the same pages up to here, and then others. */
static bool leaves_cached_pages(const dn_state_cache *cache, size_t pages)
{
    return dn_pages_find(cache->pages, &cache->keys[pages - 1]) != DN_NO_PAGE &&
           dn_pages_find(cache->pages, &cache->keys[pages]) == DN_NO_PAGE;
}

/* `pages` end within the prompt, before its last token. */
static void mark_prompt(const dn_state_cache *cache, mark_list *list, size_t pages)
{
    const dn_prompt *prompt = cache->sequence->prompt;
    const dn_sequence *next = cache->sequence->younger;
    size_t after = prompt->length - pages * DN_PAGE_TOKENS;
    if (!cache->pages) {
        if (after <= DN_PAGE_TOKENS && next && next->prompt == prompt)
            add_mark(list, (mark){pages, DN_LIKELY});
        return;
    }
    dn_message_end end = prompt->message_ends ? prompt->message_ends[pages] : DN_NO_END;
    size_t gap = pages - pages_before(list, list->count);
    if (after < DN_PAGE_TOKENS + OPENING_TOKENS || end == DN_OUTER_END ||
        leaves_cached_pages(cache, pages))
        add_mark(list, (mark){pages, DN_LIKELY});
    else if (gap >= (end == DN_INNER_END ? MESSAGE_GAP : LONGEST_GAP))
        add_mark(list, (mark){pages, DN_POSSIBLE});
}

/* Among the ends of pages from `first` to `last`. */
static mark_list choose_marks(const dn_state_cache *cache, size_t first, size_t last)
{
    if (first > last)
        return (mark_list){0};
    mark_list list = {dn_slots_reach(cache->slots, (dn_prefix){cache->keys, first - 1})};
    for (size_t pages = first; pages <= last; pages++) {
        if (dn_slots_has(cache->slots, &cache->keys[pages - 1]))
            continue;
        if (pages * DN_PAGE_TOKENS < cache->sequence->prompt->length)
            mark_prompt(cache, &list, pages);
        else if (pages == last && cache->pages) /* for the next turn, and after preemption */
            add_mark(&list, (mark){pages, DN_PASSING});
    }
    return list;
}

static void add_save(dn_recurrence *recurrence, size_t after, dn_slot slot)
{
    recurrence->saves[recurrence->save_count].after = (uint32_t)after;
    recurrence->saves[recurrence->save_count++].slot = slot;
}

dn_recurrence dn_recurrence_plan(const dn_state_cache *cache, const dn_span *span,
                                 dn_recurrent_state *state)
{
    /* Guesses and stand-ins may come to nothing, so they stay in the tail. */
    size_t start = span->first_position, known = dn_min(dn_span_end(span), cache->sequence->length);
    dn_recurrence made = {state->source, (uint32_t)(start - state->position),
                          .keeps_tail = known < dn_span_end(span)};
    mark_list list = choose_marks(cache, dn_pages_for(dn_max(start, state->position + 1)),
                                  known / DN_PAGE_TOKENS);
    for (const mark *each = list.marks; each < list.marks + list.count; each++) {
        dn_slot slot = dn_slots_add_snapshot(cache->slots, (dn_prefix){cache->keys, each->pages},
                                             each->prospect);
        if (slot != DN_NO_SLOT)
            add_save(&made, each->pages * DN_PAGE_TOKENS - start, slot);
    }
    add_save(&made, known - start, state->own);
    *state = (dn_recurrent_state){state->own, state->own, known};
    return made;
}
