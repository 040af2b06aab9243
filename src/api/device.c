#include "api/device.h"

#include "executor/cpu/cpu.h"
#include "executor/ranks/processes.h"
#include "parallel/ranks.h"

dunlin_status dn_device_choose(const dn_options *options, dn_device_trial *try_device,
                               void *context, dn_device **device, dunlin_error *error)
{
    const dn_executor_kind *kind = &dn_cpu_executor;
    dn_device_request request = {.name = "cpu",
                                 .mesh = dn_process_mesh(kind, options->mesh, dn_own_rank()),
                                 .index = dn_own_index_on_host()};
    dn_device *attached;
    *device = NULL;
    DN_TRY(kind->attach(&request, &attached, error));
    dunlin_status status = try_device(context, attached, error);
    if (status == DUNLIN_OK)
        *device = attached;
    else
        kind->detach(attached);
    return status;
}
