/* Loads a plug-in, and turns its errors into ours. */
#ifndef DUNLIN_EXECUTOR_PJRT_PLUGIN_PLUGIN_H
#define DUNLIN_EXECUTOR_PJRT_PLUGIN_PLUGIN_H

#include "base/error.h"
#include "executor/pjrt/plugin/c_api.h"

/* A plug-in keeps threads, so it stays loaded for good. */
dunlin_status dn_pjrt_load(const char *path, const dn_pjrt_api **api, dunlin_error *error);

/* `arguments` is the start of the entry's struct, whose head this fills. The message of a failure
 * is "cannot `action`: " and the plug-in's own. */
dunlin_status dn_pjrt_call(const dn_pjrt_api *api, dn_pjrt_entry entry, dn_pjrt_head *arguments,
                           size_t bytes, const char *action, dunlin_error *error);
#define DN_PJRT_CALL(api, entry, arguments, action, error)                                         \
    dn_pjrt_call(api, entry, &(arguments).head, sizeof(arguments), action, error)

/* Calls one of the entries that destroy, unless the object is NULL. */
void dn_pjrt_destroy(const dn_pjrt_api *api, dn_pjrt_entry entry, void *object);

/* Sets the name and the sizes of a value whose type and content are there. */
dn_pjrt_named_value dn_pjrt_named(const char *name, dn_pjrt_named_value value);

#endif
