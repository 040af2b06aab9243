#include "model/paging.h"
#include "model/spec/operations.h"

#include <float.h>
#include <math.h>

static void rotate(const dn_spec_sequence *sequence, size_t which, float *x)
{
    const dn_rope *rope = &sequence->spec->model->ropes[which];
    size_t pairs = rope->dims / 2;
    for (size_t i = 0; i < pairs; i++) {
        size_t place = sequence->position;
        if (rope->axes)
            place = sequence->inputs.coordinates_S3[place * DN_ROPE_AXES + rope->axes[i]];
        /* A float product, as in the code that the models were trained with. */
        double angle = (float)place * rope->frequencies[sequence->rope_table * pairs + i];
        float *real = rope->interleaved ? x + 2 * i : x + i;
        float *imaginary = rope->interleaved ? real + 1 : real + pairs;
        double a = *real, b = *imaginary;
        *real = (float)((a * cos(angle) - b * sin(angle)) * rope->amplitude);
        *imaginary = (float)((b * cos(angle) + a * sin(angle)) * rope->amplitude);
    }
}

/* Makes one head's key or value what the cache gives back. */
static void round_for_cache(dn_float_type type, float fp8_scale, float *x, size_t count)
{
    float peak = 127 * FLT_MIN;
    for (size_t i = 0; i < count; i++)
        peak = fmaxf(peak, fabsf(x[i]));
    for (size_t i = 0; i < count; i++) {
        if (type == DN_BF16)
            x[i] = dn_from_bf16(dn_to_bf16(x[i]));
        else if (type == DN_FP8)
            x[i] = dn_from_fp8(dn_to_fp8(x[i] / fp8_scale)) * fp8_scale;
        else if (type == DN_I8)
            x[i] = rintf(x[i] / (peak / 127)) * (peak / 127);
    }
}

/* One head of the cache, and the keys of it that the query may see. */
typedef struct {
    const float *keys, *values;
    size_t heads, key_dim, value_dim;
    float scale;
    dn_range visible;
    const bool *is_chosen_S; /* NULL: all are */
} head_view;

static size_t first_key(const dn_spec_sequence *sequence)
{
    return dn_min(sequence->first_key, sequence->position);
}

/* softmax(scale q K) V. A sink is one more score, whose value is zero. */
static void attend(head_view head, const float *q_H, float sink, float *out_H,
                   dn_spec_scratch scratch)
{
    size_t first = head.visible.first, end = first + head.visible.count;
    float *score_S = dn_spec_row(&scratch), peak = sink;
    for (size_t s = first; s < end; s++) {
        const float *k_H = head.keys + s * head.heads * head.key_dim;
        score_S[s] = (float)(head.scale * dn_spec_dot(q_H, k_H, head.key_dim));
        if (head.is_chosen_S && !head.is_chosen_S[s])
            score_S[s] = -INFINITY;
        peak = fmaxf(peak, score_S[s]);
    }
    double total = expf(sink - peak);
    for (size_t s = first; s < end; s++)
        total += expf(score_S[s] - peak);
    memset(out_H, 0, head.value_dim * sizeof *out_H);
    for (size_t s = first; s < end; s++)
        dn_spec_add(out_H, (float)(expf(score_S[s] - peak) / total),
                    head.values + s * head.heads * head.value_dim, head.value_dim);
}

/* Queries or keys, as they meet. */
static void make_heads(const dn_spec_sequence *sequence, const dn_attention_block *block,
                       dn_linear linear, dn_norm norm, const float *x, float *heads)
{
    const dn_spec_model *spec = sequence->spec;
    size_t all = spec->model->weights[linear.matrix].rows.count;
    size_t normed = block->norms_span_heads ? all : block->head_dim;
    dn_spec_linear(spec, linear, x, heads);
    for (size_t i = 0; i < all; i += normed)
        dn_spec_norm(spec, norm, heads + i, heads + i, normed);
    for (size_t i = 0; i < all; i += block->head_dim)
        rotate(sequence, block->rope, heads + i);
}

