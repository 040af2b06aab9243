#include "executor/cpu/sampling/sampler.h"

#include "executor/common/ranking.h"

#include <math.h>

enum { BUCKETS = 1024, BUCKETS_PER_NAT = 32 };

/* One thread's. It sets the first three for each row. */
typedef struct dn_row_sampler {
    const dn_kernels *kernels;
    size_t vocab;
    const int32_t *token_V;
    float *adjusted_V, *weight_V;
    dunlin_logprob *candidates_V;
} row_sampler;

void dn_sampler_lay_out(dn_sampler *sampler, const dn_kernels *kernels, size_t threads,
                        size_t vocab, dn_arena *arena)
{
    size_t padded = dn_round_up(vocab, DN_BLOCK);
    *sampler = (dn_sampler){kernels, dn_arena_take(arena, threads, sizeof(row_sampler))};
    for (size_t thread = 0; thread < threads; thread++) {
        row_sampler own = {.adjusted_V = dn_arena_take(arena, padded, sizeof(float))};
        own.weight_V = dn_arena_take(arena, padded, sizeof(float));
        own.candidates_V = dn_arena_take(arena, vocab, sizeof(dunlin_logprob));
        if (sampler->threads)
            sampler->threads[thread] = own;
    }
}

/* Leaves exp((logit - peak) * scale) in weight_V. */
static dn_softmax_total weigh(const row_sampler *sampler, const float *logit_V, float scale)
{
    return sampler->kernels->exponentiate(sampler->weight_V, logit_V,
                                          dn_divide_up(sampler->vocab, DN_BLOCK), scale);
}

static dn_largest find_largest(const row_sampler *sampler, const float *logit_V)
{
    return sampler->kernels->find_largest(logit_V, dn_divide_up(sampler->vocab, DN_BLOCK));
}

static size_t bucket_of(float below_peak)
{
    float bucket = below_peak * BUCKETS_PER_NAT;
    return bucket < BUCKETS - 1 ? (size_t)bucket : BUCKETS - 1;
}

/* The logit at which the likeliest tokens from `least` up reach `top_p` of their mass. A histogram
 * finds the bucket where that happens, and only that bucket is sorted. */
static float nucleus_floor(const row_sampler *sampler, float peak, float scale, float least,
                           float top_p)
{
    const float *logit_V = sampler->adjusted_V;
    double mass[BUCKETS] = {0}, total = 0;
    weigh(sampler, logit_V, scale);
    for (size_t token = 0; token < sampler->vocab; token++)
        if (logit_V[token] >= least)
            mass[bucket_of((peak - logit_V[token]) * scale)] += sampler->weight_V[token];
    for (size_t bucket = 0; bucket < BUCKETS; bucket++)
        total += mass[bucket];
    double missing = top_p * total;
    size_t boundary = 0, gathered = 0;
    for (; boundary + 1 < BUCKETS && mass[boundary] < missing; boundary++)
        missing -= mass[boundary];
    for (size_t token = 0; token < sampler->vocab; token++)
        if (logit_V[token] >= least && bucket_of((peak - logit_V[token]) * scale) == boundary)
            sampler->candidates_V[gathered++] = (dunlin_logprob){(int32_t)token, logit_V[token]};
    dn_sort_candidates(sampler->candidates_V, gathered);
    for (size_t i = 0; i < gathered && missing > 0; i++) {
        least = sampler->candidates_V[i].logprob;
        missing -= sampler->weight_V[sampler->candidates_V[i].token];
    }
    return least;
}

/* The lowest logit that min-p, top-k and top-p let through. Ties stay together. */
static float lowest_kept(const row_sampler *sampler, const dn_draw *asked, float peak)
{
    float least = asked->min_p > 0 ? peak + asked->temperature * logf(asked->min_p) : -INFINITY;
    if (asked->top_k && asked->top_k < sampler->vocab) {
        dn_select_top(sampler->candidates_V, sampler->adjusted_V, sampler->vocab, asked->top_k);
        least = fmaxf(least, sampler->candidates_V[asked->top_k - 1].logprob);
    }
    return asked->top_p < 1
               ? nucleus_floor(sampler, peak, 1 / asked->temperature, least, asked->top_p)
               : least;
}

static double gumbel(uint64_t random)
{
    return -log(-log1p(-((double)(random >> 12) + 0.5) * 0x1p-52));
}

static uint64_t noise_of(const row_sampler *sampler, uint64_t stream, size_t index)
{
    return dn_mix(stream + (sampler->token_V ? (size_t)sampler->token_V[index] : index));
}

static int32_t draw(const row_sampler *sampler, uint64_t stream, size_t likeliest, float scale,
                    float least)
{
    const float *logit_V = sampler->adjusted_V;
    size_t best = likeliest;
    double best_score = gumbel(noise_of(sampler, stream, best));
    for (size_t token = 0; token < sampler->vocab; token++) {
        if (logit_V[token] < least)
            continue;
        uint64_t random = noise_of(sampler, stream, token);
        float score = (logit_V[token] - logit_V[likeliest]) * scale;
        /* The noise is under ln 2 for each leading zero and one more, which spares most logs. */
        if (score + (float)(__builtin_clzll(random | 1) + 1) * 0.7F < best_score)
            continue;
        double noisy = score + gumbel(random);
        if (noisy > best_score || (noisy == best_score && token < best)) {
            best_score = noisy;
            best = token;
        }
    }
    return (int32_t)best;
}

