#include "executor/cpu/sparse/indexer.h"

#include "executor/cpu/rope.h"
#include "executor/cpu/sparse/choice.h"

enum {
    SEGMENT_PAGES = 8,
    SEGMENT_KEYS = SEGMENT_PAGES * DN_PAGE_TOKENS,
    SEGMENT_PANELS = SEGMENT_KEYS / DN_MIN_PANEL_ROWS,
    SEGMENTS_PER_TASK = 8,
    TOKENS_PER_THREAD = 4 /* whose scores are held at once */
};

/* A token that sees more keys than are chosen. */
typedef struct dn_choosing_token {
    size_t row;
    dn_range seen;
    const dn_page *pages;
} choosing_token;

typedef struct {
    const dn_workspace *work;
    const dn_indexer_scratch *scratch;
    const dn_indexer *indexer;
    const dn_layer_cache *cache;
    const choosing_token *batch;
    size_t segments; /* of its longest */
} job;

static dn_float_type key_type(const dn_compute *compute)
{
    return compute->kv_type == DN_F32 ? DN_F32 : DN_BF16;
}

size_t dn_index_token_bytes(const dn_indexer *indexer, const dn_compute *compute)
{
    return dn_makes_choice(indexer) ? indexer->head_dim * dn_float_bytes(key_type(compute)) : 0;
}

size_t dn_index_page_bytes(const dn_indexer *indexer, const dn_compute *compute)
{
    size_t values = dn_round_up(indexer->head_dim, DN_BLOCK) * DN_PAGE_TOKENS;
    return dn_makes_choice(indexer) ? values * dn_float_bytes(key_type(compute)) : 0;
}

/* A token's row of `projected` is its key, its heads' weights and their queries. */
static size_t projected_floats(const dn_indexer *indexer)
{
    return indexer->head_dim + indexer->heads * (1 + indexer->head_dim);
}

void dn_indexer_need(dn_needs *needs, const dn_indexer *indexer)
{
    if (!dn_makes_choice(indexer))
        return;
    dn_need(&needs->indexer.projected, projected_floats(indexer));
    dn_need(&needs->indexer.query_bytes, indexer->heads * dn_operand_row_bytes(indexer->head_dim));
}

void dn_indexer_lay_out(dn_indexer_scratch *scratch, const dn_workspace *work,
                        const dn_needs *needs, dn_arena *arena)
{
    size_t T = work->limits.tokens, threads = work->compute->threads;
    if (!needs->indexer.projected)
        return;
    scratch->words = dn_arena_take(arena, T, dn_pages_for(work->limits.length) * sizeof(uint32_t));
    scratch->projected = dn_arena_take(arena, T, needs->indexer.projected * sizeof(float));
    scratch->tokens = dn_arena_take(arena, T, sizeof(choosing_token));
    scratch->batch = TOKENS_PER_THREAD * threads;
    scratch->score_stride = dn_round_up(work->limits.length, SEGMENT_KEYS);
    scratch->scores = dn_arena_take(arena, scratch->batch, scratch->score_stride * sizeof(float));
    scratch->query_bytes = needs->indexer.query_bytes;
    scratch->queries = dn_arena_take(arena, threads, scratch->query_bytes);
}

static float *key_of(const job *layer, size_t token)
{
    return layer->scratch->projected + token * projected_floats(layer->indexer);
}

static float *weights_of(const job *layer, size_t token)
{
    return key_of(layer, token) + layer->indexer->head_dim;
}

static float *queries_of(const job *layer, size_t token)
{
    return weights_of(layer, token) + layer->indexer->heads;
}

/* The panel that holds a slot's key. */
static void *panel_of(const job *layer, dn_page page, size_t slot)
{
    const dn_compute *compute = layer->work->compute;
    const dn_layer_cache *cache = layer->cache;
    size_t first = slot - slot % compute->kernels.panel_rows;
    return cache->index_keys + page * cache->kv.page_bytes +
           first * (dn_index_page_bytes(layer->indexer, compute) / DN_PAGE_TOKENS);
}

static void rotate(const job *layer, size_t token, float *x_H)
{
    size_t rope = layer->indexer->rope;
    dn_rope_rotate(&layer->work->compute->kernels, &layer->work->model->ropes[rope],
                   dn_turn(layer->work, rope, token), x_H, 1, 0);
}

