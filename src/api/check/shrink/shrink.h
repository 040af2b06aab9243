/* Making a miniature's weights and blocks from its pattern's. */
#ifndef DUNLIN_API_CHECK_SHRINK_SHRINK_H
#define DUNLIN_API_CHECK_SHRINK_SHRINK_H

#include "api/check/miniature.h"

typedef struct {
    const dn_model_setup *pattern;
    dn_miniature *out;
    size_t length;
    bool may_choose;
    size_t first_sparse_layer;
    /* Makes no weights, and only sums up what they would be. */
    bool is_rehearsal;
    uint64_t digest;
    dunlin_status status;
    dunlin_error *error;
} dn_shrinking;

/* Where a matrix stands in its block. */
typedef struct {
    size_t rows, columns;
    dn_shard_axis axis;
    float mean, spread; /* a spread of 0: as its role has them */
} dn_shrunk_shape;

static inline dn_shrunk_shape dn_by_rows(size_t rows, size_t columns)
{
    return (dn_shrunk_shape){rows, columns, DN_SHARD_ROWS};
}

static inline dn_shrunk_shape dn_by_columns(size_t rows, size_t columns)
{
    return (dn_shrunk_shape){rows, columns, DN_SHARD_COLUMNS};
}

static inline dn_shrunk_shape dn_uncut(size_t rows, size_t columns)
{
    return (dn_shrunk_shape){rows, columns, DN_SHARD_NOTHING};
}

static inline void dn_note_trait(dn_shrinking *b, size_t trait)
{
    b->digest = dn_mix(b->digest ^ trait);
}

/* Replaces the id of a pattern's weight by that of a new one in the same form. */
void dn_shrink(dn_shrinking *b, dn_weight_id *id, dn_shrunk_shape size);
void dn_shrink_linear(dn_shrinking *b, dn_linear *linear, dn_shrunk_shape size);
void dn_shrink_norm(dn_shrinking *b, dn_norm *norm, size_t count);
/* For a weight whose meaning needs other values than its role's. */
void dn_shrink_about(dn_shrinking *b, dn_weight_id *id, dn_shrunk_shape size, float mean,
                     float spread);

/* Makes the miniature's layer `index` from the pattern's layer `from`. */
void dn_shrink_layer(dn_shrinking *b, size_t from, size_t index, bool chooses);
/* Once the layers are made. */
void dn_shrink_encoding(dn_shrinking *b);

#endif
