/* dunlin run-batch. */
#include "base/log.h"
#include "cli/commands.h"
#include "cli/service_options.h"
#include "cli/terminal.h"
#include "server/batch.h"

static void show_progress(const dn_batch_files *files)
{
    dn_show_progress("Running", files->done_count, files->line_count, "requests");
}

static dunlin_status run_rest(const dn_arguments *arguments, dn_batch_files *files,
                              dunlin_error *error)
{
    if (files->done_count > 0)
        dn_log(DUNLIN_LOG_INFO, "%s already has %zu of %zu results", files->output_path,
               files->done_count, files->line_count);
    if (files->done_count == files->line_count)
        return DUNLIN_OK;
    dn_service service;
    dunlin_status status = dn_open_service(arguments, SIZE_MAX, &service, error);
    if (status == DUNLIN_OK)
        status = dn_batch_run(&service, files, show_progress, error);
    dn_close_service(&service);
    return status;
}

dunlin_status dn_run_batch_main(const dn_arguments *arguments, dunlin_error *error)
{
    const char *input = dn_json_text(arguments->command_options, "input_file");
    const char *output = dn_json_text(arguments->command_options, "output_file");
    dn_batch_files files;
    dunlin_status status = dn_batch_files_open(&files, input, output, arguments->model, error);
    if (status == DUNLIN_OK)
        status = run_rest(arguments, &files, error);
    if (status == DUNLIN_OK && files.line_count == 0)
        dn_log(DUNLIN_LOG_WARNING, "%s has no requests", input);
    if (status == DUNLIN_OK && files.failed_count > 0)
        dn_log(DUNLIN_LOG_WARNING,
               "%zu of %zu requests failed. Their lines in %s have the errors; delete those lines "
               "to try them again",
               files.failed_count, files.line_count, output);
    dn_batch_files_close(&files);
    return status;
}
