#include "executor/cpu/attention/attention.h"

#include <math.h>

/* A row is one query head of one token. The rows that share a KV head form the tokens of the tile
 * products, so keys and values are read once for a whole block of them. */
enum {
    SEGMENT_PAGES = 8,
    SEGMENT_KEYS = SEGMENT_PAGES * DN_PAGE_TOKENS,
    SEGMENT_PANELS = SEGMENT_KEYS / DN_MIN_PANEL_ROWS,
    BLOCK_ROWS = 144,
    PARTIAL_FLOATS = 8 << 20,
    STATE_HEADER = 16 /* a state is a peak, a sum, padding to a cache line, and weighted values */
};

enum { PEAK, SUM }; /* places in a state */

struct dn_attention_scratch {
    char *queries, *weights, *values;
    float *scores, *parts, *totals;
    const char **value_panels, **value_ahead;
};

/* How a span is cut into items: [kv head][block of rows], or [kv head][segment] if it is split. */
struct dn_attention_plan {
    size_t first_item, items_per_head;
    float *partials; /* [kv head][segment][row]; NULL unless split */
};

typedef struct {
    const dn_attender *attender;
    const dn_attention *attention;
} job;

/* Rows of one span and KV head, and the memory in which one thread works on them. */
typedef struct {
    const dn_attention *attention;
    const dn_compute *compute;
    const struct dn_attention_scratch *scratch;
    const dn_span *span;
    const dn_page *pages;
    size_t kv_head, first_row, rows;
    size_t first_page, end_page; /* all that the rows can see */
} row_block;

static size_t state_floats(const dn_kv *kv)
{
    return STATE_HEADER + dn_round_up(kv->value_dim, DN_BLOCK);
}

void dn_attender_lay_out(dn_attender *attender, const dn_compute *compute, const dn_kv *kv,
                         size_t max_spans, dn_arena *arena)
{
    attender->compute = compute;
    attender->plans = dn_arena_take(arena, max_spans + 1, sizeof *attender->plans);
    attender->partials = dn_arena_take(arena, PARTIAL_FLOATS, sizeof(float));
    attender->threads = dn_arena_take(arena, compute->threads, sizeof *attender->threads);
    size_t value_panels = SEGMENT_PAGES * dn_divide_up(kv->value_dim, kv->panel_rows);
    for (size_t thread = 0; thread < compute->threads; thread++) {
        struct dn_attention_scratch scratch;
        scratch.queries = dn_arena_take(arena, BLOCK_ROWS, dn_operand_row_bytes(kv->key_dim));
        scratch.weights = dn_arena_take(arena, DN_MAX_TILE_TOKENS, SEGMENT_KEYS * sizeof(float));
        scratch.values = dn_arena_take(arena, SEGMENT_PAGES, dn_kv_value_bytes(kv));
        scratch.scores = dn_arena_take(arena, DN_MAX_TILE_TOKENS, SEGMENT_KEYS * sizeof(float));
        scratch.parts = dn_arena_take(arena, DN_MAX_TILE_TOKENS * state_floats(kv), sizeof(float));
        scratch.totals = dn_arena_take(arena, BLOCK_ROWS * state_floats(kv), sizeof(float));
        scratch.value_panels = dn_arena_take(arena, value_panels, sizeof(char *));
        scratch.value_ahead = dn_arena_take(arena, value_panels, sizeof(char *));
        if (attender->threads)
            attender->threads[thread] = scratch;
    }
}

static size_t position_of(const row_block *block, size_t row)
{
    return block->span->first_position + (block->first_row + row) / block->attention->heads_per_kv;
}

static size_t first_in_reach(const dn_attention *attention, size_t position)
{
    return attention->chunked ? dn_first_in_chunk(position, attention->window)
                              : dn_first_visible(position, attention->window);
}

static size_t first_visible_to(const row_block *block, size_t row)
{
    size_t position = position_of(block, row);
    return dn_max(first_in_reach(block->attention, position),
                  dn_min(position, block->span->first_key));
}

static size_t end_visible_to(const row_block *block, size_t row)
{
    return block->span->sees_ahead ? dn_span_end(block->span) : position_of(block, row) + 1;
}

static size_t token_of(const row_block *block, size_t row)
{
    return block->span->first_token + (block->first_row + row) / block->attention->heads_per_kv;
}

static size_t head_of(const row_block *block, size_t row)
{
    size_t heads_per_kv = block->attention->heads_per_kv;
    return block->kv_head * heads_per_kv + (block->first_row + row) % heads_per_kv;
}