static void apply_mask(const row_sampler *sampler, const uint64_t *mask)
{
    for (size_t first = 0; first < sampler->vocab; first += DN_BLOCK) {
        float *block = sampler->adjusted_V + first;
        uint32_t banned = ~(uint32_t)(mask[first / 64] >> first % 64);
        if (banned == UINT32_MAX)
            for (size_t i = 0; i < DN_BLOCK; i++)
                block[i] = -INFINITY;
        else
            for (; banned; banned &= banned - 1)
                block[__builtin_ctz(banned)] = -INFINITY;
    }
}

/* Leaves the edited and masked logits in adjusted_V, and gives their largest. */
static dn_largest adjust(const row_sampler *sampler, const float *logit_V, dn_largest likeliest,
                         const dn_draw *asked)
{
    float *adjusted_V = sampler->adjusted_V;
    memcpy(adjusted_V, logit_V, dn_round_up(sampler->vocab, DN_BLOCK) * sizeof *logit_V);
    for (size_t i = 0; i < asked->edit_count; i++) {
        float *logit = &adjusted_V[asked->edits[i].token];
        *logit = dn_edited_logit(*logit, &asked->edits[i], asked->repetition_penalty);
    }
    if (asked->mask)
        apply_mask(sampler, asked->mask);
    return asked->edit_count || asked->mask ? find_largest(sampler, adjusted_V) : likeliest;
}

/* The index of the logit that wins, or -1. */
static int32_t pick(const row_sampler *sampler, const float *logit_V, dn_largest likeliest,
                    const dn_draw *asked)
{
    if (!asked->edit_count && !asked->mask && asked->temperature == 0)
        return (int32_t)likeliest.index;
    likeliest = adjust(sampler, logit_V, likeliest, asked);
    if (!isfinite(likeliest.value))
        return -1;
    if (asked->temperature == 0)
        return (int32_t)likeliest.index;
    return draw(sampler, asked->noise, likeliest.index, 1 / asked->temperature,
                lowest_kept(sampler, asked, likeliest.value));
}

/* Leaves the processed logits in adjusted_V, and gives their largest. */
static float process(const row_sampler *sampler, const float *logit_V, dn_largest likeliest,
                     const dn_draw *asked, size_t drawn)
{
    float *x_V = sampler->adjusted_V, peak = adjust(sampler, logit_V, likeliest, asked).value;
    if (asked->temperature == 0)
        return peak;
    /* An accelerator that drew the token may have rounded the cut-off otherwise. */
    float least = fminf(lowest_kept(sampler, asked, peak), x_V[drawn]);
    for (size_t token = 0; token < sampler->vocab; token++)
        x_V[token] = x_V[token] < least ? -INFINITY : x_V[token] / asked->temperature;
    return peak / asked->temperature;
}

static void score(const row_sampler *sampler, const float *logit_V, dn_largest likeliest,
                  const dn_draw *asked, size_t drawn, dn_drawn *result)
{
    float peak = likeliest.value;
    if (asked->scores.are_processed) {
        peak = process(sampler, logit_V, likeliest, asked, drawn);
        logit_V = sampler->adjusted_V;
    }
    double normalizer =
        asked->scores.are_logits ? 0 : peak + log((double)weigh(sampler, logit_V, 1).sum);
    result->logprob = (float)(logit_V[drawn] - normalizer);
    result->rank = dn_rank_of(logit_V, sampler->vocab, drawn);
    for (size_t i = 0; asked->listed && i < asked->top_count; i++)
        asked->top[i] =
            (dunlin_logprob){asked->listed[i], (float)(logit_V[asked->listed[i]] - normalizer)};
    if (!asked->listed)
        dn_list_likeliest(asked->top, asked->top_count, logit_V, sampler->vocab, normalizer,
                          sampler->candidates_V);
}

static dn_drawn draw_from_row(const row_sampler *sampler, float *logit_V, const dn_draw *asked)
{
    for (size_t i = sampler->vocab; i % DN_BLOCK; i++)
        logit_V[i] = -INFINITY;
    dn_largest likeliest = find_largest(sampler, logit_V);
    if (likeliest.saw_nan || !isfinite(likeliest.value))
        return (dn_drawn){.token = -1};
    int32_t index =
        asked->given == DN_DRAW_TOKEN ? pick(sampler, logit_V, likeliest, asked) : asked->given;
    dn_drawn result = {true, index >= 0 && sampler->token_V ? sampler->token_V[index] : index};
    if (index >= 0 && asked->wants_logprobs)
        score(sampler, logit_V, likeliest, asked, (size_t)index, &result);
    return result;
}

typedef struct {
    const dn_sampler *sampler;
    dn_logit_rows rows;
    const dn_draw *draws;
    dn_drawn *results;
} drawing;

static void draw_from_rows(void *context, size_t thread, size_t begin, size_t end)
{
    const drawing *job = context;
    row_sampler own = job->sampler->threads[thread];
    own.kernels = job->sampler->kernels;
    own.vocab = job->rows.vocab;
    own.token_V = job->rows.token_V;
    for (size_t i = begin; i < end; i++) {
        size_t row = job->draws[i].row - job->rows.first_row;
        job->results[i] =
            draw_from_row(&own, job->rows.logits + row * job->rows.stride, &job->draws[i]);
    }
}

void dn_sampler_draw(const dn_sampler *sampler, dn_pool *pool, dn_logit_rows rows,
                     const dn_draw *draws, size_t count, dn_drawn *results)
{
    dn_pool_for(pool, count, 1, draw_from_rows, &(drawing){sampler, rows, draws, results});
}
