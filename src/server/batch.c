#include "server/batch.h"

#include "base/file.h"
#include "server/routes.h"
#include "server/task.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    dn_task_runner runner;
    dn_batch_files *files;
    dn_batch_observer *observer;
    json_object *custom_ids; /* from an id's digest to the number of the first line with it */
    size_t next_line;
    LIST_HEAD(, item) running;
    dunlin_status status;
    dunlin_error *error;
} batch;

typedef struct item {
    batch *run;
    dn_batch_line *line;
    json_object *custom_id;
    dn_task *task;
    LIST_ENTRY(item) link;
} item;

static void free_item(item *it)
{
    LIST_REMOVE(it, link);
    json_object_put(it->custom_id);
    free(it);
}

static void report(item *it, const dn_buffer *reply, dn_refusal *refusal)
{
    batch *run = it->run;
    if (refusal->status)
        dn_error_prefix(&refusal->error, "line %zu", it->line->number);
    if (run->status == DUNLIN_OK && !it->line->done) {
        run->status =
            dn_batch_write_result(run->files, it->line, it->custom_id, reply, refusal, run->error);
        run->observer(run->files);
    }
    free_item(it);
}

static void finish(void *owner, dn_call *call)
{
    report(owner, &call->reply, &call->refusal);
}

static dunlin_status claim_custom_id(item *it, const json_object *request, dunlin_error *error)
{
    dn_fields fields = {request, error, DUNLIN_OK};
    if (!dn_field_require(&fields, "custom_id") || !dn_field_string(&fields, "custom_id", NULL))
        return fields.status;
    it->custom_id = json_object_get(dn_json_get(request, "custom_id"));
    dn_digest key; /* json-c would cut the id itself at a NUL */
    DN_TRY(dn_digest_of(json_object_get_string(it->custom_id), dn_body_text_length(it->custom_id),
                        "", &key, error));
    json_object *first = dn_json_get(it->run->custom_ids, key.hex);
    if (first)
        return dn_fail_field(error, "custom_id", "custom_id is already used on line %d",
                             json_object_get_int(first));
    return dn_json_set(it->run->custom_ids, key.hex,
                       json_object_new_int64((int64_t)it->line->number), error);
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

static dunlin_status read_line(item *it, const dn_route **route, json_object **body,
                               dunlin_error *error)
{
    size_t limit = dn_max_body_bytes(&it->run->runner.service->settings);
    if (it->line->length > limit)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the request is larger than the limit of %zu MiB", limit >> 20);
    json_object *request;
    DN_TRY(dn_body_parse(it->line->text, it->line->length, "the request", &request, error));
    dunlin_status status = claim_custom_id(it, request, error);
    if (status == DUNLIN_OK)
        status = find_route(request, route, error);
    if (status == DUNLIN_OK)
        *body = json_object_get(dn_json_get(request, "body"));
    json_object_put(request);
    return status;
}

/* Lines that are done are read too, so that a rerun finds the same repeated ids. */
static dunlin_status start_line(batch *run, dn_batch_line *line)
{
    static const dn_task_callbacks callbacks = {.finish = finish};
    item *it = malloc(sizeof *it);
    if (!it)
        return dn_fail_memory(run->error);
    *it = (item){.run = run, .line = line};
    LIST_INSERT_HEAD(&run->running, it, link);

    const dn_route *route = NULL;
    json_object *body = NULL;
    dn_refusal refusal = {.status = 400};
    dunlin_status status = read_line(it, &route, &body, &refusal.error);
    if (status == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(run->error);
    if (status != DUNLIN_OK || line->done) {
        json_object_put(body);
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

static dunlin_status run_lines(batch *run)
{
    dn_service *service = run->runner.service;
    dn_batch_files *files = run->files;
    while (run->status == DUNLIN_OK) {
        /* As many wait as run, so the engine never has an empty place. */
        if (run->next_line < files->line_count &&
            atomic_load(&service->queued) < 2 * service->max_num_seqs)
            DN_TRY(start_line(run, &files->lines[run->next_line++]));
        else if (LIST_EMPTY(&run->running))
            break;
        else if (event_base_loop(run->runner.loop, EVLOOP_ONCE) < 0)
            return dn_fail_errno(run->error, "run", "the event loop");
    }
    return run->status;
}

dunlin_status dn_batch_run(dn_service *service, dn_batch_files *files, dn_batch_observer *observer,
                           dunlin_error *error)
{
    batch run = {.files = files, .observer = observer, .error = error};
    run.custom_ids = json_object_new_object();
    dunlin_status status =
        run.custom_ids ? dn_task_runner_open(&run.runner, service, error) : dn_fail_memory(error);
    observer(files);
    if (status == DUNLIN_OK)
        status = run_lines(&run);

    for (item *it = LIST_FIRST(&run.running), *next; it; it = next) {
        next = LIST_NEXT(it, link);
        if (it->task)
            dn_task_abandon(it->task);
        free_item(it);
    }
    dn_task_runner_close(&run.runner);
    json_object_put(run.custom_ids);
    return status;
}
