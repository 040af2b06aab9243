#include "executor/cpu/attention/heads.h"

#include "executor/cpu/rope.h"

#include <math.h>

enum {
    PART_BYTES = 32 << 10, /* of a page, which stay in the first-level cache while it is filled */
    TOKENS_AHEAD = 2       /* a head's tokens lie too far apart for the hardware to foresee */
};

typedef struct {
    const dn_workspace *work;
    const dn_attention_block *block;
    const dn_layer_cache *cache;
    float *queries;             /* NULL: none are made */
    size_t query_stride, gates; /* which follow a token's queries */
    size_t keys, stride;        /* a token's row of `projected` has its values and then its keys */
    size_t own_keys; /* among the keys, which are those of all slices if their norm spans heads */
    size_t parts;    /* of the KV heads */
} job;

void dn_heads_need(dn_needs *needs, const dn_attention_block *block)
{
    size_t N = block->heads, K = block->kv_heads;
    size_t key_heads = block->norms_span_heads ? block->whole_kv_heads : K;
    dn_need(&needs->projected, dn_query_floats(block) + (K + key_heads) * block->head_dim);
    dn_need(&needs->hidden, dn_max(N * block->head_dim, block->whole_heads));
    dn_need(&needs->key_dim, block->head_dim);
    dn_need(&needs->value_dim, block->head_dim);
}

static size_t rows_of(const dn_workspace *work, dn_linear linear)
{
    return work->model->weights[linear.matrix].rows.count;
}

static job job_for(const dn_workspace *work, const dn_attention_block *block,
                   const dn_layer_cache *cache)
{
    job layer = {work, block, cache, .gates = rows_of(work, block->query)};
    layer.keys = rows_of(work, block->value);
    layer.stride = layer.keys + rows_of(work, block->key);
    layer.own_keys =
        layer.keys + (block->norms_span_heads ? block->first_kv_head * block->head_dim : 0);
    return layer;
}

static float *row_of(const job *layer, size_t token)
{
    return layer->work->projected + token * layer->stride;
}

static float *queries_of(const job *layer, size_t token)
{
    return layer->queries + token * layer->query_stride;
}

static void project(const job *layer, dn_operand input)
{
    const dn_attention_block *block = layer->block;
    const struct {
        dn_linear linear;
        float *rows;
        size_t offset, stride;
        bool is_needed;
    } parts[] = {
        {block->query, layer->queries, 0, layer->query_stride, layer->queries},
        {block->gate, layer->queries, layer->gates, layer->query_stride,
         layer->queries && block->gate.matrix},
        {block->key, row_of(layer, 0), layer->keys, layer->stride, !block->borrows_cache},
        {block->value, row_of(layer, 0), 0, layer->stride, !block->borrows_cache},
    };
    dn_product products[DN_COUNT(parts)];
    size_t count = 0;
    for (size_t i = 0; i < DN_COUNT(parts); i++)
        if (parts[i].is_needed)
            products[count++] = dn_linear_to_rows(layer->work, parts[i].linear, input,
                                                  parts[i].rows + parts[i].offset, parts[i].stride);
    dn_multiply_all(&layer->work->multiplier, products, count);
    dn_lap(layer->work->compute->profile, DN_OP_QKV);
}

/* One slice's sums of squared queries. They lie where the block's output will. */
static float *squares_of(const dn_workspace *work, size_t slice)
{
    return (float *)(void *)work->hidden + slice * work->tokens;
}

static void square_queries(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    enum { SUMS = 8 };
    const job *layer = context;
    float *squares_T = squares_of(layer->work, layer->work->packed->mesh.slice);
    for (size_t token = begin; token < end; token++) {
        const float *q_NH = queries_of(layer, token);
        float sums[SUMS] = {0};
        for (size_t i = 0; i < layer->gates; i++)
            sums[i % SUMS] += q_NH[i] * q_NH[i];
        squares_T[token] = 0;
        for (size_t i = 0; i < SUMS; i++)
            squares_T[token] += sums[i];
    }
}

