#include "executor/cpu/attention/latent.h"

#include "executor/cpu/rope.h"

enum {
    EXPANDED_BYTES = 64 << 20,
    EXPANDED_HEADS = 16,
    EXPANDED_KEYS = 12 * DN_PAGE_TOKENS /* rebuilt by one product */
};

typedef struct {
    const dn_workspace *work;
    const dn_latent_block *block;
    const dn_rope *rope;
    size_t head_dim, cached_floats;
    /* A token's row of `projected` is its queries, its latent and RoPE key, and its low-rank query.
     */
    size_t latent_offset, projected_floats;
    /* A row of expanded keys and values has, for each head, the plain key, the RoPE key, the value.
     */
    size_t expanded_floats;

    const dn_latent_scratch *scratch;
    const dn_layer_cache *cache;
    dn_key_choice choice;
} job;

static job job_for(const dn_workspace *work, const dn_latent_block *block)
{
    job made = {work, block, &work->model->ropes[block->rope]};
    made.head_dim = block->plain_dim + made.rope->dims;
    made.cached_floats = block->rank + made.rope->dims;
    made.latent_offset = block->heads * made.head_dim;
    made.projected_floats = made.latent_offset + made.cached_floats + block->query_rank;
    made.expanded_floats = made.head_dim + block->value_dim;
    return made;
}

/* Of one head. */
static dn_kv expanded_layout(const job *layer)
{
    const dn_compute *compute = layer->work->compute;
    return dn_kv_layout(compute, dn_expanded_type(compute), layer->head_dim,
                        layer->block->value_dim, false);
}

void dn_latent_need(dn_needs *needs, const dn_workspace *work, const dn_latent_block *block)
{
    job layer = job_for(work, block);
    size_t N = block->heads;
    dn_need(&needs->projected, layer.projected_floats);
    dn_need(&needs->hidden, dn_max(block->query_rank, N * block->value_dim));
    dn_need(&needs->products, 2 * N);
    dn_need(&needs->key_dim, dn_max(layer.cached_floats, layer.head_dim));
    dn_need(&needs->value_dim, dn_max(block->rank, block->value_dim));
    dn_indexer_need(needs, &block->indexer);
    if (block->expanded) {
        dn_need(&needs->product_tokens, EXPANDED_KEYS);
        dn_need(&needs->latent.expanded_rank, block->rank);
        dn_need(&needs->latent.expanded_floats, layer.expanded_floats);
        dn_need(&needs->latent.expanded_head_bytes, expanded_layout(&layer).head_bytes);
    } else {
        dn_need(&needs->latent.heads, N);
        dn_need(&needs->latent.operand_bytes,
                N * dn_operand_row_bytes(dn_max(block->rank, block->plain_dim)));
        dn_need(&needs->latent.query_floats, N * layer.cached_floats);
    }
}

void dn_latent_lay_out(dn_latent_scratch *scratch, const dn_workspace *work, const dn_needs *needs,
                       dn_arena *arena)
{
    size_t T = work->limits.tokens, pages = dn_pages_for(work->limits.length);
    size_t operand_bytes =
        dn_max(dn_size_product(T, needs->latent.operand_bytes),
               EXPANDED_KEYS * dn_operand_row_bytes(needs->latent.expanded_rank));
    size_t floats = dn_max(dn_size_product(T, needs->latent.query_floats),
                           needs->latent.expanded_floats * EXPANDED_KEYS * EXPANDED_HEADS);
    scratch->operands_N = dn_arena_take(arena, needs->latent.heads, sizeof(dn_operand));
    scratch->operand_data = dn_arena_take(arena, operand_bytes, 1);
    scratch->rows = dn_arena_take(arena, floats, sizeof(float));
    dn_indexer_lay_out(&scratch->indexer, work, needs, arena);
    if (!needs->latent.expanded_rank)
        return;
    scratch->expanded_bytes =
        dn_max(EXPANDED_BYTES, dn_size_product(pages, needs->latent.expanded_head_bytes));
    scratch->expanded = dn_arena_take(arena, scratch->expanded_bytes, 1);
    scratch->expanded_pages = dn_arena_take(arena, pages, sizeof(dn_page));
    for (size_t i = 0; scratch->expanded_pages && i < pages; i++)
        scratch->expanded_pages[i] = (dn_page)i;
}

