#include "executor/cpu/attention/attention.h"

#include "executor/cpu/attention/segment.h"

enum {
    PARTIAL_FLOATS = 8 << 20,
    ITEMS_PER_THREAD = 8,  /* with fewer heads than this, threads share them */
    LEAST_SHARED_ROWS = 32 /* in a block that is cut for another thread's sake */
};

/* How a span is cut into items: [kv head][block of rows][segment, if it is split]. */
struct dn_attention_plan {
    size_t first_item, first_merge;
    size_t block_rows, blocks;
    dn_range segments; /* that it reaches */
    float *partials;   /* [kv head][segment][row]; NULL unless split */
};

typedef struct {
    const dn_attender *attender;
    const dn_attention *attention;
    size_t first_item;
} job;

void dn_attender_lay_out(dn_attender *attender, const dn_compute *compute, size_t key_dim,
                         size_t value_dim, size_t max_spans, dn_arena *arena)
{
    attender->compute = compute;
    attender->plans = dn_arena_take(arena, max_spans + 1, sizeof *attender->plans);
    attender->partials = dn_arena_take(arena, PARTIAL_FLOATS, sizeof(float));
    attender->threads = dn_arena_take(arena, compute->threads, sizeof *attender->threads);
    for (size_t thread = 0; thread < compute->threads; thread++) {
        dn_row_scratch scratch;
        dn_row_scratch_lay_out(&scratch, key_dim, value_dim, arena);
        if (attender->threads)
            attender->threads[thread] = scratch;
    }
}

static size_t rows_of(const dn_attention *attention, const dn_span *span)
{
    return span->tokens * attention->heads_per_kv;
}

static dn_range segments_between(dn_reach earliest, dn_reach latest)
{
    size_t first = earliest.first / DN_SEGMENT_KEYS;
    return (dn_range){first, dn_divide_up(latest.end, DN_SEGMENT_KEYS) - first};
}

/* `index` counts the blocks of all the span's KV heads. */
static dn_row_block make_block(const job *work, size_t thread, size_t span, size_t index)
{
    const dn_attention_plan *plan = &work->attender->plans[span];
    dn_row_block block = {
        .attention = work->attention,
        .kernels = &work->attender->compute->kernels,
        .scratch = &work->attender->threads[thread],
        .span = &work->attention->step->spans[span],
        .kv_head = index / plan->blocks,
        .first_row = index % plan->blocks * plan->block_rows,
    };
    block.rows = dn_min(plan->block_rows, rows_of(block.attention, block.span) - block.first_row);
    dn_rows_list(&block);
    return block;
}

static float *partials_of(const dn_attention_plan *plan, const dn_row_block *block, size_t part)
{
    size_t rows = rows_of(block->attention, block->span);
    return plan->partials +
           ((block->kv_head * plan->segments.count + part) * rows + block->first_row) *
               dn_state_floats(block->attention->kv.value_dim);
}

static void attend_block(const dn_row_block *block)
{
    const dn_query_row *rows = block->scratch->rows;
    dn_range segments = segments_between(rows[0].reach, rows[block->rows - 1].reach);
    for (size_t i = 0; i < segments.count; i++)
        dn_attend_segment(block, segments.first + i, NULL);
}

