#include "executor/cpu/attention/segment.h"

#include <math.h>

enum {
    /* With more tiles, one-byte pages are widened once: row attention/fp8/32x1x64/late. */
    MOST_CONVERTING_TILES = 2,
    MOST_SLOWNESS = 4
};

/* The pages of a segment that some row of the block reaches. */
typedef struct {
    const dn_row_block *block;
    size_t first_page, page_count;
    const char *heads[DN_SEGMENT_PAGES];                           /* as the cache holds them */
    const char *keys[DN_SEGMENT_PAGES], *values[DN_SEGMENT_PAGES]; /* as the products read them */
    dn_multiply_pages *score, *weigh;
    const float *key_scales[DN_SEGMENT_PAGES], *value_scales[DN_SEGMENT_PAGES];
    uint32_t spoilt[DN_SEGMENT_PAGES];
    const char *keys_ahead[DN_SEGMENT_PAGES], *values_ahead[DN_SEGMENT_PAGES];
    dn_pages_ahead ahead; /* of the tile in turn */
} segment;

static dn_range pages_between(dn_reach earliest, dn_reach latest)
{
    size_t first = earliest.first / DN_PAGE_TOKENS;
    return (dn_range){first, dn_pages_for(latest.end) - first};
}

static dn_range pages_of(const dn_row_block *block, size_t first_row, size_t rows)
{
    const dn_query_row *listed = block->scratch->rows + first_row;
    return pages_between(listed[0].reach, listed[rows - 1].reach);
}

static dn_range overlap(dn_range a, dn_range b)
{
    size_t first = dn_max(a.first, b.first), end = dn_min(a.first + a.count, b.first + b.count);
    return (dn_range){first, dn_max(end, first) - first};
}

static const char *cached_head(const dn_attention *attention, const dn_span *span, size_t page,
                               size_t kv_head)
{
    return dn_kv_head(&attention->kv, dn_span_pages(attention->step, span, attention->table)[page],
                      kv_head);
}

/* Copies the token's chosen keys that have the segment's numbers. Other slots keep older keys. */
static void gather(segment *keys)
{
    const dn_row_block *block = keys->block;
    const dn_attention *attention = block->attention;
    const dn_kv *kv = &attention->kv;
    const dn_query_row *row = block->scratch->rows;
    const uint32_t *chosen = dn_chosen_by(attention, row->token);
    size_t first = keys->first_page * DN_PAGE_TOKENS, number = row->reach.first;
    size_t end = dn_min(first + keys->page_count * DN_PAGE_TOKENS, row->reach.end);
    for (size_t page = number / DN_PAGE_TOKENS; number < end; page++) {
        uint32_t slots =
            chosen[page] & dn_slots_within((dn_reach){row->reach.first, UINT32_MAX}, page);
        for (; slots && number < end; slots &= slots - 1, number++)
            if (number >= first)
                dn_kv_copy_key(
                    kv,
                    block->scratch->gathered + (number - first) / DN_PAGE_TOKENS * kv->head_bytes,
                    number % DN_PAGE_TOKENS, cached_head(attention, block->span, page, 0),
                    (size_t)__builtin_ctz(slots));
    }
    for (size_t i = 0; i < keys->page_count; i++)
        keys->heads[i] = block->scratch->gathered + i * kv->head_bytes;
}

/* Lists the pages that will be read a segment later. After a block's last come those of the next
 * block, head or span. Returns how many. */
static size_t list_ahead(segment *keys, dn_range reached)
{
    const dn_row_block *block = keys->block;
    const dn_attention *attention = block->attention;
    const dn_span *span = block->span, *end = attention->step->spans + attention->step->span_count;
    bool more_blocks = block->first_row + block->rows < span->tokens * attention->heads_per_kv;
    size_t later = keys->first_page - reached.first + DN_SEGMENT_PAGES, kv_head = block->kv_head;
    for (size_t i = 0; i < keys->page_count; i++, later++) {
        while (later >= reached.count) {
            if (more_blocks)
                return i; /* which read the same pages again */
            later -= reached.count;
            if (++kv_head < attention->kv_heads)
                continue;
            if (++span == end)
                return i;
            kv_head = 0;
            reached = pages_between(dn_reach_of(attention, span, 0),
                                    dn_reach_of(attention, span, span->tokens - 1));
        }
        keys->keys_ahead[i] = cached_head(attention, span, reached.first + later, kv_head);
    }
    return keys->page_count;
}

