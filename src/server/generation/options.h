/* The fields that both completion routes share: what goes to the sampler, and what shapes the
 * reply. */
#ifndef DUNLIN_SERVER_GENERATION_OPTIONS_H
#define DUNLIN_SERVER_GENERATION_OPTIONS_H

#include "server/call.h"

/* In place of a number: not asked for. */
enum { DN_UNSET = -2 };

typedef struct {
    size_t n;
    int64_t max_tokens;                /* or DN_UNSET */
    int64_t logprobs, prompt_logprobs; /* alternatives; -1 for all; or DN_UNSET */
    bool lists_tokens;                 /* which are scored in the place of those */
    bool score_echo;                   /* `logprobs` also covers the prompt */
    const char *adapter;               /* as the call's */
    bool truncates;
    bool stream, include_usage, continuous_usage;
    bool echo, return_token_ids, tokens_as_ids;
    bool names_a_tool, hides_reasoning; /* of a chat */
} dn_reply_options;

/* Leaves max_tokens, logprobs and score_echo, which each route spells in its own way. */
dunlin_status dn_reply_options_read(const dn_call *call, dn_reply_options *options,
                                    dunlin_error *error);
/* Appends the library's sampling options. */
dunlin_status dn_write_sampling(const dn_reply_options *options, const json_object *body,
                                dn_buffer *out, dunlin_error *error);

#endif
