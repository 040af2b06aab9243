/* `dunlin check`: the library's report, as JSON or as a table. */
#include "cli/commands.h"
#include "cli/objects.h"
#include "cli/run/terminal.h"

#include <stdio.h>

static bool is_true(const json_object *object, const char *key)
{
    return json_object_get_boolean(dn_json_get(object, key));
}

static void print_figure(const json_object *row, const char *key)
{
    if (dn_json_get(row, key))
        printf("%12.1e", dn_object_number(row, key));
    else
        printf("%12s", "-");
}

static void print_table(const json_object *report)
{
    json_object *cases = dn_json_get(report, "cases");
    printf("Device: %s (%s)\n\n%-32s%12s%12s%11s  %s\n", dn_object_shown(report, "device"),
           dn_object_shown(report, "device_description"), "Case", "Difference", "Allowed",
           "Same bits", "Result");
    for (size_t i = 0; i < dn_json_length(cases); i++) {
        json_object *row = json_object_array_get_idx(cases, i);
        printf("%-32s", dn_object_shown(row, "name"));
        print_figure(row, "difference");
        print_figure(row, "tolerance");
        printf("%11s  %s%s\n", is_true(row, "same_bits") ? "yes" : "no",
               is_true(row, "passed") ? "ok" : "FAILED: ",
               is_true(row, "passed") ? "" : dn_object_shown(row, "fault"));
    }
}

static dunlin_status verdict(const json_object *report, dunlin_error *error)
{
    json_object *cases = dn_json_get(report, "cases");
    size_t failed = 0;
    for (size_t i = 0; i < dn_json_length(cases); i++)
        failed += !is_true(json_object_array_get_idx(cases, i), "passed");
    DN_TRY(dn_flush_output(error));
    return failed ? dn_fail(error, DUNLIN_ERROR_NUMERIC, "%zu of %zu cases failed on %s", failed,
                            dn_json_length(cases), dn_object_shown(report, "device_description"))
                  : DUNLIN_OK;
}

dunlin_status dn_check_main(const dn_arguments *arguments, dunlin_error *error)
{
    const char *options;
    char *text;
    json_object *report;
    DN_TRY(dn_object_text(arguments->model_options, &options, error));
    DN_TRY(dunlin_check(options, &text, error));
    DN_TRY(dn_take_report(text, &report, error));
    dunlin_status status = DUNLIN_OK;
    if (dn_option_on(arguments, "json"))
        status = dn_print_json(report, error);
    else
        print_table(report);
    if (status == DUNLIN_OK)
        status = verdict(report, error);
    json_object_put(report);
    return status;
}
