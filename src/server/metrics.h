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

enum { DN_MAX_BUCKETS = 24 };

/* Start from {0}. */
typedef struct {
    uint64_t prompt_tokens, generation_tokens;
    uint64_t endings[DN_END_COUNT]; /* choices */
    struct {
        uint64_t counts[DN_MAX_BUCKETS];
        double sum;
    } histograms[DN_HISTOGRAM_COUNT];
} dn_metrics;

/* As in "finish_reason". */
const char *dn_ending_name(dn_ending ending);
void dn_metrics_observe(dn_metrics *metrics, dn_histogram histogram, double value);
/* Appends Prometheus's text format. */
void dn_metrics_write(const dn_metrics *metrics, const dunlin_stats *stats, const char *model_name,
                      dn_buffer *out);

#endif
