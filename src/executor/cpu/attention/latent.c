#include "executor/cpu/attention/latent.h"

enum { EXPANDED_BYTES = 64 << 20, EXPANDED_HEADS = 16 };

/* The two inner norms have this epsilon whatever the config says. */
static const float LATENT_EPSILON = 1e-6F;

typedef struct {
    const dn_workspace *work;
    const dn_latent_scratch *scratch;
    const dn_latent_weights *weights;
    const dn_layer_cache *cache;
} job;

/* A token's row of `projected` is its queries, its latent and RoPE key, and its low-rank query. */
static size_t latent_offset(const dn_model *model)
{
    return model->heads * model->head_dim;
}

static size_t cached_floats(const dn_model *model)
{
    return model->latent.rank + model->rope.dims;
}

size_t dn_latent_projected_floats(const dn_model *model)
{
    return latent_offset(model) + cached_floats(model) + model->latent.query_rank;
}

/* A row of expanded keys and values has, for each head, the plain key, the RoPE key, the value. */
static size_t expanded_floats(const dn_model *model)
{
    return model->head_dim + model->latent.value_dim;
}

/* What is rebuilt from a one-byte cache is not rounded again. */
static dn_float_type expanded_type(const dn_workspace *work)
{
    return work->compute->kv_type == DN_BF16 ? DN_BF16 : DN_F32;
}

dn_kv dn_latent_largest_layout(const dn_workspace *work)
{
    const dn_model *model = work->model;
    return dn_kv_layout(expanded_type(work), work->compute->kernels.panel_rows,
                        dn_max(cached_floats(model), model->head_dim),
                        dn_max(model->latent.rank, model->latent.value_dim), false);
}

void dn_latent_lay_out(dn_latent_scratch *scratch, const dn_workspace *work, dn_arena *arena)
{
    const dn_model *model = work->model;
    const dn_latent_shape *shape = &model->latent;
    if (!shape->expanded) {
        size_t rows = work->limits.tokens * model->heads;
        scratch->operands_N = dn_arena_take(arena, model->heads, sizeof(dn_operand));
        scratch->operand_data =
            dn_arena_take(arena, rows, dn_operand_row_bytes(dn_max(shape->rank, shape->plain_dim)));
        scratch->rows = dn_arena_take(arena, rows, cached_floats(model) * sizeof(float));
        return;
    }
    size_t pages = dn_pages_for(work->limits.length);
    scratch->operand_data =
        dn_arena_take(arena, DN_EXPANDED_KEYS, dn_operand_row_bytes(shape->rank));
    scratch->rows = dn_arena_take(arena, (size_t)DN_EXPANDED_KEYS * EXPANDED_HEADS,
                                  expanded_floats(model) * sizeof(float));
    scratch->expanded = dn_kv_layout(expanded_type(work), work->compute->kernels.panel_rows,
                                     model->head_dim, shape->value_dim, false);
    scratch->expanded_bytes =
        dn_max(EXPANDED_BYTES, dn_size_product(pages, scratch->expanded.head_bytes));
    scratch->expanded.base = dn_arena_take(arena, scratch->expanded_bytes, 1);
    scratch->expanded_pages = dn_arena_take(arena, pages, sizeof(dn_page));
    for (size_t i = 0; scratch->expanded_pages && i < pages; i++)
        scratch->expanded_pages[i] = (dn_page)i;
}

static void project(const dn_workspace *work, const dn_latent_weights *weights, dn_operand input)
{
    const dn_model *model = work->model;
    size_t stride = dn_latent_projected_floats(model), query_rank = model->latent.query_rank;
    float *latent = work->projected + latent_offset(model);
    float *low_query = latent + cached_floats(model);
    dn_product products[] = {
        query_rank ? dn_product_to_rows(&weights->query_down, input, low_query, stride)
                   : dn_product_to_rows(&weights->query, input, work->projected, stride),
        dn_product_to_rows(&weights->latent, input, latent, stride),
    };
    dn_multiply_all(&work->multiplier, products, DN_COUNT(products));
    if (!query_rank)
        return;
    dn_operand normed = dn_workspace_operand(work, work->hidden, work->tokens, query_rank);
    dn_feed_rows(work, &normed, low_query, stride, weights->query_norm, LATENT_EPSILON);
    products[0] = dn_product_to_rows(&weights->query, normed, work->projected, stride);
    dn_multiply_all(&work->multiplier, products, 1);
}

