/* A request: its prompt and options, the state of each choice, and its outputs. */
#ifndef DUNLIN_ENGINE_REQUEST_REQUEST_H
#define DUNLIN_ENGINE_REQUEST_REQUEST_H

#include "engine/adapters/lora.h"
#include "engine/beams/search.h"
#include "engine/request/masker.h"
#include "engine/request/outputs.h"
#include "engine/request/sampling.h"
#include "engine/request/texts.h"
#include "engine/scheduling/scheduler.h"
#include "text/reply/formats.h"

typedef struct {
    dn_sequence sequence; /* first, so that the scheduler's pointer is the choice's */
    dunlin_request *request;
    int32_t *output;
    size_t output_capacity;
    dn_detokenizer detokenizer;
    dn_buffer unsent;       /* text that may be the start of a stop string */
    uint16_t *matched;      /* of each stop string */
    dn_guide_cursor cursor; /* in the request's guide */
    bool lacks_mask;        /* for its next token */
    bool finished;
    /* In a beam search. */
    size_t node; /* of its beam, or DN_NO_NODE */
    bool waits;  /* for the next round */
} dn_choice;

struct dunlin_request {
    /* Fixed at submission. */
    struct dn_engine *engine;
    dn_sampling sampling;
    dn_prompt prompt;
    dn_texts *texts; /* if it pools, in place of the prompt */
    size_t max_tokens;
    double submitted;
    dn_reply_rules reply; /* for whoever reads its text; holds a reference to the tools */

    /* The step thread's. */
    dn_choice *choices;
    size_t replica;
    size_t fed;        /* the first choices, which the scheduler has been given */
    size_t unfinished; /* choices */
    size_t in_flight;  /* spans that refer to it, so that it must stay */
    size_t scored;     /* prompt rows whose logits have been reported */
    bool prompt_ran, paused;
    bool deferred;         /* it came while the engine was held */
    dn_beam_search *beams; /* NULL unless it searches them */
    size_t beam_delay;
    double queued_s; /* negative until it first runs */
    dn_mask_job mask_job;
    dn_output_list staged;
    dunlin_error failure;
    dunlin_request *next_active;

    /* Under the engine's lock. */
    dn_output_queue outputs;
    bool cancelled, released, failure_told;
    dunlin_request *previous, *next;
};

static inline size_t dn_choice_index(const dn_choice *choice)
{
    return (size_t)(choice - choice->request->choices);
}

static inline dn_pooled_text *dn_choice_text(const dn_choice *choice)
{
    return &choice->request->texts->items[dn_choice_index(choice)];
}

/* The prompt is `tokens`, or if that is NULL `embeddings`; both are copied. Pages are shared only
 * between requests of the same `sharing` number. */
typedef struct {
    const int32_t *tokens;
    const float *embeddings;
    size_t length, width;
    json_object *options;
    uint64_t sharing;
    const void *parent;       /* as in dn_prompt */
    dn_lora *adapter;         /* NULL: none */
    dn_prompt_images *images; /* or NULL. dn_request_create takes them over, also on failure */
} dn_submission;

dunlin_status dn_request_create(const dn_sampling_rules *rules, dn_submission submission,
                                dunlin_request **request, dunlin_error *error);
/* Takes over `texts`, also on failure. */
dunlin_status dn_request_create_for_texts(dn_texts *texts, dn_page_key salt, bool reuses_prefixes,
                                          dunlin_request **request, dunlin_error *error);
void dn_request_free(dunlin_request *request);

/* An output without a token yet, or NULL when out of memory. */
dn_output *dn_choice_begin_output(const dn_choice *choice, size_t position, bool is_prompt);
/* Appends the output's token, and sets its text and whether it ends the choice. False when out of
 * memory. */
bool dn_choice_accept(dn_choice *choice, dn_output *entry);

#endif
