#include "api/device.h"

#include "base/log.h"
#include "executor/cpu/cpu.h"
#include "executor/cuda/cuda.h"
#include "executor/pjrt/pjrt.h"
#include "executor/ranks/processes.h"
#include "parallel/ranks.h"

/* The best first. */
static const struct {
    const char *name;
    const dn_executor_kind *kind;
    bool promises_bits; /* which a compiler that picks the kernels does not */
} DEVICES[] = {
    {"cuda", &dn_cuda_executor, true},
    {"tpu", &dn_pjrt_executor, false},
    {"pjrt", &dn_pjrt_executor, false},
    {"cpu", &dn_cpu_executor, true},
};

dunlin_status dn_device_attach_cpu(dn_device **device, dunlin_error *error)
{
    return dn_cpu_executor.attach(&(dn_device_request){"cpu", .mesh = DN_ONE_RANK}, device, error);
}

void dn_device_detach(dn_device *device)
{
    if (device)
        device->kind->detach(device);
}

static dunlin_status attach(const dn_options *options, dn_device_choice *choice,
                            dunlin_error *error)
{
    const dn_executor_kind *kind = DEVICES[choice->row].kind;
    dn_device_request request = {
        .name = DEVICES[choice->row].name,
        .is_guess = dn_device_is_guess(options),
        .mesh = dn_process_mesh(kind, options->mesh, dn_own_rank()),
        .index = dn_own_index_on_host(),
    };
    if (!request.is_guess || strcmp(request.name, "pjrt") == 0)
        request.plugin = options->pjrt_plugin;
    dn_device *device;
    DN_TRY(kind->attach(&request, &device, error));
    choice->device = device;
    return DUNLIN_OK;
}

static void pass_over(dn_device_choice *choice, bool is_absent, const char *cause)
{
    const char *name = DEVICES[choice->row].name;
    if (is_absent)
        dn_log(DUNLIN_LOG_DEBUG, "no %s device: %s", name, cause);
    else
        dn_buffer_printf(&choice->passed_over, "%s%s (%s)", choice->passed_over.length ? ", " : "",
                         name, cause);
    dn_device_detach(choice->device);
    choice->device = NULL;
}

/* With the last device's cause, and the others' unless they had the same. */
static dunlin_status give_up(const dn_device_choice *choice, dunlin_status status,
                             const dunlin_error *last, dunlin_error *error)
{
    const char *others = choice->passed_over.data;
    if (others && !strstr(others, last->message))
        dn_error_set(error, status, last->field, "%s; also passed over %s", last->message, others);
    else
        dn_error_set(error, status, last->field, "%s", last->message);
    return status;
}

dunlin_status dn_device_choose(const dn_options *options, dn_device_trial *try_device,
                               void *context, dn_device_choice *choice, dunlin_error *error)
{
    bool is_guess = dn_device_is_guess(options);
    while (!is_guess && strcmp(DEVICES[choice->row].name, options->device) != 0)
        choice->row++;
    for (;; choice->row++) {
        dunlin_error cause = {0};
        dunlin_status status = choice->device ? DUNLIN_OK : attach(options, choice, &cause);
        bool is_absent = status == DUNLIN_ERROR_NOT_FOUND;
        if (status == DUNLIN_OK && try_device)
            status = try_device(context, choice->device, &cause);
        if (choice->agree)
            status = choice->agree(status, &cause);
        if (status == DUNLIN_OK)
            return DUNLIN_OK;
        if (!is_guess || status == DUNLIN_ERROR_STOPPED || choice->row + 1 == DN_COUNT(DEVICES))
            return give_up(choice, status, &cause, error);
        pass_over(choice, is_absent, cause.message);
    }
}

void dn_device_announce(const dn_device_choice *choice, const dn_options *options)
{
    const dn_device *device = choice->device;
    bool is_cpu = dn_device_is_cpu(device);
    if (choice->passed_over.data)
        dn_log(DUNLIN_LOG_WARNING, "running on %s, having passed over %s",
               is_cpu ? "the CPU" : device->description, choice->passed_over.data);
    else if (!is_cpu)
        dn_log(DUNLIN_LOG_INFO, "running on %s (device %s%s)", device->description, device->name,
               dn_device_is_guess(options) ? ", the best one here" : "");
}

void dn_device_choice_free(dn_device_choice *choice)
{
    dn_device_detach(choice->device);
    dn_buffer_free(&choice->passed_over);
    *choice = (dn_device_choice){0};
}

bool dn_device_promises_bits(const dn_device_choice *choice)
{
    return DEVICES[choice->row].promises_bits;
}
