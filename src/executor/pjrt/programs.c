#include "executor/pjrt/programs.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/pool.h"

#include <stdlib.h>

/* Part of every key. Raise it when the files' format changes. */
enum { CACHE_VERSION = 1 };
/* A compilation may take a gigabyte. */
enum { MOST_THREADS = 8 };
static const double QUIET_S = 1;

typedef struct dn_listed_program {
    dn_pjrt_program program;
    dn_digest key;
    char *text; /* until it is built */
} listed_program;

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

dunlin_status dn_programs_open(const dn_pjrt_client *client, size_t threads, dn_programs *programs,
                               dunlin_error *error)
{
    *programs = (dn_programs){client, threads, dn_disk_cache_open()};
    dn_buffer text = {0};
    dn_buffer_printf(&text, "%d\n%s\n%s\n%s\n", CACHE_VERSION, client->identity,
                     variable("XLA_FLAGS"), variable("LIBTPU_INIT_ARGS"));
    if (client->platform == DN_PJRT_CPU) {
        dn_machine machine = dn_machine_probe();
        dn_buffer_printf(&text, "%s %zu ", machine.cpu_name, machine.cores);
        for (size_t i = 0; i < sizeof machine.features; i++)
            dn_buffer_printf(&text, "%d", ((const char *)&machine.features)[i]);
    }
    programs->surroundings = dn_buffer_take(&text);
    return programs->surroundings ? DUNLIN_OK : dn_fail_memory(error);
}

void dn_programs_close(dn_programs *programs)
{
    for (size_t i = 0; i < programs->count; i++) {
        dn_pjrt_program_free(programs->client, &programs->list[i]->program);
        free(programs->list[i]->text);
        free(programs->list[i]);
    }
    free(programs->list);
    free(programs->surroundings);
    dn_disk_cache_close(&programs->cache);
    *programs = (dn_programs){0};
}

static dunlin_status make_key(const dn_programs *programs, listed_program *listed,
                              dunlin_error *error)
{
    dn_buffer content = {0};
    dn_pjrt_options_of(programs->client, &listed->program, &content);
    dn_buffer_append_text(&content, listed->text);
    dunlin_status status = content.failed
                               ? dn_fail_memory(error)
                               : dn_digest_of(content.data, content.length, programs->surroundings,
                                              &listed->key, error);
    dn_buffer_free(&content);
    return status;
}

/* Takes the text if the program is new. */
static dunlin_status find_or_add(dn_programs *programs, listed_program *wanted,
                                 const dn_pjrt_program **program, dunlin_error *error)
{
    DN_TRY(make_key(programs, wanted, error));
    for (size_t i = 0; i < programs->count; i++)
        if (strcmp(programs->list[i]->key.hex, wanted->key.hex) == 0) {
            *program = &programs->list[i]->program;
            return DUNLIN_OK;
        }
    listed_program *listed =
        dn_reserve(&programs->list, &programs->capacity, programs->count + 1, sizeof listed)
            ? malloc(sizeof *listed)
            : NULL;
    if (!listed)
        return dn_fail_memory(error);
    *listed = *wanted;
    wanted->text = NULL;
    programs->list[programs->count++] = listed;
    *program = &listed->program;
    return DUNLIN_OK;
}

dunlin_status dn_programs_add(dn_programs *programs, char *text, dn_placement placement,
                              const dn_pjrt_program **program, dunlin_error *error)
{
    if (!text)
        return dn_fail_memory(error);
    listed_program wanted = {{placement}, .text = text};
    dunlin_status status = find_or_add(programs, &wanted, program, error);
    free(wanted.text);
    return status;
}

static bool load(const dn_programs *programs, listed_program *listed)
{
    size_t length;
    char *bytes = dn_disk_cache_read(&programs->cache, listed->key, &length);
    bool is_loaded = bytes && dn_pjrt_deserialize(programs->client, bytes, length, &listed->program,
                                                  NULL) == DUNLIN_OK;
    free(bytes);
    return is_loaded;
}

