/* Checks and times the CPU's kernels beside their limits. Each area has a file of rows, and a line
 * in main.c's table. */
#ifndef DUNLIN_BENCH_KERNELS_BENCH_H
#define DUNLIN_BENCH_KERNELS_BENCH_H

#include "executor/cpu/compute.h"

enum { BENCH_MOST_COUNTS = 32 };

typedef struct {
    dn_compute compute; /* with the kernels of the tier in turn */
    char **patterns;    /* of the rows to run; none: all */
    size_t pattern_count;
    size_t token_counts[BENCH_MOST_COUNTS + 1]; /* ends with 0 */
    size_t rows, columns;                       /* of matrices in memory */
    double seconds;                             /* for each row */
    /* Far larger than the caches. Rows fill it as they like, and read another part in each turn. */
    char *region;
    size_t region_bytes;
    char *read_region; /* as large, for the plain read */
    size_t failures;
} bench;

/* The multiply-add that bounds a row. */
typedef enum { BENCH_NO_ARITHMETIC, BENCH_F32, BENCH_BF16, BENCH_BYTES, BENCH_NIBBLES } bench_class;

typedef struct {
    const char *name;
    void (*run)(void *context, size_t turn); /* the turn counts up */
    void *context;
    double bytes, operations; /* of one run; a multiply-add is two */
    bench_class arithmetic;
    bool from_memory;  /* or else the read that bounds it is from the second-level cache */
    const char *fault; /* what its check found; NULL: the result is right */
} bench_row;

/* Ask before preparing a row. Names are words between slashes, such as "bf16/memory/16". */
bool bench_wants(const bench *self, const char *name);
/* Times a row in turns with its limits, and prints it. */
void bench_time(bench *self, const bench_row *row);
/* Zeroed and aligned. Ends the program if there is no memory. Release it with free. */
void *bench_allocate(size_t bytes);
/* Bell-shaped, with a deviation of 1. */
float bench_random(uint64_t index);

void bench_float_rows(bench *self);
void bench_attention_rows(bench *self);
void bench_integer_rows(bench *self);
void bench_delta_rule_rows(bench *self);
void bench_encoder_rows(bench *self);

#endif