/* Returns what the queries were made of. */
static dn_operand project(const job *layer, dn_operand input)
{
    const dn_workspace *work = layer->work;
    const dn_latent_block *block = layer->block;
    size_t stride = layer->projected_floats, query_rank = block->query_rank;
    float *latent = work->projected + layer->latent_offset;
    float *low_query = latent + layer->cached_floats;
    dn_product products[] = {
        query_rank ? dn_linear_to_rows(work, block->query_down, input, low_query, stride)
                   : dn_linear_to_rows(work, block->query, input, work->projected, stride),
        dn_linear_to_rows(work, block->latent, input, latent, stride),
    };
    dn_multiply_all(&work->multiplier, products, DN_COUNT(products));
    if (!query_rank)
        return input;
    dn_operand normed = dn_workspace_operand(work, work->hidden, work->tokens, query_rank);
    dn_feed_rows(work, &normed, low_query, stride, block->query_norm);
    products[0] = dn_linear_to_rows(work, block->query, normed, work->projected, stride);
    dn_multiply_all(&work->multiplier, products, 1);
    return normed;
}

/* An item is the tokens of one page. */
static void rotate_and_store(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *layer = context;
    const dn_workspace *work = layer->work;
    const dn_latent_block *block = layer->block;
    const dn_kernels *kernels = &work->compute->kernels;
    for (const dn_page_run *run = work->runs + begin; run < work->runs + end; run++)
        for (size_t i = 0; i < run->tokens; i++) {
            size_t token = run->first_token + i;
            const float *turn = dn_turn(work, block->rope, token);
            float *q_NH = work->projected + token * layer->projected_floats;
            float *latent_R = q_NH + layer->latent_offset;
            dn_rope_rotate(kernels, layer->rope, turn, q_NH + block->plain_dim, block->heads,
                           layer->head_dim);
            dn_normalize(work, block->latent_norm, latent_R, latent_R, block->rank);
            dn_rope_rotate(kernels, layer->rope, turn, latent_R + block->rank, 1, 0);
            dn_kv_store(kernels, &layer->cache->kv, dn_run_page(work, layer->cache, run), 0,
                        (run->first_position + i) % DN_PAGE_TOKENS, latent_R, NULL);
        }
}

/* One head's key or value matrix. */
static dn_packed_linear of_head(const job *layer, dn_weight_id matrix)
{
    return dn_packed_linear_of(layer->work->packed, (dn_linear){matrix});
}

static void make_head_operands(const job *layer, size_t columns)
{
    const dn_workspace *work = layer->work;
    for (size_t n = 0; n < layer->block->heads; n++)
        layer->scratch->operands_N[n] = dn_workspace_operand(
            work, layer->scratch->operand_data + n * work->tokens * dn_operand_row_bytes(columns),
            work->tokens, columns);
}

/* An item is a head: its queries' plain part becomes an operand, and the rotated part goes behind
 * where the absorbed part will be. */
static void split_queries(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *layer = context;
    const dn_workspace *work = layer->work;
    const dn_latent_block *block = layer->block;
    for (size_t n = begin; n < end; n++)
        for (size_t token = 0; token < work->tokens; token++) {
            const float *q_H =
                work->projected + token * layer->projected_floats + n * layer->head_dim;
            float *absorbed =
                layer->scratch->rows + (token * block->heads + n) * layer->cached_floats;
            dn_operand_write(&work->compute->kernels, &layer->scratch->operands_N[n], token, 0, q_H,
                             block->plain_dim);
            memcpy(absorbed + block->rank, q_H + block->plain_dim, layer->rope->dims * sizeof *q_H);
        }
}