static void plan_fetching(segment *keys, dn_range reached, size_t tiles)
{
    const dn_attention *attention = keys->block->attention;
    const dn_kv *kv = &attention->kv;
    size_t count = dn_gathers_keys(attention) ? 0 : list_ahead(keys, reached);
    for (size_t i = 0; i < keys->page_count; i++) {
        const char *head = keys->keys_ahead[i] = i < count ? keys->keys_ahead[i] : keys->heads[i];
        keys->values_ahead[i] = kv->values_in_keys ? head : head + kv->key_bytes;
        if (kv->type == DN_I8)
            dn_prefetch_floats(dn_kv_token_scales(kv, head, false),
                               (kv->head_bytes - kv->panel_bytes) / sizeof(float));
    }
    keys->ahead.block_bytes = DN_PAGE_BLOCK * dn_float_bytes(kv->type);
    while (keys->ahead.slowness < MOST_SLOWNESS && tiles >> keys->ahead.slowness > 1)
        keys->ahead.slowness++;
}

static void prepare_pages(segment *keys, size_t tiles)
{
    const dn_row_block *block = keys->block;
    const dn_kv *kv = &block->attention->kv;
    size_t key_blocks = dn_kv_blocks(kv->key_dim), value_blocks = dn_kv_blocks(kv->value_dim);
    size_t block_bytes = DN_PAGE_BLOCK * dn_max(dn_float_bytes(kv->type), sizeof(uint16_t));
    bool widens = kv->values_in_keys || tiles > MOST_CONVERTING_TILES;
    bool widens_keys = widens && kv->keys.widen, widens_values = widens && kv->values.widen;
    keys->score = widens_keys ? kv->keys.multiply_widened : kv->keys.multiply;
    keys->weigh = widens_values ? kv->values.multiply_widened : kv->values.multiply;
    for (size_t i = 0; i < keys->page_count; i++) {
        const char *head = keys->heads[i];
        char *own_keys = widens_keys ? block->scratch->keys + i * key_blocks * block_bytes : NULL;
        char *own_values = block->scratch->values + i * value_blocks * block_bytes;
        keys->keys[i] = widens_keys ? own_keys : head;
        keys->values[i] = widens_values || kv->values_in_keys ? own_values : head + kv->key_bytes;
        if (widens_keys)
            kv->keys.widen(own_keys, head, key_blocks);
        if (kv->values_in_keys)
            dn_kv_values_from_keys(block->kernels, kv, keys->keys[i], own_values);
        else if (widens_values)
            kv->values.widen(own_values, head + kv->key_bytes, value_blocks);
        keys->spoilt[i] = kv->type == DN_FP8 ? dn_kv_spoilt_fp8_keys(kv, head) : 0;
        if (kv->type == DN_I8) {
            keys->key_scales[i] = dn_kv_token_scales(kv, head, false);
            keys->value_scales[i] = dn_kv_token_scales(kv, head, true);
        }
    }
}

/* Fills in which of a page's keys some rows see. NULL if they see all. */
static const uint32_t *find_seen(const dn_row_block *block, dn_range rows, size_t page,
                                 uint32_t *seen)
{
    const dn_attention *attention = block->attention;
    const dn_query_row *listed = block->scratch->rows + rows.first;
    bool masks = attention->chosen && !dn_gathers_keys(attention);
    if (!masks && listed[rows.count - 1].reach.first <= page * DN_PAGE_TOKENS &&
        listed[0].reach.end >= (page + 1) * DN_PAGE_TOKENS)
        return NULL;
    for (size_t row = 0; row < rows.count; row++) {
        seen[row] = dn_slots_within(listed[row].reach, page);
        if (masks && seen[row])
            seen[row] &= dn_chosen_by(attention, listed[row].token)[page];
    }
    return seen;
}

static void spoil_scores(float *scores, size_t rows, uint32_t slots)
{
    for (; slots; slots &= slots - 1)
        for (size_t row = 0; row < rows; row++)
            scores[row * DN_SEGMENT_KEYS + (size_t)__builtin_ctz(slots)] = NAN;
}

