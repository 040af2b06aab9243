/* Says which checkpoint a plan's weights are of, so that an executor can keep their packed form. */
#ifndef DUNLIN_API_PLAN_ORIGIN_H
#define DUNLIN_API_PLAN_ORIGIN_H

#include "api/checkpoint.h"
#include "api/options.h"

dunlin_status dn_set_origins(dn_model_setup models[DN_MODELS], const dn_checkpoint *target,
                             const dn_checkpoint *draft, const dn_options *options,
                             dunlin_error *error);

#endif
