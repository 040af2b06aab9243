#include "cli/launch.h"

#include "cli/local_ranks.h"
#include "cli/objects.h"
#include "parallel/mpi.h"

#include <stdlib.h>

static bool is_above(const char *variable, long least)
{
    const char *text = getenv(variable);
    return text && strtol(text, NULL, 10) > least;
}

static bool is_launched(void)
{
    return getenv("OMPI_COMM_WORLD_RANK") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

bool dn_is_follower(void)
{
    return is_above("OMPI_COMM_WORLD_RANK", 0);
}

static dunlin_status join_and_run(const dn_command *command, const dn_arguments *arguments,
                                  dunlin_error *error)
{
    bool leads;
    dunlin_status status = dunlin_join(&leads, error);
    if (!leads)
        return DUNLIN_OK;
    DN_TRY(status);
    status = command ? command->main(arguments, error)
                     : dn_fail_usage(error, DN_FOLLOW_WORD " is not for rank 0");
    dunlin_leave();
    return status;
}

dunlin_status dn_follow(dunlin_error *error)
{
    return join_and_run(NULL, NULL, error);
}

/* So that a mistake costs no processes. */
static dunlin_status check_layout(const dn_arguments *arguments, dunlin_error *error)
{
    const char *options;
    char *report;
    DN_TRY(dn_object_text(arguments->model_options, &options, error));
    DN_TRY(dunlin_inspect(arguments->model, options, &report, error));
    dunlin_free(report);
    return DUNLIN_OK;
}

dunlin_status dn_run_on_ranks(const dn_command *command, const dn_arguments *arguments,
                              dunlin_error *error)
{
    static const struct {
        const char *key, *flag;
    } sizes[] = {{"tensor_parallel_size", "--tensor-parallel-size"},
                 {"data_parallel_size", "--data-parallel-size"},
                 {"pipeline_parallel_size", "--pipeline-parallel-size"}};
    if (!(command->bit & DN_FOR_RANKS))
        return command->main(arguments, error);
    size_t ranks = 1;
    for (size_t i = 0; i < DN_COUNT(sizes); i++) {
        size_t size = json_object_get_uint64(dn_json_get(arguments->model_options, sizes[i].key));
        if (size > 1) {
            DN_TRY(dn_mpi_require(sizes[i].flag, error));
            ranks *= size;
        }
    }
    /* Under srun, processes without these flags may well be meant to be independent. */
    if (ranks == 1 && !is_above("OMPI_COMM_WORLD_SIZE", 1))
        return command->main(arguments, error);
    if (is_launched())
        return join_and_run(command, arguments, error);

    DN_TRY(check_layout(arguments, error));
    DN_TRY(dn_local_ranks_start(ranks, dn_json_text(arguments->model_options, "hf_token"), error));
    dunlin_status status = join_and_run(command, arguments, error);
    dn_local_ranks_finish();
    return status;
}