static void exchange_squares(const dn_workspace *work)
{
    const dn_mesh *mesh = &work->packed->mesh;
    size_t bytes = work->tokens * sizeof(float);
    dn_transfer *transfers = work->slicing->transfers, *next = transfers;
    for (size_t turn = 1; turn < mesh->slices; turn++) {
        size_t slice = (mesh->slice + turn) % mesh->slices;
        size_t rank = dn_mesh_rank(mesh, mesh->stage, mesh->replica, slice);
        *next++ = dn_from_rank(rank, squares_of(work, slice), bytes);
        *next++ = dn_to_rank(rank, squares_of(work, mesh->slice), bytes);
    }
    dn_exchange(transfers, (size_t)(next - transfers));
    dn_lap(work->compute->profile, DN_OP_EXCHANGE);
}

static void normalize_sliced_queries(const job *layer, size_t token)
{
    const dn_workspace *work = layer->work;
    const dn_attention_block *block = layer->block;
    const float *weight = dn_packed_vector(work->packed, block->query_norm.weight) +
                          block->first_head * block->head_dim;
    float squares = 0, *q_NH = queries_of(layer, token);
    for (size_t slice = 0; slice < work->packed->mesh.slices; slice++)
        squares += squares_of(work, slice)[token];
    float scale = 1 / sqrtf(squares / (float)(block->whole_heads * block->head_dim) +
                            block->query_norm.epsilon);
    for (size_t i = 0; i < layer->gates; i++)
        q_NH[i] = q_NH[i] * scale * weight[i];
}

static bool normalizes_queries(const job *layer)
{
    return layer->queries && layer->block->query_norm.weight;
}

static void normalize_whole_rows(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *layer = context;
    const dn_workspace *work = layer->work;
    const dn_attention_block *block = layer->block;
    for (size_t token = begin; token < end; token++) {
        float *k_KH = row_of(layer, token) + layer->keys;
        if (normalizes_queries(layer) && work->packed->mesh.slices > 1)
            normalize_sliced_queries(layer, token);
        else if (normalizes_queries(layer))
            dn_normalize(work, block->query_norm, queries_of(layer, token),
                         queries_of(layer, token), layer->gates);
        if (block->key_norm.weight && !block->borrows_cache)
            dn_normalize(work, block->key_norm, k_KH, k_KH, layer->stride - layer->keys);
    }
}

static void normalize_across_heads(job *layer)
{
    enum { TOKENS_PER_TASK = 8 };
    const dn_workspace *work = layer->work;
    if (normalizes_queries(layer) && work->packed->mesh.slices > 1) {
        dn_pool_for(work->compute->pool, work->tokens, TOKENS_PER_TASK, square_queries, layer);
        exchange_squares(work);
    }
    dn_pool_for(work->compute->pool, work->tokens, TOKENS_PER_TASK, normalize_whole_rows, layer);
}

static void normalize_heads(const job *layer, dn_norm norm, float *x_NH, size_t count)
{
    size_t H = layer->block->head_dim;
    for (size_t n = 0; norm.weight && n < count; n++)
        dn_normalize(layer->work, norm, x_NH + n * H, x_NH + n * H, H);
}

static void place_heads(const job *layer, size_t token, dn_norm norm, float *x_NH, size_t count)
{
    const dn_workspace *work = layer->work;
    const dn_attention_block *block = layer->block;
    const dn_rope *rope = &work->model->ropes[block->rope];
    if (!block->norms_span_heads)
        normalize_heads(layer, norm, x_NH, count);
    if (rope->dims)
        dn_rope_rotate(&work->compute->kernels, rope, dn_turn(work, block->rope, token), x_NH,
                       count, block->head_dim);
}

static void place_queries(const job *layer, const dn_page_run *run, dn_range kv_heads)
{
    const dn_attention_block *block = layer->block;
    size_t shared = block->heads / block->kv_heads, H = block->head_dim;
    size_t count = kv_heads.count * shared;
    dn_query_growth growth = block->growth;
    if (!block->query_norm.weight && !layer->work->model->ropes[block->rope].dims &&
        growth.rate == 0)
        return;
    for (size_t i = 0; i < run->tokens; i++) {
        float *q_NH = queries_of(layer, run->first_token + i) + kv_heads.first * shared * H;
        if (i + TOKENS_AHEAD < run->tokens)
            dn_prefetch_floats(q_NH + TOKENS_AHEAD * layer->query_stride, count * H);
        place_heads(layer, run->first_token + i, block->query_norm, q_NH, count);
        if (growth.rate == 0)
            continue;
        size_t periods = (run->first_position + i + growth.lead) / growth.period;
        layer->work->compute->kernels.blend(q_NH, 1 + growth.rate * log1pf((float)periods), q_NH, 0,
                                            count * H);
    }
}

