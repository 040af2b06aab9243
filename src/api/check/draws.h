/* Compares an executor's draws with the specification's, from the executor's own logits. */
#ifndef DUNLIN_API_CHECK_DRAWS_H
#define DUNLIN_API_CHECK_DRAWS_H

#include "api/check/miniature.h"

/* Draws from some of the wanted `rows`, in a different way from each. Their logits lie
 * DN_MINIATURE_VOCAB apart. Names a wrong one in *wrong, unless that is set. */
dunlin_status dn_check_draws(dn_executor *executor, dn_ticket ticket, const dn_miniature *miniature,
                             dn_range rows, const float *logits, const char **wrong,
                             dunlin_error *error);

#endif