static void attend_absorbed(job *layer, dn_operand attended)
{
    const dn_workspace *work = layer->work;
    const dn_latent_block *block = layer->block;
    const dn_latent_scratch *scratch = layer->scratch;
    size_t N = block->heads, stride = N * layer->cached_floats;
    make_head_operands(layer, block->plain_dim);
    dn_pool_for(work->compute->pool, N, 4, split_queries, layer);
    for (size_t n = 0; n < N; n++)
        work->products[n] =
            dn_product_to_rows(of_head(layer, block->key_up_N[n]), scratch->operands_N[n],
                               scratch->rows + n * layer->cached_floats, stride);
    dn_multiply_all(&work->multiplier, work->products, N);

    make_head_operands(layer, block->rank);
    dn_attend(&work->attender, &(dn_attention){
                                   .step = work->step,
                                   .table = layer->cache->table,
                                   .kv = layer->cache->kv,
                                   .kv_heads = 1,
                                   .heads_per_kv = N,
                                   .query = scratch->rows,
                                   .query_stride = stride,
                                   .scale = block->scale,
                                   .chosen = layer->choice.words,
                                   .chosen_stride = layer->choice.stride,
                                   .outputs = scratch->operands_N,
                                   .output_per_head = true,
                               });
    for (size_t n = 0; n < N; n++)
        work->products[n] = (dn_product){.linear = of_head(layer, block->value_up_N[n]),
                                         .input = scratch->operands_N[n],
                                         .output = attended,
                                         .column = n * block->value_dim};
    dn_multiply_all(&work->multiplier, work->products, N);
}

/* Some cached tokens of one sequence, on their way to being keys and values of some heads. */
typedef struct {
    const job *layer;
    const dn_page *pages;
    size_t first_head, heads, first_key;
    dn_operand latents;
    dn_kv kv;
} expansion;

static float *expanded_row(const expansion *expand, size_t key, size_t head)
{
    return expand->layer->scratch->rows +
           (key * expand->heads + head) * expand->layer->expanded_floats;
}

static void gather_latents(void *context, size_t thread, size_t begin, size_t end)
{
    const expansion *expand = context;
    const job *layer = expand->layer;
    const dn_workspace *work = layer->work;
    const dn_latent_block *block = layer->block;
    const dn_kv *cached = &layer->cache->kv;
    float *latent_R = dn_thread_row(work, thread);
    for (size_t key = begin; key < end; key++) {
        dn_page page = expand->pages[(expand->first_key + key) / DN_PAGE_TOKENS];
        dn_kv_read_key(cached, dn_kv_head(cached, page, 0), key % DN_PAGE_TOKENS, latent_R);
        dn_operand_write(&work->compute->kernels, &expand->latents, key, 0, latent_R, block->rank);
        for (size_t head = 0; head < expand->heads; head++)
            memcpy(expanded_row(expand, key, head) + block->plain_dim, latent_R + block->rank,
                   layer->rope->dims * sizeof *latent_R);
    }
}

/* An item is one head of one page. */
static void store_expanded(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const expansion *expand = context;
    for (size_t item = begin; item < end; item++) {
        size_t first = item / expand->heads * DN_PAGE_TOKENS, head = item % expand->heads;
        dn_page page = (dn_page)((expand->first_key + first) / DN_PAGE_TOKENS);
        for (size_t key = first; key < dn_min(first + DN_PAGE_TOKENS, expand->latents.tokens);
             key++) {
            const float *row = expanded_row(expand, key, head);
            dn_kv_store(&expand->layer->work->compute->kernels, &expand->kv, page, head,
                        key - first, row, row + expand->kv.key_dim);
        }
    }
}

