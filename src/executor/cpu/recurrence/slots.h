/* What a slot holds: a record for each value head of each of the rank's delta nets.
 *
 * A record is the head's state, in strips, a factor that it has yet to be multiplied by, and then
 * rows of its inputs: those that the convolution still sees, and the tail. Heads that share a key
 * head each keep its inputs, so that a head can run, and save into its own source, without regard
 * to any other. */
#ifndef DUNLIN_EXECUTOR_CPU_RECURRENCE_SLOTS_H
#define DUNLIN_EXECUTOR_CPU_RECURRENCE_SLOTS_H

#include "executor/cpu/kernels/kernels.h"

/* In floats. */
typedef struct {
    size_t key_rows, strips, strip;
    size_t factor, state;                    /* where that lies, and the size with it */
    size_t key, value, decay, strength, row; /* places in a row, which starts with the query */
    size_t history;                          /* the rows before the tail */
    size_t size;
} dn_head_record;

dn_head_record dn_head_record_for(const dn_delta_block *block, size_t tail);
/* Returns a slot's bytes. `offsets` is NULL, or gets where each of the rank's own layers starts. */
size_t dn_lay_out_slot(const dn_model *model, size_t tail, size_t *offsets);

#endif
