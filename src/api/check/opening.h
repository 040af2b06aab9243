/* What an accelerator, or a CPU with AMX, must pass before it serves a model. */
#ifndef DUNLIN_API_CHECK_OPENING_H
#define DUNLIN_API_CHECK_OPENING_H

#include "executor/executor.h"

/* Runs a prompt and a decode step of miniatures of the setup's models, with adapters if it has
 * them. Fails, saying what was wrong, unless logits and draws are the specification's. */
dunlin_status dn_opening_check(dn_device *device, const dn_executor_setup *setup,
                               dunlin_error *error);

#endif
