#include "engine/scheduling/scheduler.h"

#include <stdlib.h>

/* What a running sequence needs besides pages. */
typedef struct dn_sequence_slot {
    dn_page *tables;   /* [table][page]; DN_NO_PAGE behind a window */
    dn_page_key *keys; /* of the first `keyed` pages */
    size_t keyed, table_length, window_start, held, rope_table;
    struct dn_sequence_slot *next_free;
} sequence_slot;

static size_t most_pages(const dn_scheduler *scheduler)
{
    return dn_pages_for(scheduler->limits.max_length);
}

dunlin_status dn_scheduler_init(dn_scheduler *scheduler, dn_scheduler_limits limits,
                                dunlin_error *error)
{
    *scheduler = (dn_scheduler){.limits = limits};
    size_t count = limits.max_sequences, pages = most_pages(scheduler);
    scheduler->planned = calloc(count, sizeof *scheduler->planned);
    scheduler->slots = calloc(count, sizeof(sequence_slot));
    scheduler->tables = calloc(count * limits.tables.count, pages * sizeof(dn_page));
    scheduler->keys = calloc(count, pages * sizeof(dn_page_key));
    if (!scheduler->planned || !scheduler->slots || !scheduler->tables || !scheduler->keys)
        return dn_fail_memory(error);
    for (size_t i = count; i-- > 0;) {
        scheduler->slots[i] =
            (sequence_slot){.tables = scheduler->tables + i * limits.tables.count * pages,
                            .keys = scheduler->keys + i * pages,
                            .next_free = scheduler->free_slots};
        scheduler->free_slots = &scheduler->slots[i];
    }
    return dn_pages_create(limits.pages, limits.idle_pages, &scheduler->pages, error);
}

void dn_scheduler_free(dn_scheduler *scheduler)
{
    dn_pages_free(scheduler->pages);
    free(scheduler->planned);
    free(scheduler->slots);
    free(scheduler->tables);
    free(scheduler->keys);
}

static dn_page *table_of(const dn_scheduler *scheduler, const sequence_slot *slot, size_t table)
{
    return slot->tables + table * most_pages(scheduler);
}

static bool is_windowed(const dn_scheduler *scheduler, size_t table)
{
    return table >= scheduler->limits.tables.full;
}

/* The first page that windowed layers need from the token at `position` on. */
static size_t window_start(const dn_scheduler *scheduler, size_t position)
{
    return dn_first_visible(position, scheduler->limits.tables.window) / DN_PAGE_TOKENS;
}

static dn_page_key hash_page(const dn_sequence *sequence, size_t rope_table,
                             const dn_page_key *before, size_t page)
{
    const dn_prompt *prompt = sequence->prompt;
    size_t first = page * DN_PAGE_TOKENS;
    int32_t content[DN_PAGE_TOKENS + 1] = {[DN_PAGE_TOKENS] = (int32_t)rope_table};
    for (size_t i = 0; i < DN_PAGE_TOKENS; i++)
        content[i] = dn_sequence_token(sequence, first + i);
    dn_page_key key = dn_page_key_extend(before, content, sizeof content);
    if (prompt->embeddings && first < prompt->length)
        key = dn_page_key_extend(&key, prompt->embeddings + first * prompt->width,
                                 dn_min(DN_PAGE_TOKENS, prompt->length - first) * prompt->width *
                                     sizeof(float));
    return key;
}

static dn_page_key key_of(const dn_sequence *sequence, size_t table, size_t page)
{
    sequence_slot *slot = sequence->slot;
    for (; slot->keyed <= page; slot->keyed++)
        slot->keys[slot->keyed] = hash_page(
            sequence, slot->rope_table,
            slot->keyed ? &slot->keys[slot->keyed - 1] : &sequence->prompt->salt, slot->keyed);
    dn_page_key key = slot->keys[page];
    key.words[0] += table;
    return key;
}

/* The last token is always left to run, for its logits. */
static size_t reusable_pages(const dn_sequence *sequence)
{
    return dn_min(sequence->length - 1, sequence->reusable) / DN_PAGE_TOKENS;
}

