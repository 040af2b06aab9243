/* Getting at MODEL: `dunlin pull`, and opening it for the other subcommands. */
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

dunlin_status dn_open_model(const dn_arguments *arguments, dunlin_model **model,
                            dunlin_error *error)
{
    const char *options;
    *model = NULL;
    DN_TRY(dn_object_text(arguments->model_options, &options, error));
    return dunlin_open(arguments->model, options, model, error);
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
