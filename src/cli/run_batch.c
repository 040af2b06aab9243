/* dunlin run-batch. */
#include "base/log.h"
#include "cli/batch_origin.h"
#include "cli/commands.h"
#include "cli/flags/service_options.h"
#include "cli/run/terminal.h"
#include "server/batch/resume.h"
#include "server/batch/run.h"

typedef struct {
    dn_batch batch;
    dn_earlier_results earlier;
    dn_service service;
} session;

static void show_progress(const dn_batch *batch)
{
    dn_show_progress("Running", batch->output.done_count, batch->input.count, "requests");
}

static dunlin_status run_rest(const dn_arguments *arguments, session *run, dunlin_error *error)
{
    dn_batch_output *output = &run->batch.output;
    /* A new batch opens the model first, which refuses one that cannot fit before its download. */
    bool is_new = run->earlier.answers == 0;
    if (is_new)
        DN_TRY(dn_open_service(arguments, SIZE_MAX, &run->service, error));
    DN_TRY(dn_find_batch_origin(arguments, &output->origin, error));
    DN_TRY(dn_check_earlier_results(&run->earlier, output, error));
    if (!is_new)
        dn_log(DUNLIN_LOG_INFO, "%s already has %zu of %zu results", output->path,
               output->done_count, run->batch.input.count);
    bool is_done = output->done_count == run->batch.input.count;
    if (!is_new && !is_done)
        DN_TRY(dn_open_service(arguments, SIZE_MAX, &run->service, error));
    DN_TRY(dn_tidy_earlier_results(&run->earlier, output, error));
    return is_done ? DUNLIN_OK : dn_batch_run(&run->service, &run->batch, error);
}

static dunlin_status run_batch(const dn_arguments *arguments, session *run, dunlin_error *error)
{
    const char *input_path = dn_json_text(arguments->command_options, "input_file");
    const char *output_path = dn_json_text(arguments->command_options, "output_file");
    dn_batch_input *input = &run->batch.input;
    dn_batch_output *output = &run->batch.output;
    /* The model is not open yet, so a line has the room of one that takes only text. */
    dn_service limits = {.settings.enable_prompt_embeds =
                             dn_option_on(arguments, "enable_prompt_embeds")};
    DN_TRY(dn_batch_input_read(input, input_path, dn_max_body_bytes(&limits), error));
    DN_TRY(dn_batch_output_open(output, output_path, input_path, error));
    DN_TRY(dn_read_earlier_results(&run->earlier, input, output, arguments->model, error));
    if (input->count == 0) {
        dn_log(DUNLIN_LOG_WARNING, "%s has no requests", input_path);
        return DUNLIN_OK;
    }
    DN_TRY(run_rest(arguments, run, error));
    if (output->failed_count == input->count)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "every request failed, and %s has the errors. The first: %s", output->path,
                       output->first_failure.message);
    if (output->failed_count > 0)
        dn_log(DUNLIN_LOG_WARNING,
               "%zu of %zu requests failed, and %s has the errors; a rerun tries them again. The "
               "first: %s",
               output->failed_count, input->count, output->path, output->first_failure.message);
    return DUNLIN_OK;
}

dunlin_status dn_run_batch_main(const dn_arguments *arguments, dunlin_error *error)
{
    session run = {.batch = {.output.fd = -1,
                             .seed = dn_json_get(arguments->model_options, "seed"),
                             .observer = show_progress}};
    dunlin_status status = run_batch(arguments, &run, error);
    dn_close_service(&run.service);
    dn_buffer_free(&run.earlier.fates);
    dn_batch_output_close(&run.batch.output);
    dn_batch_input_free(&run.batch.input);
    return status;
}
