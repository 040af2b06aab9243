/* The few sizes that steps and windows of logits are padded to, each of which has its programs. */
#ifndef DUNLIN_EXECUTOR_PJRT_BUCKETS_H
#define DUNLIN_EXECUTOR_PJRT_BUCKETS_H

#include "base/numbers.h"

enum { DN_MAX_BUCKETS = 24 };

typedef struct {
    size_t count, sizes[DN_MAX_BUCKETS]; /* ascending */
} dn_buckets;

/* `most` is the tokens that a step may have, and `least` the smallest size worth having. */
dn_buckets dn_token_buckets(size_t most, size_t weight_bytes, size_t least);
dn_buckets dn_row_buckets(size_t most, size_t weight_bytes, size_t least, bool is_host);
/* For a model without a head, which gives all wanted rows at once. */
dn_buckets dn_state_buckets(size_t most);

/* The first bucket that holds `size`. */
size_t dn_bucket_for(const dn_buckets *buckets, size_t size);

static inline size_t dn_largest_bucket(const dn_buckets *buckets)
{
    return buckets->sizes[buckets->count - 1];
}

#endif
