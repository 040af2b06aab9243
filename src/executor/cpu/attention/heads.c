#include "executor/cpu/attention/heads.h"

#include "executor/cpu/rope.h"

typedef struct {
    const dn_workspace *work;
    const dn_attention_block *block;
    const dn_layer_cache *cache;
} job;

/* For one token. */
static size_t projected_floats(const dn_attention_block *block)
{
    return (block->heads + 2 * block->kv_heads) * block->head_dim;
}

void dn_heads_need(dn_needs *needs, const dn_attention_block *block)
{
    dn_need(&needs->projected, projected_floats(block));
    dn_need(&needs->hidden, block->heads * block->head_dim);
    dn_need(&needs->key_dim, block->head_dim);
    dn_need(&needs->value_dim, block->head_dim);
}

static void place_head(const job *store, size_t token, dn_norm norm, float *x_H)
{
    const dn_workspace *work = store->work;
    size_t rope = store->block->rope;
    if (norm.weight)
        dn_normalize(work, norm, x_H, x_H, store->block->head_dim);
    dn_rope_rotate(&work->model->ropes[rope], dn_turn(work, rope, token), x_H);
}

static void prefetch_floats(const float *x, size_t count)
{
    for (size_t i = 0; i < count; i += 64 / sizeof *x)
        __builtin_prefetch(x + i);
}

/* An item is one KV head, with its query heads, for the tokens of one page. */
static void rotate_and_store(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *store = context;
    const dn_workspace *work = store->work;
    const dn_attention_block *block = store->block;
    size_t N = block->heads, K = block->kv_heads, H = block->head_dim;
    for (size_t item = begin; item < end; item++) {
        const dn_page_run *run = &work->runs[item / K];
        size_t kv_head = item % K;
        dn_page page = dn_run_page(work, store->cache, run);
        for (size_t i = 0; i < run->tokens; i++) {
            size_t token = run->first_token + i;
            float *q_NH = work->projected + token * projected_floats(block);
            float *k_H = q_NH + (N + kv_head) * H;
            /* A head's tokens lie too far apart for the hardware to foresee the next. */
            if (i + 1 < run->tokens) {
                size_t next = projected_floats(block);
                prefetch_floats(q_NH + next + kv_head * (N / K) * H, N / K * H);
                prefetch_floats(k_H + next, H);
                prefetch_floats(k_H + next + K * H, H);
            }
            for (size_t n = kv_head * (N / K); n < (kv_head + 1) * (N / K); n++)
                place_head(store, token, block->query_norm, q_NH + n * H);
            place_head(store, token, block->key_norm, k_H);
            dn_kv_store(&store->cache->kv, page, kv_head,
                        (run->first_position + i) % DN_PAGE_TOKENS, k_H, k_H + K * H);
        }
    }
}

dn_operand dn_heads_attend(const dn_workspace *work, const dn_attention_block *block,
                           const dn_layer_cache *cache, dn_operand input)
{
    size_t N = block->heads, K = block->kv_heads, H = block->head_dim;
    size_t stride = projected_floats(block);
    dn_product projections[] = {
        dn_linear_to_rows(work, block->query, input, work->projected, stride),
        dn_linear_to_rows(work, block->key, input, work->projected + N * H, stride),
        dn_linear_to_rows(work, block->value, input, work->projected + (N + K) * H, stride),
    };
    dn_multiply_all(&work->multiplier, projections, DN_COUNT(projections));
    dn_lap(work->compute->profile, DN_OP_QKV);
    dn_pool_for(work->compute->pool, work->run_count * K, 4, rotate_and_store,
                &(job){work, block, cache});
    dn_lap(work->compute->profile, DN_OP_ROPE);

    dn_operand attended = dn_workspace_operand(work, work->hidden, work->tokens, N * H);
    dn_attend(&work->attender, &(dn_attention){
                                   .step = work->step,
                                   .table = cache->table,
                                   .kv = cache->kv,
                                   .kv_heads = K,
                                   .heads_per_kv = N / K,
                                   .query = work->projected,
                                   .query_stride = stride,
                                   .scale = block->scale,
                                   .window = block->window,
                                   .sinks_N = dn_packed_vector(work->packed, block->sinks_N),
                                   .outputs = &attended,
                               });
    return attended;
}
