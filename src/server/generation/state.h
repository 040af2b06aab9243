/* The model's work for one completion request: its prompts, their choices, and the reply that
 * grows from their outputs. A choice collects what has not been written yet. A stream writes it
 * after every token and a whole reply once, through the same code, so the two cannot disagree. */
#ifndef DUNLIN_SERVER_GENERATION_STATE_H
#define DUNLIN_SERVER_GENERATION_STATE_H

#include "server/generation/logprobs.h"
#include "server/generation/options.h"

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
    dunlin_parser *parser;
    dn_buffer reasoning, content;
    dn_buffer calls;   /* for dn_write_list */
    size_t call_count; /* also of those that were written */
    dn_buffer token_ids;
    dn_scores scores;
    dn_buffer stop_reason; /* JSON: a string or an id */

    bool started, written, finished;
    dn_ending ending;
    size_t tokens, reasoning_tokens;
    double first_s, last_s; /* of its outputs, from submission */
} dn_reply_choice;

typedef enum { DN_NO_ITEM, DN_THOUGHT_ITEM, DN_TEXT_ITEM, DN_CALL_ITEM } dn_item_kind;

typedef struct {
    dn_item_kind kind;
    size_t index;
    dn_buffer text;   /* of a call, its arguments */
    dn_buffer scores; /* for dn_write_list */
    dunlin_tool_call call;
    bool is_cut;
} dn_reply_item;

typedef struct dn_choice_style dn_choice_style; /* reply.h */
typedef struct dn_item_style dn_item_style;     /* items.h */

/* How a route's reply is written: as a list of choices, or as the items of its one choice. */
typedef struct {
    void (*begin)(dn_generation *, dn_buffer *out); /* may be NULL */
    /* For each output, which is already counted. It counts the piece's calls. */
    void (*take)(dn_generation *, size_t choice_index, const dunlin_piece *, dn_buffer *out);
    void (*end)(dn_generation *, dn_buffer *out);
    dn_scorer *score;
    const dn_choice_style *choices;
    const dn_item_style *items;
    void (*release)(void *own);
} dn_reply_format;

struct dn_generation {
    dn_service *service;
    const dn_reply_format *format;
    dn_reply_options options;
    dn_request_id request_id;
    char id[33];     /* in hexadecimal */
    uint64_t random; /* behind its calls' ids */
    dn_buffer role;  /* of a chat's reply; JSON */

    dn_reply_prompt *prompts;
    dn_reply_choice *choices;        /* options.n for each prompt */
    size_t prompt_count, unfinished; /* prompts */
    size_t prompt_tokens, cached_tokens, output_tokens, reasoning_tokens;

    dn_buffer head;     /* the reply and each event start with this */
    dn_reply_item item; /* the open one */
    dn_buffer items;    /* those before it, for dn_write_list; each ends a line */
    void *own;          /* the format's, to `release` */
    size_t held_bytes;
    double setup_s; /* from arrival to submission */
};

/* The model that its reply names, until that has begun. */
static inline const char *dn_generation_model(const dn_generation *generation)
{
    return generation->options.adapter ? generation->options.adapter : generation->service->name;
}

#endif
