/* Rotary position embedding. */
#ifndef DUNLIN_EXECUTOR_CPU_ROPE_H
#define DUNLIN_EXECUTOR_CPU_ROPE_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *kind;
    size_t dims; /* how many of a head's values are rotated */
    bool interleaved;
    float amplitude;
    /* [table][dims / 2]. LongRoPE has a second table for sequences longer than `short_length`. */
    float *frequencies;
    size_t short_length; /* 0: one table */
} dn_rope;

static inline size_t dn_rope_table(const dn_rope *rope, size_t sequence_length)
{
    return rope->short_length && sequence_length > rope->short_length;
}

/* Writes dims / 2 cosines, then as many sines. */
void dn_rope_angles(const dn_rope *rope, size_t table, size_t position, float *turn);
void dn_rope_rotate(const dn_rope *rope, const float *turn, float *x);

#endif
