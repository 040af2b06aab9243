#include "server/metrics.h"

#include "base/utf8.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The upper bounds are vLLM's, so that dashboards can add up both. Each list ends at infinity. */
static const double token_bounds[DN_MAX_BUCKETS] = {
    1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5, 1e6, INFINITY};
static const double first_token_bounds[DN_MAX_BUCKETS] = {
    0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5,  0.75,    1,
    2.5,   5,     7.5,  10,   20,   40,   80,   160, 640,  2560, INFINITY};
static const double next_token_bounds[DN_MAX_BUCKETS] = {
    0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
    0.75, 1,     2.5,  5,     7.5, 10,   20,  40,  80,  INFINITY};
static const double request_bounds[DN_MAX_BUCKETS] = {0.3, 0.5, 0.8, 1,    1.5,  2,       2.5, 5,
                                                      10,  15,  20,  30,   40,   50,      60,  120,
                                                      240, 480, 960, 1920, 7680, INFINITY};
static const double handler_bounds[DN_MAX_BUCKETS] = {0.1, 0.5, 1, INFINITY};
static const double http_bounds[DN_MAX_BUCKETS] = {
    0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1,  1.5, 2,
    2.5,  3,     3.5,  4,     4.5, 5,    7.5, 10,   30, 60,  INFINITY};

static const char *const methods[DN_HTTP_METHODS] = {"GET",  "POST",    "DELETE",
                                                     "HEAD", "OPTIONS", "other"};

static const struct {
    const char *name, *help;
    const double *bounds;
} histograms[DN_HISTOGRAM_COUNT] = {
    [DN_PROMPT_TOKENS] = {"request_prompt_tokens", "Prompt tokens of a choice.", token_bounds},
    [DN_GENERATION_TOKENS] = {"request_generation_tokens", "Output tokens of a choice.",
                              token_bounds},
    [DN_TIME_TO_FIRST_TOKEN] = {"time_to_first_token_seconds", "From arrival to the first token.",
                                first_token_bounds},
    [DN_INTER_TOKEN_LATENCY] = {"inter_token_latency_seconds", "From one token to the next.",
                                next_token_bounds},
    [DN_TIME_PER_OUTPUT_TOKEN] = {"request_time_per_output_token_seconds",
                                  "A choice's mean time between tokens.", next_token_bounds},
    [DN_E2E_LATENCY] = {"e2e_request_latency_seconds", "From arrival to the last token.",
                        request_bounds},
    [DN_QUEUE_TIME] = {"request_queue_time_seconds", "From submission to the first step.",
                       request_bounds},
    [DN_INFERENCE_TIME] = {"request_inference_time_seconds",
                           "From the first step to the last token.", request_bounds},
    [DN_PREFILL_TIME] = {"request_prefill_time_seconds", "From the first step to the first token.",
                         request_bounds},
    [DN_DECODE_TIME] = {"request_decode_time_seconds", "From the first token to the last.",
                        request_bounds},
};

const char *dn_ending_name(dn_ending ending)
{
    static const char *const names[DN_END_COUNT] = {"stop", "length", "abort", "error"};
    return names[ending];
}

static void observe(dn_observations *buckets, const double *bounds, double value)
{
    size_t bucket = 0;
    while (value > bounds[bucket])
        bucket++;
    buckets->counts[bucket]++;
    buckets->sum += value;
}

void dn_metrics_observe(dn_metrics *metrics, dn_histogram histogram, double value)
{
    observe(&metrics->histograms[histogram], histograms[histogram].bounds, value);
}

void dn_metrics_count_request(dn_metrics *metrics, dn_http_handler handler, const char *method,
                              int status, double seconds)
{
    dn_handler_counts *row = metrics->handlers;
    while (row->handler.path && row->handler.path != handler.path)
        row++;
    row->handler = handler;
    size_t column = 0;
    while (column + 1 < DN_HTTP_METHODS && strcmp(method, methods[column]) != 0)
        column++;
    row->methods[column].statuses[status / 100 - 1]++;
    observe(&row->methods[column].seconds, handler_bounds, seconds);
    observe(&metrics->http_seconds, http_bounds, seconds);
}