static bool save(const dn_programs *programs, const listed_program *listed)
{
    dn_buffer bytes = {0};
    bool is_saved =
        dn_pjrt_serialize(programs->client, &listed->program, &bytes, NULL) == DUNLIN_OK &&
        dn_disk_cache_write(&programs->cache, listed->key, &bytes);
    dn_buffer_free(&bytes);
    return is_saved;
}

typedef struct {
    dn_programs *programs;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t next, finished, compiled, unsaved;
    dunlin_error error; /* the first */
} building;

static void note_failure(building *work, const dunlin_error *error)
{
    if (work->error.status == DUNLIN_OK)
        work->error = *error;
}

static void *build_some(void *context)
{
    building *work = context;
    const dn_programs *programs = work->programs;
    pthread_mutex_lock(&work->lock);
    while (work->next < programs->count && work->error.status == DUNLIN_OK) {
        listed_program *listed = programs->list[work->next++];
        pthread_mutex_unlock(&work->lock);
        dunlin_error error = {0};
        bool is_compiled =
            !load(programs, listed) &&
            dn_pjrt_compile(programs->client, listed->text, &listed->program, &error) == DUNLIN_OK;
        bool is_unsaved = is_compiled && programs->cache.folder && !save(programs, listed);
        free(listed->text);
        listed->text = NULL;
        pthread_mutex_lock(&work->lock);
        note_failure(work, &error);
        work->finished++;
        work->compiled += is_compiled;
        work->unsaved += is_unsaved;
        pthread_cond_signal(&work->changed);
    }
    pthread_mutex_unlock(&work->lock);
    return NULL;
}

/* Called with the lock. */
static void watch(building *work, size_t total)
{
    double start = dn_now();
    for (bool is_shown = false; work->error.status == DUNLIN_OK;) {
        is_shown |= work->compiled && work->finished < total && dn_now() - start > QUIET_S;
        if (is_shown && !dn_progress(DUNLIN_TASK_COMPILING, work->finished, total) &&
            work->finished < total)
            dn_error_set(&work->error, DUNLIN_ERROR_STOPPED, NULL, "compiling was stopped");
        else if (work->finished == total)
            break;
        else
            dn_condition_wait_until(&work->changed, &work->lock, dn_now() + QUIET_S);
    }
}

dunlin_status dn_programs_build(dn_programs *programs, dunlin_error *error)
{
    size_t total = programs->count - programs->built, started = 0;
    size_t wanted = dn_min(dn_min(dn_max(programs->threads, 1), MOST_THREADS), total);
    building work = {programs, PTHREAD_MUTEX_INITIALIZER, .next = programs->built};
    pthread_t threads[MOST_THREADS];
    dn_condition_init(&work.changed);
    pthread_mutex_lock(&work.lock);
    while (started < wanted &&
           dn_thread_start(&threads[started], build_some, &work, &work.error) == DUNLIN_OK)
        started++;
    watch(&work, total);
    pthread_mutex_unlock(&work.lock);
    while (started)
        pthread_join(threads[--started], NULL);
    pthread_cond_destroy(&work.changed);
    programs->built = programs->count;

    if (work.unsaved)
        dn_log(DUNLIN_LOG_WARNING,
               "cannot keep executables in %s, so the next start compiles again",
               programs->cache.folder);
    if (work.compiled)
        dn_disk_cache_trim(&programs->cache);
    if (error && work.error.status != DUNLIN_OK)
        *error = work.error;
    return work.error.status;
}

size_t dn_programs_scratch(const dn_programs *programs)
{
    size_t most = 0, bytes;
    for (size_t i = 0; i < programs->built; i++)
        if (dn_pjrt_scratch(programs->client, &programs->list[i]->program, &bytes, NULL) ==
            DUNLIN_OK)
            most = dn_max(most, bytes);
    return most;
}
