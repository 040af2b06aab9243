#include "executor/cpu/products/low_rank.h"

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>

enum { MOST_MATRICES = 8, TEAM_TOKENS = 16, LINE_BYTES = 64, MOST_ERRAND_LINES = 16 };

struct dn_adapted {
    const dn_low_ranks *work;
    const dn_packed_change *changes;
    const dn_operand *input;
    float *low_TR;
};

/* Some rows of one adapter, which are narrowed together. */
typedef struct {
    uint32_t slot, count, rows[TEAM_TOKENS];
} team;

typedef struct {
    alignas(LINE_BYTES) atomic_size_t items;
} counter;

struct dn_low_ranks {
    counter narrowed; /* in the loop */
    const dn_compute *compute;
    size_t slots, low_stride, most_tokens;
    float *low; /* [matrix][token][low_stride] */

    /* Of the rows. */
    size_t tokens, team_count, used_count;
    uint32_t *slot_T, *used_slots;
    team *teams, **open_teams; /* the second by slot */

    /* Of the loop. An item is a part of one matrix's ranks for one team. */
    dn_adapted matrices[MOST_MATRICES];
    size_t matrix_count, parts, items;
    /* By share of the items. A thread starts with the one whose `down`s it has fetched. */
    counter *taken;
    size_t share_count;
};

dn_low_ranks *dn_low_ranks_lay_out(const dn_compute *compute, dn_adapter_limits limits,
                                   size_t most_tokens, dn_arena *arena)
{
    if (!limits.slots)
        return NULL;
    dn_low_ranks measured, *placed = dn_arena_take(arena, 1, sizeof *placed);
    dn_low_ranks *work = placed ? placed : &measured;
    work->compute = compute;
    work->slots = limits.slots;
    work->most_tokens = most_tokens;
    /* An odd number of lines, so that a tile's tokens share no cache set. */
    work->low_stride =
        (dn_divide_up(limits.rank * sizeof(float), LINE_BYTES) | 1) * LINE_BYTES / sizeof(float);
    work->low = dn_arena_take(arena, MOST_MATRICES * most_tokens, work->low_stride * sizeof(float));
    work->slot_T = dn_arena_take(arena, most_tokens, sizeof(uint32_t));
    work->used_slots = dn_arena_take(arena, limits.slots, sizeof(uint32_t));
    work->teams = dn_arena_take(arena, most_tokens / TEAM_TOKENS + limits.slots, sizeof(team));
    work->open_teams = dn_arena_take(arena, limits.slots + 1, sizeof(team *));
    work->taken = dn_arena_take(arena, compute->threads, sizeof(counter));
    return placed;
}

static void form_teams(dn_low_ranks *work, size_t tokens)
{
    work->tokens = tokens;
    work->team_count = work->used_count = 0;
    for (size_t slot = 1; slot <= work->slots; slot++)
        work->open_teams[slot] = NULL;
    for (uint32_t row = 0; row < tokens; row++) {
        uint32_t slot = work->slot_T[row];
        team **open = &work->open_teams[slot];
        if (!slot)
            continue;
        if (!*open)
            work->used_slots[work->used_count++] = slot;
        if (!*open || (*open)->count == TEAM_TOKENS) {
            *open = &work->teams[work->team_count++];
            **open = (team){slot};
        }
        (*open)->rows[(*open)->count++] = row;
    }
}

void dn_low_ranks_take_rows(dn_low_ranks *work, const dn_step *step)
{
    if (!work)
        return;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        for (size_t t = 0; t < span->tokens; t++)
            work->slot_T[span->first_token + t] = span->adapter;
    form_teams(work, step->token_count);
}

void dn_low_ranks_keep_wanted(dn_low_ranks *work, const dn_step *step)
{
    if (!work)
        return;
    for (size_t i = 0; i < step->wanted_count; i++)
        work->slot_T[i] = work->slot_T[step->wanted[i]];
    form_teams(work, step->wanted_count);
}

