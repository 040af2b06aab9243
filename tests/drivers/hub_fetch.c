/* hub_fetch MODEL [revision=R] [download_dir=D] [token=T] [sets=N]...
 * Fetches each OR of dn_file_set in turn and prints the folder. Logs, progress and a failure's
 * message go to stderr, and the exit status of a failure is 100 plus its dunlin_status. */
#include "checkpoint/hub.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_log(void *user, dunlin_log_level level, const char *message)
{
    (void)user;
    fprintf(stderr, "%s %s\n", level == DUNLIN_LOG_WARNING ? "warning" : "log", message);
}

static bool print_progress(void *user, const char *task, uint64_t done, uint64_t total)
{
    (void)user;
    fprintf(stderr, "progress %" PRIu64 " %" PRIu64 " %s\n", done, total, task);
    return true;
}

static const char *value_of(const char *argument, const char *key, const char *fallback)
{
    return strncmp(argument, key, strlen(key)) == 0 ? argument + strlen(key) : fallback;
}

int main(int argc, char **argv)
{
    dunlin_set_log_handler(print_log, DUNLIN_LOG_DEBUG, NULL);
    dunlin_set_progress_handler(print_progress, NULL);
    dn_hub_options options = {0};
    for (int i = 2; i < argc; i++) {
        options.revision = value_of(argv[i], "revision=", options.revision);
        options.download_dir = value_of(argv[i], "download_dir=", options.download_dir);
        options.token = value_of(argv[i], "token=", options.token);
    }
    dn_source *source;
    dunlin_error error;
    dunlin_status status = dn_source_open(argv[1], &options, &source, &error);
    for (int i = 2; status == DUNLIN_OK && i < argc; i++) {
        const char *sets = value_of(argv[i], "sets=", NULL);
        if (sets)
            status = dn_source_fetch(source, (unsigned)strtoul(sets, NULL, 10), &error);
    }
    if (status == DUNLIN_OK)
        puts(dn_source_folder(source));
    else
        fprintf(stderr, "error %s\n", error.message);
    dn_source_close(source);
    return status == DUNLIN_OK ? 0 : 100 + (int)status;
}
