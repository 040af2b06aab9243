/* Getting at MODEL: `dunlin pull` and `dunlin pack`, and opening it for the other subcommands. */
#include "cli/commands.h"
#include "cli/objects.h"

#include <stdio.h>
#include <string.h>

dunlin_status dn_pull_main(const dn_arguments *arguments, dunlin_error *error)
{
    const char *options;
    char *folder;
    DN_TRY(dn_object_text(arguments->model_options, &options, error));
    DN_TRY(dunlin_pull(arguments->model, options, &folder, error));
    puts(folder);
    dunlin_free(folder);
    return DUNLIN_OK;
}

dunlin_status dn_pack_main(const dn_arguments *arguments, dunlin_error *error)
{
    json_object *options = arguments->model_options, *report;
    const char *device = dn_json_text(options, "device");
    const char *format = dn_json_text(options, "load_format");
    if (device && !dn_among("auto|cpu", device))
        return dn_fail_usage(error, "--device is %s, but only the CPU keeps packed weights",
                             device);
    if (format && strcmp(format, "dummy") == 0)
        return dn_fail_usage(error, "--load-format is dummy, but random weights are not packed");
    DN_TRY(dn_json_set(options, "device", json_object_new_string("cpu"), error));
    DN_TRY(dn_json_set(options, "weight_cache", json_object_new_boolean(true), error));
    dunlin_model *model;
    DN_TRY(dn_open_model(arguments, &model, error));
    dunlin_status status = dn_model_report(model, &report, error);
    dunlin_close(model);
    DN_TRY(status);
    puts(dn_object_shown(report, "weight_file"));
    json_object_put(report);
    return DUNLIN_OK;
}

dunlin_status dn_open_model(const dn_arguments *arguments, dunlin_model **model,
                            dunlin_error *error)
{
    const char *options;
    *model = NULL;
    DN_TRY(dn_object_text(arguments->model_options, &options, error));
    return dunlin_open(arguments->model, options, model, error);
}

dunlin_status dn_take_report(char *text, json_object **report, dunlin_error *error)
{
    dunlin_status status = dn_json_parse(text, strlen(text), "the library's report", report, error);
    dunlin_free(text);
    return status;
}

dunlin_status dn_inspect_model(const dn_arguments *arguments, json_object **report,
                               dunlin_error *error)
{
    const char *options;
    char *text;
    DN_TRY(dn_object_text(arguments->model_options, &options, error));
    DN_TRY(dunlin_inspect(arguments->model, options, &text, error));
    return dn_take_report(text, report, error);
}

void dn_print_device(const json_object *report)
{
    const char *device = dn_object_shown(report, "device");
    if (strcmp(device, "cpu") == 0)
        printf("%s, %s threads, on %s\n", dn_object_shown(report, "kernels"),
               dn_object_shown(report, "threads"), dn_object_shown(report, "cpu"));
    else
        printf("%s, on %s (--device %s)\n", dn_object_shown(report, "kernels"),
               dn_object_shown(report, "device_description"), device);
}

dunlin_status dn_model_report(const dunlin_model *model, json_object **report, dunlin_error *error)
{
    const char *text = dunlin_describe(model);
    return dn_json_parse(text, strlen(text), "the model's report", report, error);
}

dunlin_stats dn_model_stats(dunlin_model *model)
{
    dunlin_stats stats;
    dunlin_get_stats(model, &stats, sizeof stats);
    return stats;
}

dunlin_status dn_model_number(const dunlin_model *model, const char *key, double *value,
                              dunlin_error *error)
{
    json_object *report;
    DN_TRY(dn_model_report(model, &report, error));
    *value = dn_object_number(report, key);
    json_object_put(report);
    return DUNLIN_OK;
}
