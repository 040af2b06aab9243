/* Loops that do nothing but read, or nothing but multiply-add: the limits that speeds are set
 * against. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_PROBE_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_SIMD_PROBE_H

/* One core reads faster from several streams than from one. */
DN_INLINE float probe_read(const void *memory, size_t bytes, bool prefetch)
{
    enum { STREAMS = 8, AHEAD_BYTES = 2048 };
    vec seen[STREAMS];
    DN_UNROLL
    for (size_t stream = 0; stream < STREAMS; stream++)
        seen[stream] = vec_all(0);
    for (size_t offset = 0; offset < bytes / STREAMS; offset += 64) {
        DN_UNROLL
        for (size_t stream = 0; stream < STREAMS; stream++) {
            const char *line = (const char *)memory + stream * (bytes / STREAMS) + offset;
            if (prefetch)
                __builtin_prefetch(line + AHEAD_BYTES, 0, 2);
            seen[stream] = vec_max(seen[stream], vec_load((const void *)line));
        }
    }
    DN_UNROLL
    for (size_t stream = 1; stream < STREAMS; stream++)
        seen[0] = vec_max(seen[0], seen[stream]);
    float lanes[LANES];
    vec_store(lanes, seen[0]);
    return lanes[0];
}

/* Runs `operation` on independent sums and returns how many lanes it computed. */
DN_INLINE double repeat_in_registers(size_t rounds, vec (*operation)(vec a, vec b, vec sum))
{
    volatile float unknown = 0.5F;
    vec factor = vec_all(unknown), sums[ACCUMULATORS];
    DN_UNROLL
    for (size_t i = 0; i < ACCUMULATORS; i++)
        sums[i] = vec_all((float)i);
    for (size_t round = 0; round < rounds; round++) {
        DN_UNROLL
        for (size_t i = 0; i < ACCUMULATORS; i++)
            sums[i] = operation(factor, factor, sums[i]);
    }
    DN_UNROLL
    for (size_t i = 0; i < ACCUMULATORS; i++)
        factor = vec_add(factor, sums[i]);
    float lanes[LANES];
    vec_store(lanes, factor);
    unknown = lanes[0];
    return (double)rounds * ACCUMULATORS * LANES;
}

DN_INLINE vec multiply_add(vec a, vec b, vec sum)
{
    return vec_fma(a, b, sum);
}

DN_INLINE double probe_multiply_add(size_t rounds, dn_feed feed)
{
    (void)feed;
    return 2 * repeat_in_registers(rounds, multiply_add);
}

#endif