void dn_spec_cache_token(const dn_spec_sequence *sequence, const dn_attention_block *block,
                         dn_spec_cache cache, const float *x)
{
    const dn_spec_model *spec = sequence->spec;
    size_t K = block->kv_heads, H = block->head_dim;
    float *k_KH = cache.key_SKH + sequence->position * K * H;
    float *v_KH = cache.value_SKH + sequence->position * K * H;
    make_heads(sequence, block, block->key, block->key_norm, x, k_KH);
    dn_spec_linear(spec, block->value, x, v_KH);
    for (size_t k = 0; k < K; k++) {
        float *k_H = k_KH + k * H, *v_H = v_KH + k * H;
        dn_spec_norm(spec, block->value_norm, v_H, v_H, H);
        round_for_cache(spec->kv_type, block->key_scale_K ? block->key_scale_K[k] : 1, k_H, H);
        round_for_cache(spec->kv_type, block->value_scale_K ? block->value_scale_K[k] : 1, v_H, H);
    }
}

static float growth_at(dn_query_growth growth, size_t position)
{
    size_t periods = growth.rate != 0 ? (position + growth.lead) / growth.period : 0;
    return 1 + growth.rate * log1pf((float)periods);
}

static dn_span own_span(const dn_spec_sequence *sequence)
{
    size_t most = sequence->inputs.span_tokens;
    size_t first = dn_first_in_chunk(sequence->position, most);
    return (dn_span){.first_position = (uint32_t)first,
                     .tokens = (uint32_t)dn_min(most, sequence->sees_until - first),
                     .first_key = (uint32_t)sequence->first_key,
                     .sees_until = (uint32_t)sequence->sees_until};
}

void dn_spec_attention(const dn_spec_sequence *sequence, const dn_attention_block *block,
                       dn_spec_cache cache, const float *x, float *y_D, dn_spec_scratch scratch)
{
    const dn_spec_model *spec = sequence->spec;
    size_t N = block->heads, K = block->kv_heads, H = block->head_dim;
    size_t position = sequence->position;
    float *q_NH = dn_spec_row(&scratch), *attended_NH = dn_spec_row(&scratch);
    make_heads(sequence, block, block->query, block->query_norm, x, q_NH);

    const float *sink_N = dn_spec_values(spec, block->sinks_N);
    head_view head = {.heads = K, .key_dim = H, .value_dim = H};
    head.scale = block->scale * growth_at(block->growth, position);
    dn_span span = own_span(sequence);
    head.visible = dn_visible_keys(block, &span, position);
    for (size_t n = 0; n < N; n++) {
        head.keys = cache.key_SKH + n * K / N * H;
        head.values = cache.value_SKH + n * K / N * H;
        attend(head, q_NH + n * H, sink_N ? sink_N[n] : -INFINITY, attended_NH + n * H, scratch);
    }
    if (block->gate.matrix) {
        float *gate_NH = dn_spec_row(&scratch);
        dn_spec_linear(spec, block->gate, x, gate_NH);
        for (size_t i = 0; i < N * H; i++)
            attended_NH[i] *= (float)dn_spec_sigmoid(gate_NH[i]);
    }
    dn_spec_linear(spec, block->output, attended_NH, y_D);
}

static void cache_index_key(const dn_spec_sequence *sequence, const dn_indexer *indexer,
                            const float *x, float *k_H)
{
    const dn_spec_model *spec = sequence->spec;
    size_t H = indexer->head_dim;
    dn_spec_linear(spec, indexer->key, x, k_H);
    dn_spec_norm(spec, indexer->key_norm, k_H, k_H, H);
    rotate(sequence, indexer->rope, k_H);
    round_for_cache(spec->kv_type == DN_F32 ? DN_F32 : DN_BF16, 1, k_H, H);
}

static void mark_best(dn_spec_sequence *sequence, float *score_S, size_t chosen)
{
    size_t first = first_key(sequence), count = sequence->position + 1 - first;
    float *scores = score_S + first, lowest = 0;
    double spread = sqrt(dn_spec_dot(scores, scores, count) / (double)count);
    memset(sequence->is_chosen_S + first, false, count);
    for (size_t i = 0; i < dn_min(chosen, count); i++) {
        size_t best = dn_spec_largest(scores, count);
        sequence->is_chosen_S[first + best] = true;
        lowest = scores[best];
        scores[best] = -INFINITY;
    }
    float margin = (float)((lowest - scores[dn_spec_largest(scores, count)]) / spread);
    sequence->index_margin = fminf(sequence->index_margin, margin);
}

