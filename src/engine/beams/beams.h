/* Runs a request's beam search on its choices, each of which holds one live beam.
 *
 * A beam's first continuation keeps its choice and its pages. Any other moves to the choice of a
 * beam that died, and starts from the full pages that they share. Nothing is sent until the search
 * is over; then choice i gives the i-th best result. */
#ifndef DUNLIN_ENGINE_BEAMS_BEAMS_H
#define DUNLIN_ENGINE_BEAMS_BEAMS_H

#include "engine/replica.h"

/* Takes a choice's draw, whose alternatives are its offer. It then waits for the others. */
void dn_beams_accept(dn_choice *choice, const dunlin_output *drawn);
/* Between steps: begins the next round once all have made their offers. True if it must be called
 * again even if no step runs. */
bool dn_beams_advance(dn_replica *replica, dunlin_request *request);

#endif
