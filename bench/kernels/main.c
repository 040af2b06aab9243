#include "base/memory.h"
#include "bench.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static void (*const AREAS[])(bench *self) = {
    bench_float_rows,      bench_attention_rows, bench_integer_rows,
    bench_delta_rule_rows, bench_encoder_rows,
};

static const char USAGE[] =
    "bench_kernels [OPTION]... [ROW]...\n"
    "Checks and times kernels. A ROW is a name's first words, with wildcards: '*/memory/1'.\n"
    "  --tier NAME          only this tier, or `best`; by default every vector tier of this CPU\n"
    "  --tokens N,N,...     the token counts (1,4,16,64,512)\n"
    "  --shape ROWSxCOLUMNS of matrices in memory (2048x2048)\n"
    "  --threads N          with more than one, times are by the wall clock (1)\n"
    "  --milliseconds N     for each row (20)\n";

/* Reads up to `most` positive numbers, which `separator` joins. */
static bool read_numbers(const char *text, char separator, size_t *numbers, size_t most)
{
    enum { LARGEST = 1 << 18 };
    memset(numbers, 0, most * sizeof *numbers);
    for (size_t i = 0; i < most; i++) {
        char *end;
        numbers[i] = strtoul(text, &end, 10);
        if (numbers[i] == 0 || numbers[i] > LARGEST || (*end && *end != separator))
            return false;
        if (!*end)
            return true;
        text = end + 1;
    }
    return false;
}

static bool read_options(int argc, char **argv, bench *self, const char **tier)
{
    static const struct option options[] = {
        {"tier", required_argument, NULL, 'i'},         {"tokens", required_argument, NULL, 'k'},
        {"shape", required_argument, NULL, 's'},        {"threads", required_argument, NULL, 't'},
        {"milliseconds", required_argument, NULL, 'm'}, {0}};
    size_t shape[2] = {2048, 2048}, milliseconds = 20;
    bool good = true;
    for (int option; good && (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
        if (option == 'i')
            *tier = optarg;
        else if (option == 'k')
            good = read_numbers(optarg, ',', self->token_counts, BENCH_MOST_COUNTS);
        else if (option == 's')
            good = read_numbers(optarg, 'x', shape, 2) && shape[1];
        else if (option == 't')
            good = read_numbers(optarg, 0, &self->compute.threads, 1);
        else
            good = option == 'm' && read_numbers(optarg, 0, &milliseconds, 1);
    self->rows = shape[0];
    self->columns = shape[1];
    self->seconds = (double)milliseconds / 1000;
    self->patterns = argv + optind;
    self->pattern_count = (size_t)(argc - optind);
    return good;
}

static dunlin_status run_tier(bench *self, dn_cpu_features cpu, const char *name,
                              dunlin_error *error)
{
    bool best = strcmp(name, "best") == 0;
    DN_TRY(dn_kernels_for(cpu, best ? NULL : name, &self->compute.kernels, error));
    if (best || strcmp(self->compute.kernels.name, name) == 0)
        for (size_t i = 0; i < DN_COUNT(AREAS); i++)
            AREAS[i](self);
    return DUNLIN_OK;
}

static dunlin_status run(bench *self, const char *tier, dunlin_error *error)
{
    dn_machine machine = dn_machine_probe();
    self->compute.l2_bytes = machine.l2_bytes;
    self->region_bytes = dn_max(dn_min(6 * machine.last_cache_bytes, 1 << 30), 128 << 20);
    self->region_bytes = dn_max(self->region_bytes, 8 * self->rows * self->columns);
    self->region = dn_map(2 * self->region_bytes);
    if (!self->region)
        return dn_fail_memory(error);
    self->read_region = memset(self->region + self->region_bytes, 1, self->region_bytes);
    DN_TRY(dn_pool_create(self->compute.threads, &self->compute.pool, error));
    printf("%-11s %-30s %10s %7s %7s %s\n", "tier", "row", "us", "GB/s", "GOP/s",
           " share of its limit     check");
    if (tier)
        return run_tier(self, machine.features, tier, error);
    for (const char *const *name = dn_tier_names + 1; *name; name++)
        DN_TRY(run_tier(self, machine.features, *name, error));
    return DUNLIN_OK;
}

int main(int argc, char **argv)
{
    bench self = {.compute = {.threads = 1, .rounds = true, .kv_type = DN_BF16},
                  .token_counts = {1, 4, 16, 64, 512}};
    const char *tier = NULL;
    if (!read_options(argc, argv, &self, &tier)) {
        fputs(USAGE, stderr);
        return 2;
    }
    dunlin_error error;
    bool ran = run(&self, tier, &error) == DUNLIN_OK;
    if (!ran)
        fprintf(stderr, "bench_kernels: %s\n", error.message);
    dn_pool_free(self.compute.pool);
    dn_unmap(self.region, 2 * self.region_bytes);
    return ran && !self.failures ? EXIT_SUCCESS : EXIT_FAILURE;
}
