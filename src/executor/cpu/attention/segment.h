/* A block of rows against one segment of keys. */
#ifndef DUNLIN_EXECUTOR_CPU_ATTENTION_SEGMENT_H
#define DUNLIN_EXECUTOR_CPU_ATTENTION_SEGMENT_H

#include "executor/cpu/attention/rows.h"

/* With `states`, leaves each row's there, and needs the queries fed. Without, it takes the block's
 * segments in order, and does all from queries to outputs. */
void dn_attend_segment(const dn_row_block *block, size_t index, float *states);

#endif
