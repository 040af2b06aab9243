/* The routes. Each family has a file; a new route is a row in routes.c. */
#ifndef DUNLIN_SERVER_ROUTES_ROUTES_H
#define DUNLIN_SERVER_ROUTES_ROUTES_H

#include "base/span.h"
#include "server/call.h"

extern const dn_route dn_route_chat, dn_route_completions;
extern const dn_route dn_route_embeddings, dn_route_classify, dn_route_pooling;
extern const dn_route dn_route_score, dn_route_score_v1, dn_route_rerank, dn_route_rerank_v1,
    dn_route_rerank_v2;
extern const dn_route dn_route_messages, dn_route_message_tokens;
extern const dn_route dn_route_responses, dn_route_response_tokens;
extern const dn_route dn_route_stored_response, dn_route_response_items;
extern const dn_route dn_route_response_compaction, dn_route_response_cancelling;
extern const dn_route dn_route_load_adapter, dn_route_unload_adapter;
extern const dn_route dn_route_sleep, dn_route_wake_up, dn_route_is_sleeping, dn_route_rpc;
extern const dn_route dn_route_pause, dn_route_resume, dn_route_is_paused;
extern const dn_route dn_route_tokenize, dn_route_detokenize, dn_route_tokenizer_info;
extern const dn_route dn_route_models, dn_route_health, dn_route_version, dn_route_metrics;
extern const dn_route dn_route_model, dn_route_ping, dn_route_reset_cache;
extern const dn_route dn_route_page, dn_route_page_style, dn_route_page_script,
    dn_route_page_markdown;

/* The route of that path, or NULL. */
const dn_route *dn_find_route(const char *path);
/* What the `*` of a GET route's path stands for. */
dn_text_span dn_route_argument(const dn_call *call);
/* That of the API which the path lies in, even if it has no route. NULL is the usual one. */
dn_refusal_writer *dn_find_refusal_writer(const char *path);

#endif
