/* Refuses the keys of a request that would otherwise be without effect. */
#ifndef DUNLIN_ENGINE_OPTIONS_CHECK_H
#define DUNLIN_ENGINE_OPTIONS_CHECK_H

#include "engine/options/table.h"

/* `place` is one DN_OF_ bit. Null members pass. */
dunlin_status dn_check_option_types(const json_object *object, unsigned place, dunlin_error *error);
/* Refuses what is meant to change the answer and is not honoured in this place: an option of
 * another place, or another server's. A value that changes nothing passes, and so do unknown keys.
 */
dunlin_status dn_check_option_effects(json_object *object, unsigned place, dunlin_error *error);
/* Both checks, and no unknown keys. */
dunlin_status dn_check_options(json_object *object, unsigned place, dunlin_error *error);

#endif
