/* A prompt, and one sequence of tokens that goes on from it. */
#ifndef DUNLIN_ENGINE_SCHEDULING_SEQUENCE_H
#define DUNLIN_ENGINE_SCHEDULING_SEQUENCE_H

#include "engine/scheduling/images.h"

/* What ends in a page. The outer ends are those of a prompt's first message and its last. */
typedef enum { DN_NO_END, DN_INNER_END, DN_OUTER_END } dn_message_end;

typedef struct {
    const int32_t *tokens; /* DN_EMBEDDED_TOKEN throughout when there are embeddings */
    size_t length;
    const float *embeddings; /* [length][width], or NULL */
    size_t width;
    dn_page_key salt;
    const void *parent; /* the same for prompts that count as one request; NULL: it is alone */
    const dn_message_end *message_ends; /* by page, or NULL */
    struct dn_lora *adapter;            /* NULL: none */
    dn_prompt_images *images;           /* or NULL */
} dn_prompt;

static inline const void *dn_prompt_parent(const dn_prompt *prompt)
{
    return prompt->parent ? prompt->parent : prompt;
}

/* How far a sequence's pages were found in the cache, so that none is hashed twice. */
typedef struct {
    size_t found, hashed; /* pages */
    size_t usable;        /* of those found: a recurrent model can go on only from a snapshot */
    dn_page_key key;      /* of the last one hashed */
} dn_probe;

typedef struct dn_sequence {
    /* Set by the owner. */
    const dn_prompt *prompt;
    const int32_t *output;
    size_t length;   /* of prompt and output */
    size_t reusable; /* the most tokens that may come from the prefix cache */
    size_t most_output;
    bool held;             /* passed over, without blocking those behind */
    size_t awaited;        /* steps in flight that have rows of it to sample */
    bool stalled;          /* passed over, but keeps any seat and pages */
    uint32_t adapter_slot; /* with an adapter, it cannot start while this is 0 */
    /* Guesses that the next step runs behind a decoding sequence's token, within its room. */
    const int32_t *draft;
    size_t drafted;
    /* While a step is planned ahead: what stands for the token that is being drawn, or 0. */
    int32_t stand_in;

    /* Set by the scheduler. */
    size_t computed;  /* tokens whose keys and values are in pages */
    size_t cached;    /* tokens that its first start took from the prefix cache */
    uint64_t arrival; /* the steps before it came */
    bool running, started;
    /* It could not start without its images' rows in the prompt's last `uncached` tokens, and is
     * passed over until the owner has those and clears this. */
    bool lacks_rows;
    size_t uncached;
    dn_probe probe;
    struct dn_seat *seat;
    struct dn_sequence *older, *younger;

    /* Set by the planner. */
    bool resting;   /* sits out the next step */
    bool crowded;   /* its request has its share of the seats */
    size_t backlog; /* tokens to run until the prompts that came with it end; 0: none is younger */
    size_t longest_behind; /* of those prompts, in uncached tokens */
    size_t allotted;       /* tokens in the next step */
} dn_sequence;

static inline int32_t dn_sequence_token(const dn_sequence *sequence, size_t position)
{
    const dn_prompt *prompt = sequence->prompt;
    return position < prompt->length ? prompt->tokens[position]
                                     : sequence->output[position - prompt->length];
}

static inline size_t dn_planned_length(const dn_sequence *sequence)
{
    return sequence->length + (sequence->stand_in != 0);
}

static inline bool dn_is_decoding(const dn_sequence *sequence)
{
    return sequence->running && !sequence->resting &&
           sequence->computed + 1 == dn_planned_length(sequence);
}

#endif
