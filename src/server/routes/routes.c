#include "server/routes/routes.h"

#include <string.h>

/* The first that matches counts. */
static const dn_route *const routes[] = {
    &dn_route_embeddings,
    &dn_route_classify,
    &dn_route_pooling,
    &dn_route_score,
    &dn_route_score_v1,
    &dn_route_rerank,
    &dn_route_rerank_v1,
    &dn_route_rerank_v2,
    &dn_route_chat,
    &dn_route_completions,
    &dn_route_tokenize,
    &dn_route_detokenize,
    &dn_route_tokenizer_info,
    &dn_route_models,
    &dn_route_model,
    &dn_route_ping,
    &dn_route_health,
    &dn_route_version,
    &dn_route_metrics,
    &dn_route_reset_cache,
    &dn_route_page,
    &dn_route_page_style,
    &dn_route_page_script,
    &dn_route_page_markdown,
    &dn_route_messages,
    &dn_route_message_tokens,
    &dn_route_responses,
    &dn_route_response_tokens,
    &dn_route_response_compaction,
    &dn_route_response_cancelling,
    &dn_route_response_items,
    &dn_route_stored_response,
    &dn_route_load_adapter,
    &dn_route_unload_adapter,
    &dn_route_sleep,
    &dn_route_wake_up,
    &dn_route_is_sleeping,
    &dn_route_pause,
    &dn_route_resume,
    &dn_route_is_paused,
    &dn_route_rpc,
};

_Static_assert(DN_COUNT(routes) + 2 <= DN_MAX_HANDLERS,
               "metrics have a row for each, for none, and an empty last one");

static bool matches(const char *pattern, const char *path, dn_text_span *argument)
{
    size_t length = strlen(path), before = strcspn(pattern, "*");
    const char *ending = pattern[before] ? pattern + before + 1 : "";
    size_t fixed = before + strlen(ending);
    length -= length > fixed && path[length - 1] == '/';
    if (pattern[before] ? length <= fixed : length != fixed)
        return false;
    *argument = (dn_text_span){path + before, length - fixed};
    return memcmp(path, pattern, before) == 0 &&
           memcmp(argument->data + argument->length, ending, strlen(ending)) == 0;
}

const dn_route *dn_find_route(const char *path)
{
    dn_text_span argument;
    for (size_t i = 0; i < DN_COUNT(routes); i++)
        if (matches(routes[i]->path, path, &argument))
            return routes[i];
    return NULL;
}

dn_text_span dn_route_argument(const dn_call *call)
{
    dn_text_span argument = {""};
    matches(call->route->path, call->target.path, &argument);
    return argument;
}

dn_refusal_writer *dn_find_refusal_writer(const char *path)
{
    for (size_t i = 0; i < DN_COUNT(routes); i++)
        if (routes[i]->write_refusal &&
            strncmp(path, routes[i]->path, strlen(routes[i]->path)) == 0)
            return routes[i]->write_refusal;
    return NULL;
}