/* An item is the tokens of one page. */
static void rotate_and_store(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *store = context;
    const dn_workspace *work = store->work;
    const dn_model *model = work->model;
    size_t R = model->latent.rank;
    for (const dn_page_run *run = work->runs + begin; run < work->runs + end; run++)
        for (size_t i = 0; i < run->tokens; i++) {
            size_t token = run->first_token + i;
            const float *turn = work->turns + token * model->rope.dims;
            float *q_NH = work->projected + token * dn_latent_projected_floats(model);
            float *latent_R = q_NH + latent_offset(model);
            for (size_t n = 0; n < model->heads; n++)
                dn_rope_rotate(&model->rope, turn,
                               q_NH + n * model->head_dim + model->latent.plain_dim);
            work->compute->kernels.rms_norm(latent_R, latent_R, store->weights->latent_norm_R, R,
                                            LATENT_EPSILON);
            dn_rope_rotate(&model->rope, turn, latent_R + R);
            dn_kv_store(&store->cache->kv, dn_run_page(work, store->cache, run), 0,
                        (run->first_position + i) % DN_PAGE_TOKENS, latent_R, NULL);
        }
}

static void make_head_operands(const job *absorb, size_t columns)
{
    const dn_workspace *work = absorb->work;
    for (size_t n = 0; n < work->model->heads; n++)
        absorb->scratch->operands_N[n] = dn_workspace_operand(
            work, absorb->scratch->operand_data + n * work->tokens * dn_operand_row_bytes(columns),
            work->tokens, columns);
}

/* An item is a head: its queries' plain part becomes an operand, and the rotated part goes behind
 * where the absorbed part will be. */
static void split_queries(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const job *absorb = context;
    const dn_workspace *work = absorb->work;
    const dn_model *model = work->model;
    for (size_t n = begin; n < end; n++)
        for (size_t token = 0; token < work->tokens; token++) {
            const float *q_H =
                work->projected + token * dn_latent_projected_floats(model) + n * model->head_dim;
            float *absorbed =
                absorb->scratch->rows + (token * model->heads + n) * cached_floats(model);
            dn_operand_write(&work->compute->kernels, &absorb->scratch->operands_N[n], token, 0,
                             q_H, model->latent.plain_dim);
            memcpy(absorbed + model->latent.rank, q_H + model->latent.plain_dim,
                   model->rope.dims * sizeof *q_H);
        }
}

static void attend_absorbed(job *absorb, dn_operand attended)
{
    const dn_workspace *work = absorb->work;
    const dn_model *model = work->model;
    const dn_latent_scratch *scratch = absorb->scratch;
    size_t N = model->heads, stride = N * cached_floats(model);
    make_head_operands(absorb, model->latent.plain_dim);
    dn_pool_for(work->compute->pool, N, 4, split_queries, absorb);
    for (size_t n = 0; n < N; n++)
        work->products[n] =
            dn_product_to_rows(&absorb->weights->key_up_N[n], scratch->operands_N[n],
                               scratch->rows + n * cached_floats(model), stride);
    dn_multiply_all(&work->multiplier, work->products, N);

    make_head_operands(absorb, model->latent.rank);
    dn_attend(&work->attender, &(dn_attention){
                                   .step = work->step,
                                   .group = absorb->cache->group,
                                   .kv = absorb->cache->kv,
                                   .kv_heads = 1,
                                   .heads_per_kv = N,
                                   .query = scratch->rows,
                                   .query_stride = stride,
                                   .scale = model->attention_scale,
                                   .outputs = scratch->operands_N,
                                   .output_per_head = true,
                               });
    for (size_t n = 0; n < N; n++)
        work->products[n] = (dn_product){.linear = &absorb->weights->value_up_N[n],
                                         .input = scratch->operands_N[n],
                                         .output = attended,
                                         .column = n * model->latent.value_dim};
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
           (key * expand->heads + head) * expanded_floats(expand->layer->work->model);
}

