#include "engine/scheduling/scheduler.h"

#include "engine/scheduling/recurrence.h"

#include <stdlib.h>

/* What a running sequence needs besides pages. */
typedef struct dn_seat {
    dn_page *tables;   /* [table][page]; DN_NO_PAGE behind a window */
    dn_page_key *keys; /* of the first `keyed` pages */
    size_t keyed, table_length, window_start, held, rope_table;
    dn_recurrent_state state;
    struct dn_seat *next_free;
} dn_seat;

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
    scheduler->seats = calloc(count, sizeof(dn_seat));
    scheduler->tables = calloc(count * limits.tables.count, pages * sizeof(dn_page));
    scheduler->keys = calloc(count, pages * sizeof(dn_page_key));
    if (!scheduler->planned || !scheduler->seats || !scheduler->tables || !scheduler->keys)
        return dn_fail_memory(error);
    for (size_t i = count; i-- > 0;) {
        scheduler->seats[i] =
            (dn_seat){.tables = scheduler->tables + i * limits.tables.count * pages,
                      .keys = scheduler->keys + i * pages,
                      .next_free = scheduler->free_seats};
        scheduler->free_seats = &scheduler->seats[i];
    }
    if (limits.slots)
        DN_TRY(dn_slots_create(limits.slots, limits.snapshots, &scheduler->slots, error));
    return dn_pages_create(limits.pages, limits.idle_pages, &scheduler->pages, error);
}

void dn_scheduler_free(dn_scheduler *scheduler)
{
    dn_pages_free(scheduler->pages);
    dn_slots_free(scheduler->slots);
    free(scheduler->planned);
    free(scheduler->seats);
    free(scheduler->tables);
    free(scheduler->keys);
}

static dn_page *table_of(const dn_scheduler *scheduler, const dn_seat *seat, size_t table)
{
    return seat->tables + table * most_pages(scheduler);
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
    return dn_images_extend_key(prompt->images, key, first);
}

static dn_prefix prefix_of(const dn_sequence *sequence, size_t pages)
{
    dn_seat *seat = sequence->seat;
    for (; seat->keyed < pages; seat->keyed++)
        seat->keys[seat->keyed] = hash_page(
            sequence, seat->rope_table,
            seat->keyed ? &seat->keys[seat->keyed - 1] : &sequence->prompt->salt, seat->keyed);
    return (dn_prefix){seat->keys, pages};
}

static dn_page_key key_of(const dn_sequence *sequence, size_t table, size_t page)
{
    dn_page_key key = prefix_of(sequence, page + 1).keys[page];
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
        if (!scheduler->slots || dn_slots_has(scheduler->slots, &probe->key))
            probe->usable = probe->found + 1;
    }
    return probe->usable * DN_PAGE_TOKENS;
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
static size_t cached_pages(const dn_scheduler *scheduler, const dn_sequence *sequence, size_t most)
{
    size_t hit = 0, unbroken_from = 0;
    for (size_t page = 0; page < most && is_cached(scheduler, sequence, page, false); page++) {
        if (!is_cached(scheduler, sequence, page, true))
            unbroken_from = page + 1;
        if (unbroken_from <= window_start(scheduler, (page + 1) * DN_PAGE_TOKENS))
            hit = page + 1;
    }
    return hit;
}

/* The same, and with a snapshot at its end if the model is recurrent. */
static size_t longest_hit(const dn_scheduler *scheduler, const dn_sequence *sequence)
{
    for (size_t most = reusable_pages(sequence);;) {
        size_t hit = cached_pages(scheduler, sequence, most);
        most = scheduler->slots ? dn_slots_reach(scheduler->slots, prefix_of(sequence, hit)) : hit;
        if (most == hit)
            return hit;
    }
}

static void release_page(dn_scheduler *scheduler, dn_seat *seat, size_t table, size_t page)
{
    dn_page *entry = &table_of(scheduler, seat, table)[page];
    if (*entry == DN_NO_PAGE)
        return;
    dn_pages_release(scheduler->pages, *entry);
    *entry = DN_NO_PAGE;
    seat->held--;
}

/* From the end, so that a prefix outlives its continuations in the cache. */
static void release_pages(dn_scheduler *scheduler, dn_seat *seat, size_t kept)
{
    while (seat->table_length > kept) {
        seat->table_length--;
        for (size_t table = 0; table < scheduler->limits.tables.count; table++)
            release_page(scheduler, seat, table, seat->table_length);
    }
}

void dn_scheduler_suspend(dn_scheduler *scheduler, dn_sequence *sequence)
{
    if (!sequence->seat)
        return;
    release_pages(scheduler, sequence->seat, 0);
    if (sequence->running && scheduler->slots)
        dn_slots_release(scheduler->slots, sequence->seat->state.own);
    sequence->seat->next_free = scheduler->free_seats;
    scheduler->free_seats = sequence->seat;
    scheduler->running -= sequence->running;
    if (scheduler->next_in == sequence)
        scheduler->next_in = NULL;
    sequence->seat = NULL;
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
    sequence->arrival = scheduler->steps;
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
    return needed - dn_min(needed, sequence->seat->held);
}

