#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static dunlin_log_handler *log_handler;
static dunlin_log_level least_level;
static void *log_user;
static dunlin_progress_handler *progress_handler;
static void *progress_user;

static void renew_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

/* The thread that holds the lock during a fork does not exist in the child. */
__attribute__((constructor)) static void survive_forks(void)
{
    pthread_atfork(NULL, NULL, renew_lock);
}

void dunlin_set_log_handler(dunlin_log_handler *handler, dunlin_log_level least, void *user)
{
    pthread_mutex_lock(&lock);
    log_handler = handler;
    least_level = least;
    log_user = user;
    pthread_mutex_unlock(&lock);
}

void dunlin_set_progress_handler(dunlin_progress_handler *handler, void *user)
{
    pthread_mutex_lock(&lock);
    progress_handler = handler;
    progress_user = user;
    pthread_mutex_unlock(&lock);
}

void dn_log(dunlin_log_level level, const char *format, ...)
{
    pthread_mutex_lock(&lock);
    if (log_handler && level >= least_level) {
        char message[2048];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        log_handler(log_user, level, message);
    }
    pthread_mutex_unlock(&lock);
}

bool dn_progress(const char *task, uint64_t done, uint64_t total)
{
    pthread_mutex_lock(&lock);
    bool goes_on = !progress_handler || progress_handler(progress_user, task, done, total);
    pthread_mutex_unlock(&lock);
    return goes_on;
}
