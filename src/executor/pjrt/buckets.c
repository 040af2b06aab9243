#include "executor/pjrt/buckets.h"

#include <assert.h>

/* Below this many bytes of weights, padding costs less than compiling does. */
enum { SMALL_MODEL_BYTES = 16 << 20 };
/* Up to this many rows, a product's time is mostly that of reading the weights. */
enum { FEW_ROWS = 16 };

static dn_buckets series(size_t first, size_t factor, size_t last)
{
    dn_buckets buckets = {0};
    for (size_t size = first; size < last && buckets.count + 1 < DN_MAX_BUCKETS;
         size *= dn_max(factor, size < FEW_ROWS / 2 ? 4 : 1))
        buckets.sizes[buckets.count++] = size;
    buckets.sizes[buckets.count++] = last;
    return buckets;
}

dn_buckets dn_token_buckets(size_t most, size_t weight_bytes, size_t least)
{
    return weight_bytes < SMALL_MODEL_BYTES ? series(8, 16, most) : series(least, 2, most);
}

dn_buckets dn_row_buckets(size_t most, size_t weight_bytes, size_t least, bool is_host)
{
    if (weight_bytes < SMALL_MODEL_BYTES)
        return series(FEW_ROWS, 4, dn_min(most, FEW_ROWS));
    return series(least, 4, dn_min(most, is_host ? 32 : 256));
}

dn_buckets dn_state_buckets(size_t most)
{
    return series(FEW_ROWS, 4, most);
}

size_t dn_bucket_for(const dn_buckets *buckets, size_t size)
{
    assert(size <= dn_largest_bucket(buckets));
    size_t bucket = 0;
    while (buckets->sizes[bucket] < size)
        bucket++;
    return bucket;
}
