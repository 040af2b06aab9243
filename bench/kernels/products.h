/* Rows that go through the real product code, with the deriving of its input. */
#ifndef DUNLIN_BENCH_KERNELS_PRODUCTS_H
#define DUNLIN_BENCH_KERNELS_PRODUCTS_H

#include "bench.h"
#include "executor/cpu/packing/matrix.h"

typedef struct {
    const char *name;
    /* Packs a matrix whose panels come from bench_allocate. */
    dn_matrix (*make)(const bench *self, const void *recipe, size_t rows, size_t columns);
    const void *recipe;
    bench_class arithmetic;
    double tolerance; /* of a sum, beside the root of its terms' squares */
} bench_format;

/* Runs NAME/memory/TOKENS for each count of tokens, and NAME/l2/TOKENS for those up to 16. */
void bench_products(bench *self, const bench_format *format);

/* A `make` whose recipe is a dn_conversion of BF16 weights. Integer codes take int8 inputs. */
dn_matrix bench_make_converted(const bench *self, const void *recipe, size_t rows, size_t columns);

#endif
