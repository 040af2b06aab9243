#include "executor/pjrt/buckets.h"

#include <assert.h>

/* Below this many bytes of weights, padding costs less than compiling does. */
enum { SMALL_MODEL_BYTES = 16 << 20 };
/* An accelerator takes as long for this many rows as for one. */
enum { FREE_ROWS = 16 };

/* Sizes grow by `factor`, but by at least 4 while they are small. */
static dn_buckets series(size_t first, size_t factor, size_t last)
{
    dn_buckets buckets = {0};
    for (size_t size = first; size < last && buckets.count + 1 < DN_MAX_BUCKETS;
         size *= dn_max(factor, size < FREE_ROWS ? 4 : 1))
        buckets.sizes[buckets.count++] = size;
    buckets.sizes[buckets.count++] = last;
    return buckets;
}

dn_buckets dn_token_buckets(size_t most, size_t weight_bytes, bool is_host)
{
    return weight_bytes < SMALL_MODEL_BYTES ? series(8, 16, most)
                                            : series(is_host ? 1 : FREE_ROWS, 2, most);
}

dn_buckets dn_row_buckets(size_t most, size_t weight_bytes, bool is_host)
{
    if (weight_bytes < SMALL_MODEL_BYTES)
        return series(FREE_ROWS, 4, dn_min(most, FREE_ROWS));
    return is_host ? series(1, 4, dn_min(most, FREE_ROWS))
                   : series(FREE_ROWS, 4, dn_min(most, 256));
}

size_t dn_bucket_for(const dn_buckets *buckets, size_t size)
{
    assert(size <= dn_largest_bucket(buckets));
    size_t bucket = 0;
    while (buckets->sizes[bucket] < size)
        bucket++;
    return bucket;
}
