/* What a trial's rows have beside their tokens. */
#ifndef DUNLIN_API_CHECK_INPUTS_H
#define DUNLIN_API_CHECK_INPUTS_H

#include "model/spec/spec.h"

enum { DN_TRIAL_ADAPTERS = 2 };

typedef struct {
    dn_spec_inputs rows;
    /* The second has a smaller rank, and leaves some matrices alone. */
    dn_adapter adapters[DN_TRIAL_ADAPTERS];
    dn_adapter_limits adapter_limits;
    dn_arena arena;
} dn_trial_inputs;

/* Random ones. A rank of 0 makes no adapters. Free the arena also after a failure. */
dunlin_status dn_trial_inputs_make(dn_trial_inputs *inputs, const dn_model *model, size_t rows,
                                   size_t adapter_rank, dunlin_error *error);
/* Those from a row on. */
dn_spec_inputs dn_inputs_from(const dn_trial_inputs *inputs, const dn_model *model, size_t row);

#endif
