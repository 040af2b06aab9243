#include "engine/vision/tower.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/scheduling/mixing.h"

#include <stdlib.h>

/* What one look at all requests finds. */
typedef struct {
    bool has_news; /* for the decoder or for readers */
    size_t held_bytes;
    struct claim {
        dunlin_request *request;
        const dn_prompt_image *image; /* its first that has neither rows nor a job, or NULL */
    } next, oldest_holder;
} survey;

static size_t first_needed(const dn_sequence *sequence)
{
    return sequence->running ? sequence->computed
                             : sequence->prompt->length - (sequence->held ? 0 : sequence->uncached);
}

static dn_tower_job *job_for(const dn_tower *tower, const dn_prompt_image *image)
{
    for (size_t i = 0; i < DN_TOWER_JOBS; i++) {
        dn_tower_job *job = tower->jobs[i];
        if (job && !job->stops && memcmp(&job->key, &image->key, sizeof job->key) == 0)
            return job;
    }
    return NULL;
}

static void fail(dn_tower *tower, dunlin_request *request, const dn_prompt_image *image,
                 const dunlin_error *cause)
{
    request->failure = *cause;
    dn_error_prefix(&request->failure, "messages[%zu].content[%zu]", image->message, image->part);
    dn_replica_fail(&tower->replicas[request->replica], request);
}

/* Returns why the image will get no rows, or NULL. */
static const dunlin_error *await_rows(const dn_tower *tower, const dn_prompt_image *image,
                                      struct claim *claim)
{
    dn_tower_job *job = job_for(tower, image);
    if (tower->failure.status != DUNLIN_OK)
        return &tower->failure;
    if (job && !job->request && job->failure.status != DUNLIN_OK)
        return &job->failure;
    if (job)
        job->is_wanted = true;
    else if (!claim->image)
        claim->image = image;
    return NULL;
}

static double turn_of(const dunlin_request *request)
{
    return fmax(request->submitted, request->prompt.images->turn);
}

static void review(dn_tower *tower, dunlin_request *request, survey *found)
{
    dn_prompt_images *images = request->prompt.images;
    dn_choice *end = request->choices + request->sampling.choices;
    size_t needed = request->prompt.length, held_bytes = 0;
    for (const dn_choice *choice = request->choices; choice < end; choice++)
        needed = choice->finished ? needed : dn_min(needed, first_needed(&choice->sequence));
    struct claim claim = {request};
    for (dn_prompt_image *image = images->items; image < images->items + images->count; image++) {
        const dunlin_error *cause = NULL;
        if (image->end <= needed)
            dn_row_cache_release(image);
        else if (dn_row_cache_hold(&tower->cache, image))
            held_bytes += image->rows->bytes;
        else
            cause = await_rows(tower, image, &claim);
        if (cause) {
            fail(tower, request, image, cause);
            found->has_news = true;
            return;
        }
    }
    for (dn_choice *choice = request->choices; choice < end; choice++)
        if (choice->sequence.lacks_rows &&
            dn_images_ready(images, request->prompt.length - choice->sequence.uncached)) {
            choice->sequence.lacks_rows = false;
            found->has_news = true;
        }
    found->held_bytes += held_bytes;
    if (held_bytes)
        found->oldest_holder = claim;
    if (claim.image && (!found->next.image || turn_of(request) <= turn_of(found->next.request)))
        found->next = claim;
}

static void note_failure(dn_tower *tower, const dunlin_error *cause)
{
    dn_error_set(&tower->failure, DUNLIN_ERROR_DEVICE, NULL,
                 "the tower has stopped, and the model must be opened again: %s", cause->message);
    dn_log(DUNLIN_LOG_WARNING, "%s", tower->failure.message);
}

static void remove_job(dn_tower *tower, size_t index)
{
    dunlin_error cause;
    if (dn_tower_job_free(tower->jobs[index], &cause) != DUNLIN_OK)
        note_failure(tower, &cause);
    for (; index < DN_TOWER_JOBS; index++)
        tower->jobs[index] = index + 1 < DN_TOWER_JOBS ? tower->jobs[index + 1] : NULL;
}

