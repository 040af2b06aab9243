#include "cli/local_ranks.h"

#include "base/file.h"
#include "base/pool.h"
#include "cli/launch.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_END, WRITE_END, EXIT_NOT_FOUND = 127 };

#define END_OF_ENVIRONMENT "end-of-environment"
static const char STAND_IN[] = "env; echo " END_OF_ENVIRONMENT "; read -r line; exit 0";

/* Unless the user has set them. */
static const char *const SETTINGS[][2] = {
    {"OMPI_MCA_plm", "isolated"},
    {"OMPI_MCA_ras", "^slurm"},
    {"OMPI_MCA_oob_tcp_if_include", "lo"},
    {"OMPI_MCA_pml", "ob1"},
    {"OMPI_MCA_btl", "self,vader"},
    /* Containers forbid the system call for a single copy. */
    {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
    {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
};

static struct {
    pid_t mpirun;
    int to_stand_in;
    FILE *from_stand_in;
    pthread_t watcher;
    atomic_bool finishing;
} job;

static void become_mpirun(char *const *words, pid_t parent, int input, int output)
{
    /* Ctrl-C is rank 0's to act on. */
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    if (prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == parent &&
        dup2(input, STDIN_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0)
        execvp(words[0], words);
    _exit(EXIT_NOT_FOUND);
}

static dunlin_status start_mpirun(size_t ranks, dunlin_error *error)
{
    char self[PATH_MAX] = "", followers[24];
    int input[2], output[2];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 || pipe2(input, O_CLOEXEC) != 0 ||
        pipe2(output, O_CLOEXEC) != 0)
        return dn_fail_errno(error, "prepare", "the other ranks");
    snprintf(followers, sizeof followers, "%zu", ranks - 1);
    // clang-format off
    char *const words[] = {
        "mpirun", "--quiet", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none",
        "-n", "1", "sh", "-c", (char *)STAND_IN, ":", "-n", followers, self, DN_FOLLOW_WORD, NULL};
    // clang-format on
    pid_t parent = getpid();
    job.mpirun = fork();
    if (job.mpirun == 0)
        become_mpirun(words, parent, input[READ_END], output[WRITE_END]);
    close(input[READ_END]);
    close(output[WRITE_END]);
    job.to_stand_in = input[WRITE_END];
    job.from_stand_in = fdopen(output[READ_END], "r");
    return job.mpirun > 0 && job.from_stand_in ? DUNLIN_OK
                                               : dn_fail_errno(error, "start", "mpirun");
}

/* False if mpirun ended first. */
static bool take_environment(void)
{
    char *line = NULL;
    bool complete = false;
    for (size_t room = 0; !complete && getline(&line, &room, job.from_stand_in) > 0;) {
        line[strcspn(line, "\r\n")] = '\0';
        complete = strcmp(line, END_OF_ENVIRONMENT) == 0;
        char *value = line;
        const char *name = strsep(&value, "=");
        if (value && (strstr(name, "OMPI_") == name || strstr(name, "PMIX_") == name))
            setenv(name, value, true);
    }
    free(line);
    return complete;
}

static void *watch_mpirun(void *unused)
{
    (void)unused;
    enum { SIGNALLED = 128 };
    int status = 0;
    waitpid(job.mpirun, &status, 0);
    if (job.finishing)
        return NULL;
    int code = WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
    fprintf(stderr, "dunlin: error: another rank has ended (%s %d), so the job stops\n",
            code > SIGNALLED ? "signal" : "status", code % SIGNALLED);
    _exit(EXIT_FAILURE);
}

dunlin_status dn_local_ranks_start(size_t ranks, const char *hf_token, dunlin_error *error)
{
    for (size_t i = 0; i < DN_COUNT(SETTINGS); i++)
        setenv(SETTINGS[i][0], SETTINGS[i][1], false);
    if (hf_token)
        setenv("HF_TOKEN", hf_token, true);
    DN_TRY(start_mpirun(ranks, error));
    if (take_environment())
        return dn_thread_start(&job.watcher, watch_mpirun, NULL, error);
    int status = 0;
    waitpid(job.mpirun, &status, 0);
    if (WEXITSTATUS(status) == EXIT_NOT_FOUND)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "several ranks need Open MPI's mpirun on PATH (Debian's openmpi-bin)");
    return dn_fail(error, DUNLIN_ERROR_IO, "mpirun could not start %zu ranks (status %d)", ranks,
                   WEXITSTATUS(status));
}

void dn_local_ranks_finish(void)
{
    job.finishing = true;
    close(job.to_stand_in);
    pthread_join(job.watcher, NULL);
    fclose(job.from_stand_in);
}