size_t dn_scheduler_cached_tokens(const dn_scheduler *scheduler, const dn_sequence *sequence,
                                  dn_probe *probe)
{
    size_t rope_table = dn_rope_table(scheduler->limits.rope, sequence->length);
    for (; probe->found < reusable_pages(sequence); probe->found++) {
        if (probe->hashed == probe->found)
            probe->key =
                hash_page(sequence, rope_table,
                          probe->found ? &probe->key : &sequence->prompt->salt, probe->hashed++);
        if (dn_pages_find(scheduler->pages, &probe->key) == DN_NO_PAGE)
            break;
    }
    return probe->found * DN_PAGE_TOKENS;
}

bool dn_scheduler_would_repeat(const dn_scheduler *scheduler, const dn_sequence *sequence)
{
    size_t page = sequence->probe.found;
    size_t unseen = sequence->probe.hashed > page ? scheduler->running : 0;
    for (const dn_sequence *other = scheduler->oldest; unseen; other = other->younger) {
        unseen -= other->running;
        if (!other->running || other->computed / DN_PAGE_TOKENS > page ||
            other->length / DN_PAGE_TOKENS <= page)
            continue;
        dn_page_key key = key_of(other, 0, page);
        if (memcmp(&key, &sequence->probe.key, sizeof key) == 0)
            return true;
    }
    return false;
}

static bool is_cached(const dn_scheduler *scheduler, const dn_sequence *sequence, size_t page,
                      bool windowed)
{
    for (size_t table = 0; table < scheduler->limits.tables.count; table++) {
        dn_page_key key = key_of(sequence, table, page);
        if (is_windowed(scheduler, table) == windowed &&
            dn_pages_find(scheduler->pages, &key) == DN_NO_PAGE)
            return false;
    }
    return true;
}

/* The longest prefix, in pages, for which full layers have every page and windowed layers those in
 * the window. */
static size_t longest_hit(const dn_scheduler *scheduler, const dn_sequence *sequence)
{
    size_t most = reusable_pages(sequence);
    size_t hit = 0, unbroken_from = 0;
    for (size_t page = 0; page < most && is_cached(scheduler, sequence, page, false); page++) {
        if (!is_cached(scheduler, sequence, page, true))
            unbroken_from = page + 1;
        if (unbroken_from <= window_start(scheduler, (page + 1) * DN_PAGE_TOKENS))
            hit = page + 1;
    }
    return hit;
}

static void release_page(dn_scheduler *scheduler, sequence_slot *slot, size_t table, size_t page)
{
    dn_page *entry = &table_of(scheduler, slot, table)[page];
    if (*entry == DN_NO_PAGE)
        return;
    dn_pages_release(scheduler->pages, *entry);
    *entry = DN_NO_PAGE;
    slot->held--;
}

/* From the end, so that a prefix outlives its continuations in the cache. */
static void release_pages(dn_scheduler *scheduler, sequence_slot *slot, size_t kept)
{
    while (slot->table_length > kept) {
        slot->table_length--;
        for (size_t table = 0; table < scheduler->limits.tables.count; table++)
            release_page(scheduler, slot, table, slot->table_length);
    }
}

void dn_scheduler_suspend(dn_scheduler *scheduler, dn_sequence *sequence)
{
    if (!sequence->slot)
        return;
    release_pages(scheduler, sequence->slot, 0);
    sequence->slot->next_free = scheduler->free_slots;
    scheduler->free_slots = sequence->slot;
    scheduler->running -= sequence->running;
    if (scheduler->next_in == sequence)
        scheduler->next_in = NULL;
    sequence->slot = NULL;
    sequence->running = false;
    sequence->computed = sequence->drafted = 0;
    sequence->resting |= sequence->stand_in != 0;
}

static dn_sequence *place_in_order(const dn_scheduler *scheduler, const void *parent)
{
    for (dn_sequence *other = scheduler->youngest; parent && other; other = other->older)
        if (other->prompt->parent == parent)
            return other;
    return scheduler->youngest;
}

void dn_scheduler_add(dn_scheduler *scheduler, dn_sequence *sequence)
{
    sequence->older = place_in_order(scheduler, sequence->prompt->parent);
    sequence->younger = sequence->older ? sequence->older->younger : NULL;
    *(sequence->older ? &sequence->older->younger : &scheduler->oldest) = sequence;
    *(sequence->younger ? &sequence->younger->older : &scheduler->youngest) = sequence;
    scheduler->sequences++;
}

void dn_scheduler_remove(dn_scheduler *scheduler, dn_sequence *sequence)
{
    dn_scheduler_suspend(scheduler, sequence);
    *(sequence->older ? &sequence->older->younger : &scheduler->oldest) = sequence->younger;
    *(sequence->younger ? &sequence->younger->older : &scheduler->youngest) = sequence->older;
    scheduler->sequences--;
}