void dn_low_ranks_begin(dn_low_ranks *work)
{
    if (!work || !work->matrix_count)
        return;
    work->matrix_count = work->items = 0;
    for (size_t i = 0; i < work->share_count; i++)
        atomic_store_explicit(&work->taken[i].items, 0, memory_order_relaxed);
    atomic_store_explicit(&work->narrowed.items, 0, memory_order_relaxed);
}

static size_t value_bytes(const dn_low_ranks *work)
{
    return dn_float_bytes(dn_adapter_type(work->compute));
}

const dn_adapted *dn_low_ranks_add(dn_low_ranks *work, const dn_packed_linear *linear,
                                   const dn_operand *input)
{
    size_t ranks = 0;
    for (size_t i = 0; work && linear->changes && i < work->used_count; i++)
        ranks += linear->changes[work->used_slots[i]].rank;
    if (!ranks)
        return NULL;
    const dn_compute *compute = work->compute;
    assert(work->matrix_count < MOST_MATRICES);
    assert(input->tokens == work->tokens && input->feed == compute->feed);
    size_t values = ranks * (linear->matrix->rows + input->columns);
    dn_count_work(compute->profile, values * value_bytes(work),
                  values * work->tokens / work->used_count);

    dn_adapted *added = &work->matrices[work->matrix_count];
    *added = (dn_adapted){work, linear->changes, input,
                          work->low + work->matrix_count++ * work->most_tokens * work->low_stride};
    size_t wholes = work->matrix_count * work->team_count;
    work->parts = dn_min(dn_divide_up(compute->threads, wholes),
                         dn_divide_up(ranks / DN_RANK_UNIT, work->used_count));
    work->items = wholes * work->parts;
    work->share_count = dn_min(compute->threads, work->used_count);
    return added;
}

static void prefetch(const char *start, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += LINE_BYTES)
        __builtin_prefetch(start + done, 0, 2);
}

static void narrow_item(const dn_low_ranks *work, size_t item)
{
    size_t whole = item / work->parts;
    const dn_adapted *matrix = &work->matrices[whole % work->matrix_count];
    const team *rows = &work->teams[whole / work->matrix_count];
    const dn_packed_change *change = &matrix->changes[rows->slot];
    const dn_operand *input = matrix->input;
    dn_range units = dn_share(change->rank / DN_RANK_UNIT, work->parts, item % work->parts);
    if (!units.count)
        return;
    size_t first = units.first * DN_RANK_UNIT;
    dn_narrowed_token tokens[TEAM_TOKENS];
    dn_narrowing job = {change->down + first * input->blocks * DN_BLOCK * value_bytes(work),
                        dn_adapter_type(work->compute),
                        input->feed == DN_FEED_BF16 ? DN_BF16 : DN_F32,
                        units.count * DN_RANK_UNIT,
                        input->blocks,
                        tokens,
                        rows->count};
    prefetch(job.down, DN_NARROWING_AHEAD_BYTES);
    for (size_t i = 0; i < rows->count; i++) {
        tokens[i].x = dn_operand_row(input, rows->rows[i], &tokens[i].stride);
        tokens[i].low_R = matrix->low_TR + rows->rows[i] * work->low_stride + first;
    }
    dn_narrow_to_rank(&work->compute->kernels.low_rank, &job);
}

void dn_low_ranks_narrow(dn_low_ranks *work, size_t thread)
{
    if (atomic_load_explicit(&work->narrowed.items, memory_order_relaxed) == work->items)
        return;
    size_t done = 0, own = thread * work->share_count / work->compute->threads;
    for (size_t i = 0; i < work->share_count; i++) {
        size_t index = (own + i) % work->share_count;
        dn_range items = dn_share(work->items, work->share_count, index);
        atomic_size_t *taken = &work->taken[index].items;
        while (atomic_load_explicit(taken, memory_order_relaxed) < items.count) {
            size_t item = atomic_fetch_add_explicit(taken, 1, memory_order_relaxed);
            if (item >= items.count)
                break;
            narrow_item(work, items.first + item);
            done++;
        }
    }
    if (done)
        atomic_fetch_add_explicit(&work->narrowed.items, done, memory_order_release);
}

