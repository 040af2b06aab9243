/* The JSON object that bench and eval print: what was measured, and then the figures. */
#include "cli/commands.h"
#include "cli/objects.h"
#include "cli/run/terminal.h"

#include <math.h>
#include <stdio.h>

static dunlin_status set_figure(json_object *result, dn_figure figure, dunlin_error *error)
{
    double value = figure.value;
    if (!isfinite(value))
        return json_object_object_add(result, figure.key, NULL) == 0 ? DUNLIN_OK
                                                                     : dn_fail_memory(error);
    char text[64];
    bool whole = (value == floor(value) || value >= 1e6) && value < 1e18;
    snprintf(text, sizeof text, whole ? "%.0f" : "%.6g", value);
    return dn_json_set(result, figure.key, json_object_new_double_s(value, text), error);
}

dunlin_status dn_print_measurement(const char *model, const json_object *report,
                                   const dn_figure *figures, size_t count, dunlin_error *error)
{
    static const char *const copied[] = {
        "device",        "device_description", "cpu",           "kernels",
        "threads",       "weight_bytes",       "weight_format", "activation_format",
        "kv_format",     "speculation",        "ranks",         "prefill_profile",
        "decode_profile"};
    json_object *result = json_object_new_object();
    dunlin_status status = dn_json_set(result, "model", json_object_new_string(model), error);
    for (size_t i = 0; i < DN_COUNT(copied) && status == DUNLIN_OK; i++)
        if (dn_json_get(report, copied[i]))
            status = dn_json_set(result, copied[i], json_object_get(dn_json_get(report, copied[i])),
                                 error);
    for (size_t i = 0; i < count && status == DUNLIN_OK; i++)
        status = set_figure(result, figures[i], error);
    if (status == DUNLIN_OK)
        status = dn_print_json(result, error);
    json_object_put(result);
    return status;
}
