/* Times prefill and decode of a batch of random prompts, through the engine's own requests. */
#ifndef DUNLIN_CLI_MEASURE_TIMING_H
#define DUNLIN_CLI_MEASURE_TIMING_H

#include "base/json.h"

typedef struct {
    dunlin_model *model;
    size_t vocab_size, max_model_len;
    size_t batch_size;
    json_object *adapters; /* the model's list; sequences take them in turn */
    size_t depth;          /* tokens of context: each sequence has its own, the same in every run */
    uint64_t runs;         /* so far; seeds the tokens that follow the context */
} dn_workload;

/* A decode run adds this many tokens to those it times: one of prompt, and the first answer. */
enum { DN_DECODE_EXTRA_TOKENS = 2 };

/* Puts the contexts into the prefix cache, and warms the engine up. */
dunlin_status dn_prime(dn_workload *workload, dunlin_error *error);
/* These give tokens per second, summed over the batch. */
dunlin_status dn_time_prefill(dn_workload *workload, size_t length, double *rate,
                              dunlin_error *error);
dunlin_status dn_time_decode(dn_workload *workload, size_t length, double *rate,
                             dunlin_error *error);

#endif
