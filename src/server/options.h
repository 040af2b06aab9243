/* The fields that both completion routes share: what goes to the sampler, and what shapes the
 * reply. */
#ifndef DUNLIN_SERVER_OPTIONS_H
#define DUNLIN_SERVER_OPTIONS_H

#include "server/call.h"

/* In place of a number: not asked for. */
enum { DN_UNSET = -2 };

typedef struct {
    size_t n;
    int64_t max_tokens;                /* or DN_UNSET */
    int64_t logprobs, prompt_logprobs; /* alternatives; -1 for all; or DN_UNSET */
    bool score_echo;                   /* `logprobs` also covers the prompt */
    int64_t truncate_to;               /* -1 for what fits; or DN_UNSET */
    bool truncate_end;
    bool stream, include_usage, continuous_usage;
    bool echo, return_token_ids, tokens_as_ids;
} dn_reply_options;

extern const dn_typed_field dn_sampling_fields[], dn_option_fields[];

/* Reads all but max_tokens, logprobs and score_echo, which each route spells in its own way. */
dunlin_status dn_reply_options_read(const dn_call *call, dn_reply_options *options,
                                    dunlin_error *error);
/* Appends the sampling options for dunlin_submit. `more` is members, each after a comma. */
void dn_reply_options_write_sampling(const dn_reply_options *options, const json_object *body,
                                     const dn_buffer *more, dn_buffer *out);
/* Which of a prompt's `*count` tokens to keep: gives the first, and updates the count. */
size_t dn_reply_options_truncate(const dn_reply_options *options, size_t max_model_len,
                                 size_t *count);

#endif
