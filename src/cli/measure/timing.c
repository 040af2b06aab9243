#include "cli/measure/timing.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"

#include <stdlib.h>

enum {
    /* Only whole pages are cached, so the end of a context may be computed again. */
    MAX_UNCACHED_CONTEXT = 256,
    /* How often the other sequences' outputs are taken while the last has none. */
    COLLECT_MS = 100
};

typedef struct {
    dunlin_request *request;
    double submitted_s;
    size_t cached_tokens;
} sequence;

/* One run of the batch. It lasts until the last sequence, which also starts last, is done. */
typedef struct {
    sequence *sequences;
    size_t count;
    double start_s;
    double *times_s; /* of every token of every sequence */
    size_t time_count, time_capacity;
    double first_s, last_s; /* of the last sequence's tokens */
    size_t cached_tokens;   /* of all sequences */
} batch_run;

static void fill_random(int32_t *tokens, size_t count, uint64_t seed, size_t vocab_size)
{
    uint64_t state = seed * 0x9e3779b97f4a7c15U;
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        tokens[i] = (int32_t)((state >> 33) % vocab_size);
    }
}

/* To free(), or NULL when out of memory. */
static char *sampling_of(const dn_workload *workload, size_t index, size_t max_tokens)
{
    size_t count = dn_json_length(workload->adapters);
    json_object *adapter =
        count ? json_object_array_get_idx(workload->adapters, index % count) : NULL;
    dn_buffer out = {0};
    dn_buffer_printf(
        &out,
        "{\"max_tokens\":%zu,\"temperature\":0,\"ignore_eos\":true,\"lora_name\":", max_tokens);
    dn_json_append_string(&out, dn_json_text(adapter, "name"));
    dn_buffer_append_byte(&out, '}');
    return dn_buffer_take(&out);
}

/* The earlier sequences get `spare_tokens` more, to keep running beside the last. */
static dunlin_status submit_all(dn_workload *workload, size_t fresh_tokens, size_t max_tokens,
                                size_t spare_tokens, batch_run *run, dunlin_error *error)
{
    size_t length = workload->depth + fresh_tokens;
    int32_t *prompt = calloc(length, sizeof *prompt);
    if (!prompt)
        return dn_fail_memory(error);
    workload->runs++;
    run->start_s = dn_now();
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; i < workload->batch_size && status == DUNLIN_OK; i++) {
        fill_random(prompt, workload->depth, i, workload->vocab_size);
        fill_random(prompt + workload->depth, fresh_tokens,
                    workload->runs * workload->batch_size + i, workload->vocab_size);
        size_t wanted = max_tokens + (i + 1 < workload->batch_size ? spare_tokens : 0);
        size_t room = workload->max_model_len - length;
        char *sampling = sampling_of(workload, i, wanted < room ? wanted : room);
        run->sequences[i].submitted_s = dn_now();
        status = sampling ? dunlin_submit(workload->model, prompt, length, sampling,
                                          &run->sequences[i].request, error)
                          : dn_fail_memory(error);
        free(sampling);
        run->count += status == DUNLIN_OK;
    }
    free(prompt);
    return status;
}

/* Takes the outputs that a sequence has ready, waiting for the first up to `timeout_ms`. */
static dunlin_status collect(batch_run *run, size_t index, int timeout_ms, dunlin_error *error)
{
    sequence *source = &run->sequences[index];
    for (;; timeout_ms = 0) {
        const dunlin_output *output;
        DN_TRY(dunlin_next(source->request, timeout_ms, &output, error));
        if (!output)
            return DUNLIN_OK;
        if (output->token < 0)
            continue;
        if (!dn_reserve(&run->times_s, &run->time_capacity, run->time_count + 1, sizeof(double)))
            return dn_fail_memory(error);
        double time_s = source->submitted_s + output->elapsed_s;
        run->times_s[run->time_count++] = time_s;
        source->cached_tokens = output->cached_tokens;
        if (index + 1 == run->count) {
            run->first_s = run->first_s > 0 ? run->first_s : time_s;
            run->last_s = time_s;
        }
    }
}