static void store_run(const job *layer, const dn_page_run *run, dn_range kv_heads)
{
    const dn_attention_block *block = layer->block;
    size_t H = block->head_dim;
    dn_page page = dn_run_page(layer->work, layer->cache, run);
    size_t first_slot = run->first_position % DN_PAGE_TOKENS;
    for (size_t k = 0; first_slot && k < kv_heads.count; k++)
        dn_kv_prefetch_slot(&layer->cache->kv, page, kv_heads.first + k, first_slot);
    for (size_t i = 0; i < run->tokens; i++) {
        float *v_KH = row_of(layer, run->first_token + i) + kv_heads.first * H;
        float *k_KH = v_KH + layer->own_keys;
        if (i + TOKENS_AHEAD < run->tokens) {
            dn_prefetch_floats(k_KH + TOKENS_AHEAD * layer->stride, kv_heads.count * H);
            dn_prefetch_floats(v_KH + TOKENS_AHEAD * layer->stride, kv_heads.count * H);
        }
        place_heads(layer, run->first_token + i, block->key_norm, k_KH, kv_heads.count);
        normalize_heads(layer, block->value_norm, v_KH, kv_heads.count);
        for (size_t k = 0; k < kv_heads.count; k++)
            dn_kv_store(&layer->work->compute->kernels, &layer->cache->kv, page, kv_heads.first + k,
                        first_slot + i, k_KH + k * H, v_KH + k * H);
    }
}

/* An item is some KV heads, with their query heads, for the tokens of one page. */
static void rotate_and_store(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *layer = context;
    for (size_t item = begin; item < end; item++) {
        const dn_page_run *run = &layer->work->runs[item / layer->parts];
        dn_range kv_heads = dn_share(layer->block->kv_heads, layer->parts, item % layer->parts);
        if (layer->queries)
            place_queries(layer, run, kv_heads);
        if (!layer->block->borrows_cache)
            store_run(layer, run, kv_heads);
    }
}

static void prepare(job *layer, dn_operand input)
{
    const dn_workspace *work = layer->work;
    project(layer, input);
    if (layer->block->norms_span_heads)
        normalize_across_heads(layer);
    size_t K = layer->block->kv_heads;
    layer->parts = dn_min(K, dn_divide_up(K * layer->cache->kv.panel_bytes, PART_BYTES));
    dn_pool_for(work->compute->pool, work->run_count * layer->parts, 1, rotate_and_store, layer);
    dn_lap(work->compute->profile, DN_OP_ROPE);
}

void dn_heads_cache(const dn_workspace *work, const dn_attention_block *block,
                    const dn_layer_cache *cache, dn_operand input)
{
    job layer = job_for(work, block, cache);
    prepare(&layer, input);
}

void dn_heads_prepare(const dn_workspace *work, const dn_attention_block *block,
                      const dn_layer_cache *cache, dn_operand input, float *queries, size_t stride)
{
    job layer = job_for(work, block, cache);
    layer.queries = queries;
    layer.query_stride = stride;
    prepare(&layer, input);
}

dn_attention dn_heads_attention(const dn_workspace *work, const dn_attention_block *block,
                                const dn_layer_cache *cache, const float *queries, size_t stride,
                                const dn_operand *output)
{
    return (dn_attention){
        .step = work->step,
        .table = cache->table,
        .kv = cache->kv,
        .kv_heads = block->kv_heads,
        .heads_per_kv = block->heads / block->kv_heads,
        .query = queries,
        .gate = block->gate.matrix ? queries + rows_of(work, block->query) : NULL,
        .query_stride = stride,
        .scale = block->scale,
        .block = block,
        .sinks_N = dn_packed_vector(work->packed, block->sinks_N),
        .outputs = output,
    };
}

dn_operand dn_heads_attend(const dn_workspace *work, const dn_attention_block *block,
                           const dn_layer_cache *cache, dn_operand input)
{
    /* The queries lie behind all keys and values. */
    float *queries = work->projected + work->tokens * job_for(work, block, cache).stride;
    size_t stride = dn_query_floats(block);
    dn_heads_prepare(work, block, cache, input, queries, stride);
    dn_operand attended =
        dn_workspace_operand(work, work->hidden, work->tokens, rows_of(work, block->query));
    dn_attention attention = dn_heads_attention(work, block, cache, queries, stride, &attended);
    dn_attend(&work->attender, &attention);
    return attended;
}