static void attend_tile(segment *keys, dn_range rows, dn_range pages, float *states)
{
    const dn_row_block *block = keys->block;
    const dn_row_scratch *scratch = block->scratch;
    const dn_kv *kv = &block->attention->kv;
    size_t skipped = pages.first - keys->first_page, key_blocks = dn_kv_blocks(kv->key_dim);
    size_t query_bytes = key_blocks * DN_PAGE_LANES * dn_float_bytes(kv->keys.operand);
    keys->ahead.pages = keys->keys_ahead + skipped;
    keys->score(&(dn_page_tile){
        .pages = keys->keys + skipped,
        .page_count = pages.count,
        .blocks = key_blocks,
        .padding = key_blocks * DN_PAGE_LANES - kv->key_dim,
        .rows = rows.count,
        .x = scratch->queries + rows.first * query_bytes,
        .grids = scratch->grids + rows.first,
        .sums = scratch->scores,
        .sums_stride = DN_SEGMENT_KEYS,
        .ahead = keys->ahead,
    });
    uint32_t words[DN_SEGMENT_PAGES][DN_MAX_TILE_ROWS];
    const uint32_t *seen[DN_SEGMENT_PAGES];
    for (size_t i = 0; i < pages.count; i++) {
        seen[i] = find_seen(block, rows, pages.first + i, words[i]);
        spoil_scores(scratch->scores + i * DN_PAGE_TOKENS, rows.count, keys->spoilt[skipped + i]);
    }
    kv->values.softmax(&(dn_softmax_tile){
        .scores = scratch->scores,
        .rows = rows.count,
        .page_count = pages.count,
        .seen = seen,
        .key_scales = kv->type == DN_I8 ? keys->key_scales + skipped : NULL,
        .value_scales = kv->type == DN_I8 ? keys->value_scales + skipped : NULL,
        .weights = scratch->weights,
        .states = states,
        .state_stride = dn_state_floats(kv->value_dim),
    });
    keys->ahead.pages = keys->values_ahead + skipped;
    keys->weigh(&(dn_page_tile){
        .pages = keys->values + skipped,
        .page_count = pages.count,
        .blocks = dn_kv_blocks(kv->value_dim),
        .of_values = true,
        .rows = rows.count,
        .x = scratch->weights,
        .sums = states + DN_STATE_VALUES,
        .sums_stride = dn_state_floats(kv->value_dim),
        .ahead = keys->ahead,
    });
}

/* A tile is begun and ended beside its products, which hide the wait for its queries and outputs.
 * `all` is its pages in all segments. */
static void add_tile(segment *keys, dn_range rows, dn_range pages, dn_range all)
{
    const dn_row_block *block = keys->block;
    size_t floats = dn_state_floats(block->attention->kv.value_dim);
    float *totals = block->scratch->totals + rows.first * floats;
    bool begins = pages.first == all.first;
    if (begins)
        dn_rows_feed_queries(block, rows);
    if (begins && block->attention->sinks_N)
        dn_rows_start_totals(block, rows);
    if (begins && !block->attention->sinks_N) {
        attend_tile(keys, rows, pages, totals);
    } else {
        attend_tile(keys, rows, pages, block->scratch->parts);
        block->kernels->attention.merge(totals, block->scratch->parts, rows.count, floats);
    }
    if (pages.first + pages.count == all.first + all.count)
        dn_rows_write_outputs(block, rows);
}

static void empty_states(float *states, size_t rows, size_t floats)
{
    memset(states, 0, rows * floats * sizeof *states);
    for (size_t row = 0; row < rows; row++)
        states[row * floats + DN_STATE_SHIFT] = DN_NO_SHIFT;
}

void dn_attend_segment(const dn_row_block *block, size_t index, float *states)
{
    const dn_attention *attention = block->attention;
    size_t floats = dn_state_floats(attention->kv.value_dim);
    size_t tiles = block->tiles;
    dn_range reached = pages_of(block, 0, block->rows);
    dn_range own = overlap(reached, (dn_range){index * DN_SEGMENT_PAGES, DN_SEGMENT_PAGES});
    segment keys = {block, own.first, own.count};
    if (dn_gathers_keys(attention))
        gather(&keys);
    else
        for (size_t i = 0; i < own.count; i++)
            keys.heads[i] = cached_head(attention, block->span, own.first + i, block->kv_head);
    plan_fetching(&keys, reached, tiles);
    prepare_pages(&keys, tiles);

    for (size_t tile = 0; tile < tiles; tile++) {
        dn_range rows = dn_rows_of_tile(block, tile);
        dn_range all = pages_of(block, rows.first, rows.count), pages = overlap(own, all);
        keys.ahead.share = (unsigned)tile & ((1U << keys.ahead.slowness) - 1);
        if (states && pages.count)
            attend_tile(&keys, rows, pages, states + rows.first * floats);
        else if (states)
            empty_states(states + rows.first * floats, rows.count, floats);
        else if (pages.count)
            add_tile(&keys, rows, pages, all);
    }
}
