/* In place of draws, for a model without a head: gives a step's states to its texts. */
#ifndef DUNLIN_ENGINE_STATES_H
#define DUNLIN_ENGINE_STATES_H

#include "engine/microbatch.h"

/* Those of all wanted rows. */
void dn_states_accept(dn_microbatch *batch, dn_replica *replica, const float *states_TD);

#endif