size_t dn_scheduler_pages_owed(const dn_scheduler *scheduler, const dn_sequence *sequence)
{
    size_t length = dn_planned_length(sequence);
    size_t chunk = dn_min(length - sequence->computed, scheduler->limits.max_tokens);
    size_t needed = dn_pages_needed(scheduler->limits.tables, length, chunk);
    return needed - dn_min(needed, sequence->slot->held);
}

static bool take_slot(dn_scheduler *scheduler, dn_sequence *sequence)
{
    if (sequence->slot)
        return true;
    if (scheduler->next_in)
        dn_scheduler_suspend(scheduler, scheduler->next_in);
    sequence_slot *slot = scheduler->free_slots;
    if (!slot)
        return false;
    scheduler->free_slots = slot->next_free;
    slot->keyed = 0;
    slot->rope_table = dn_rope_table(scheduler->limits.rope, sequence->length);
    sequence->slot = slot;
    scheduler->next_in = sequence;
    return true;
}

static void hold_cached_prefix(dn_scheduler *scheduler, dn_sequence *sequence)
{
    sequence_slot *slot = sequence->slot;
    slot->table_length = longest_hit(scheduler, sequence);
    sequence->computed = slot->table_length * DN_PAGE_TOKENS;
    slot->window_start = window_start(scheduler, sequence->computed);
    for (size_t table = 0; table < scheduler->limits.tables.count; table++)
        for (size_t page = 0; page < slot->table_length; page++) {
            dn_page *entry = &table_of(scheduler, slot, table)[page];
            *entry = DN_NO_PAGE;
            if (is_windowed(scheduler, table) && page < slot->window_start)
                continue;
            dn_page_key key = key_of(sequence, table, page);
            *entry = dn_pages_find(scheduler->pages, &key);
            dn_pages_hold(scheduler->pages, *entry);
            slot->held++;
        }
}

bool dn_scheduler_start(dn_scheduler *scheduler, dn_sequence *sequence, size_t owed)
{
    if (!take_slot(scheduler, sequence))
        return false;
    hold_cached_prefix(scheduler, sequence);
    if (owed + dn_scheduler_pages_owed(scheduler, sequence) >
        dn_pages_available(scheduler->pages)) {
        release_pages(scheduler, sequence->slot, 0);
        sequence->computed = 0;
        return false;
    }
    if (!sequence->started) {
        sequence->cached = sequence->computed;
        scheduler->queried_tokens += sequence->length;
        scheduler->hit_tokens += sequence->computed;
    }
    sequence->started = sequence->running = true;
    sequence->probe = (dn_probe){0};
    scheduler->next_in = NULL;
    scheduler->running++;
    return true;
}

void dn_scheduler_preempt(dn_scheduler *scheduler, dn_sequence *sequence)
{
    dn_scheduler_suspend(scheduler, sequence);
    scheduler->preemptions++;
}

static void take_pages(dn_scheduler *scheduler, sequence_slot *slot, size_t table_length)
{
    for (; slot->table_length < table_length; slot->table_length++)
        for (size_t table = 0; table < scheduler->limits.tables.count; table++, slot->held++)
            table_of(scheduler, slot, table)[slot->table_length] = dn_pages_take(scheduler->pages);
}

/* False if the sequence itself had to give way. */
static bool grow_tables(dn_scheduler *scheduler, dn_sequence *sequence, size_t length)
{
    sequence_slot *slot = sequence->slot;
    size_t tables = scheduler->limits.tables.count;
    size_t missing = (dn_pages_for(length) - slot->table_length) * tables;
    for (dn_sequence *victim = scheduler->youngest; dn_pages_available(scheduler->pages) < missing;
         victim = victim->older) {
        if (victim->running)
            dn_scheduler_preempt(scheduler, victim);
        if (victim == sequence)
            return false;
    }
    take_pages(scheduler, slot, dn_pages_for(length));
    return true;
}