static size_t span_of_item(const job *work, size_t item)
{
    size_t low = 0, high = work->attention->step->span_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (work->attender->plans[middle].first_item <= item)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static void attend_items(void *context, size_t thread, size_t begin, size_t end)
{
    const job *work = context;
    const dn_attention_plan *plans = work->attender->plans;
    end += work->first_item;
    for (size_t item = work->first_item + begin; item < end;) {
        size_t span = span_of_item(work, item);
        const dn_attention_plan *plan = &plans[span];
        size_t parts = plan->partials ? plan->segments.count : 1, index = item - plan->first_item;
        dn_row_block block = make_block(work, thread, span, index / parts);
        if (!plan->partials) {
            attend_block(&block);
            item++;
            continue;
        }
        for (size_t tile = 0; tile < block.tiles; tile++)
            dn_rows_feed_queries(&block, dn_rows_of_tile(&block, tile));
        for (size_t part = index % parts; part < parts && item < end; part++, item++)
            dn_attend_segment(&block, plan->segments.first + part, partials_of(plan, &block, part));
    }
}

/* An item is a block of a span that was split. */
static void merge_items(void *context, size_t thread, size_t begin, size_t end)
{
    const job *work = context;
    const dn_attention_plan *plans = work->attender->plans;
    for (size_t item = begin, span = 0; item < end; item++) {
        while (plans[span + 1].first_merge <= item)
            span++;
        const dn_attention_plan *plan = &plans[span];
        dn_row_block block = make_block(work, thread, span, item - plan->first_merge);
        dn_rows_start_totals(&block, (dn_range){0, block.rows});
        for (size_t part = 0; part < plan->segments.count; part++)
            block.kernels->attention.merge(block.scratch->totals, partials_of(plan, &block, part),
                                           block.rows,
                                           dn_state_floats(work->attention->kv.value_dim));
        dn_rows_write_outputs(&block, (dn_range){0, block.rows});
    }
}

static void count_work(const job *work, const dn_span *span, dn_reach first, dn_reach last)
{
    const dn_attention *attention = work->attention;
    const dn_kv *kv = &attention->kv;
    dn_reach middle = dn_reach_of(attention, span, span->tokens / 2);
    size_t pairs = rows_of(attention, span) * (middle.end - middle.first);
    dn_count_work(work->attender->compute->profile,
                  attention->kv_heads * (last.end - first.first) * kv->head_bytes / DN_PAGE_TOKENS,
                  attention->kv_heads * pairs * (kv->key_dim + kv->value_dim));
}

/* Threads that lack heads take blocks of rows, and if those are too few, segments. `partials` has
 * room for `*spare` floats. */
static dn_attention_plan plan_span(const job *work, const dn_span *span, size_t *spare)
{
    const dn_attention *attention = work->attention;
    size_t threads = work->attender->compute->threads, rows = rows_of(attention, span);
    size_t heads = attention->step->span_count * attention->kv_heads;
    size_t blocks = dn_max(dn_divide_up(rows, DN_BLOCK_ROWS),
                           dn_min(dn_divide_up(threads, heads), rows / LEAST_SHARED_ROWS));
    size_t tile_rows = work->attender->compute->kernels.attention.tile_rows;
    dn_attention_plan plan = {.block_rows =
                                  dn_gathers_keys(attention)
                                      ? attention->heads_per_kv
                                      : dn_round_up(dn_divide_up(rows, blocks), tile_rows)};
    plan.blocks = dn_divide_up(rows, plan.block_rows);
    dn_reach first = dn_reach_of(attention, span, 0);
    dn_reach last = dn_reach_of(attention, span, span->tokens - 1);
    count_work(work, span, first, last);

    plan.segments = segments_between(first, last);
    size_t floats =
        attention->kv_heads * plan.segments.count * rows * dn_state_floats(attention->kv.value_dim);
    bool is_short = rows <= (dn_gathers_keys(attention) ? plan.block_rows : DN_BLOCK_ROWS);
    bool lacks_items = heads * plan.blocks < (plan.blocks > 1 ? 1 : ITEMS_PER_THREAD) * threads;
    if (threads > 1 && is_short && lacks_items && plan.segments.count > 1 && floats <= *spare) {
        plan.partials = work->attender->partials + PARTIAL_FLOATS - *spare;
        *spare -= floats;
    }
    return plan;
}

dn_attention_items dn_attention_cut(const dn_attender *attender, const dn_attention *attention)
{
    job work = {attender, attention};
    size_t spans = attention->step->span_count, spare = PARTIAL_FLOATS, items = 0, merges = 0;
    size_t most_pairs = 0;
    for (size_t span = 0; span < spans; span++) {
        dn_attention_plan *plan = &attender->plans[span];
        *plan = plan_span(&work, &attention->step->spans[span], &spare);
        plan->first_item = items;
        plan->first_merge = merges;
        size_t blocks = attention->kv_heads * plan->blocks;
        items += blocks * (plan->partials ? plan->segments.count : 1);
        merges += plan->partials ? blocks : 0;
        most_pairs = dn_max(most_pairs, plan->block_rows * plan->segments.count * DN_SEGMENT_KEYS);
    }
    attender->plans[spans] = (dn_attention_plan){items, merges};
    return (dn_attention_items){items,
                                most_pairs * (attention->kv.key_dim + attention->kv.value_dim)};
}

void dn_attend_items(const dn_attender *attender, const dn_attention *attention, dn_range items)
{
    job work = {attender, attention, items.first};
    const dn_attention_plan *totals = &attender->plans[attention->step->span_count];
    dn_pool_for(attender->compute->pool, items.count, 1, attend_items, &work);
    if (items.first + items.count == totals->first_item)
        dn_pool_for(attender->compute->pool, totals->first_merge, 1, merge_items, &work);
}

void dn_attend(const dn_attender *attender, const dn_attention *attention)
{
    dn_attend_items(attender, attention,
                    (dn_range){0, dn_attention_cut(attender, attention).count});
}
