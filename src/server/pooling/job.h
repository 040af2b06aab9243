/* The model's work for one request to a route that pools, and the reply that its outputs make. */
#ifndef DUNLIN_SERVER_POOLING_JOB_H
#define DUNLIN_SERVER_POOLING_JOB_H

#include "api/pooling/pooling.h"
#include "server/call.h"
#include "server/pooling/numbers.h"

typedef struct {
    const char *id_prefix;
    /* Keeps what the reply needs of an input's output. */
    void (*take)(const dn_pooling_job *job, const dunlin_output *output, dn_buffer *piece);
    /* The reply's list, with its key, from all pieces. */
    void (*write_list)(dn_pooling_job *job, dn_buffer *out);
} dn_pooling_format;

struct dn_pooling_job {
    dn_service *service;
    const dn_pooling_format *format;
    dn_request_id request_id;

    /* Set by the route. The inputs last until they are submitted, and may point into `held`. */
    dunlin_input *inputs;
    dn_buffer *held;
    size_t count;
    dn_vector_style style;
    bool by_token;
    size_t queries; /* the first inputs, if scores are cosines */
    size_t top_n;
    json_object *documents; /* that the reply repeats; a reference */

    dunlin_request *request;
    dn_buffer *pieces; /* beside the inputs */
    size_t unfinished, tokens;
    double setup_s; /* from arrival to submission */
};

/* Sets call->pooling, with empty inputs for the route to fill. `key` is for messages. */
dunlin_status dn_pooling_job_new(dn_call *call, const dn_pooling_format *format, size_t count,
                                 const char *key, dunlin_error *error);
/* For the bytes of all inputs, where they repeat a part of the body. */
dunlin_status dn_pooling_check_bytes(size_t bytes, const char *key, dunlin_error *error);
/* The body has the options, and `submission` only the task and the lists. */
dunlin_status dn_pooling_job_submit(dn_call *call, dn_pooling_submission submission,
                                    dunlin_error *error);
/* As dn_call_advance. The reply is complete when `unfinished` is 0. */
dunlin_status dn_pooling_job_advance(dn_pooling_job *job, dn_buffer *out, dunlin_error *error);
/* Cancels what still runs, and counts its inputs under `ending`. */
void dn_pooling_job_free(dn_pooling_job *job, dn_ending ending);

#endif