static size_t panel_bytes(const dn_low_ranks *work, const dn_packed_change *change)
{
    return change->rank * work->compute->kernels.panel_rows * value_bytes(work);
}

static size_t add_errand(dn_errands *errands, const char *start, size_t bytes)
{
    if (bytes)
        *errands->end++ = (dn_errand){start, start + bytes};
    return bytes;
}

static size_t add_ups(const dn_adapted *matrix, dn_range panels, dn_errands *errands)
{
    const dn_low_ranks *work = matrix->work;
    size_t bytes = 0;
    for (size_t i = 0; i < work->used_count; i++) {
        const dn_packed_change *change = &matrix->changes[work->used_slots[i]];
        size_t each = panel_bytes(work, change);
        bytes += add_errand(errands, change->up + panels.first * each, panels.count * each);
    }
    return bytes;
}

/* Each adapter has an equal part of the items. */
static size_t add_later_downs(const dn_low_ranks *work, dn_range items, size_t item_count,
                              dn_errands *errands)
{
    const dn_adapted *last = &work->matrices[work->matrix_count - 1];
    size_t first = items.first * work->used_count, end = first + items.count * work->used_count;
    size_t bytes = 0, row_bytes = last->input->blocks * DN_BLOCK * value_bytes(work);
    for (size_t i = first / item_count; i * item_count < end; i++) {
        const dn_packed_change *change = &last->changes[work->used_slots[i]];
        size_t start = i * item_count, lines = change->later_bytes / LINE_BYTES;
        size_t from = (dn_max(first, start) - start) * lines / item_count * LINE_BYTES;
        size_t to = dn_min(end - start, item_count) * lines / item_count * LINE_BYTES;
        bytes += add_errand(errands, change->down + change->rank * row_bytes + from, to - from);
    }
    return bytes;
}

bool dn_low_ranks_list_errands(const dn_low_ranks *work, const dn_adapted *const matrices[2],
                               dn_range panels, dn_range items, size_t item_count,
                               dn_errands *errands)
{
    if ((!matrices[0] && !matrices[1]) || work->tokens < DN_ERRAND_TOKENS ||
        3 * work->used_count > DN_MOST_ERRANDS)
        return false;
    const dn_operand *input = work->matrices[0].input;
    errands->next = errands->end = errands->list;
    errands->begun = false;
    size_t bytes = 0, blocks = 0;
    for (size_t which = 2; which-- > 0;)
        if (matrices[which]) {
            bytes += add_ups(matrices[which], panels, errands);
            blocks += panels.count * input->blocks;
        }
    bytes += add_later_downs(work, items, item_count, errands);
    blocks *= dn_divide_up(work->tokens, input->tile_tokens);
    errands->block_bytes =
        dn_min(dn_divide_up(bytes, blocks * LINE_BYTES) + 1, MOST_ERRAND_LINES) * LINE_BYTES;
    return true;
}

void dn_adapted_widen(const dn_adapted *matrix, dn_range panels, dn_range tokens, float *sums,
                      size_t stride, bool is_fetched)
{
    const dn_low_ranks *work = matrix->work;
    /* This thread found no item left to take, so it waits only for those that have begun. */
    for (size_t spins = 0;
         atomic_load_explicit(&work->narrowed.items, memory_order_acquire) < work->items; spins++)
        dn_relax(spins);
    const uint32_t *slots = work->slot_T + tokens.first;
    for (size_t first = 0, end; first < tokens.count; first = end) {
        for (end = first + 1; end < tokens.count && slots[end] == slots[first];)
            end++;
        const dn_packed_change *change = &matrix->changes[slots[first]];
        if (change->rank)
            dn_widen_from_rank(
                &work->compute->kernels.low_rank,
                &(dn_widening){change->up + panels.first * panel_bytes(work, change),
                               dn_adapter_type(work->compute), change->rank, panels.count,
                               end - first,
                               matrix->low_TR + (tokens.first + first) * work->low_stride,
                               sums + first * stride, work->low_stride, stride,
                               is_fetched ? 0 : panels.count * panel_bytes(work, change)});
    }
}
