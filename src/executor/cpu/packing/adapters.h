/* The slots of a shard's adapters. Each has room for the greatest rank, and takes memory only for
 * what it is given. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_ADAPTERS_H
#define DUNLIN_EXECUTOR_CPU_PACKING_ADAPTERS_H

#include "executor/cpu/packing/packed_model.h"

void dn_packed_adapters_lay_out(dn_packed_model *packed, dn_arena *arena);
void dn_packed_adapters_set(const dn_packed_model *packed, size_t slot, const dn_adapter *adapter);

#endif