static void gather_latents(void *context, size_t thread, size_t begin, size_t end)
{
    const expansion *expand = context;
    const dn_workspace *work = expand->layer->work;
    const dn_model *model = work->model;
    const dn_kv *cached = &expand->layer->cache->kv;
    float *latent_R = dn_thread_row(work, thread);
    for (size_t key = begin; key < end; key++) {
        dn_page page = expand->pages[(expand->first_key + key) / DN_PAGE_TOKENS];
        dn_kv_read_key(cached, dn_kv_head(cached, page, 0), key % DN_PAGE_TOKENS, latent_R);
        dn_operand_write(&work->compute->kernels, &expand->latents, key, 0, latent_R,
                         model->latent.rank);
        for (size_t head = 0; head < expand->heads; head++)
            memcpy(expanded_row(expand, key, head) + model->latent.plain_dim,
                   latent_R + model->latent.rank, model->rope.dims * sizeof *latent_R);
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
            dn_kv_store(&expand->kv, page, head, key - first, row, row + expand->kv.key_dim);
        }
    }
}

static void expand_keys(expansion *expand, size_t length)
{
    const dn_workspace *work = expand->layer->work;
    const dn_latent_weights *weights = expand->layer->weights;
    const dn_model *model = work->model;
    size_t stride = expand->heads * expanded_floats(model);
    for (expand->first_key = 0; expand->first_key < length; expand->first_key += DN_EXPANDED_KEYS) {
        size_t keys = dn_min(DN_EXPANDED_KEYS, length - expand->first_key);
        expand->latents = dn_workspace_operand(work, expand->layer->scratch->operand_data, keys,
                                               model->latent.rank);
        dn_pool_for(work->compute->pool, keys, DN_PAGE_TOKENS, gather_latents, expand);
        for (size_t head = 0; head < expand->heads; head++) {
            size_t n = expand->first_head + head;
            float *row = expanded_row(expand, 0, head);
            work->products[2 * head] =
                dn_product_to_rows(&weights->key_up_N[n], expand->latents, row, stride);
            work->products[2 * head + 1] = dn_product_to_rows(
                &weights->value_up_N[n], expand->latents, row + model->head_dim, stride);
        }
        dn_multiply_all(&work->multiplier, work->products, 2 * expand->heads);
        dn_pool_for(work->compute->pool, dn_pages_for(keys) * expand->heads, 4, store_expanded,
                    expand);
    }
}

static void attend_expanded(const job *layer, dn_span span, dn_operand attended)
{
    const dn_workspace *work = layer->work;
    const dn_model *model = work->model;
    const dn_latent_scratch *scratch = layer->scratch;
    expansion expand = {.layer = layer,
                        .pages = dn_span_pages(work->step, &span, layer->cache->group),
                        .kv = scratch->expanded};
    size_t length = dn_span_end(&span);
    size_t fitting = scratch->expanded_bytes / (dn_pages_for(length) * expand.kv.head_bytes);
    span.first_page = 0;
    dn_step alone = {.span_count = 1, .spans = &span, .pages = scratch->expanded_pages};
    for (; expand.first_head < model->heads; expand.first_head += expand.heads) {
        expand.heads = dn_min(dn_min(fitting, EXPANDED_HEADS), model->heads - expand.first_head);
        expand.kv.page_bytes = expand.heads * expand.kv.head_bytes;
        expand_keys(&expand, length);
        dn_attend(&work->attender,
                  &(dn_attention){
                      .step = &alone,
                      .kv = expand.kv,
                      .kv_heads = expand.heads,
                      .heads_per_kv = 1,
                      .query = work->projected + expand.first_head * model->head_dim,
                      .query_stride = dn_latent_projected_floats(model),
                      .scale = model->attention_scale,
                      .outputs = &attended,
                      .first_head = expand.first_head,
                  });
    }
}

dn_operand dn_latent_attend(const dn_workspace *work, const dn_latent_scratch *scratch,
                            const dn_layer *layer, const dn_layer_cache *cache, dn_operand input)
{
    const dn_model *model = work->model;
    job this_layer = {work, scratch, &layer->latent, cache};
    project(work, &layer->latent, input);
    dn_lap(work->compute->profile, DN_OP_QKV);
    dn_pool_for(work->compute->pool, work->run_count, 1, rotate_and_store, &this_layer);
    dn_lap(work->compute->profile, DN_OP_ROPE);

    dn_operand attended = dn_workspace_operand(work, work->hidden, work->tokens,
                                               model->heads * model->latent.value_dim);
    if (!model->latent.expanded)
        attend_absorbed(&this_layer, attended);
    for (size_t i = 0; model->latent.expanded && i < work->step->span_count; i++)
        attend_expanded(&this_layer, work->step->spans[i], attended);
    return attended;
}