static bool take_seat(dn_scheduler *scheduler, dn_sequence *sequence)
{
    if (sequence->seat)
        return true;
    if (scheduler->next_in)
        dn_scheduler_suspend(scheduler, scheduler->next_in);
    dn_seat *seat = scheduler->free_seats;
    if (!seat)
        return false;
    scheduler->free_seats = seat->next_free;
    seat->keyed = 0;
    seat->rope_table = dn_rope_table(scheduler->limits.rope, sequence->length);
    sequence->seat = seat;
    scheduler->next_in = sequence;
    return true;
}

static void hold_cached_prefix(dn_scheduler *scheduler, dn_sequence *sequence)
{
    dn_seat *seat = sequence->seat;
    seat->table_length = longest_hit(scheduler, sequence);
    sequence->computed = seat->table_length * DN_PAGE_TOKENS;
    seat->window_start = window_start(scheduler, sequence->computed);
    for (size_t table = 0; table < scheduler->limits.tables.count; table++)
        for (size_t page = 0; page < seat->table_length; page++) {
            dn_page *entry = &table_of(scheduler, seat, table)[page];
            *entry = DN_NO_PAGE;
            if (is_windowed(scheduler, table) && page < seat->window_start)
                continue;
            dn_page_key key = key_of(sequence, table, page);
            *entry = dn_pages_find(scheduler->pages, &key);
            dn_pages_hold(scheduler->pages, *entry);
            seat->held++;
        }
}

static bool take_slot(dn_scheduler *scheduler, const dn_sequence *sequence)
{
    if (!scheduler->slots)
        return true;
    dn_seat *seat = sequence->seat;
    seat->state.position = sequence->computed;
    seat->state.own = dn_slots_take(scheduler->slots, prefix_of(sequence, seat->table_length),
                                    &seat->state.source);
    return seat->state.own != DN_NO_SLOT;
}

bool dn_scheduler_start(dn_scheduler *scheduler, dn_sequence *sequence, size_t owed)
{
    if (!take_seat(scheduler, sequence))
        return false;
    hold_cached_prefix(scheduler, sequence);
    if (!dn_images_ready(sequence->prompt->images, sequence->computed)) {
        sequence->lacks_rows = true;
        sequence->uncached = sequence->prompt->length - sequence->computed;
        dn_scheduler_suspend(scheduler, sequence);
        return false;
    }
    if (owed + dn_scheduler_pages_owed(scheduler, sequence) >
            dn_pages_available(scheduler->pages) ||
        !take_slot(scheduler, sequence)) {
        release_pages(scheduler, sequence->seat, 0);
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
    sequence->uncached = 0;
    scheduler->next_in = NULL;
    scheduler->running++;
    return true;
}

void dn_scheduler_preempt(dn_scheduler *scheduler, dn_sequence *sequence)
{
    dn_scheduler_suspend(scheduler, sequence);
    scheduler->preemptions++;
}

void dn_scheduler_forget(dn_scheduler *scheduler)
{
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        if (sequence->running)
            dn_scheduler_preempt(scheduler, sequence);
        sequence->probe = (dn_probe){0};
    }
    dn_pages_forget(scheduler->pages);
    if (scheduler->slots)
        dn_slots_forget(scheduler->slots);
}

static void take_pages(dn_scheduler *scheduler, dn_seat *seat, size_t table_length)
{
    for (; seat->table_length < table_length; seat->table_length++)
        for (size_t table = 0; table < scheduler->limits.tables.count; table++, seat->held++)
            table_of(scheduler, seat, table)[seat->table_length] = dn_pages_take(scheduler->pages);
}

/* False if the sequence itself had to give way. */
static bool grow_tables(dn_scheduler *scheduler, dn_sequence *sequence, size_t length)
{
    dn_seat *seat = sequence->seat;
    size_t tables = scheduler->limits.tables.count;
    size_t missing = (dn_pages_for(length) - seat->table_length) * tables;
    for (dn_sequence *victim = scheduler->youngest; dn_pages_available(scheduler->pages) < missing;
         victim = victim->older) {
        if (victim->running)
            dn_scheduler_preempt(scheduler, victim);
        if (victim == sequence)
            return false;
    }
    take_pages(scheduler, seat, dn_pages_for(length));
    return true;
}

static dn_recurrence plan_recurrence(const dn_scheduler *scheduler, const dn_sequence *sequence,
                                     const dn_span *span)
{
    size_t keyed = dn_min(dn_span_end(span) + DN_PAGE_TOKENS, sequence->length) / DN_PAGE_TOKENS;
    dn_state_cache cache = {scheduler->slots,
                            scheduler->limits.idle_pages ? scheduler->pages : NULL, sequence,
                            prefix_of(sequence, keyed).keys};
    return dn_recurrence_plan(&cache, span, &sequence->seat->state);
}

/* A caller's row has no addends. */
static void copy_embedding(const dn_prompt *prompt, size_t position, float *row, size_t width)
{
    memcpy(row, prompt->embeddings + position * prompt->width, prompt->width * sizeof(float));
    memset(row + prompt->width, 0, (width - prompt->width) * sizeof(float));
}