static void write_labels(dn_buffer *out, const char *model_name)
{
    dn_buffer name = {0};
    dn_utf8_append_lossy(&name, model_name, strlen(model_name));
    dn_buffer_append_text(out, "engine=\"0\",model_name=\"");
    for (size_t i = 0; i < name.length; i++) {
        if (strchr("\"\\\n", name.data[i]))
            dn_buffer_append_byte(out, '\\');
        dn_buffer_append_byte(out, name.data[i] == '\n' ? 'n' : name.data[i]);
    }
    dn_buffer_append_byte(out, '"');
    out->failed |= name.failed;
    dn_buffer_free(&name);
}

static void write_heading(dn_buffer *out, const char *prefix, const char *name, const char *type,
                          const char *help)
{
    dn_buffer_printf(out, "# HELP %s%s %s\n# TYPE %s%s %s\n", prefix, name, help, prefix, name,
                     type);
}

/* Prometheus compares the label as text, so it is spelt as Python spells a float. */
static void write_bound(dn_buffer *out, double bound)
{
    if (isinf(bound))
        dn_buffer_append_text(out, "+Inf");
    else
        dn_buffer_printf(out, bound == floor(bound) ? "%.1f" : "%g", bound);
}

static void write_buckets(dn_buffer *out, const char *prefix, const char *name, const char *labels,
                          const dn_observations *buckets, const double *bounds)
{
    uint64_t total = 0;
    for (size_t i = 0; i == 0 || !isinf(bounds[i - 1]); i++) {
        total += buckets->counts[i];
        dn_buffer_printf(out, "%s%s_bucket{%s%sle=\"", prefix, name, labels, *labels ? "," : "");
        write_bound(out, bounds[i]);
        dn_buffer_printf(out, "\"} %" PRIu64 "\n", total);
    }
    dn_buffer_printf(out, "%s%s_count{%s} %" PRIu64 "\n%s%s_sum{%s} %.17g\n", prefix, name, labels,
                     total, prefix, name, labels, buckets->sum);
}

static void write_histogram(const dn_metrics *metrics, size_t index, const char *labels,
                            dn_buffer *out)
{
    const char *name = histograms[index].name;
    write_heading(out, "vllm:", name, "histogram", histograms[index].help);
    write_buckets(out, "vllm:", name, labels, &metrics->histograms[index],
                  histograms[index].bounds);
}

static void write_totals(const dn_metrics *metrics, const dunlin_stats *stats, const char *labels,
                         dn_buffer *out)
{
    double usage = stats->kv_pages ? (double)stats->kv_pages_in_use / (double)stats->kv_pages : 0;
    const struct {
        const char *name, *help;
        double value;
    } rows[] = {
        {"num_requests_running", "Choices in the batch.", (double)stats->running},
        {"num_requests_waiting", "Choices waiting for the batch.", (double)stats->waiting},
        {"kv_cache_usage_perc", "Share of the KV pool that requests hold, 0 to 1.", usage},
        {"prompt_tokens_total", "Prompt tokens run.", (double)metrics->prompt_tokens},
        {"generation_tokens_total", "Tokens generated.", (double)metrics->generation_tokens},
        {"prefix_cache_queries_total", "Tokens looked up in the prefix cache.",
         (double)stats->prefix_cache_queries},
        {"prefix_cache_hits_total", "Tokens found in the prefix cache.",
         (double)stats->prefix_cache_hits},
        {"num_preemptions_total", "Times that a choice gave up its pages.",
         (double)stats->preemptions},
        {"spec_decode_num_drafts_total", "Drafts checked.", (double)stats->drafts},
        {"spec_decode_num_draft_tokens_total", "Draft tokens checked.",
         (double)stats->draft_tokens},
        {"spec_decode_num_accepted_tokens_total", "Draft tokens accepted.",
         (double)stats->accepted_tokens},
    };
    for (size_t i = 0; i < DN_COUNT(rows); i++) {
        const char *name = rows[i].name;
        write_heading(out, "vllm:", name, strstr(name, "_total") ? "counter" : "gauge",
                      rows[i].help);
        dn_buffer_printf(out, "vllm:%s{%s} %.17g\n", name, labels, rows[i].value);
    }
    write_heading(out, "vllm:", "request_success_total", "counter", "Choices that ended.");
    for (dn_ending ending = 0; ending < DN_END_COUNT; ending++)
        dn_buffer_printf(out, "vllm:request_success_total{%s,finished_reason=\"%s\"} %" PRIu64 "\n",
                         labels, dn_ending_name(ending), metrics->endings[ending]);
}

