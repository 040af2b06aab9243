#include "executor/cuda/products/state.h"

#include <math.h>

enum { TRIES = 3, BLOCKS_EACH = 4, MMA_FLOPS = 2 * 16 * 8 * 16, MOST_ROUNDS = 1 << 16 };

static const double LEAST_SECONDS = 0.002; /* that hide the launch */
static const size_t MOST_READ_BYTES = (size_t)4 << 30;

typedef struct {
    dn_cuda_products *products;
    dn_cuda_grid grid;
    dn_cuda_event *start, *end;
} timer;

static dunlin_status best_time(const timer *with, const char *kernel, dn_probe_arguments probe,
                               double *seconds, dunlin_error *error)
{
    dn_cuda_context *cuda = with->products->cuda;
    *seconds = INFINITY;
    for (size_t i = 0; i < TRIES; i++) {
        dn_cuda_record(cuda, with->start);
        DN_CUDA_RUN(with->products, kernel, with->grid, probe);
        dn_cuda_record(cuda, with->end);
        DN_TRY(dn_cuda_wait(cuda, with->end, error));
        *seconds = fmin(*seconds, dn_cuda_seconds(cuda, with->start, with->end));
    }
    return DUNLIN_OK;
}

static dunlin_status time_probes(const timer *with, uint32_t *result, dn_device_limits *limits,
                                 dunlin_error *error)
{
    const dn_cuda_weights *weights = &with->products->weights;
    dn_probe_arguments probe = {weights->memory, dn_min(weights->bytes, MOST_READ_BYTES) / 16,
                                result};
    double seconds;
    DN_TRY(best_time(with, "dn_probe_read", probe, &seconds, error));
    limits->bytes_per_s = (double)probe.count * 16 / seconds;

    for (probe.count = 1;; probe.count *= 4) {
        DN_TRY(best_time(with, "dn_probe_multiply", probe, &seconds, error));
        if (seconds >= LEAST_SECONDS || probe.count >= MOST_ROUNDS)
            break;
    }
    size_t warps = with->grid.blocks[0] * DN_PROBE_THREADS / 32;
    limits->flops_per_s = (double)(warps * probe.count * DN_PROBE_MMAS * MMA_FLOPS) / seconds;
    return DUNLIN_OK;
}

dunlin_status dn_cuda_measure(dn_cuda_products *products, dn_device_limits *limits,
                              dunlin_error *error)
{
    dn_cuda_context *cuda = products->cuda;
    timer with = {products,
                  {{dn_cuda_device_of(cuda)->multiprocessors * BLOCKS_EACH}, DN_PROBE_THREADS},
                  dn_cuda_create_event(cuda, true),
                  dn_cuda_create_event(cuda, true)};
    uint32_t *result = dn_cuda_allocate(cuda, sizeof *result, "measuring");
    dunlin_status status = time_probes(&with, result, limits, error);
    dn_cuda_free(cuda, result);
    dn_cuda_free(cuda, with.start);
    dn_cuda_free(cuda, with.end);
    return status;
}