static row_block make_block(const job *work, size_t thread, size_t span_index, size_t kv_head,
                            size_t first_row)
{
    const dn_attention *attention = work->attention;
    const dn_span *span = &attention->step->spans[span_index];
    row_block block = {
        .attention = attention,
        .compute = work->attender->compute,
        .scratch = &work->attender->threads[thread],
        .span = span,
        .pages = dn_span_pages(attention->step, span, attention->table),
        .kv_head = kv_head,
        .first_row = first_row,
        .rows = dn_min(BLOCK_ROWS, span->tokens * attention->heads_per_kv - first_row),
    };
    block.first_page = first_visible_to(&block, 0) / DN_PAGE_TOKENS;
    block.end_page = dn_pages_for(end_visible_to(&block, block.rows - 1));
    return block;
}

static dn_operand feed_queries(const row_block *block)
{
    const dn_attention *attention = block->attention;
    const dn_kernels *kernels = &block->compute->kernels;
    size_t key_dim = attention->kv.key_dim;
    dn_operand queries = dn_operand_tiled(block->scratch->queries, block->rows, key_dim,
                                          block->compute->feed, kernels->tile_tokens);
    for (size_t row = 0; row < block->rows; row++)
        dn_operand_write(kernels, &queries, row, 0,
                         attention->query + token_of(block, row) * attention->query_stride +
                             head_of(block, row) * key_dim,
                         key_dim);
    return queries;
}

/* Where one segment's pages are, and the pages to prefetch beside them. */
typedef struct {
    size_t first_page, end_page;
    const char *keys[SEGMENT_PAGES], *values[SEGMENT_PAGES], *ahead[SEGMENT_PAGES];
} segment;

static segment locate_segment(const row_block *block, size_t index)
{
    const dn_kv *kv = &block->attention->kv;
    segment found = {
        .first_page = dn_max(index * SEGMENT_PAGES, block->first_page),
        .end_page = dn_min((index + 1) * SEGMENT_PAGES, block->end_page),
    };
    size_t visible = dn_max(block->end_page - block->first_page, 1);
    for (size_t i = 0; i < found.end_page - found.first_page; i++) {
        found.keys[i] = dn_kv_head(kv, block->pages[found.first_page + i], block->kv_head);
        found.values[i] = found.keys[i] + kv->key_bytes;
        /* One segment on; past the last page, the next head's pages follow. */
        size_t later = found.first_page + i - block->first_page + SEGMENT_PAGES;
        found.ahead[i] = dn_kv_head(kv, block->pages[block->first_page + later % visible],
                                    block->kv_head + later / visible);
        if (kv->values_in_keys)
            found.values[i] = block->scratch->values + i * dn_kv_value_bytes(kv);
    }
    return found;
}

/* One tile of rows against those pages of a segment that it can see. */
typedef struct {
    size_t first_row, rows, first_page, pages;
    size_t index, count; /* among the block's tiles, which share the prefetching */
} row_tile;

static void score(const row_block *block, const segment *keys, const dn_operand *queries,
                  row_tile tile)
{
    const dn_kv *kv = &block->attention->kv;
    size_t per_page = DN_PAGE_TOKENS / kv->panel_rows, panel_bytes = kv->key_bytes / per_page;
    size_t share = panel_bytes * tile.index / tile.count;
    const char *panels[SEGMENT_PANELS], *ahead[SEGMENT_PANELS];
    for (size_t page = 0, i = 0; page < tile.pages; page++)
        for (size_t panel = 0; panel < per_page; panel++, i++) {
            size_t at = tile.first_page - keys->first_page + page;
            panels[i] = keys->keys[at] + panel * panel_bytes;
            ahead[i] = keys->ahead[at] + panel * panel_bytes + share;
        }
    dn_multiply_for(&block->compute->kernels, kv->type, queries->feed)(&(dn_tile){
        .panels = panels,
        .ahead = ahead,
        .ahead_step = dn_divide_up(64, tile.count),
        .panel_count = tile.pages * per_page,
        .runs = 1,
        .blocks_per_run = queries->blocks,
        .x = dn_operand_tile(queries, tile.first_row, 0),
        .tokens = tile.rows,
        .sums = block->scratch->scores,
        .sums_stride = SEGMENT_KEYS,
    });
}

/* What the tile products leave out of an FP8 head's scores or weighted values. */
static float fp8_factor(const row_block *block, bool of_values)
{
    const dn_kv *kv = &block->attention->kv;
    return kv->type == DN_FP8 ? DN_FP8_SHRINK * dn_kv_fp8_scale(kv, block->kv_head, of_values) : 1;
}