static void write_acceptance(const dunlin_stats *stats, const char *labels, dn_buffer *out)
{
    static const char name[] = "spec_decode_num_accepted_tokens_per_pos_total";
    write_heading(out, "vllm:", name, "counter", "Draft tokens accepted, by place in the draft.");
    for (size_t i = 0; i < DUNLIN_MAX_DRAFT && (i == 0 || stats->accepted_at[i]); i++)
        dn_buffer_printf(out, "vllm:%s{%s,position=\"%zu\"} %" PRIu64 "\n", name, labels, i,
                         stats->accepted_at[i]);
}

typedef struct {
    char text[160];
} http_labels;

static http_labels labels_of(dn_http_handler handler, size_t method)
{
    http_labels labels;
    const char *star = strchr(handler.path, '*');
    if (star)
        snprintf(labels.text, sizeof labels.text, "handler=\"%.*s{%s}%s\",method=\"%s\"",
                 (int)(star - handler.path), handler.path,
                 handler.argument ? handler.argument : "id", star + 1, methods[method]);
    else
        snprintf(labels.text, sizeof labels.text, "handler=\"%s\",method=\"%s\"", handler.path,
                 methods[method]);
    return labels;
}

static void write_statuses(const dn_metrics *metrics, dn_buffer *out)
{
    static const char name[] = "http_requests_total";
    write_heading(out, "", name, "counter", "Requests that ended.");
    for (const dn_handler_counts *row = metrics->handlers; row->handler.path; row++)
        for (size_t method = 0; method < DN_HTTP_METHODS; method++)
            for (size_t i = 0; i < DN_STATUS_CLASSES; i++)
                if (row->methods[method].statuses[i])
                    dn_buffer_printf(out, "%s{%s,status=\"%zuxx\"} %" PRIu64 "\n", name,
                                     labels_of(row->handler, method).text, i + 1,
                                     row->methods[method].statuses[i]);
}

static void write_durations(const dn_metrics *metrics, dn_buffer *out)
{
    static const char name[] = "http_request_duration_seconds",
                      fine[] = "http_request_duration_highr_seconds";
    write_heading(out, "", name, "histogram", "From a request to its reply's end.");
    for (const dn_handler_counts *row = metrics->handlers; row->handler.path; row++)
        for (size_t method = 0; method < DN_HTTP_METHODS; method++)
            if (row->methods[method].seconds.sum > 0)
                write_buckets(out, "", name, labels_of(row->handler, method).text,
                              &row->methods[method].seconds, handler_bounds);
    write_heading(out, "", fine, "histogram", "The same for all routes, in finer steps.");
    write_buckets(out, "", fine, "", &metrics->http_seconds, http_bounds);
}

void dn_metrics_write(const dn_metrics *metrics, const dunlin_stats *stats, const char *model_name,
                      dn_buffer *out)
{
    dn_buffer labels = {0};
    write_labels(&labels, model_name);
    out->failed |= labels.failed;
    if (!labels.failed) {
        write_totals(metrics, stats, labels.data, out);
        write_acceptance(stats, labels.data, out);
        for (size_t i = 0; i < DN_HISTOGRAM_COUNT; i++)
            write_histogram(metrics, i, labels.data, out);
    }
    dn_buffer_free(&labels);
    write_statuses(metrics, out);
    write_durations(metrics, out);
}
