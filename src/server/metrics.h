/* vLLM's Prometheus metrics. Only the event loop's thread touches them, so there is no lock. */
#ifndef DUNLIN_SERVER_METRICS_H
#define DUNLIN_SERVER_METRICS_H

#include "base/buffer.h"

typedef enum {
    DN_PROMPT_TOKENS,
    DN_GENERATION_TOKENS,
    DN_TIME_TO_FIRST_TOKEN,
    DN_INTER_TOKEN_LATENCY,
    DN_TIME_PER_OUTPUT_TOKEN,
    DN_E2E_LATENCY,
    DN_QUEUE_TIME,
    DN_INFERENCE_TIME,
    DN_PREFILL_TIME,
    DN_DECODE_TIME,
    DN_HISTOGRAM_COUNT
} dn_histogram;

typedef enum { DN_END_STOP, DN_END_LENGTH, DN_END_ABORT, DN_END_ERROR, DN_END_COUNT } dn_ending;

enum { DN_MAX_BUCKETS = 24, DN_MAX_HANDLERS = 64, DN_HTTP_METHODS = 6, DN_STATUS_CLASSES = 5 };

typedef struct {
    uint64_t counts[DN_MAX_BUCKETS];
    double sum;
} dn_observations;

/* As a route's members, so that no client can make up a label. The path's address identifies it. */
typedef struct {
    const char *path, *argument;
} dn_http_handler;

typedef struct {
    dn_http_handler handler;
    struct {
        uint64_t statuses[DN_STATUS_CLASSES];
        dn_observations seconds;
    } methods[DN_HTTP_METHODS];
} dn_handler_counts;

/* Start from {0}. */
typedef struct {
    uint64_t prompt_tokens, generation_tokens;
    uint64_t endings[DN_END_COUNT]; /* choices */
    dn_observations histograms[DN_HISTOGRAM_COUNT];
    dn_handler_counts handlers[DN_MAX_HANDLERS]; /* in order of first use */
    dn_observations http_seconds;
} dn_metrics;

/* As in "finish_reason". */
const char *dn_ending_name(dn_ending ending);
void dn_metrics_observe(dn_metrics *metrics, dn_histogram histogram, double value);
void dn_metrics_count_request(dn_metrics *metrics, dn_http_handler handler, const char *method,
                              int status, double seconds);
/* Appends Prometheus's text format. */
void dn_metrics_write(const dn_metrics *metrics, const dunlin_stats *stats, const char *model_name,
                      dn_buffer *out);

#endif
