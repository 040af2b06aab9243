#include "api/weights/residence.h"

#include "api/check/opening.h"
#include "api/job.h"
#include "api/preparation.h"
#include "api/weights/successor.h"
#include "executor/ranks/ranks.h"
#include "parallel/ranks.h"

#include <malloc.h>
#include <stdlib.h>

static void close_executor(dn_executor **executor)
{
    if (*executor)
        (*executor)->kind->close(*executor);
    *executor = NULL;
}

static void unload(dunlin_model *model)
{
    close_executor(&dn_weights_holder(model)->vision.executor);
    close_executor(&model->executor);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static dunlin_status require_same_files(const dunlin_model *holder, dunlin_error *error)
{
    if (!dn_model_files_changed(holder))
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_IO,
                   "the weights in %.300s have been overwritten; load new ones with reload_weights",
                   holder->weights.name);
}

/* Weights in another format may need other kernels. */
static dunlin_status check_kernels(const dunlin_model *model, const dunlin_model *holder,
                                   dunlin_error *error)
{
    const dn_plan *plan = &holder->plan;
    dn_device *device = plan->executor.device;
    if (dn_plan_weight_bytes(plan) == dn_plan_weight_bytes(&model->plan) ||
        (dn_device_is_cpu(device) && !plan->footprint.needs_check))
        return DUNLIN_OK;
    return dn_opening_check(device, &plan->executor, error);
}

/* *executor is NULL after any rank's failure. */
static dunlin_status open_executor(const dunlin_model *model, dunlin_model *holder,
                                   dn_executor **executor, dunlin_error *error)
{
    *executor = NULL;
    DN_TRY(dn_job_agree(require_same_files(holder, error), error));
    DN_TRY(dn_job_agree(check_kernels(model, holder, error), error));
    dunlin_status status = holder->plan.kind->open(&holder->plan.executor, executor, error);
    if (status == DUNLIN_OK && dn_runs_tower(&model->vision))
        status = dn_vision_load(&holder->vision, model->tokenizer, model->pool, error);
    status = dn_job_agree(status == DUNLIN_OK ? require_same_files(holder, error) : status, error);
    if (status != DUNLIN_OK) {
        close_executor(&holder->vision.executor);
        close_executor(executor);
    }
    return status;
}

static dunlin_status load(dunlin_model *model, dunlin_error *error)
{
    return open_executor(model, dn_weights_holder(model), &model->executor, error);
}

static size_t fixed_bytes(const dunlin_model *holder)
{
    return dn_size_sum(dn_plan_held_bytes(&holder->plan), holder->plan.footprint.work_bytes);
}

/* Whether this process can take so many more bytes of the host's, even if all ranks do. */
static dunlin_status require_room(size_t bytes, dunlin_error *error)
{
    size_t room = dn_machine_probe().available_bytes / dn_rank_count();
    return bytes <= room ? DUNLIN_OK
                         : dn_fail(error, DUNLIN_ERROR_MEMORY,
                                   "the new weights need %.2f GB more, but %.2f GB are available",
                                   (double)bytes / 1e9, (double)room / 1e9);
}

/* Then the old weights stay until the new ones are whole. Only a pool that takes memory as it is
 * used leaves room for a second. */
static dunlin_status try_side_by_side(const dunlin_model *successor, dunlin_error *error)
{
    if (!successor->plan.executor.device->kind->discard_pages || dn_machine_probe().address_limit)
        return dn_fail_memory(error);
    return require_room(fixed_bytes(successor), error);
}

static dunlin_status swap_executor(dunlin_model *model, dunlin_model *successor,
                                   dunlin_error *error)
{
    dunlin_error unread;
    size_t old = fixed_bytes(dn_weights_holder(model)), new = fixed_bytes(successor);
    size_t growth = successor->plan.executor.device->is_host ? new - dn_min(old, new) : 0;
    DN_TRY(dn_job_agree(require_room(growth, error), error));
    if (dn_job_agree(try_side_by_side(successor, &unread), &unread) != DUNLIN_OK)
        unload(model);
    dn_executor *executor;
    dunlin_status status = open_executor(model, successor, &executor, error);
    if (status == DUNLIN_OK) {
        unload(model);
        model->executor = executor;
    } else if (!model->executor) {
        load(model, &unread);
    }
    return status;
}

/* `found` is the outcome of looking for the successor. */
static dunlin_status replace(dunlin_model *model, dunlin_model *successor, dunlin_status found,
                             dunlin_error *error)
{
    dunlin_status status = dn_job_agree(found, error);
    if (status == DUNLIN_OK)
        status = dn_job_settle(&successor->plan, &successor->target, error);
    if (status == DUNLIN_OK && model->executor)
        status = swap_executor(model, successor, error);
    if (status != DUNLIN_OK) {
        dunlin_close(successor);
        return status;
    }
    dunlin_close(model->weights.successor);
    model->weights.successor = successor;
    dn_tensors_close(&model->target.tensors);
    dn_tensors_close(&model->draft.tensors);
    return DUNLIN_OK;
}

/* Ranks wait for orders and for weights without a limit. */
static void watch_ranks(const dunlin_model *model)
{
    if (dn_rank_count() > 1 && model->executor)
        dn_ranks_set_patience(model->options.rank_timeout_s);
}

void dn_residence_unload(dunlin_model *model)
{
    dn_model_order(model, DN_ORDER_UNLOAD, NULL);
    unload(model);
}

dunlin_status dn_residence_load(dunlin_model *model, dunlin_error *error)
{
    dn_model_order(model, DN_ORDER_LOAD, NULL);
    dunlin_status status = load(model, error);
    watch_ranks(model);
    return status;
}

dunlin_status dn_residence_replace(dunlin_model *model, dunlin_model *successor, const char *name,
                                   dunlin_error *error)
{
    dn_model_order(model, DN_ORDER_REPLACE, name);
    dunlin_status status = replace(model, successor, DUNLIN_OK, error);
    watch_ranks(model);
    return status;
}

void dn_residence_follow(dunlin_model *model)
{
    for (dn_rank_order order = DN_ORDER_LOAD; order != DN_ORDER_CLOSE;) {
        watch_ranks(model);
        if (model->executor)
            dn_ranks_executor_follow(model->executor);
        char *name;
        dunlin_error error;
        order = dn_job_await_order(&name);
        if (order == DN_ORDER_UNLOAD) {
            unload(model);
        } else if (order == DN_ORDER_LOAD) {
            load(model, &error);
        } else if (order == DN_ORDER_REPLACE) {
            dunlin_model *successor;
            dunlin_status found = dn_successor_find(model, name, &successor, &error);
            replace(model, successor, found, &error);
        }
        free(name);
    }
}
