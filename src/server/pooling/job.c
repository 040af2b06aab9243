#include "server/pooling/job.h"

#include "base/clock.h"
#include "base/file.h"
#include "server/bounds.h"
#include "server/json_out.h"

#include <stdlib.h>

/* A turn on the event loop ends after this many, so that others get theirs. */
enum { VALUES_PER_TURN = 32 << 10 };

dunlin_status dn_pooling_job_new(dn_call *call, const dn_pooling_format *format, size_t count,
                                 const char *key, dunlin_error *error)
{
    if (count == 0)
        return dn_fail_field(error, key, "%s is missing or empty", key);
    if (count > DN_MAX_POOLED_INPUTS)
        return dn_fail_field(error, key, "the request has %zu inputs, and the limit is %d", count,
                             DN_MAX_POOLED_INPUTS);
    /* The others take no room in the engine until those end. */
    DN_TRY(dn_call_enqueue(call, dn_min(count, call->service->max_num_seqs), error));
    dn_pooling_job *job = call->pooling = malloc(sizeof *job);
    if (!job)
        return dn_fail_memory(error);
    *job = (dn_pooling_job){.service = call->service,
                            .format = format,
                            .request_id = call->id,
                            .inputs = calloc(count, sizeof *job->inputs),
                            .held = calloc(count, sizeof *job->held),
                            .pieces = calloc(count, sizeof *job->pieces),
                            .count = count};
    return job->inputs && job->held && job->pieces ? DUNLIN_OK : dn_fail_memory(error);
}

static void free_buffers(dn_buffer **buffers, size_t count)
{
    for (size_t i = 0; *buffers && i < count; i++)
        dn_buffer_free(&(*buffers)[i]);
    free(*buffers);
    *buffers = NULL;
}

void dn_pooling_job_free(dn_pooling_job *job, dn_ending ending)
{
    if (!job)
        return;
    if (job->unfinished)
        job->service->metrics.endings[ending] += job->unfinished;
    dunlin_release(job->request);
    free_buffers(&job->held, job->count);
    free_buffers(&job->pieces, job->count);
    json_object_put(job->documents);
    free(job->inputs);
    free(job);
}

dunlin_status dn_pooling_check_bytes(size_t bytes, const char *key, dunlin_error *error)
{
    if (bytes <= DN_MAX_BODY_BYTES)
        return DUNLIN_OK;
    return dn_fail_field(
        error, key, "the inputs, with what they share counted for each, pass the limit of %d MiB",
        DN_MAX_BODY_BYTES >> 20);
}

/* A template reads it anew for each input. */
static dunlin_status check_shared(const dn_call *call, const char *key, dunlin_error *error)
{
    json_object *given = dn_json_get(call->body, key);
    const char *text = given ? dn_json_dump(given) : "";
    return text ? dn_pooling_check_bytes(dn_size_product(strlen(text), call->pooling->count), key,
                                         error)
                : dn_fail_memory(error);
}

dunlin_status dn_pooling_job_submit(dn_call *call, dn_pooling_submission submission,
                                    dunlin_error *error)
{
    static const char *const paddings[] = {"do_not_pad"};
    dn_pooling_job *job = call->pooling;
    dn_fields fields = {call->body, error, DUNLIN_OK};
    dn_field_choice(&fields, "padding", 0, paddings, DN_COUNT(paddings));
    if (dn_json_get(call->body, "normalize"))
        dn_fields_fail(&fields, "normalize", "normalize is not supported; use use_activation");
    DN_TRY(fields.status);
    DN_TRY(check_shared(call, "instruction", error));
    DN_TRY(check_shared(call, "chat_template_kwargs", error));
    submission.inputs = job->inputs;
    submission.count = job->count;
    submission.options = call->body;
    submission.most_values = DN_MAX_POOLED_VALUES;
    job->setup_s = dn_now() - call->arrived_s;
    DN_TRY(dn_submit_pooling(job->service->model, &submission, &job->request, error));
    free_buffers(&job->held, job->count);
    DN_TRY(dn_call_take_descriptor(call, job->request, error));
    job->unfinished = job->count;
    return DUNLIN_OK;
}

static void count_output(dn_pooling_job *job, const dunlin_output *output)
{
    dn_metrics *metrics = &job->service->metrics;
    job->unfinished--;
    job->tokens += output->position;
    metrics->prompt_tokens += output->position;
    metrics->endings[DN_END_STOP]++;
    dn_metrics_observe(metrics, DN_PROMPT_TOKENS, (double)output->position);
    dn_metrics_observe(metrics, DN_E2E_LATENCY, job->setup_s + output->elapsed_s);
    dn_metrics_observe(metrics, DN_QUEUE_TIME, output->queued_s);
    dn_metrics_observe(metrics, DN_INFERENCE_TIME, output->elapsed_s - output->queued_s);
    dn_metrics_observe(metrics, DN_PREFILL_TIME, output->elapsed_s - output->queued_s);
}

static dunlin_status write_reply(dn_pooling_job *job, dn_buffer *out, dunlin_error *error)
{
    dn_write_reply_id(out, job->format->id_prefix, job->request_id.text);
    dn_buffer_printf(out,
                     ",\"object\":\"list\",\"created\":%lld,\"model\":", (long long)time(NULL));
    dn_write_text(out, job->service->name);
    dn_buffer_append_byte(out, ',');
    job->format->write_list(job, out);
    dn_buffer_printf(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu%s}}", job->tokens,
                     job->tokens, job->documents ? "" : ",\"completion_tokens\":0");
    return out->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

dunlin_status dn_pooling_job_advance(dn_pooling_job *job, dn_buffer *out, dunlin_error *error)
{
    for (size_t values = 0; job->unfinished && values < VALUES_PER_TURN;) {
        const dunlin_output *output;
        DN_TRY(dunlin_next(job->request, 0, &output, error));
        if (!output)
            break;
        DN_TRY(dn_refuse_if_aborted(output, error));
        job->format->take(job, output, &job->pieces[output->choice]);
        if (job->pieces[output->choice].failed)
            return dn_fail_memory(error);
        count_output(job, output);
        values += output->value_count;
    }
    return job->unfinished ? DUNLIN_OK : write_reply(job, out, error);
}
