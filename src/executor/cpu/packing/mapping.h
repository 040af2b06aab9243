/* Keeps a shard's packed weights in a file, and maps them from there. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_MAPPING_H
#define DUNLIN_EXECUTOR_CPU_PACKING_MAPPING_H

#include "executor/cpu/packing/packed_model.h"

/* Of a planned model: what names its file, and whether loading it will map one. */
dn_page_key dn_place_of_weights(const dn_packed_model *packed);
bool dn_will_map_weights(const dn_packed_model *packed);

/* Points the described weights into their file, which it first writes if the origin says so. Where
 * there is none to use, and none is needed, `packed->file` stays closed. */
dunlin_status dn_map_weights(dn_packed_model *packed, dunlin_error *error);

/* Reads what is on disk of an expert. */
void dn_bring_in_expert(const dn_packed_model *packed, const dn_mlp *expert);

#endif
