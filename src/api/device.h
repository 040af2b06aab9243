/* Chooses the device that a model runs on. */
#ifndef DUNLIN_API_DEVICE_H
#define DUNLIN_API_DEVICE_H

#include "api/options.h"

/* Fails if the model cannot run on an attached device. */
typedef dunlin_status dn_device_trial(void *context, dn_device *device, dunlin_error *error);

/* Start from {0}, and free it also after a failure. */
typedef struct {
    /* Gives all ranks one verdict on each device; NULL if this process chooses alone. */
    dunlin_status (*agree)(dunlin_status status, dunlin_error *error);
    dn_device *device;
    size_t row;            /* of the table of devices */
    dn_buffer passed_over; /* the accelerators that are present but failed, and why */
} dn_device_choice;

static inline bool dn_device_is_guess(const dn_options *options)
{
    return strcmp(options->device, "auto") == 0;
}

static inline bool dn_device_is_cpu(const dn_device *device)
{
    return strcmp(device->name, "cpu") == 0;
}

/* Attaches the first device that the options allow and that passes the trial, which may be NULL.
 * A further call, with a harder trial, starts at that device. */
dunlin_status dn_device_choose(const dn_options *options, dn_device_trial *try_device,
                               void *context, dn_device_choice *choice, dunlin_error *error);
/* Logs which device was chosen and why, unless it is the CPU for want of any other. */
void dn_device_announce(const dn_device_choice *choice, const dn_options *options);
void dn_device_choice_free(dn_device_choice *choice);

/* Whether a result's bits must not depend on its batch. */
bool dn_device_promises_bits(const dn_device_choice *choice);

dunlin_status dn_device_attach_cpu(dn_device **device, dunlin_error *error);
void dn_device_detach(dn_device *device);

#endif
