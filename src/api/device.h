/* Chooses the device that a model runs on. */
#ifndef DUNLIN_API_DEVICE_H
#define DUNLIN_API_DEVICE_H

#include "api/options.h"

/* Plans a model on an attached device, and fails if it cannot run there. */
typedef dunlin_status dn_device_trial(void *context, dn_device *device, dunlin_error *error);

/* Gives the first device that passes the trial, attached, or NULL. */
dunlin_status dn_device_choose(const dn_options *options, dn_device_trial *try_device,
                               void *context, dn_device **device, dunlin_error *error);

#endif
