/* Closes and opens a running model's executor, on all ranks together.
 *
 * Rank 0 calls these on the step thread, while the engine is held. It dismisses the other ranks
 * from the executor and gives them an order, and all agree on each outcome. */
#ifndef DUNLIN_API_WEIGHTS_RESIDENCE_H
#define DUNLIN_API_WEIGHTS_RESIDENCE_H

#include "api/model.h"

void dn_residence_unload(dunlin_model *model);
/* After a failure it is still unloaded. */
dunlin_status dn_residence_load(dunlin_model *model, dunlin_error *error);
/* Takes over `successor`, which was found by `name`. An unloaded model stays so. After a failure it
 * has the old weights, or is unloaded if they had to make room and cannot be read again. */
dunlin_status dn_residence_replace(dunlin_model *model, dunlin_model *successor, const char *name,
                                   dunlin_error *error);

/* The other ranks' whole work, until rank 0 closes the model. */
void dn_residence_follow(dunlin_model *model);

#endif