static void store_key(const job *layer, dn_page page, size_t slot, const float *k_H)
{
    dn_float_type type = key_type(layer->work->compute);
    size_t rows = layer->work->compute->kernels.panel_rows, H = layer->indexer->head_dim;
    void *panel = panel_of(layer, page, slot);
    for (size_t h = 0; h < dn_round_up(H, DN_BLOCK); h++) {
        size_t at = dn_panel_index(type, rows, slot % rows, h);
        if (type == DN_F32)
            ((float *)panel)[at] = h < H ? k_H[h] : 0;
        else
            ((uint16_t *)panel)[at] = h < H ? dn_to_bf16(k_H[h]) : 0;
    }
}

/* An item is the tokens of one page. */
static void rotate_and_store(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *layer = context;
    const dn_workspace *work = layer->work;
    size_t heads = layer->scratch->choice.words ? layer->indexer->heads : 0;
    for (const dn_page_run *run = work->runs + begin; run < work->runs + end; run++)
        for (size_t i = 0; i < run->tokens; i++) {
            size_t token = run->first_token + i;
            dn_normalize(work, layer->indexer->key_norm, key_of(layer, token), key_of(layer, token),
                         layer->indexer->head_dim);
            rotate(layer, token, key_of(layer, token));
            store_key(layer, dn_run_page(work, layer->cache, run),
                      (run->first_position + i) % DN_PAGE_TOKENS, key_of(layer, token));
            for (size_t n = 0; n < heads; n++)
                rotate(layer, token, queries_of(layer, token) + n * layer->indexer->head_dim);
        }
}

static size_t end_of(const choosing_token *token)
{
    return token->seen.first + token->seen.count;
}

/* The heads are the tokens of the tile products. */
static dn_operand feed_queries(const job *layer, size_t thread, size_t token)
{
    const dn_compute *compute = layer->work->compute;
    const dn_kernels *kernels = &compute->kernels;
    size_t N = layer->indexer->heads, H = layer->indexer->head_dim;
    bool in_bf16 = compute->rounds && kernels->multiply_bf16 && key_type(compute) == DN_BF16;
    dn_operand queries =
        dn_operand_tiled(layer->scratch->queries + thread * layer->scratch->query_bytes, N, H,
                         in_bf16 ? DN_FEED_BF16 : DN_FEED_F32, kernels->tile_tokens);
    for (size_t n = 0; n < N; n++)
        dn_operand_write(kernels, &queries, n, 0, queries_of(layer, token) + n * H, H);
    return queries;
}

static void add_rectified(float *restrict score_S, const float *restrict product_S, float weight)
{
    for (size_t s = 0; s < DN_PAGE_TOKENS; s++)
        score_S[s] += weight * (product_S[s] > 0 ? product_S[s] : 0);
}

static void score_pages(const job *layer, const choosing_token *token, const dn_operand *queries,
                        dn_range pages, float *score_S)
{
    const dn_kernels *kernels = &layer->work->compute->kernels;
    const float *weight_N = weights_of(layer, token->row);
    size_t S = pages.count * DN_PAGE_TOKENS, panel_count = 0;
    const char *panels[SEGMENT_PANELS], *ahead[SEGMENT_PANELS];
    for (size_t s = 0; s < S; s += kernels->panel_rows, panel_count++) {
        size_t page = pages.first + s / DN_PAGE_TOKENS;
        size_t later = dn_min(page + SEGMENT_PAGES, dn_pages_for(end_of(token)) - 1);
        panels[panel_count] = panel_of(layer, token->pages[page], s % DN_PAGE_TOKENS);
        ahead[panel_count] = panel_of(layer, token->pages[later], s % DN_PAGE_TOKENS);
    }
    _Alignas(64) float product_NS[DN_MAX_TILE_TOKENS][SEGMENT_KEYS];
    memset(score_S, 0, S * sizeof *score_S);
    for (size_t first = 0; first < queries->tokens; first += queries->tile_tokens) {
        dn_tile tile = {.panels = panels,
                        .ahead = ahead,
                        .ahead_step = first ? 0 : 64,
                        .panel_count = panel_count,
                        .blocks = queries->blocks,
                        .x = dn_operand_tile(queries, first, 0),
                        .tokens = dn_operand_tile_tokens(queries, first),
                        .sums = product_NS[0],
                        .sums_stride = SEGMENT_KEYS};
        dn_multiply_for(kernels, key_type(layer->work->compute), queries->feed)(&tile);
        for (size_t n = 0; n < tile.tokens; n++)
            for (size_t s = 0; s < S; s += DN_PAGE_TOKENS)
                add_rectified(score_S + s, product_NS[n] + s, weight_N[first + n]);
    }
}