void dn_scheduler_add_span(dn_scheduler *scheduler, dn_sequence *sequence, size_t tokens,
                           dn_step *step)
{
    if (!grow_tables(scheduler, sequence, sequence->computed + tokens))
        return;
    const dn_prompt *prompt = sequence->prompt;
    const dn_seat *seat = sequence->seat;
    size_t width = scheduler->limits.embedding_width;
    dn_span span = {(uint32_t)step->token_count,  (uint32_t)tokens,
                    (uint32_t)sequence->computed, (uint32_t)step->page_count,
                    (uint32_t)seat->rope_table,   0};
    span.adapter = sequence->adapter_slot;
    if (scheduler->slots)
        span.recurrence = plan_recurrence(scheduler, sequence, &span);
    for (size_t position = sequence->computed; position < dn_span_end(&span); position++) {
        if (prompt->embeddings && position < prompt->length)
            copy_embedding(prompt, position, step->embeddings + step->token_count * width, width);
        step->token_T[step->token_count++] =
            position < sequence->length ? dn_sequence_token(sequence, position)
            : sequence->stand_in        ? sequence->stand_in
                                        : sequence->draft[position - sequence->length];
    }
    dn_images_fill_span(prompt->images, width, &span, step);
    for (size_t table = 0; table < scheduler->limits.tables.count; table++) {
        memcpy(step->pages + step->page_count, table_of(scheduler, seat, table),
               seat->table_length * sizeof(dn_page));
        step->page_count += seat->table_length;
    }
    scheduler->planned[step->span_count] = sequence;
    step->spans[step->span_count++] = span;
}

static bool has_stale_rope(const dn_scheduler *scheduler, const dn_sequence *sequence)
{
    return sequence->seat->rope_table != dn_rope_table(scheduler->limits.rope, sequence->length);
}

void dn_scheduler_drop_stale_pages(dn_scheduler *scheduler, dn_sequence *sequence)
{
    if (sequence->running && has_stale_rope(scheduler, sequence))
        dn_scheduler_preempt(scheduler, sequence);
    if (dn_is_decoding(sequence))
        release_pages(scheduler, sequence->seat,
                      dn_pages_for(dn_planned_length(sequence) + sequence->drafted));
}

size_t dn_scheduler_spare_pages(const dn_scheduler *scheduler)
{
    size_t needed = 0, available = dn_pages_available(scheduler->pages);
    for (const dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger)
        needed +=
            sequence->running && !dn_is_decoding(sequence)
                ? dn_scheduler_pages_owed(scheduler, sequence)
            : sequence->running && sequence->seat->table_length < dn_pages_for(sequence->length)
                ? scheduler->limits.tables.count
                : 0;
    return available - dn_min(available, needed);
}

size_t dn_scheduler_draft_room(dn_scheduler *scheduler, dn_sequence *sequence, size_t most,
                               size_t *spare)
{
    dn_seat *seat = sequence->seat;
    size_t length = sequence->length, tables = scheduler->limits.tables.count;
    size_t short_length = scheduler->limits.rope->short_length;
    if (has_stale_rope(scheduler, sequence))
        return 0;
    if (length <= short_length)
        most = dn_min(most, short_length - length);
    size_t pages = dn_min(dn_pages_for(length + most), seat->table_length + *spare / tables);
    if (pages < dn_pages_for(length))
        return 0;
    *spare -= (dn_max(pages, seat->table_length) - seat->table_length) * tables;
    take_pages(scheduler, seat, pages);
    return dn_min(most, pages * DN_PAGE_TOKENS - length);
}

const dn_page *dn_scheduler_table(const dn_sequence *sequence)
{
    return sequence->seat->tables;
}

void dn_scheduler_advance(dn_scheduler *scheduler, dn_sequence *sequence, size_t computed)
{
    dn_seat *seat = sequence->seat;
    size_t tables = scheduler->limits.tables.count, page = sequence->computed / DN_PAGE_TOKENS;
    sequence->computed = computed;
    for (; page < computed / DN_PAGE_TOKENS; page++)
        for (size_t table = 0; table < tables; table++) {
            dn_page_key key = key_of(sequence, table, page);
            dn_pages_publish(scheduler->pages, table_of(scheduler, seat, table)[page], &key);
        }
    for (; seat->window_start < window_start(scheduler, computed); seat->window_start++)
        for (size_t table = scheduler->limits.tables.full; table < tables; table++)
            release_page(scheduler, seat, table, seat->window_start);
}

void dn_scheduler_commit(dn_scheduler *scheduler, const dn_step *step)
{
    for (size_t i = 0; i < step->span_count; i++) {
        dn_sequence *sequence = scheduler->planned[i];
        dn_scheduler_advance(scheduler, sequence,
                             dn_min(dn_span_end(&step->spans[i]), sequence->length));
        sequence->drafted = 0;
    }
    scheduler->steps++;
    if (scheduler->slots)
        dn_slots_end_step(scheduler->slots);
}
