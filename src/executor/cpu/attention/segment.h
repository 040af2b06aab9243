/* A block of rows against one segment of keys. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_SEGMENT_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_SEGMENT_H

#include "executor/cpu/attention/rows.h"

/* Leaves each row's state in `states`, or without those merges it into the block's totals. */
void dn_attend_segment(const dn_row_block *block, size_t index, float *states);

#endif
