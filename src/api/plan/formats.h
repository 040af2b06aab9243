/* The number formats that the options ask of a model and of its draft. */
#ifndef DUNLIN_API_PLAN_FORMATS_H
#define DUNLIN_API_PLAN_FORMATS_H

#include "api/checkpoint.h"
#include "api/options.h"

dunlin_status dn_target_setup(const dn_checkpoint *target, const dn_options *options,
                              dn_model_setup *setup, dunlin_error *error);
dunlin_status dn_draft_setup(const dn_checkpoint *draft, const dn_options *options,
                             dn_model_setup *setup, dunlin_error *error);

#endif
