/* XLA's options for compiling, as the protocol buffer that a plug-in takes. */
#ifndef DUNLIN_EXECUTOR_PJRT_PLUGIN_OPTIONS_H
#define DUNLIN_EXECUTOR_PJRT_PLUGIN_OPTIONS_H

#include "base/buffer.h"
#include "executor/pjrt/plugin/client.h"

/* For a program that runs as a replica on each of the devices. With none, it may run on any one. */
void dn_pjrt_write_options(dn_buffer *options, dn_platform platform, const int *device_ids,
                           size_t count);

#endif
