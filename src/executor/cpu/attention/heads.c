#include "executor/cpu/attention/heads.h"

typedef struct {
    const dn_workspace *work;
    const dn_head_weights *weights;
    const dn_layer_cache *cache;
} job;

size_t dn_heads_projected_floats(const dn_model *model)
{
    return (model->heads + 2 * model->kv_heads) * model->head_dim;
}

static void place_head(const dn_workspace *work, size_t token, const float *norm_H, float *x_H)
{
    const dn_model *model = work->model;
    if (norm_H)
        work->compute->kernels.rms_norm(x_H, x_H, norm_H, model->head_dim, model->norm_epsilon);
    dn_rope_rotate(&model->rope, work->turns + token * model->rope.dims, x_H);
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
    const dn_model *model = work->model;
    size_t N = model->heads, K = model->kv_heads, H = model->head_dim;
    for (size_t item = begin; item < end; item++) {
        const dn_page_run *run = &work->runs[item / K];
        size_t kv_head = item % K;
        dn_page page = dn_run_page(work, store->cache, run);
        for (size_t i = 0; i < run->tokens; i++) {
            size_t token = run->first_token + i;
            float *q_NH = work->projected + token * dn_heads_projected_floats(model);
            float *k_H = q_NH + (N + kv_head) * H;
            /* A head's tokens lie too far apart for the hardware to foresee the next. */
            if (i + 1 < run->tokens) {
                size_t next = dn_heads_projected_floats(model);
                prefetch_floats(q_NH + next + kv_head * (N / K) * H, N / K * H);
                prefetch_floats(k_H + next, H);
                prefetch_floats(k_H + next + K * H, H);
            }
            for (size_t n = kv_head * (N / K); n < (kv_head + 1) * (N / K); n++)
                place_head(work, token, store->weights->query_norm_H, q_NH + n * H);
            place_head(work, token, store->weights->key_norm_H, k_H);
            dn_kv_store(&store->cache->kv, page, kv_head,
                        (run->first_position + i) % DN_PAGE_TOKENS, k_H, k_H + K * H);
        }
    }
}

dn_operand dn_heads_attend(const dn_workspace *work, const dn_layer *layer,
                           const dn_layer_cache *cache, dn_operand input)
{
    const dn_model *model = work->model;
    const dn_head_weights *weights = &layer->heads;
    size_t N = model->heads, K = model->kv_heads, H = model->head_dim;
    size_t stride = dn_heads_projected_floats(model);
    dn_product projections[] = {
        dn_product_to_rows(&weights->query, input, work->projected, stride),
        dn_product_to_rows(&weights->key, input, work->projected + N * H, stride),
        dn_product_to_rows(&weights->value, input, work->projected + (N + K) * H, stride),
    };
    dn_multiply_all(&work->multiplier, projections, DN_COUNT(projections));
    dn_lap(work->compute->profile, DN_OP_QKV);
    dn_pool_for(work->compute->pool, work->run_count * K, 4, rotate_and_store,
                &(job){work, weights, cache});
    dn_lap(work->compute->profile, DN_OP_ROPE);

    dn_operand attended = dn_workspace_operand(work, work->hidden, work->tokens, N * H);
    dn_attend(&work->attender, &(dn_attention){
                                   .step = work->step,
                                   .group = cache->group,
                                   .kv = cache->kv,
                                   .kv_heads = K,
                                   .heads_per_kv = N / K,
                                   .query = work->projected,
                                   .query_stride = stride,
                                   .scale = model->attention_scale,
                                   .window = layer->windowed ? model->window : 0,
                                   .sinks_N = weights->sinks_N,
                                   .outputs = &attended,
                               });
    return attended;
}
