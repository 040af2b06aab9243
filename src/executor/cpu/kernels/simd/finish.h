/* Takes a tile's sums to their place in one pass. A tier may define DN_ROUND_TO_PAIRS. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_FINISH_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_FINISH_H

#include "executor/cpu/kernels/simd/functions.h"

DN_INLINE void feed_vectors(char *block, size_t index, dn_feed feed, vec first, vec second)
{
    char *at = block + index * dn_feed_bytes(feed);
    if (feed != DN_FEED_BF16) {
        vec_store((void *)at, feed == DN_FEED_ROUNDED ? vec_round_to_bf16(first) : first);
        vec_store((void *)(at + sizeof(vec)),
                  feed == DN_FEED_ROUNDED ? vec_round_to_bf16(second) : second);
        return;
    }
#ifdef DN_ROUND_TO_PAIRS
    vec_store((void *)at, DN_ROUND_TO_PAIRS(first, second));
#else
    vec_store_bf16(at, first);
    vec_store_bf16(at + sizeof(vec) / 2, second);
#endif
}

DN_INLINE void finish_block(const dn_finishing *job, char *out, const float *sums,
                            const float *bias, const dn_activation *activation)
{
    DN_UNROLL
    for (size_t first = 0; first < DN_BLOCK; first += 2 * (size_t)LANES) {
        vec x[2];
        DN_UNROLL
        for (size_t v = 0; v < 2; v++) {
            size_t i = first + v * LANES;
            x[v] = bias ? vec_add(vec_load(sums + i), vec_load(bias + i)) : vec_load(sums + i);
            if (activation)
                x[v] = activate_vector(x[v], vec_all(1), *activation);
            if (job->adds)
                x[v] = vec_fma(x[v], vec_all(job->scale), vec_load((float *)(void *)out + i));
        }
        feed_vectors(out, first, job->feed, x[0], x[1]);
    }
}

/* The job is a copy, which no store can change. */
DN_INLINE void finish_with(dn_finishing job, const dn_activation *activation)
{
    const size_t block_bytes = DN_BLOCK * dn_feed_bytes(job.feed);
    for (size_t t = 0; t < job.tokens; t++, job.sums += job.sums_stride, job.out += job.token_bytes)
        for (size_t block = 0; block < job.blocks; block++) {
            char *out = job.out + block * job.block_bytes;
            for (size_t line = 0; job.ahead_bytes && line < block_bytes; line += 64)
                __builtin_prefetch(out + job.ahead_bytes + line, 0, 2);
            finish_block(&job, out, job.sums + block * DN_BLOCK,
                         job.bias ? job.bias + block * DN_BLOCK : NULL, activation);
        }
}

static void finish_tile(const dn_finishing *job)
{
    if (!job->activation)
        finish_with(*job, NULL);
    else if (job->activation->kind == DN_GELU)
        finish_with(*job, &(dn_activation){DN_GELU});
    else if (job->activation->kind == DN_GELU_TANH)
        finish_with(*job, &(dn_activation){DN_GELU_TANH});
    else
        finish_with(*job, job->activation);
}

#endif
