/* The model's work for one completion request: its prompts, their choices, and the reply that
 * grows from their outputs. A choice collects what has not been written yet. A stream writes it
 * after every token and a whole reply once, through the same code, so the two cannot disagree. */
#ifndef DUNLIN_SERVER_GENERATION_STATE_H
#define DUNLIN_SERVER_GENERATION_STATE_H

#include "server/generation/logprobs.h"
#include "server/generation/options.h"
#include "text/reply/parser.h"

typedef struct {
    /* The route sets the chat, the tokens or the embeddings, to free(), and what `echo` repeats.
     * Submission leaves the tokens that run. */
    dn_buffer chat;
    int32_t *tokens;
    float *embeddings;
    size_t count;
    dn_buffer echo;
    bool echoes_tokens; /* so that `echo` is spelled anew if it is empty or they are cut */

    dunlin_request *request;
    dn_scores echo_scores, prompt_logprobs;
    size_t cached_tokens;
    bool ran, done;
} dn_reply_prompt;

typedef struct {
    dn_reply_parser text;
    size_t calls_written;
    dn_buffer token_ids;
    dn_scores scores;
    dn_buffer stop_reason; /* JSON */

    bool started, written, finished;
    dn_ending ending;
    size_t tokens, reasoning_tokens;
    double first_s, last_s; /* of its outputs, from submission */
} dn_reply_choice;

/* What differs between the routes' replies. Members are written with a comma before each. */
typedef struct {
    const char *id_prefix, *object, *chunk_object;
    dn_scorer *score;
    /* The members that are particular to the route: of a choice, and optionally of a choice's first
     * event, and of the reply or that first event. */
    void (*write_choice)(const dn_generation *, const dn_reply_prompt *, const dn_reply_choice *,
                         dn_buffer *);
    void (*write_opening)(const dn_generation *, dn_buffer *);
    void (*write_extras)(const dn_generation *, dn_buffer *);
} dn_reply_format;

struct dn_generation {
    dn_service *service;
    const dn_reply_format *format;
    dn_reply_options options;
    uint64_t random; /* behind its ids */
    dn_buffer role;  /* of a chat's reply; JSON */

    dn_reply_prompt *prompts;
    dn_reply_choice *choices;        /* options.n for each prompt */
    size_t prompt_count, unfinished; /* prompts */
    size_t prompt_tokens, cached_tokens, output_tokens, reasoning_tokens;

    dn_buffer head; /* the reply and each event start with this */
    size_t held_bytes;
    double setup_s; /* from arrival to submission */
};

#endif
