/* Reads weights, and packs them into memory. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_FILLING_H
#define DUNLIN_EXECUTOR_CPU_PACKING_FILLING_H

#include "executor/cpu/packing/packed_model.h"

/* Gives the described weights `ids` their values, in `memory`, which starts as {0}. Free that also
 * after a failure. */
dunlin_status dn_fill_weights(dn_packed_model *packed, dn_range ids, dn_arena *memory,
                              dunlin_error *error);

#endif
