/* What the command needs of adapters, besides the functions of dunlin.h that calls.c defines. */
#ifndef DUNLIN_API_ADAPTERS_CALLS_H
#define DUNLIN_API_ADAPTERS_CALLS_H

#include "base/json.h"

bool dn_has_adapter(dunlin_model *model, const char *name, size_t length);
/* What dunlin_list_adapters gives, parsed. */
dunlin_status dn_read_adapters(dunlin_model *model, json_object **list, dunlin_error *error);

#endif