static float *scores_of(const job *layer, size_t index)
{
    return layer->scratch->scores + index * layer->scratch->score_stride;
}

/* An item is a segment of keys, for one token of the batch. */
static void score_segments(void *context, size_t thread, size_t begin, size_t end)
{
    const job *layer = context;
    dn_operand queries = {0};
    for (size_t item = begin; item < end; item++) {
        size_t index = item / layer->segments, segment = item % layer->segments;
        const choosing_token *token = &layer->batch[index];
        if (item == begin || segment == 0)
            queries = feed_queries(layer, thread, token->row);
        size_t first = dn_max(segment * SEGMENT_PAGES, token->seen.first / DN_PAGE_TOKENS);
        size_t stop = dn_min((segment + 1) * SEGMENT_PAGES, dn_pages_for(end_of(token)));
        if (first < stop)
            score_pages(layer, token, &queries, (dn_range){first, stop - first},
                        scores_of(layer, index) + first * DN_PAGE_TOKENS);
    }
}

static void mark_tokens(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *layer = context;
    dn_key_choice choice = layer->scratch->choice;
    for (size_t i = begin; i < end; i++)
        dn_mark_highest(scores_of(layer, i), layer->batch[i].seen, layer->indexer->chosen,
                        choice.words + layer->batch[i].row * choice.stride);
}

static void choose_for_batch(job *layer, const choosing_token *batch, size_t count)
{
    const dn_compute *compute = layer->work->compute;
    size_t keys = 0;
    layer->batch = batch;
    layer->segments = 0;
    for (size_t i = 0; i < count; i++) {
        layer->segments = dn_max(layer->segments, dn_divide_up(end_of(&batch[i]), SEGMENT_KEYS));
        keys += batch[i].seen.count;
    }
    dn_pool_for(compute->pool, count * layer->segments, SEGMENTS_PER_TASK, score_segments, layer);
    dn_pool_for(compute->pool, count, 1, mark_tokens, layer);
    dn_count_work(compute->profile, keys * dn_index_token_bytes(layer->indexer, compute),
                  keys * layer->indexer->heads * layer->indexer->head_dim);
}

/* Lists the tokens that have to choose, and if there are any lets the others see all. */
static size_t list_tokens(const job *layer, dn_indexer_scratch *scratch)
{
    const dn_step *step = layer->work->step;
    size_t count = 0, stride = 0;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++) {
        stride = dn_max(stride, dn_span_page_count(span));
        for (size_t i = 0; i < span->tokens; i++) {
            size_t position = span->first_position + i, first = dn_min(position, span->first_key);
            if (position + 1 - first > layer->indexer->chosen)
                scratch->tokens[count++] =
                    (choosing_token){span->first_token + i,
                                     {first, position + 1 - first},
                                     dn_span_pages(step, span, layer->cache->table)};
        }
    }
    scratch->choice = (dn_key_choice){count ? scratch->words : NULL, stride};
    if (count)
        memset(scratch->words, 0xff, step->token_count * stride * sizeof(uint32_t));
    return count;
}

dn_key_choice dn_indexer_choose(const dn_workspace *work, dn_indexer_scratch *scratch,
                                const dn_indexer *indexer, const dn_layer_cache *cache,
                                dn_operand input, dn_operand low_query)
{
    if (!dn_makes_choice(indexer))
        return indexer->chosen ? scratch->choice : (dn_key_choice){0};
    job layer = {work, scratch, indexer, cache};
    size_t count = list_tokens(&layer, scratch), stride = projected_floats(indexer);
    dn_product products[] = {
        dn_linear_to_rows(work, indexer->key, input, key_of(&layer, 0), stride),
        dn_linear_to_rows(work, indexer->weights, input, weights_of(&layer, 0), stride),
        dn_linear_to_rows(work, indexer->query, low_query, queries_of(&layer, 0), stride),
    };
    dn_multiply_all(&work->multiplier, products, count ? DN_COUNT(products) : 1);
    dn_lap(work->compute->profile, DN_OP_QKV);
    dn_pool_for(work->compute->pool, work->run_count, 1, rotate_and_store, &layer);
    for (size_t first = 0; first < count; first += scratch->batch)
        choose_for_batch(&layer, scratch->tokens + first, dn_min(scratch->batch, count - first));
    dn_lap(work->compute->profile, DN_OP_ATTENTION);
    return scratch->choice;
}
