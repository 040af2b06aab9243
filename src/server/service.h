/* One model with the operator's settings: what every route works on, over HTTP or in a batch. */
#ifndef DUNLIN_SERVER_SERVICE_H
#define DUNLIN_SERVER_SERVICE_H

#include "server/agents/store.h"
#include "server/metrics.h"

#include <stdatomic.h>

typedef struct {
    const char *const *items;
    size_t count;
} dn_names;

/* The strings are the caller's, and must outlive the service. */
typedef struct {
    const char *root;                    /* MODEL, as the operator gave it */
    dn_names served_names;               /* the first is reported; with none, `root` is */
    const char *default_template_kwargs; /* a JSON object, or NULL */
    dn_names media_domains;              /* the hosts that images may be fetched from */
    const char *media_folder;            /* which they may be read from, or NULL */
    bool trust_request_chat_template, trust_request_mm_kwargs, enable_prompt_embeds;
    bool return_tokens_as_token_ids, force_include_usage;
    bool allow_adapter_updates, is_in_development, shows_tokenizer;
    size_t max_queued; /* unfinished choices at which requests are turned away */
} dn_service_settings;

typedef struct {
    dunlin_model *model;
    dn_service_settings settings;
    const char *name;
    int64_t started; /* Unix time */

    size_t max_model_len, max_num_seqs, vocab_size, hidden_size, longest_token_bytes;
    size_t max_images; /* in a prompt */
    bool has_default_max_tokens;

    atomic_size_t queued;      /* unfinished choices; a request not yet read counts as one */
    atomic_size_t image_bytes; /* of the files that unfinished requests hold */
    dn_metrics metrics;
    dn_response_store *responses; /* its owner frees it */
    dn_buffer tokenizer_info;     /* and this reply, which is made when first asked for */
} dn_service;

/* Completes a service that has its model and settings, and is otherwise zero. */
dunlin_status dn_service_prepare(dn_service *service, dunlin_error *error);
dn_names dn_service_names(const dn_service *service);
bool dn_service_has_name(const dn_service *service, const char *name, size_t length);
/* Fails if the base model is served under that name. */
dunlin_status dn_service_check_adapter_name(const dn_service *service, const char *name,
                                            dunlin_error *error);
size_t dn_max_body_bytes(const dn_service *service);

#endif
