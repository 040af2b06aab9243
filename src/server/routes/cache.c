/* POST /reset_prefix_cache. */
#include "server/routes/routes.h"

static const char *const query_keys[] = {"reset_running_requests", NULL};

static dunlin_status reset(dn_call *call, dunlin_error *error)
{
    bool preempts = false, was_reset;
    DN_TRY(dn_call_query_flag(call, query_keys[0], &preempts, error));
    DN_TRY(dunlin_reset_prefix_cache(call->service->model, preempts, &was_reset, error));
    dn_buffer_printf(&call->reply, "{\"success\":%s}", was_reset ? "true" : "false");
    return DUNLIN_OK;
}

const dn_route dn_route_reset_cache = {
    .path = "/reset_prefix_cache",
    .handle = reset,
    .fields = DN_OF_CONTROL_ROUTES,
    .query_keys = query_keys,
    .changes_server = true,
    .controls_server = true,
};
