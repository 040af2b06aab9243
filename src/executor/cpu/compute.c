#include "executor/cpu/compute.h"

#include "base/clock.h"
#include "base/memory.h"

#include <math.h>
#include <stdatomic.h>

enum { PIECE_BYTES = 1 << 20, ROUNDS_PER_PIECE = 100000, PIECES_PER_THREAD = 64, TRIALS = 5 };

typedef struct {
    const dn_compute *compute;
    char *region;
    bool prefetch;
    _Atomic uint64_t operations;
} probe;

static void fill_pieces(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    memset(((probe *)context)->region + begin * PIECE_BYTES, 1, (end - begin) * PIECE_BYTES);
}

static void read_pieces(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    probe *job = context;
    job->compute->kernels.probe_read(job->region + begin * PIECE_BYTES, (end - begin) * PIECE_BYTES,
                                     job->prefetch);
}

static void multiply_pieces(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    probe *job = context;
    const dn_compute *compute = job->compute;
    size_t rounds = (end - begin) * ROUNDS_PER_PIECE;
    job->operations += (uint64_t)(compute->mostly_integers && compute->kernels.probe_integers
                                      ? compute->kernels.probe_integers(rounds, compute->codes)
                                      : compute->kernels.probe_arithmetic(rounds, compute->feed));
}

static double shortest_time(probe *job, size_t pieces, dn_task *task)
{
    double shortest = 0;
    for (size_t trial = 0; trial < TRIALS; trial++) {
        job->operations = 0;
        double start = dn_now();
        dn_pool_for(job->compute->pool, pieces, 1, task, job);
        double time = dn_now() - start;
        if (trial == 0 || time < shortest)
            shortest = time;
    }
    return shortest;
}

dunlin_status dn_compute_limits(const dn_compute *compute, size_t cache_bytes, double *bytes_per_s,
                                double *flops_per_s, dunlin_error *error)
{
    size_t pieces = dn_min(dn_max(8 * cache_bytes / PIECE_BYTES, 512), 2048);
    probe job = {.compute = compute, .region = dn_map(pieces * PIECE_BYTES)};
    if (!job.region)
        return dn_fail_memory(error);
    dn_pool_for(compute->pool, pieces, 1, fill_pieces, &job);
    /* Prefetching helps on Intel's cores, and costs a fifth on Zen 3. */
    double plain_s = shortest_time(&job, pieces, read_pieces);
    job.prefetch = true;
    double prefetched_s = shortest_time(&job, pieces, read_pieces);
    *bytes_per_s = (double)(pieces * PIECE_BYTES) / fmin(plain_s, prefetched_s);
    dn_unmap(job.region, pieces * PIECE_BYTES);

    double time = shortest_time(&job, compute->threads * PIECES_PER_THREAD, multiply_pieces);
    *flops_per_s = (double)job.operations / time;
    return DUNLIN_OK;
}
