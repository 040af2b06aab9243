/* A row's time is the best of many short runs on the thread's own clock, so a busy machine disturbs
 * it little. Its limits are measured between those runs. */
#include "bench.h"

#include <fnmatch.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { LEAST_SAMPLES = 3, READ_BYTES = 8 << 20, ROUNDS = 20000 };
static const double SAMPLE_SECONDS = 2e-4;

bool bench_wants(const bench *self, const char *name)
{
    for (size_t i = 0; i < self->pattern_count; i++)
        if (fnmatch(self->patterns[i], name, FNM_LEADING_DIR) == 0)
            return true;
    return self->pattern_count == 0;
}

void *bench_allocate(size_t bytes)
{
    void *memory = aligned_alloc(64, dn_round_up(bytes + 1, 64));
    if (!memory) {
        fprintf(stderr, "bench_kernels: no memory for %zu bytes\n", bytes);
        exit(EXIT_FAILURE);
    }
    return memset(memory, 0, bytes);
}

float bench_random(uint64_t index)
{
    uint64_t bits = dn_mix(index), sum = 0;
    for (size_t i = 0; i < 4; i++)
        sum += bits >> 16 * i & 0xffff;
    return ((float)sum - 2 * 0xffff) / 37837;
}

static double now(const bench *self)
{
    return self->compute.threads > 1 ? dn_now() : dn_clock_seconds(CLOCK_THREAD_CPUTIME_ID);
}

typedef struct {
    const bench *self;
    const bench_row *row;
    size_t turn;
    _Atomic uint64_t done; /* bytes or operations */
} probe;

static void read_plainly(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread, (void)end;
    probe *job = context;
    const bench *self = job->self;
    bool far = job->row->from_memory;
    size_t bytes = far ? READ_BYTES : dn_round_up(self->compute.l2_bytes / 4, 4096);
    size_t piece = far ? job->turn * self->compute.threads + begin : begin;
    const char *start = self->read_region + piece % (self->region_bytes / bytes) * bytes;
    for (size_t i = 0; i < READ_BYTES / bytes; i++)
        self->compute.kernels.probe_read(start, bytes, job->turn % 2);
    job->done += READ_BYTES / bytes * bytes;
}

static void multiply_in_registers(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread, (void)begin, (void)end;
    probe *job = context;
    const dn_kernels *kernels = &job->self->compute.kernels;
    bench_class arithmetic = job->row->arithmetic;
    dn_codes codes = arithmetic == BENCH_BYTES ? DN_CODES_BYTE : DN_CODES_NIBBLE;
    dn_feed feed = arithmetic == BENCH_BF16 ? DN_FEED_BF16 : DN_FEED_F32;
    job->done += (uint64_t)(arithmetic >= BENCH_BYTES && kernels->probe_integers
                                ? kernels->probe_integers(ROUNDS, codes)
                                : kernels->probe_arithmetic(ROUNDS, feed));
}

static double rate_of(const bench *self, const bench_row *row, dn_task *task)
{
    static size_t turn;
    probe job = {self, row, turn += task == read_plainly};
    double start = now(self);
    dn_pool_for(self->compute.pool, self->compute.threads, 1, task, &job);
    return (double)job.done / (now(self) - start);
}

void bench_time(bench *self, const bench_row *row)
{
    static size_t turn;
    double best = INFINITY, read_rate = 0, arithmetic_rate = 0, end = now(self) + self->seconds;
    for (size_t sample = 0, runs = 1; sample < LEAST_SAMPLES || now(self) < end; sample++) {
        double start = now(self);
        for (size_t i = 0; i < runs; i++)
            row->run(row->context, turn++);
        best = fmin(best, (now(self) - start) / (double)runs);
        runs = (size_t)ceil(SAMPLE_SECONDS / fmax(best, 1e-8));
        read_rate = fmax(read_rate, rate_of(self, row, read_plainly));
        if (row->arithmetic != BENCH_NO_ARITHMETIC)
            arithmetic_rate = fmax(arithmetic_rate, rate_of(self, row, multiply_in_registers));
    }
    double reading = row->bytes / read_rate;
    double computing = arithmetic_rate > 0 ? row->operations / arithmetic_rate : 0;
    printf("%-11s %-30s %10.2f %7.1f %7.1f %5.0f%% of %6.1f %-5s  %s\n", self->compute.kernels.name,
           row->name, best * 1e6, row->bytes / best / 1e9, row->operations / best / 1e9,
           100 * fmax(reading, computing) / best,
           (reading > computing ? read_rate : arithmetic_rate) / 1e9,
           reading > computing ? "GB/s" : "GOP/s", row->fault ? row->fault : "ok");
    fflush(stdout);
    self->failures += row->fault != NULL;
}