static void apply_token_scales(const row_block *block, const char *const *heads, size_t pages,
                               bool of_values, float *x_S)
{
    for (size_t page = 0; page < pages; page++)
        block->compute->kernels.scale_block(
            x_S + page * DN_PAGE_TOKENS,
            dn_kv_token_scales(&block->attention->kv, heads[page], of_values));
}

static void spoil_fp8_scores(const row_block *block, const char *const *heads, row_tile tile)
{
    for (size_t page = 0; page < tile.pages; page++)
        for (uint32_t slots = dn_kv_spoilt_fp8_keys(&block->attention->kv, heads[page]); slots;
             slots &= slots - 1) {
            size_t key = page * DN_PAGE_TOKENS + (size_t)__builtin_ctz(slots);
            for (size_t row = 0; row < tile.rows; row++)
                block->scratch->scores[row * SEGMENT_KEYS + key] = NAN;
        }
}

/* Sets those of S keys from `first_key` on that a row cannot see. */
static void mask(const row_block *block, size_t row, size_t first_key, size_t S, float value,
                 float *x_S)
{
    size_t first_visible = first_visible_to(block, row);
    for (size_t key = 0; key < S && first_key + key < first_visible; key++)
        x_S[key] = value;
    for (size_t key = dn_max(end_visible_to(block, row), first_key) - first_key; key < S; key++)
        x_S[key] = value;
    if (!block->attention->chosen)
        return;
    const uint32_t *chosen =
        block->attention->chosen + token_of(block, row) * block->attention->chosen_stride;
    for (size_t key = first_key; key < dn_min(first_key + S, end_visible_to(block, row)); key++)
        if (!(chosen[key / DN_PAGE_TOKENS] >> key % DN_PAGE_TOKENS & 1))
            x_S[key - first_key] = value;
}

static void exponentiate(const row_block *block, const segment *keys, row_tile tile, float *states)
{
    const dn_attention *attention = block->attention;
    const dn_kernels *kernels = &block->compute->kernels;
    const char *const *heads = keys->keys + (tile.first_page - keys->first_page);
    size_t first_key = tile.first_page * DN_PAGE_TOKENS, S = tile.pages * DN_PAGE_TOKENS;
    dn_feed feed = block->compute->feed;
    size_t block_bytes = DN_BLOCK * dn_feed_bytes(feed), stride = tile.rows * block_bytes;
    float scale = attention->scale * fp8_factor(block, false);
    bool scaled = attention->kv.type == DN_I8;
    if (attention->kv.type == DN_FP8)
        spoil_fp8_scores(block, heads, tile);
    for (size_t row = 0; row < tile.rows; row++) {
        float *score_S = block->scratch->scores + row * SEGMENT_KEYS;
        char *weights = block->scratch->weights + row * block_bytes;
        if (scaled)
            apply_token_scales(block, heads, tile.pages, false, score_S);
        mask(block, tile.first_row + row, first_key, S, -INFINITY, score_S);
        dn_softmax_total total =
            scaled ? kernels->exponentiate(score_S, DN_BLOCK * sizeof(float), DN_FEED_F32, score_S,
                                           tile.pages, scale)
                   : kernels->exponentiate(weights, stride, feed, score_S, tile.pages, scale);
        if (scaled) {
            apply_token_scales(block, heads, tile.pages, true, score_S);
            mask(block, tile.first_row + row, first_key, S, 0, score_S); /* a scale may be NaN */
            kernels->feed(weights, stride, feed, score_S, tile.pages);
        }
        float *state = states + row * state_floats(&attention->kv);
        state[PEAK] = total.peak * scale;
        state[SUM] = total.sum;
    }
}

static void weigh_values(const row_block *block, const segment *keys, row_tile tile, float *states)
{
    const dn_kv *kv = &block->attention->kv;
    const struct dn_attention_scratch *scratch = block->scratch;
    size_t per_page = dn_divide_up(kv->value_dim, kv->panel_rows);
    size_t panel_bytes = dn_kv_value_bytes(kv) / per_page;
    size_t share = panel_bytes * tile.index / tile.count;
    for (size_t page = 0, i = 0; page < tile.pages; page++) {
        size_t at = tile.first_page - keys->first_page + page;
        const char *ahead = kv->values_in_keys ? keys->values[at] : keys->ahead[at] + kv->key_bytes;
        for (size_t panel = 0; panel < per_page; panel++, i++) {
            scratch->value_panels[i] = keys->values[at] + panel * panel_bytes;
            scratch->value_ahead[i] = ahead + panel * panel_bytes + share;
        }
    }
    dn_multiply_for(&block->compute->kernels, kv->type, block->compute->feed)(&(dn_tile){
        .panels = scratch->value_panels,
        .ahead = scratch->value_ahead,
        .ahead_step = dn_divide_up(64, tile.count),
        .panel_count = per_page,
        .runs = tile.pages,
        .blocks_per_run = 1,
        .x = scratch->weights,
        .tokens = tile.rows,
        .sums = states + STATE_HEADER,
        .sums_stride = state_floats(kv),
    });
}