static dunlin_status await_all(batch_run *run, bool cancel_others, dunlin_error *error)
{
    size_t last = run->count - 1;
    do {
        DN_TRY(collect(run, last, COLLECT_MS, error));
        for (size_t i = 0; i < last; i++)
            DN_TRY(collect(run, i, 0, error));
    } while (!dunlin_done(run->sequences[last].request));

    for (size_t i = 0; cancel_others && i < last; i++)
        dunlin_cancel(run->sequences[i].request);
    /* The next run must find the engine idle. */
    for (size_t i = 0; i <= last; i++) {
        while (!dunlin_done(run->sequences[i].request))
            DN_TRY(collect(run, i, -1, error));
        run->cached_tokens += run->sequences[i].cached_tokens;
    }
    return DUNLIN_OK;
}

/* On success the caller frees run->times_s. */
static dunlin_status run_batch(dn_workload *workload, size_t fresh_tokens, size_t max_tokens,
                               size_t spare_tokens, batch_run *run, dunlin_error *error)
{
    *run = (batch_run){.sequences = calloc(workload->batch_size, sizeof *run->sequences)};
    if (!run->sequences)
        return dn_fail_memory(error);
    dunlin_status status = submit_all(workload, fresh_tokens, max_tokens, spare_tokens, run, error);
    if (status == DUNLIN_OK)
        status = await_all(run, spare_tokens > 0, error);
    for (size_t i = 0; i < run->count; i++)
        dunlin_release(run->sequences[i].request);
    free(run->sequences);
    if (status != DUNLIN_OK)
        free(run->times_s);
    return status;
}

dunlin_status dn_prime(dn_workload *workload, dunlin_error *error)
{
    batch_run run;
    DN_TRY(run_batch(workload, 1, 1, 0, &run, error));
    free(run.times_s);
    return DUNLIN_OK;
}

dunlin_status dn_time_prefill(dn_workload *workload, size_t length, double *rate,
                              dunlin_error *error)
{
    batch_run run;
    DN_TRY(run_batch(workload, length, 1, 0, &run, error));
    double end_s = run.last_s;
    for (size_t i = 0; i < run.time_count; i++)
        end_s = run.times_s[i] > end_s ? run.times_s[i] : end_s;
    free(run.times_s);

    size_t context_tokens = run.count * workload->depth;
    if (run.cached_tokens + run.count * MAX_UNCACHED_CONTEXT < context_tokens)
        return dn_fail(error, DUNLIN_ERROR_MEMORY,
                       "the prefix cache kept only %zu of the %zu tokens of context; raise "
                       "--kv-cache-memory-bytes, or lower --depth or --batch-size",
                       run.cached_tokens, context_tokens);
    size_t computed = context_tokens + run.count * length - run.cached_tokens;
    dn_log(DUNLIN_LOG_DEBUG, "prefilled %zu tokens in %.4f s", computed, end_s - run.start_s);
    *rate = (double)computed / (end_s - run.start_s);
    return DUNLIN_OK;
}

/* Sequences join the batch at different steps, so only the span in which the last one decodes is
 * timed, and the tokens of all sequences in that span are counted. */
dunlin_status dn_time_decode(dn_workload *workload, size_t length, double *rate,
                             dunlin_error *error)
{
    batch_run run;
    DN_TRY(run_batch(workload, 1, length + 1, 2 * workload->batch_size, &run, error));
    size_t decoded = 0;
    for (size_t i = 0; i < run.time_count; i++)
        decoded += run.times_s[i] > run.first_s && run.times_s[i] <= run.last_s;
    free(run.times_s);
    if (decoded + run.count < run.count * length)
        dn_log(
            DUNLIN_LOG_WARNING,
            "on average only %.1f of the %zu sequences decoded at once; the KV pool, the context "
            "or a step is too small for them",
            (double)decoded / (double)length, run.count);
    dn_log(DUNLIN_LOG_DEBUG, "decoded %zu tokens in %.4f s", decoded, run.last_s - run.first_s);
    *rate = (double)decoded / (run.last_s - run.first_s);
    return DUNLIN_OK;
}