void dn_scheduler_add_span(dn_scheduler *scheduler, dn_sequence *sequence, size_t tokens,
                           dn_step *step)
{
    if (!grow_tables(scheduler, sequence, sequence->computed + tokens))
        return;
    const dn_prompt *prompt = sequence->prompt;
    const sequence_slot *slot = sequence->slot;
    dn_span span = {(uint32_t)step->token_count,  (uint32_t)tokens,
                    (uint32_t)sequence->computed, (uint32_t)step->page_count,
                    (uint32_t)slot->rope_table,   0};
    for (size_t position = sequence->computed; position < dn_span_end(&span); position++) {
        if (prompt->embeddings && position < prompt->length)
            memcpy(step->embeddings + step->token_count * prompt->width,
                   prompt->embeddings + position * prompt->width, prompt->width * sizeof(float));
        step->token_T[step->token_count++] =
            position < sequence->length ? dn_sequence_token(sequence, position)
            : sequence->stand_in        ? sequence->stand_in
                                        : sequence->draft[position - sequence->length];
    }
    for (size_t table = 0; table < scheduler->limits.tables.count; table++) {
        memcpy(step->pages + step->page_count, table_of(scheduler, slot, table),
               slot->table_length * sizeof(dn_page));
        step->page_count += slot->table_length;
    }
    scheduler->planned[step->span_count] = sequence;
    step->spans[step->span_count++] = span;
}

static bool has_stale_rope(const dn_scheduler *scheduler, const dn_sequence *sequence)
{
    return sequence->slot->rope_table != dn_rope_table(scheduler->limits.rope, sequence->length);
}

void dn_scheduler_drop_stale_pages(dn_scheduler *scheduler, dn_sequence *sequence)
{
    if (sequence->running && has_stale_rope(scheduler, sequence))
        dn_scheduler_preempt(scheduler, sequence);
    if (dn_is_decoding(sequence))
        release_pages(scheduler, sequence->slot,
                      dn_pages_for(dn_planned_length(sequence) + sequence->drafted));
}

size_t dn_scheduler_spare_pages(const dn_scheduler *scheduler)
{
    size_t needed = 0, available = dn_pages_available(scheduler->pages);
    for (const dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger)
        needed +=
            sequence->running && !dn_is_decoding(sequence)
                ? dn_scheduler_pages_owed(scheduler, sequence)
            : sequence->running && sequence->slot->table_length < dn_pages_for(sequence->length)
                ? scheduler->limits.tables.count
                : 0;
    return available - dn_min(available, needed);
}

size_t dn_scheduler_draft_room(dn_scheduler *scheduler, dn_sequence *sequence, size_t most,
                               size_t *spare)
{
    sequence_slot *slot = sequence->slot;
    size_t length = sequence->length, tables = scheduler->limits.tables.count;
    size_t short_length = scheduler->limits.rope->short_length;
    if (has_stale_rope(scheduler, sequence))
        return 0;
    if (length <= short_length)
        most = dn_min(most, short_length - length);
    size_t pages = dn_min(dn_pages_for(length + most), slot->table_length + *spare / tables);
    if (pages < dn_pages_for(length))
        return 0;
    *spare -= (dn_max(pages, slot->table_length) - slot->table_length) * tables;
    take_pages(scheduler, slot, pages);
    return dn_min(most, pages * DN_PAGE_TOKENS - length);
}

const dn_page *dn_scheduler_table(const dn_sequence *sequence)
{
    return sequence->slot->tables;
}

void dn_scheduler_advance(dn_scheduler *scheduler, dn_sequence *sequence, size_t computed)
{
    sequence_slot *slot = sequence->slot;
    size_t tables = scheduler->limits.tables.count, page = sequence->computed / DN_PAGE_TOKENS;
    sequence->computed = computed;
    for (; page < computed / DN_PAGE_TOKENS; page++)
        for (size_t table = 0; table < tables; table++) {
            dn_page_key key = key_of(sequence, table, page);
            dn_pages_publish(scheduler->pages, table_of(scheduler, slot, table)[page], &key);
        }
    for (; slot->window_start < window_start(scheduler, computed); slot->window_start++)
        for (size_t table = scheduler->limits.tables.full; table < tables; table++)
            release_page(scheduler, slot, table, slot->window_start);
}

void dn_scheduler_commit(dn_scheduler *scheduler, const dn_step *step)
{
    for (size_t i = 0; i < step->span_count; i++) {
        dn_sequence *sequence = scheduler->planned[i];
        dn_scheduler_advance(scheduler, sequence,
                             dn_min(dn_span_end(&step->spans[i]), sequence->length));
        sequence->drafted = 0;
    }
}
