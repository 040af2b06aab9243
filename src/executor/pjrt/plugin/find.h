/* Finds a vendor's plug-in where its wheel installs it, without running Python. */
#ifndef DUNLIN_EXECUTOR_PJRT_PLUGIN_FIND_H
#define DUNLIN_EXECUTOR_PJRT_PLUGIN_FIND_H

#include "executor/pjrt/plugin/client.h"

/* Whether the system shows such devices. It loads nothing. */
bool dn_host_has(dn_platform platform);
/* Gives a path to free(), or NULL if it is not installed where only trusted users can write. */
dunlin_status dn_find_plugin(dn_platform platform, char **path, dunlin_error *error);

#endif
