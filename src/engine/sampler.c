#include "engine/sampler.h"

#include "engine/ranking.h"

#include <math.h>
#include <stdlib.h>

enum { BUCKETS = 1024, BUCKETS_PER_NAT = 32 };

dn_sampler dn_sampler_lay_out(const dn_kernels *kernels, size_t vocab, dn_arena *arena)
{
    size_t padded = dn_round_up(vocab, DN_BLOCK);
    dn_sampler sampler = {.kernels = kernels, .vocab = vocab};
    sampler.adjusted_V = dn_arena_take(arena, padded, sizeof(float));
    sampler.weight_V = dn_arena_take(arena, padded, sizeof(float));
    sampler.count_V = dn_arena_take(arena, vocab, sizeof(uint32_t));
    sampler.candidates_V = dn_arena_take(arena, vocab, sizeof(dunlin_logprob));
    return sampler;
}

/* Leaves exp((logit - peak) * scale) in weight_V. */
static dn_softmax_total weigh(const dn_sampler *sampler, const float *logit_V, float scale)
{
    return sampler->kernels->exponentiate(sampler->weight_V, DN_BLOCK * sizeof(float), DN_FEED_F32,
                                          logit_V, dn_divide_up(sampler->vocab, DN_BLOCK), scale);
}

double dn_log_normalizer(const dn_sampler *sampler, const float *logit_V)
{
    dn_softmax_total total = weigh(sampler, logit_V, 1);
    return total.peak + log((double)total.sum);
}

static void ban(float *logit_V, const dn_ids *tokens)
{
    for (size_t i = 0; i < tokens->count; i++)
        logit_V[tokens->ids[i]] = -INFINITY;
}

static void ban_bad_words(const dn_sampler *sampler, const dn_sampling *sampling,
                          const int32_t *output, size_t generated)
{
    for (size_t i = 0; i < sampling->bad_word_count; i++) {
        const dn_ids *word = &sampling->bad_words[i];
        size_t lead = word->count - 1;
        if (word->count && lead <= generated && (size_t)word->ids[lead] < sampler->vocab &&
            (lead == 0 || memcmp(output + generated - lead, word->ids, lead * sizeof *output) == 0))
            sampler->adjusted_V[word->ids[lead]] = -INFINITY;
    }
}

static void penalize(const dn_sampler *sampler, const dn_sampling *sampling,
                     const dn_sequence *sequence)
{
    /* A count's lowest bit says that the token occurs at all; the rest counts it in the output. */
    size_t prompt_length = sequence->prompt->length;
    size_t first = sequence->prompt->embeddings ? prompt_length : 0;
    for (size_t i = first; i < sequence->length; i++) {
        uint32_t *count = &sampler->count_V[dn_sequence_token(sequence, i)];
        *count = (*count | 1) + (i >= prompt_length ? 2 : 0);
    }
    for (size_t i = first; i < sequence->length; i++) {
        int32_t token = dn_sequence_token(sequence, i);
        if (!sampler->count_V[token])
            continue;
        uint32_t in_output = sampler->count_V[token] / 2;
        float logit = sampler->adjusted_V[token];
        logit =
            logit > 0 ? logit / sampling->repetition_penalty : logit * sampling->repetition_penalty;
        sampler->adjusted_V[token] = logit - sampling->frequency_penalty * (float)in_output -
                                     (in_output ? sampling->presence_penalty : 0);
        sampler->count_V[token] = 0;
    }
}

static void adjust(const dn_sampler *sampler, const float *logit_V, const dn_sampling *sampling,
                   const dn_sequence *sequence, bool may_end)
{
    float *adjusted_V = sampler->adjusted_V;
    size_t padded = dn_round_up(sampler->vocab, DN_BLOCK);
    size_t generated = sequence->length - sequence->prompt->length;
    if (sampling->allowed.count) {
        for (size_t token = 0; token < padded; token++)
            adjusted_V[token] = -INFINITY;
        for (size_t i = 0; i < sampling->allowed.count; i++)
            adjusted_V[sampling->allowed.ids[i]] = logit_V[sampling->allowed.ids[i]];
    } else {
        memcpy(adjusted_V, logit_V, padded * sizeof *logit_V);
    }
    ban_bad_words(sampler, sampling, sequence->output, generated);
    if (!may_end) {
        ban(adjusted_V, sampling->end_tokens);
        ban(adjusted_V, &sampling->stop_tokens);
    }
    for (size_t i = 0; i < sampling->bias_count; i++)
        adjusted_V[sampling->biases[i].token] += sampling->biases[i].bias;
    if (sampling->repetition_penalty != 1 || sampling->frequency_penalty != 0 ||
        sampling->presence_penalty != 0)
        penalize(sampler, sampling, sequence);
}

