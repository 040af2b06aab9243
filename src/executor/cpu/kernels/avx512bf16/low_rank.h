/* An adapter's products with BF16 on both sides. This tier's file has defined dot_pairs. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_AVX512BF16_LOW_RANK_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_AVX512BF16_LOW_RANK_H

#include "executor/cpu/kernels/avx512bf16/attention.h"

enum { NARROWED_TOKENS = 4, WIDENED_TOKENS = 8, WIDENED_RANKS = 2 * LANES };

/* Sums of lanes that lie `distance` apart: of `a` where a lane's number lacks that bit, and of `b`
 * where it has it. */
DN_INLINE vec fold_two(vec a, vec b, int distance)
{
    const uint16_t upper = distance == 1 ? 0xaaaa : 0xcccc;
    return vec_add(_mm512_mask_blend_ps(upper, a, b),
                   vec_swap_lanes(_mm512_mask_blend_ps(upper, b, a), distance));
}

DN_INLINE void store_unit(float *low, const vec *sums)
{
    vec all = fold_two(fold_two(sums[0], sums[1], 1), fold_two(sums[2], sums[3], 1), 2);
    all = vec_add(all, vec_swap_lanes(all, 4));
    all = vec_add(all, vec_swap_lanes(all, 8));
    memcpy(low, &all, DN_RANK_UNIT * sizeof *low);
}

DN_INLINE void narrow_pairs_of(const dn_narrowing *job, const dn_narrowed_token *token,
                               size_t tokens)
{
    const char *down = job->down;
    for (size_t row = 0; row < job->rank; row += DN_RANK_UNIT) {
        vec sums[DN_RANK_UNIT * NARROWED_TOKENS];
        DN_UNROLL
        for (size_t i = 0; i < DN_RANK_UNIT * tokens; i++)
            sums[i] = vec_all(0);
        for (size_t block = 0; block < job->blocks; block++) {
            vec x[NARROWED_TOKENS];
            DN_UNROLL
            for (size_t t = 0; t < tokens; t++)
                x[t] = ivec_as_floats(ivec_load(token[t].x + block * token[t].stride));
            DN_UNROLL
            for (size_t r = 0; r < DN_RANK_UNIT; r++, down += sizeof(vec)) {
                __builtin_prefetch(down + DN_NARROWING_AHEAD_BYTES, 0, 3);
                vec weights = ivec_as_floats(ivec_load(down));
                DN_UNROLL
                for (size_t t = 0; t < tokens; t++)
                    sums[t * DN_RANK_UNIT + r] =
                        dot_pairs(weights, x[t], sums[t * DN_RANK_UNIT + r]);
            }
        }
        DN_UNROLL
        for (size_t t = 0; t < tokens; t++)
            store_unit(token[t].low_R + row, sums + t * DN_RANK_UNIT);
    }
}

static void narrow_pairs(const dn_narrowing *job)
{
    size_t t = 0;
    for (; t + NARROWED_TOKENS <= job->token_count; t += NARROWED_TOKENS)
        narrow_pairs_of(job, job->tokens + t, NARROWED_TOKENS);
    for (; t + 2 <= job->token_count; t += 2)
        narrow_pairs_of(job, job->tokens + t, 2);
    if (t < job->token_count)
        narrow_pairs_of(job, job->tokens + t, 1);
}

/* Up to WIDENED_RANKS ranks, from `first_rank` on. */
DN_INLINE void widen_some_ranks(const dn_widening *job, size_t first, size_t first_rank,
                                size_t tokens)
{
    const size_t ranks = dn_min(job->rank - first_rank, WIDENED_RANKS), stride = job->sums_stride;
    const size_t panel_bytes = job->rank * sizeof(vec), ahead_bytes = job->ahead_bytes;
    float pairs[WIDENED_TOKENS][LANES];
    DN_UNROLL
    for (size_t t = 0; t < tokens; t++) {
        const float *low = job->low + (first + t) * job->low_stride + first_rank;
        vec_store(pairs[t],
                  round_to_pairs(vec_load(low), vec_load(low + (ranks > LANES ? LANES : 0))));
    }
    const char *panel = job->up + first_rank * sizeof(vec);
    float *out = job->sums + first * stride;
    for (size_t left = job->panel_count; left > 0;
         left--, panel += panel_bytes, out += PANEL_ROWS) {
        vec sums[2 * WIDENED_TOKENS];
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++)
            sums[i] = vec_load(out + i / 2 * stride + i % 2 * LANES);
        for (size_t pair = 0; pair < ranks / 2; pair++) {
            DN_UNROLL
            for (size_t half = 0; half < 2; half++) {
                const char *line = panel + (2 * pair + half) * sizeof(vec);
                __builtin_prefetch(line + ahead_bytes, 0, 2);
                vec weights = ivec_as_floats(ivec_load(line));
                DN_UNROLL
                for (size_t t = 0; t < tokens; t++)
                    sums[2 * t + half] = dot_pairs(
                        weights, broadcast_word((const char *)&pairs[t][pair]), sums[2 * t + half]);
            }
        }
        DN_UNROLL
        for (size_t i = 0; i < 2 * tokens; i++)
            vec_store(out + i / 2 * stride + i % 2 * LANES, sums[i]);
    }
}

static void widen_pairs_from_rank(const dn_widening *job)
{
    for (size_t rank = 0; rank < job->rank; rank += WIDENED_RANKS) {
        size_t t = 0;
        for (; t + WIDENED_TOKENS <= job->tokens; t += WIDENED_TOKENS)
            widen_some_ranks(job, t, rank, WIDENED_TOKENS);
        for (; t + 4 <= job->tokens; t += 4)
            widen_some_ranks(job, t, rank, 4);
        for (; t < job->tokens; t++)
            widen_some_ranks(job, t, rank, 1);
    }
}

#endif
