/* `dunlin bench --profile`: the library's profile of a phase. */
#ifndef DUNLIN_CLI_MEASURE_PROFILE_H
#define DUNLIN_CLI_MEASURE_PROFILE_H

#include "base/json.h"

/* Replaces *profile, which may be NULL, by that of the steps since the last call. */
dunlin_status dn_take_profile(dunlin_model *model, json_object **profile, dunlin_error *error);
void dn_print_profile(const char *phase, json_object *profile);

#endif