static size_t bucket_of(float below_peak)
{
    float bucket = below_peak * BUCKETS_PER_NAT;
    return bucket < BUCKETS - 1 ? (size_t)bucket : BUCKETS - 1;
}

/* The logit at which the likeliest tokens from `least` up reach `top_p` of their mass. A histogram
 * finds the bucket where that happens, and only that bucket is sorted. */
static float nucleus_floor(const dn_sampler *sampler, float peak, float scale, float least,
                           float top_p)
{
    const float *logit_V = sampler->adjusted_V;
    double mass[BUCKETS] = {0}, total = 0;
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
static float lowest_kept(const dn_sampler *sampler, const dn_sampling *sampling, float peak)
{
    float least =
        sampling->min_p > 0 ? peak + sampling->temperature * logf(sampling->min_p) : -INFINITY;
    if (sampling->top_k && sampling->top_k < sampler->vocab) {
        dn_select_top(sampler, sampler->adjusted_V, sampling->top_k);
        least = fmaxf(least, sampler->candidates_V[sampling->top_k - 1].logprob);
    }
    return sampling->top_p < 1
               ? nucleus_floor(sampler, peak, 1 / sampling->temperature, least, sampling->top_p)
               : least;
}

static double gumbel(uint64_t random)
{
    return -log(-log1p(-((double)(random >> 12) + 0.5) * 0x1p-52));
}

static uint64_t noise_of(const dn_sampler *sampler, uint64_t stream, size_t index)
{
    return dn_mix(stream + (sampler->token_V ? (size_t)sampler->token_V[index] : index));
}

static int32_t draw(const dn_sampler *sampler, uint64_t stream, size_t likeliest, float scale,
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

static int32_t pick(const dn_sampler *sampler, const dn_sampling *sampling, size_t choice,
                    size_t position)
{
    float scale = sampling->temperature > 0 ? 1 / sampling->temperature : 1;
    float peak = weigh(sampler, sampler->adjusted_V, scale).peak;
    if (!isfinite(peak))
        return -1;
    size_t likeliest = 0;
    while (sampler->adjusted_V[likeliest] != peak)
        likeliest++;
    if (sampling->temperature == 0)
        return (int32_t)likeliest;
    uint64_t stream = dn_mix(dn_mix(dn_mix(sampling->seed) + choice) + position);
    return draw(sampler, stream, likeliest, scale, lowest_kept(sampler, sampling, peak));
}

static void apply_mask(const dn_sampler *sampler, const uint64_t *mask)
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

int32_t dn_sample(const dn_sampler *sampler, const float *logit_V, const uint64_t *mask,
                  const dn_sampling *sampling, const dn_sequence *sequence, size_t choice)
{
    bool may_end = sequence->length - sequence->prompt->length >= sampling->min_tokens;
    for (;; may_end = true) {
        adjust(sampler, logit_V, sampling, sequence, may_end);
        if (mask)
            apply_mask(sampler, mask);
        int32_t token = pick(sampler, sampling, choice, sequence->length);
        /* A constraint that leaves nothing but the end overrules min_tokens. */
        if (token >= 0 || may_end || !mask)
            return token;
    }
}

dn_guess dn_make_guess(const dn_sampler *sampler, const float *logits, const int32_t *tokens,
                       size_t count, const dn_sampling *sampling, size_t choice, size_t position)
{
    dn_sampler own = *sampler;
    own.vocab = count;
    own.token_V = tokens;
    memcpy(own.adjusted_V, logits, count * sizeof *logits);
    for (size_t i = count; i % DN_BLOCK; i++)
        own.adjusted_V[i] = -INFINITY;
    double normalizer = dn_log_normalizer(&own, own.adjusted_V);
    int32_t index = isfinite(normalizer) ? pick(&own, sampling, choice, position) : -1;
    if (index < 0)
        return (dn_guess){-1, 0};
    return (dn_guess){tokens ? tokens[index] : index, (float)exp(logits[index] - normalizer)};
}
