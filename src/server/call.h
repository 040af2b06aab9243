/* One request to one route, from its body to its reply. A call knows nothing of where it came
 * from, so HTTP and batches share it. One thread at a time may use it. */
#ifndef DUNLIN_SERVER_CALL_H
#define DUNLIN_SERVER_CALL_H

#include "engine/options/table.h"
#include "server/body.h"
#include "server/request_id.h"
#include "server/service.h"

#define DN_LAST_EVENT "data: [DONE]\n\n"

typedef struct dn_call dn_call;
typedef struct dn_generation dn_generation;
typedef struct dn_pooling_job dn_pooling_job;

typedef struct {
    int status;       /* HTTP's */
    const char *type; /* NULL is the usual one for the status */
    dunlin_error error;
} dn_refusal;

/* Writes the body of a refused request or, with `stream`, the events that end that failed one. */
typedef void dn_refusal_writer(dn_buffer *out, const dn_refusal *refusal, dn_generation *stream);

typedef struct {
    const char *path;     /* one `*` stands for any text */
    const char *argument; /* its name in metrics */
    /* Of another API's route: rewrites call->body to have `fields`, before they are checked. */
    dunlin_status (*translate)(dn_call *call, dunlin_error *error);
    dn_refusal_writer *write_refusal; /* NULL is dn_write_refusal */
    /* Writes call->reply, or leaves call->generation to write it. */
    dunlin_status (*handle)(dn_call *call, dunlin_error *error);
    unsigned fields;               /* the DN_OF_ bit of a POST route's body; 0 for GET */
    const char *const *query_keys; /* of a POST route, up to a NULL */
    const char *content_type;      /* NULL is JSON */
    const char *content_policy;    /* Content-Security-Policy, for what a browser shows */
    const unsigned char *file;     /* the reply of a route that has only one */
    size_t file_bytes;
    bool needs_no_key;
    bool is_probe;        /* which metrics do not count */
    bool changes_server;  /* so it may be slow, and must not start over */
    bool takes_delete;    /* beside GET */
    bool takes_post;      /* likewise, and without a body */
    bool controls_server; /* only in development mode, and for the first key */
} dn_route;

/* What HTTP says of a request beside its body. It lasts only while a GET route handles it. */
typedef struct {
    const char *path;
    bool deletes;
    /* One of the key's values, from 0; NULL past the last. */
    const char *(*query)(void *request, const char *key, size_t index);
    void *request;
} dn_target;

struct dn_call {
    dn_service *service;
    const dn_route *route;
    bool can_stream;
    size_t key; /* which of the server's API keys it came with, from 1; or 0 */
    dn_target target;
    dn_request_id id;
    double arrived_s;
    size_t queued; /* this call's part of service->queued */

    json_object *query;  /* the texts of the route's `query_keys` that it has, joined by commas */
    json_object *body;   /* until the route has read it */
    json_object *given;  /* as long: the members that `translate` took from it */
    const char *adapter; /* as long: the one that its `model` names, or NULL */
    dn_generation *generation; /* if the route gave the model work */
    dn_pooling_job *pooling;   /* or this */
    dn_buffer reply;           /* all of it when done; of a stream, the events not yet taken */
    bool lacks_media;          /* the route waits for images from elsewhere */
    size_t image_bytes;        /* this call's part of service->image_bytes */
    bool streaming, done;
    dn_refusal refusal; /* its status is 0 unless the call failed */
};

dn_call dn_call_new(dn_service *service, const dn_route *route, bool can_stream);

/* The model that its reply names, while it has its body. */
static inline const char *dn_call_model(const dn_call *call)
{
    return call->adapter ? call->adapter : call->service->name;
}

/* Keeps what a POST route reads of the query, while the target lasts. */
dunlin_status dn_call_keep_query(dn_call *call, dunlin_error *error);
/* Leaves *value as it is if the query lacks the key. */
dunlin_status dn_call_query_flag(const dn_call *call, const char *key, bool *value,
                                 dunlin_error *error);

/* Counts the call as `choices` in the queue, unless other calls have filled it. */
dunlin_status dn_call_enqueue(dn_call *call, size_t choices, dunlin_error *error);
/* Makes the descriptor that the event loop will wait on. */
dunlin_status dn_call_take_descriptor(dn_call *call, dunlin_request *request, dunlin_error *error);
/* Fails with a 404. */
dunlin_status dn_call_refuse_model(dn_call *call, const char *name, dunlin_error *error);
/* Ends the call with call->refusal.error as its reply, or as the last event of its stream. */
void dn_call_fail(dn_call *call);
/* For replies that have no finish reason to say so. */
dunlin_status dn_refuse_if_aborted(const dunlin_output *output, dunlin_error *error);

/* OpenAI's error object. */
void dn_write_error(dn_buffer *out, const dn_refusal *refusal);
/* In the form of the completion routes. */
dn_refusal_writer dn_write_refusal;

#endif