/* A sink is a key without a value, merged before all others. */
static void start_totals(const row_block *block)
{
    const dn_attention *attention = block->attention;
    size_t floats = state_floats(&attention->kv);
    memset(block->scratch->totals, 0, block->rows * floats * sizeof(float));
    for (size_t row = 0; row < block->rows; row++) {
        float *total = block->scratch->totals + row * floats;
        total[PEAK] = attention->sinks_N ? attention->sinks_N[head_of(block, row)] : -INFINITY;
        total[SUM] = attention->sinks_N ? 1 : 0;
    }
}

static void merge(const row_block *block, size_t first_row, size_t rows, const float *parts)
{
    const dn_kv *kv = &block->attention->kv;
    for (size_t row = 0; row < rows; row++) {
        const float *part = parts + row * state_floats(kv);
        float *total = block->scratch->totals + (first_row + row) * state_floats(kv);
        if (part[SUM] == 0)
            continue;
        bool higher = part[PEAK] > total[PEAK];
        float fade = expf(higher ? total[PEAK] - part[PEAK] : part[PEAK] - total[PEAK]);
        float keep = higher ? fade : 1, add = higher ? 1 : fade;
        total[PEAK] = higher ? part[PEAK] : total[PEAK];
        total[SUM] = total[SUM] * keep + part[SUM] * add;
        block->compute->kernels.blend(total + STATE_HEADER, keep, part + STATE_HEADER, add,
                                      kv->value_dim);
    }
}

/* Leaves each row's state in `partials`, or without those merges it into the totals. */
static void attend_segment(const row_block *block, const dn_operand *queries, size_t index,
                           float *partials)
{
    const dn_kv *kv = &block->attention->kv;
    segment keys = locate_segment(block, index);
    for (size_t i = 0; kv->values_in_keys && i < keys.end_page - keys.first_page; i++)
        dn_kv_values_from_keys(kv, &block->compute->kernels, keys.keys[i],
                               block->scratch->values + i * dn_kv_value_bytes(kv));
    row_tile tile = {.count = dn_divide_up(block->rows, queries->tile_tokens)};
    for (; tile.index < tile.count; tile.index++) {
        tile.first_row = tile.index * queries->tile_tokens;
        tile.rows = dn_operand_tile_tokens(queries, tile.first_row);
        size_t first_key = first_visible_to(block, tile.first_row);
        size_t end_page = dn_min(
            keys.end_page, dn_pages_for(end_visible_to(block, tile.first_row + tile.rows - 1)));
        tile.first_page = dn_max(keys.first_page, first_key / DN_PAGE_TOKENS);
        float *states =
            partials ? partials + tile.first_row * state_floats(kv) : block->scratch->parts;
        if (tile.first_page >= end_page) {
            for (size_t row = 0; row < tile.rows; row++)
                states[row * state_floats(kv) + SUM] = 0;
            continue;
        }
        tile.pages = end_page - tile.first_page;
        score(block, &keys, queries, tile);
        exponentiate(block, &keys, tile, states);
        weigh_values(block, &keys, tile, states);
        if (!partials)
            merge(block, tile.first_row, tile.rows, states);
    }
}

static void write_outputs(const row_block *block)
{
    const dn_attention *attention = block->attention;
    const dn_kernels *kernels = &block->compute->kernels;
    size_t value_dim = attention->kv.value_dim;
    for (size_t row = 0; row < block->rows; row++) {
        float *total = block->scratch->totals + row * state_floats(&attention->kv);
        float *out_H = total + STATE_HEADER;
        size_t head = attention->first_head + head_of(block, row);
        kernels->blend(out_H, fp8_factor(block, true) / total[SUM], out_H, 0, value_dim);
        if (attention->gate)
            kernels->scale_by_sigmoid(out_H,
                                      attention->gate +
                                          token_of(block, row) * attention->query_stride +
                                          head_of(block, row) * value_dim,
                                      value_dim);
        dn_operand_write(kernels, &attention->outputs[attention->output_per_head ? head : 0],
                         token_of(block, row), attention->output_per_head ? 0 : head * value_dim,
                         out_H, value_dim);
    }
}

