#include "server/batch/run.h"

#include "base/file.h"
#include "base/numbers.h"
#include "server/bounds.h"
#include "server/routes/routes.h"
#include "server/task.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    dn_task_runner runner;
    dn_batch *batch;
    size_t next_line;
    LIST_HEAD(, item) running;
    /* Lines that found no room beside the others, as for their images, and how many may run. */
    dn_batch_line **deferred;
    size_t deferred_count, deferred_capacity, running_count, most_running;
    dunlin_status status;
    dunlin_error *error;
} batch_run;

typedef struct item {
    batch_run *run;
    dn_batch_line *line;
    json_object *custom_id;
    dn_task *task;
    bool runs_alone;
    LIST_ENTRY(item) link;
} item;

static void free_item(item *it)
{
    LIST_REMOVE(it, link);
    it->run->running_count--;
    json_object_put(it->custom_id);
    free(it);
}

static void report(item *it, const dn_buffer *reply, dn_refusal *refusal)
{
    batch_run *run = it->run;
    if (refusal->status)
        dn_error_prefix(&refusal->error, "line %zu", it->line->number);
    /* No other line could succeed, and a rerun takes this one up again. */
    if (run->status == DUNLIN_OK && refusal->error.status == DUNLIN_ERROR_DEVICE)
        run->status = dn_fail(run->error, DUNLIN_ERROR_DEVICE, "%s", refusal->error.message);
    if (run->status == DUNLIN_OK) {
        run->status = dn_batch_write_result(&run->batch->output, it->line, it->custom_id, reply,
                                            refusal, run->error);
        run->batch->observer(run->batch);
    }
    free_item(it);
}

static void defer(item *it)
{
    batch_run *run = it->run;
    if (dn_reserve(&run->deferred, &run->deferred_capacity, run->deferred_count + 1,
                   sizeof *run->deferred))
        run->deferred[run->deferred_count++] = it->line;
    else if (run->status == DUNLIN_OK)
        run->status = dn_fail_memory(run->error);
    free_item(it);
    run->most_running = dn_max(run->running_count, 1);
}

static void finish(void *owner, dn_call *call)
{
    item *it = owner;
    batch_run *run = it->run;
    if (call->refusal.status == 429 && !it->runs_alone) {
        defer(it);
        return;
    }
    size_t held_mib = atomic_load(&call->service->image_bytes) >> 20;
    run->most_running += call->refusal.status != 429 && held_mib < DN_MAX_HELD_IMAGES_MIB / 2;
    report(it, &call->reply, &call->refusal);
}

static dunlin_status find_route(const json_object *request, const dn_route **route,
                                dunlin_error *error)
{
    dn_fields fields = {request, error, DUNLIN_OK};
    if (strcasecmp(dn_field_string(&fields, "method", "POST"), "POST") != 0)
        dn_fields_reject(&fields, "method", "POST", dn_json_get(request, "method"));
    dn_field_require(&fields, "url");
    *route = dn_find_route(dn_field_string(&fields, "url", ""));
    if (!*route || !(*route)->fields)
        dn_fields_reject(&fields, "url", "a POST route such as /v1/chat/completions",
                         dn_json_get(request, "url"));
    dn_field_require(&fields, "body");
    dn_field_object(&fields, "body");
    return fields.status;
}

/* By custom_id, so that neither order nor a rerun matters, and equal prompts get their own draws.
 */
static dunlin_status give_seed(json_object *body, json_object *batch_seed,
                               const dn_digest *custom_id, dunlin_error *error)
{
    json_object *own = dn_json_get(body, "seed");
    bool asks_for_any = json_object_is_type(own, json_type_int) && json_object_get_int64(own) == -1;
    if (!batch_seed || (own && !asks_for_any))
        return DUNLIN_OK;
    uint64_t id = strtoull(custom_id->hex + DN_DIGEST_CHARACTERS - 16, NULL, 16);
    uint64_t seed = dn_mix(dn_mix((uint64_t)json_object_get_int64(batch_seed)) + id);
    return dn_json_set(body, "seed", json_object_new_int64((int64_t)(seed >> 1)), error);
}

