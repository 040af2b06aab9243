/* The gated delta net's recurrence, on heads of Qwen3.5's size: a chunk of a prompt with the state
 * in cache, and decoding with states from memory. */
#include "bench.h"

#include <math.h>
#include <stdlib.h>

enum {
    DIM = 128,
    STRIP = DIM * DN_DELTA_COLUMNS,
    STATE = DIM * DIM,
    STRIDE = 3 * DIM + 16,
    CHUNK = 32,
    HEADS = 32
};

typedef struct {
    const bench *bench;
    size_t tokens;
    bool from_memory;
    float *rows, *state;
    dn_delta_factors factors_T[CHUNK];
} setting;

static void advance(const dn_kernels *kernels, const setting *set, float *state)
{
    float *rows = set->rows;
    for (size_t strip = 0; strip < STATE / STRIP; strip++, state += STRIP)
        kernels->delta_rule(&(dn_delta_run){state,
                                            state,
                                            DIM,
                                            set->tokens,
                                            set->factors_T,
                                            rows,
                                            rows + DIM,
                                            rows + 2 * (size_t)DIM + strip * DN_DELTA_COLUMNS,
                                            STRIDE,
                                            state + STRIP,
                                            {rows, rows, rows, rows},
                                            STRIDE});
}

/* Outputs replace the values, and would die away from run to run. */
static void set_values(const setting *set)
{
    for (size_t t = 0; t < set->tokens; t++)
        memcpy(set->rows + t * STRIDE + 2 * (size_t)DIM, set->rows + t * STRIDE,
               DIM * sizeof(float));
}

static void run_heads(void *context, size_t thread, size_t begin, size_t end)
{
    setting set = *(const setting *)context;
    set.rows += thread * CHUNK * STRIDE;
    for (size_t head = begin; head < end; head++) {
        set_values(&set);
        advance(&set.bench->compute.kernels, &set,
                set.state + (set.from_memory ? head : thread) * STATE);
    }
}

static void run(void *context, size_t turn)
{
    setting set = *(const setting *)context;
    size_t layers = set.bench->region_bytes / ((size_t)HEADS * STATE * sizeof(float));
    set.state += set.from_memory ? turn % layers * HEADS * STATE : 0;
    dn_pool_for(set.bench->compute.pool, HEADS, 1, run_heads, &set);
}

static const char *check(const setting *set)
{
    dn_kernels portable = dn_kernels_portable();
    float *found = bench_allocate(2 * sizeof(float) * STATE), *expected = found + STATE;
    set_values(set);
    advance(&set->bench->compute.kernels, set, found);
    set_values(set);
    advance(&portable, set, expected);
    bool agrees = true;
    for (size_t i = 0; i < STATE; i++)
        agrees &= fabsf(found[i] - expected[i]) < 1e-4F;
    free(found);
    return agrees ? NULL : "the state is not the portable kernel's";
}

static void time_row(bench *self, const char *name, size_t tokens, bool from_memory)
{
    if (!bench_wants(self, name))
        return;
    size_t floats = self->compute.threads * CHUNK * STRIDE;
    setting set = {self, tokens, from_memory, bench_allocate(floats * sizeof(float)),
                   memset(self->region, 0, self->region_bytes)};
    for (size_t i = 0; i < floats; i++)
        set.rows[i] = bench_random(i);
    for (size_t t = 0; t < CHUNK; t++)
        set.factors_T[t] =
            (dn_delta_factors){t % 16 ? 1 : 0.5F, 1 / sqrtf(DIM), 0.5F / sqrtf(DIM), 1.0F / DIM};
    /* A value of the state meets three multiply-adds. Only its read counts. */
    bench_time(self, &(bench_row){name, run, &set, (double)HEADS * STATE * sizeof(float),
                                  6.0 * HEADS * STATE * (double)tokens, BENCH_F32, from_memory,
                                  check(&set)});
    free(set.rows);
}

void bench_delta_rule_rows(bench *self)
{
    time_row(self, "delta_rule/memory/1", 1, true);
    time_row(self, "delta_rule/cache/32", CHUNK, false);
}