static void choose_keys(dn_spec_sequence *sequence, const dn_indexer *indexer, dn_spec_cache cache,
                        const float *x, const float *low_query, dn_spec_scratch scratch)
{
    size_t H = indexer->head_dim;
    float *q_NH = dn_spec_row(&scratch), *weight_N = dn_spec_row(&scratch);
    float *score_S = dn_spec_row(&scratch);
    cache_index_key(sequence, indexer, x, cache.index_key_SH + sequence->position * H);
    dn_spec_linear(sequence->spec, indexer->query, low_query, q_NH);
    dn_spec_linear(sequence->spec, indexer->weights, x, weight_N);
    for (size_t n = 0; n < indexer->heads; n++)
        rotate(sequence, indexer->rope, q_NH + n * H);
    for (size_t s = first_key(sequence); s <= sequence->position; s++) {
        double score = 0;
        for (size_t n = 0; n < indexer->heads; n++)
            score +=
                weight_N[n] * fmax(dn_spec_dot(q_NH + n * H, cache.index_key_SH + s * H, H), 0);
        score_S[s] = (float)score;
    }
    mark_best(sequence, score_S, indexer->chosen);
}

/* The absorbed form holds the transpose of the key's matrix. */
static void expand_key(const dn_spec_model *spec, const dn_latent_block *block, size_t n,
                       const float *latent_R, float *k_H)
{
    if (block->expanded) {
        dn_spec_linear(spec, (dn_linear){block->key_up_N[n], 0}, latent_R, k_H);
        return;
    }
    const float *transposed = dn_spec_values(spec, block->key_up_N[n]);
    memset(k_H, 0, block->plain_dim * sizeof *k_H);
    for (size_t r = 0; r < block->rank; r++)
        dn_spec_add(k_H, latent_R[r], transposed + r * block->plain_dim, block->plain_dim);
}

/* An executor caches only the latent. Here each head's key and value are made from it at once. */
void dn_spec_latent_attention(dn_spec_sequence *sequence, const dn_latent_block *block,
                              dn_spec_cache cache, const float *x, float *y_D,
                              dn_spec_scratch scratch)
{
    const dn_spec_model *spec = sequence->spec;
    size_t N = block->heads, R = block->rank, turned = spec->model->ropes[block->rope].dims;
    size_t H = block->plain_dim + turned, value_dim = block->value_dim;
    float *latent_R = dn_spec_row(&scratch), *shared_key = latent_R + R;
    dn_spec_linear(spec, block->latent, x, latent_R);
    dn_spec_norm(spec, block->latent_norm, latent_R, latent_R, R);
    rotate(sequence, block->rope, shared_key);
    round_for_cache(spec->kv_type, block->key_scale ? *block->key_scale : 1, latent_R, R + turned);

    float *low_query = dn_spec_row(&scratch), *q_NH = dn_spec_row(&scratch);
    if (block->query_rank) {
        dn_spec_linear(spec, block->query_down, x, low_query);
        dn_spec_norm(spec, block->query_norm, low_query, low_query, block->query_rank);
    }
    dn_spec_linear(spec, block->query, block->query_rank ? low_query : x, q_NH);
    if (block->indexer.chosen && !block->indexer.reuses)
        choose_keys(sequence, &block->indexer, cache, x, low_query, scratch);
    const bool *is_chosen_S = block->indexer.chosen ? sequence->is_chosen_S : NULL;
    dn_range visible = {first_key(sequence), sequence->position + 1 - first_key(sequence)};

    float *attended = dn_spec_row(&scratch);
    for (size_t n = 0; n < N; n++) {
        float *keys = cache.key_SKH + n * H, *values = cache.value_SKH + n * value_dim;
        float *k_H = keys + sequence->position * N * H, *q_H = q_NH + n * H;
        expand_key(spec, block, n, latent_R, k_H);
        memcpy(k_H + block->plain_dim, shared_key, turned * sizeof *k_H);
        dn_spec_linear(spec, (dn_linear){block->value_up_N[n], 0}, latent_R,
                       values + sequence->position * N * value_dim);
        rotate(sequence, block->rope, q_H + block->plain_dim);
        head_view head = {keys, values, N, H, value_dim, block->scale, visible, is_chosen_S};
        attend(head, q_H, -INFINITY, attended + n * value_dim, scratch);
    }
    dn_spec_linear(spec, block->output, attended, y_D);
}
