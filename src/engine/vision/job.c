#include "engine/vision/job.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "engine/vision/patches.h"

#include <stdlib.h>

static dunlin_status prepare(dn_tower_job *job, dunlin_error *error)
{
    const dn_model *model = job->setup->model;
    DN_TRY(job->setup->open(job->setup->context, &job->executor, error));
    dn_interrupt_watch(&job->stops);
    dunlin_status status = dn_tiles_cut(job->file, &job->tiling, &job->tiles, error);
    dn_interrupt_watch(NULL);
    DN_TRY(status);
    size_t bytes =
        sizeof *job->rows + dn_tiling_tokens(&job->tiling) * dn_state_width(model) * sizeof(float);
    job->rows = malloc(bytes);
    if (!job->rows)
        return dn_fail_memory(error);
    *job->rows = (dn_image_rows){job->key, bytes};
    dn_patches_lay_out(&job->step, model, &job->tiling, &job->arena);
    DN_TRY(dn_arena_commit(&job->arena, "an image's patches", error));
    dn_patches_lay_out(&job->step, model, &job->tiling, &job->arena);
    /* An image that is one tile may be large. */
    dn_patches_fill(&job->step, model, &job->tiling, &job->tiles, 0);
    return DUNLIN_OK;
}

static void *run_preparation(void *argument)
{
    dn_tower_job *job = argument;
    job->failure.status = prepare(job, &job->failure);
    job->is_prepared = true;
    job->wake(job->context);
    return NULL;
}

dunlin_status dn_tower_job_start(dn_tower_job *job, dunlin_request *request,
                                 const dn_prompt_image *image, dunlin_error *error)
{
    job->key = image->key;
    job->tiling = image->tiling;
    job->file = &image->file;
    DN_TRY(dn_thread_start(&job->thread, run_preparation, job, error));
    job->request = request;
    request->in_flight++;
    return DUNLIN_OK;
}

bool dn_tower_job_settle(dn_tower_job *job, bool waits)
{
    if (job->request && (waits || job->is_prepared)) {
        pthread_join(job->thread, NULL);
        job->request->in_flight--;
        job->request = NULL;
    }
    return !job->request;
}

static dunlin_status run_tile(dn_tower_job *job, double seconds, dunlin_error *error)
{
    dn_executor *executor = job->executor;
    const dn_executor_kind *kind = executor->kind;
    const dn_model *model = job->setup->model;
    if (!job->is_launched) {
        if (job->tile)
            dn_patches_fill(&job->step, model, &job->tiling, &job->tiles, job->tile);
        DN_TRY(kind->launch(executor, DN_TARGET, &job->step, NULL, &job->ticket, error));
        job->is_launched = true;
    }
    bool done = true;
    if (kind->advance)
        DN_TRY(kind->advance(executor, job->ticket, seconds, &done, error));
    if (!done)
        return DUNLIN_OK;
    size_t floats = dn_tiling_tile_tokens(&job->tiling) * dn_state_width(model);
    DN_TRY(kind->read_states(executor, job->ticket, 0, job->rows->values + job->tile++ * floats,
                             error));
    job->is_launched = false;
    return kind->retire(executor, job->ticket, error);
}

dunlin_status dn_tower_job_run(dn_tower_job *job, double deadline, dn_image_rows **rows,
                               dunlin_error *error)
{
    size_t tiles = dn_tiling_tiles(&job->tiling);
    dunlin_status status;
    do
        status = run_tile(job, fmax(deadline - dn_now(), 0), error);
    while (status == DUNLIN_OK && !job->is_launched && job->tile < tiles && dn_now() < deadline);
    job->is_launched &= status == DUNLIN_OK;
    *rows = status == DUNLIN_OK && job->tile == tiles ? job->rows : NULL;
    if (*rows)
        job->rows = NULL;
    return status;
}

dunlin_status dn_tower_job_free(dn_tower_job *job, dunlin_error *error)
{
    dunlin_status status = job->is_launched
                               ? job->executor->kind->retire(job->executor, job->ticket, error)
                               : DUNLIN_OK;
    dn_tiles_free(&job->tiles);
    dn_arena_free(&job->arena);
    free(job->rows);
    free(job);
    return status;
}