static dunlin_status read_request(item *it, const json_object *request, const dn_route **route,
                                  dunlin_error *error)
{
    const dn_batch *batch = it->run->batch;
    dn_digest key;
    it->custom_id = json_object_get(dn_json_get(request, "custom_id"));
    DN_TRY(dn_custom_id_digest(it->custom_id, &key, error));
    const dn_batch_line *first = dn_batch_find_line(&batch->input, &key);
    if (first != it->line)
        return dn_fail_field(error, "custom_id", "custom_id is already used on line %zu",
                             first->number);
    DN_TRY(find_route(request, route, error));
    json_object *body = dn_json_get(request, "body");
    const char *model = dn_json_text(body, "model");
    if (model && dn_is_same_model(model, it->run->runner.service->settings.root))
        json_object_object_del(body, "model");
    return give_seed(body, batch->seed, &key, error);
}

static dunlin_status read_line(item *it, const dn_route **route, json_object **body,
                               dunlin_error *error)
{
    json_object *request;
    DN_TRY(dn_batch_parse_line(&it->run->batch->input, it->line, &request, error));
    dunlin_status status = read_request(it, request, route, error);
    if (status == DUNLIN_OK)
        *body = json_object_get(dn_json_get(request, "body"));
    json_object_put(request);
    return status;
}

static dunlin_status start_line(batch_run *run, dn_batch_line *line)
{
    static const dn_task_callbacks callbacks = {.finish = finish};
    if (line->done)
        return DUNLIN_OK;
    item *it = malloc(sizeof *it);
    if (!it)
        return dn_fail_memory(run->error);
    *it = (item){.run = run, .line = line, .runs_alone = run->most_running == 1};
    run->running_count++;
    LIST_INSERT_HEAD(&run->running, it, link);

    const dn_route *route = NULL;
    json_object *body = NULL;
    dn_refusal refusal = {.status = 400};
    dunlin_status status = read_line(it, &route, &body, &refusal.error);
    if (status == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(run->error);
    if (status != DUNLIN_OK) {
        report(it, NULL, &refusal);
        return run->status;
    }
    it->task = dn_task_new(&run->runner, route, &callbacks, it);
    if (!it->task) {
        json_object_put(body);
        return dn_fail_memory(run->error);
    }
    dn_task_start(it->task, NULL, body);
    return run->status;
}

static dunlin_status run_lines(batch_run *run)
{
    dn_service *service = run->runner.service;
    dn_batch_input *input = &run->batch->input;
    while (run->status == DUNLIN_OK) {
        /* As many wait as run, so the engine never has an empty place. */
        bool has_room = atomic_load(&service->queued) < 2 * service->max_num_seqs &&
                        run->running_count < run->most_running;
        if (has_room && run->deferred_count)
            DN_TRY(start_line(run, run->deferred[--run->deferred_count]));
        else if (has_room && run->next_line < input->count)
            DN_TRY(start_line(run, &input->lines[run->next_line++]));
        else if (LIST_EMPTY(&run->running))
            break;
        else if (event_base_loop(run->runner.loop, EVLOOP_ONCE) < 0)
            return dn_fail_errno(run->error, "run", "the event loop");
    }
    return run->status;
}

dunlin_status dn_batch_run(dn_service *service, dn_batch *batch, dunlin_error *error)
{
    batch_run run = {.batch = batch, .most_running = 2 * service->max_num_seqs, .error = error};
    dunlin_status status = dn_task_runner_open(&run.runner, service, error);
    batch->observer(batch);
    if (status == DUNLIN_OK)
        status = run_lines(&run);

    for (item *it = LIST_FIRST(&run.running), *next; it; it = next) {
        next = LIST_NEXT(it, link);
        if (it->task)
            dn_task_abandon(it->task);
        free_item(it);
    }
    dn_task_runner_close(&run.runner);
    free(run.deferred);
    return status;
}