static void expand_keys(expansion *expand, size_t length)
{
    const job *layer = expand->layer;
    const dn_workspace *work = layer->work;
    const dn_latent_block *block = layer->block;
    size_t stride = expand->heads * layer->expanded_floats;
    for (expand->first_key = 0; expand->first_key < length; expand->first_key += EXPANDED_KEYS) {
        size_t keys = dn_min(EXPANDED_KEYS, length - expand->first_key);
        expand->latents =
            dn_workspace_operand(work, layer->scratch->operand_data, keys, block->rank);
        dn_pool_for(work->compute->pool, keys, DN_PAGE_TOKENS, gather_latents, expand);
        for (size_t head = 0; head < expand->heads; head++) {
            size_t n = expand->first_head + head;
            float *row = expanded_row(expand, 0, head);
            work->products[2 * head] = dn_product_to_rows(of_head(layer, block->key_up_N[n]),
                                                          expand->latents, row, stride);
            work->products[2 * head + 1] =
                dn_product_to_rows(of_head(layer, block->value_up_N[n]), expand->latents,
                                   row + layer->head_dim, stride);
        }
        dn_multiply_all(&work->multiplier, work->products, 2 * expand->heads);
        dn_pool_for(work->compute->pool, dn_pages_for(keys) * expand->heads, 4, store_expanded,
                    expand);
    }
}

static void attend_expanded(const job *layer, dn_span span, dn_operand attended)
{
    const dn_workspace *work = layer->work;
    const dn_latent_block *block = layer->block;
    const dn_latent_scratch *scratch = layer->scratch;
    expansion expand = {.layer = layer,
                        .pages = dn_span_pages(work->step, &span, layer->cache->table),
                        .kv = expanded_layout(layer)};
    expand.kv.base = scratch->expanded;
    size_t length = dn_span_end(&span);
    size_t fitting = scratch->expanded_bytes / (dn_pages_for(length) * expand.kv.head_bytes);
    span.first_page = 0;
    dn_step alone = {.span_count = 1, .spans = &span, .pages = scratch->expanded_pages};
    for (; expand.first_head < block->heads; expand.first_head += expand.heads) {
        expand.heads = dn_min(dn_min(fitting, EXPANDED_HEADS), block->heads - expand.first_head);
        expand.kv.page_bytes = expand.heads * expand.kv.head_bytes;
        expand_keys(&expand, length);
        dn_attend(&work->attender,
                  &(dn_attention){
                      .step = &alone,
                      .kv = expand.kv,
                      .kv_heads = expand.heads,
                      .heads_per_kv = 1,
                      .query = work->projected + expand.first_head * layer->head_dim,
                      .query_stride = layer->projected_floats,
                      .scale = block->scale,
                      .chosen = layer->choice.words,
                      .chosen_stride = layer->choice.stride,
                      .outputs = &attended,
                      .first_head = expand.first_head,
                  });
    }
}

dn_operand dn_latent_attend(const dn_workspace *work, dn_latent_scratch *scratch,
                            const dn_latent_block *block, const dn_layer_cache *cache,
                            dn_operand input)
{
    job this_layer = job_for(work, block);
    this_layer.scratch = scratch;
    this_layer.cache = cache;
    dn_operand low_query = project(&this_layer, input);
    dn_lap(work->compute->profile, DN_OP_QKV);
    dn_pool_for(work->compute->pool, work->run_count, 1, rotate_and_store, &this_layer);
    dn_lap(work->compute->profile, DN_OP_ROPE);
    this_layer.choice =
        dn_indexer_choose(work, &scratch->indexer, &block->indexer, cache, input, low_query);

    dn_operand attended =
        dn_workspace_operand(work, work->hidden, work->tokens, block->heads * block->value_dim);
    if (!block->expanded)
        attend_absorbed(&this_layer, attended);
    for (size_t i = 0; block->expanded && i < work->step->span_count; i++)
        attend_expanded(&this_layer, work->step->spans[i], attended);
    return attended;
}
