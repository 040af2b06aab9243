#include "cli/ranks/local.h"

#include "base/file.h"
#include "base/pool.h"
#include "cli/flags/flags.h"
#include "cli/log/server_log.h"
#include "parallel/mesh.h"
#include "parallel/ranks.h"
#include "parallel/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static struct {
    pid_t processes[DN_MAX_RANKS]; /* by rank, from 1 */
    size_t started;
    pthread_t watcher;
    atomic_bool finishing;
} job;

void dn_leave_stopping_to_rank_0(void)
{
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
}

/* The others notice. */
static void end_job(void)
{
    _exit(EXIT_FAILURE);
}

static dunlin_status connect_rank(int memory, size_t rank, size_t ranks, dunlin_error *error)
{
    dn_transport transport = {.rank = rank, .count = ranks, .end_job = end_job};
    DN_TRY(dn_shared_memory_start(memory, &transport, error));
    dn_ranks_use(transport);
    return DUNLIN_OK;
}

/* A rank finds the shared memory in place of its standard input. */
static dunlin_status start_rank(int memory, size_t rank, size_t ranks, dunlin_error *error)
{
    char self[PATH_MAX] = "", own[24], all[24], leader[24];
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return dn_fail_errno(error, "read", "/proc/self/exe");
    snprintf(own, sizeof own, "%zu", rank);
    snprintf(all, sizeof all, "%zu", ranks);
    snprintf(leader, sizeof leader, "%d", getpid());
    pid_t child = fork();
    if (child < 0)
        return dn_fail_errno(error, "start", "the other ranks");
    if (child == 0) {
        dn_leave_stopping_to_rank_0();
        if (dup2(memory, STDIN_FILENO) >= 0 && fcntl(STDIN_FILENO, F_SETFD, 0) == 0)
            execv(self, (char *const[]){self, DN_FOLLOW_WORD, own, all, leader, NULL});
        end_job();
    }
    job.processes[++job.started] = child;
    return DUNLIN_OK;
}

static bool is_rank(pid_t process)
{
    for (size_t rank = 1; rank <= job.started; rank++)
        if (job.processes[rank] == process)
            return true;
    return false;
}

static void *watch_ranks(void *unused)
{
    (void)unused;
    for (size_t ended = 0; ended < job.started;) {
        int status = 0;
        pid_t process = wait(&status);
        if (process < 0 && errno != EINTR)
            break;
        /* A shell that became this process may have left children of its own. */
        if (!is_rank(process))
            continue;
        ended++;
        if (status == 0 || job.finishing)
            continue;
        char message[80];
        snprintf(message, sizeof message, "another rank has ended (%s %d), so the job stops",
                 WIFSIGNALED(status) ? "signal" : "status",
                 WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
        dn_report_fatal(message);
        end_job();
    }
    return NULL;
}

dunlin_status dn_local_ranks_start(size_t ranks, const char *hf_token, dunlin_error *error)
{
    if (hf_token)
        setenv("HF_TOKEN", hf_token, true);
    signal(SIGCHLD, SIG_DFL);
    int memory;
    DN_TRY(dn_shared_memory_create(ranks, &memory, error));
    dunlin_status status = connect_rank(memory, 0, ranks, error);
    for (size_t rank = 1; rank < ranks && status == DUNLIN_OK; rank++)
        status = start_rank(memory, rank, ranks, error);
    close(memory);
    return status == DUNLIN_OK ? dn_thread_start(&job.watcher, watch_ranks, NULL, error) : status;
}

void dn_local_ranks_finish(void)
{
    job.finishing = true;
    pthread_join(job.watcher, NULL);
}

dunlin_status dn_local_ranks_enter(char *const *words, dunlin_error *error)
{
    /* Not before the exec, which would undo it for a program that was given capabilities. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!words[0] || !words[1] || !words[2] || getppid() != strtol(words[2], NULL, 10))
        return dn_fail_usage(error, DN_FOLLOW_WORD " is only for the ranks that Dunlin starts");
    return connect_rank(STDIN_FILENO, strtoul(words[0], NULL, 10), strtoul(words[1], NULL, 10),
                        error);
}
