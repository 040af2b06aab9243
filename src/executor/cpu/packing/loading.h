/* Gives a planned model its weights: from a file of packed ones, or else from its checkpoint. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_LOADING_H
#define DUNLIN_EXECUTOR_CPU_PACKING_LOADING_H

#include "executor/cpu/packing/packed_model.h"

/* Works on the threads of `compute.pool`. A draft is loaded after its target. */
dunlin_status dn_packed_model_load(dn_packed_model *packed, dunlin_error *error);

#endif