static size_t first_segment(const row_block *block)
{
    return block->first_page / SEGMENT_PAGES;
}

static size_t segment_count(const row_block *block)
{
    return dn_divide_up(block->end_page, SEGMENT_PAGES) - first_segment(block);
}

static float *partials_of(const dn_attention_plan *plan, const row_block *block, size_t part)
{
    return plan->partials + (block->kv_head * plan->items_per_head + part) * block->rows *
                                state_floats(&block->attention->kv);
}

static void attend_items(void *context, size_t thread, size_t begin, size_t end)
{
    const job *work = context;
    const dn_attention_plan *plans = work->attender->plans;
    for (size_t item = begin, span = 0; item < end; item++) {
        while (plans[span + 1].first_item <= item)
            span++;
        const dn_attention_plan *plan = &plans[span];
        size_t kv_head = (item - plan->first_item) / plan->items_per_head;
        size_t part = (item - plan->first_item) % plan->items_per_head;
        row_block block =
            make_block(work, thread, span, kv_head, plan->partials ? 0 : part * BLOCK_ROWS);
        dn_operand queries = feed_queries(&block);
        if (plan->partials) {
            attend_segment(&block, &queries, first_segment(&block) + part,
                           partials_of(plan, &block, part));
            continue;
        }
        start_totals(&block);
        for (size_t i = 0; i < segment_count(&block); i++)
            attend_segment(&block, &queries, first_segment(&block) + i, NULL);
        write_outputs(&block);
    }
}

/* An item is one KV head of one span. */
static void merge_items(void *context, size_t thread, size_t begin, size_t end)
{
    const job *work = context;
    size_t kv_heads = work->attention->kv_heads;
    for (size_t item = begin; item < end; item++) {
        const dn_attention_plan *plan = &work->attender->plans[item / kv_heads];
        if (!plan->partials)
            continue;
        row_block block = make_block(work, thread, item / kv_heads, item % kv_heads, 0);
        start_totals(&block);
        for (size_t part = 0; part < plan->items_per_head; part++)
            merge(&block, 0, block.rows, partials_of(plan, &block, part));
        write_outputs(&block);
    }
}

static void count_work(const dn_attender *attender, const dn_attention *attention,
                       const dn_span *span)
{
    const dn_kv *kv = &attention->kv;
    size_t end = dn_span_end(span), middle = span->first_position + span->tokens / 2;
    size_t keys = end - first_in_reach(attention, span->first_position);
    size_t pairs = span->tokens * (middle + 1 - first_in_reach(attention, middle));
    dn_count_work(
        attender->compute->profile, attention->kv_heads * keys * kv->head_bytes / DN_PAGE_TOKENS,
        attention->kv_heads * attention->heads_per_kv * pairs * (kv->key_dim + kv->value_dim));
}

void dn_attend(const dn_attender *attender, const dn_attention *attention)
{
    job work = {attender, attention};
    size_t spans = attention->step->span_count, threads = attender->compute->threads;
    bool few_items = threads > 1 && spans * attention->kv_heads < 8 * threads;
    size_t items = 0, partial_floats = 0;
    for (size_t span = 0; span < spans; span++) {
        size_t rows = attention->step->spans[span].tokens * attention->heads_per_kv;
        dn_attention_plan plan = {items, dn_divide_up(rows, BLOCK_ROWS), NULL};
        row_block block = make_block(&work, 0, span, 0, 0);
        size_t segments = segment_count(&block);
        size_t floats = attention->kv_heads * segments * rows * state_floats(&attention->kv);
        if (few_items && rows <= BLOCK_ROWS && segments > 1 &&
            partial_floats + floats <= PARTIAL_FLOATS) {
            plan.items_per_head = segments;
            plan.partials = attender->partials + partial_floats;
            partial_floats += floats;
        }
        attender->plans[span] = plan;
        count_work(attender, attention, block.span);
        items += attention->kv_heads * plan.items_per_head;
    }
    attender->plans[spans].first_item = items;
    dn_pool_for(attender->compute->pool, items, 1, attend_items, &work);
    if (partial_floats)
        dn_pool_for(attender->compute->pool, spans * attention->kv_heads, 1, merge_items, &work);
}