/* Whether a job's thread has ended. */
static bool settle_jobs(const dn_tower *tower)
{
    bool any = false;
    for (size_t i = 0; i < DN_TOWER_JOBS && tower->jobs[i]; i++) {
        dn_tower_job *job = tower->jobs[i];
        any |= job->request && dn_tower_job_settle(job, false);
        job->is_wanted = false;
    }
    return any;
}

static void drop_unwanted_jobs(dn_tower *tower)
{
    for (size_t i = DN_TOWER_JOBS; i-- > 0;) {
        dn_tower_job *job = tower->jobs[i];
        if (!job || job->is_wanted)
            continue;
        job->stops = true;
        if (!job->request)
            remove_job(tower, i);
    }
}

/* One job is prepared at a time. False if the request failed instead. */
static bool add_job(dn_tower *tower, struct claim claim)
{
    size_t count = 0;
    for (; count < DN_TOWER_JOBS && tower->jobs[count]; count++)
        if (tower->jobs[count]->request)
            return true;
    if (count == DN_TOWER_JOBS || !claim.image)
        return true;
    dunlin_error cause;
    dn_tower_job *job = malloc(sizeof *job);
    if (job)
        *job = (dn_tower_job){&tower->setup, tower->wake, tower->context};
    if ((job ? dn_tower_job_start(job, claim.request, claim.image, &cause)
             : dn_fail_memory(&cause)) != DUNLIN_OK) {
        free(job);
        fail(tower, claim.request, claim.image, &cause);
        return false;
    }
    tower->jobs[count] = job;
    claim.request->prompt.images->turn = dn_now();
    return true;
}

static void run_first_job(dn_tower *tower, double seconds)
{
    dunlin_error cause;
    dn_image_rows *rows;
    if (dn_tower_job_run(tower->jobs[0], dn_now() + seconds, &rows, &cause) != DUNLIN_OK)
        note_failure(tower, &cause);
    if (!rows)
        return;
    dn_log(DUNLIN_LOG_DEBUG, "the tower made an image's %zu tokens beside %zu steps",
           dn_tiling_tokens(&tower->jobs[0]->tiling), tower->jobs[0]->steps_beside);
    dn_row_cache_add(&tower->cache, rows);
    dn_log(DUNLIN_LOG_DEBUG, "images' rows take %zu bytes", tower->cache.bytes);
    remove_job(tower, 0);
}

bool dn_tower_work(dn_tower *tower, dunlin_request *requests, double step_s)
{
    if (!tower->setup.model)
        return false;
    survey found = {.has_news = settle_jobs(tower)};
    for (dunlin_request *request = requests; request; request = request->next_active)
        if (request->prompt.images)
            review(tower, request, &found);
    drop_unwanted_jobs(tower);
    /* When rows fill their memory, one request must still get all of its own, to free them. */
    bool is_full = found.held_bytes > tower->cache.most_bytes;
    found.has_news |= !add_job(tower, is_full ? found.oldest_holder : found.next);
    if (!tower->jobs[0] || tower->jobs[0]->request)
        return found.has_news;
    tower->jobs[0]->steps_beside += step_s > 0;
    /* A sequence that has just got its rows goes first, but not for ever. */
    run_first_job(tower, found.has_news ? 0 : dn_mixing_time_beside(step_s));
    return true;
}

void dn_tower_forget(dn_tower *tower, dunlin_request *request)
{
    dn_prompt_images *images = request->prompt.images;
    for (size_t i = 0; images && i < images->count; i++) {
        dn_row_cache_release(&images->items[i]);
        if (!tower->setup.shares_outputs)
            dn_row_cache_drop(&tower->cache, &images->items[i].key);
    }
}

void dn_tower_stop(dn_tower *tower)
{
    while (tower->jobs[0]) {
        tower->jobs[0]->stops = true;
        dn_tower_job_settle(tower->jobs[0], true);
        remove_job(tower, 0);
    }
    dn_row_cache_free(&tower->cache);
}
