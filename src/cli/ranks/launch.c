#include "cli/ranks/launch.h"

#include "cli/log/server_log.h"
#include "cli/objects.h"
#include "cli/ranks/local.h"
#include "cli/run/terminal.h"
#include "parallel/mpi.h"

#include <stdlib.h>
#include <string.h>

static bool is_above(const char *variable, long least)
{
    const char *text = getenv(variable);
    return text && strtol(text, NULL, 10) > least;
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

dunlin_status dn_follow(char *const *words, dunlin_error *error)
{
    dn_terminal_start(DUNLIN_LOG_WARNING);
    dn_server_log_follow();
    DN_TRY(dn_local_ranks_enter(words, error));
    return join_and_run(NULL, NULL, error);
}

/* Else each rank listens on every interface, and under Open MPI 5 warns about them. */
static void stay_off_the_network_on_one_host(void)
{
    const char *all = getenv("OMPI_COMM_WORLD_SIZE"), *here = getenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    if (all && here && strcmp(all, here) == 0)
        setenv("OMPI_MCA_btl", "self,vader", false);
}

/* How many depends on the device. Asking also means that a mistake costs no processes. */
static dunlin_status count_processes(const dn_arguments *arguments, size_t *count,
                                     dunlin_error *error)
{
    json_object *report;
    DN_TRY(dn_inspect_model(arguments, &report, error));
    *count = (size_t)dn_object_number(report, "ranks");
    json_object_put(report);
    return DUNLIN_OK;
}

dunlin_status dn_run_on_ranks(const dn_command *command, const dn_arguments *arguments,
                              dunlin_error *error)
{
    static const char *const sizes[] = {"tensor_parallel_size", "data_parallel_size",
                                        "pipeline_parallel_size"};
    if (!(command->bit & DN_FOR_RANKS))
        return command->main(arguments, error);
    size_t ranks = 1;
    for (size_t i = 0; i < DN_COUNT(sizes); i++) {
        size_t size = json_object_get_uint64(dn_json_get(arguments->model_options, sizes[i]));
        ranks *= size ? size : 1;
    }
    /* Under srun, processes without these flags may well be meant to be independent. */
    if (ranks == 1 && !is_above("OMPI_COMM_WORLD_SIZE", 1))
        return command->main(arguments, error);
    stay_off_the_network_on_one_host();
    if (dn_launcher_rank() > 0)
        dn_leave_stopping_to_rank_0();
    if (dn_launcher_rank() >= 0)
        return join_and_run(command, arguments, error);

    DN_TRY(count_processes(arguments, &ranks, error));
    if (ranks == 1)
        return command->main(arguments, error);
    DN_TRY(dn_local_ranks_start(ranks, dn_json_text(arguments->model_options, "hf_token"), error));
    dunlin_status status = join_and_run(command, arguments, error);
    dn_local_ranks_finish();
    return status;
}
