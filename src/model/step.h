/* One forward pass over a ragged batch. Prefill and decode are the same thing here. Entries refer
 * to each other by index, so that the arrays can be sent to a process or a device as they are. */
#ifndef DUNLIN_MODEL_STEP_H
#define DUNLIN_MODEL_STEP_H

#include "base/memory.h"
#include "model/paging.h"

/* A token is an id, or has its embedding in its row of `embeddings`, or is DN_DRAWN_TOKEN - r: what
 * wanted row r of the model's last step drew. If that row drew none, it is token 0. */
enum { DN_EMBEDDED_TOKEN = -1, DN_DRAWN_TOKEN = -2 };

/* The state that a draft's row reads: zeros, the target's at the position before the row's, or
 * from 0 up a slot that an earlier step of the draft fed back into. */
enum { DN_NO_STATE = -1, DN_TARGET_STATE = -2 };

enum { DN_MAX_SAVES = 3 };
#define DN_ZERO_SLOT UINT32_MAX

/* A recurrent model's executor has a pool of *slots* for each replica. A slot holds what all delta
 * nets know of a sequence at one position, and a *tail*: their inputs for a few more tokens, which
 * were guesses. A state cannot be rewound, so the guesses that held are replayed from the tail.
 *
 * A span starts from slot `source`, replays that many of its tail, and then runs its own tokens. It
 * saves the state after some of them, where 0 is just after the replay. Saves are in order, and two
 * may be of one state. Tokens beyond the last save become that slot's tail, if `keeps_tail`. A span
 * may save into its own source, but no other span of the step names a slot that it saves into. */
typedef struct {
    uint32_t source; /* DN_ZERO_SLOT: the sequence starts here */
    uint32_t replayed;
    uint32_t save_count, keeps_tail;
    struct {
        uint32_t after, slot;
    } saves[DN_MAX_SAVES];
} dn_recurrence;

/* Consecutive new tokens of one sequence. An encoder's step has all of a sequence, in spans that
 * are next to each other and in order, from position 0. */
typedef struct {
    uint32_t first_token, tokens; /* rows of the step */
    uint32_t first_position;
    uint32_t first_page; /* where `pages` has its tables */
    uint32_t rope_table;
    uint32_t first_key; /* earlier positions see only themselves, and no other sees them */
    /* The end of the keys that its tokens see in layers that look ahead, or 0. In a decoder it is
     * the span's own end. In an encoder, later spans of the step may write those keys. */
    uint32_t sees_until;
    uint32_t adapter; /* a slot of the target's, from 1; 0: none */
    dn_recurrence recurrence;
} dn_span;

typedef struct {
    uint32_t row;
    float factor;
} dn_lookup;

/* A span may read a page that an earlier span of the step writes. A page's slots past a sequence's
 * end may hold anything, and pages that no query can reach are UINT32_MAX. */
typedef struct {
    size_t token_count, span_count, page_count, wanted_count;
    int32_t *token_T;
    float *embeddings;        /* rows of dn_embedding_width */
    uint32_t *coordinates_T3; /* if the model's RoPEs have axes */
    dn_lookup *lookups_TL;    /* one for each of an encoder's */
    dn_span *spans;
    uint32_t *pages;
    uint32_t *wanted; /* ascending rows that may be drawn from */

    /* Only for a draft that reads states. There is a slot for each span that a step may have. */
    int32_t *state_T;
    uint32_t *feedback_slots; /* beside `wanted` */
    /* Of a block draft. If so, each layer only caches keys and values, which it makes from the
     * row's state through `context_norm`, and no row is wanted. If not, no state is read. */
    bool context_only;
} dn_step;

typedef struct {
    size_t tokens, spans; /* in one step */
    size_t length;        /* of one sequence */
    size_t tail;          /* the most tokens in a slot's tail */
} dn_step_limits;

void dn_step_lay_out(dn_step *step, dn_step_limits limits, size_t tables, size_t embedding_bytes,
                     dn_arena *arena);
/* After that: the coordinates and lookups that the model needs. */
void dn_step_lay_out_inputs(dn_step *step, dn_step_limits limits, const dn_model *model,
                            dn_arena *arena);
void dn_draft_step_lay_out(dn_step *step, dn_step_limits limits, const dn_model *draft,
                           dn_arena *arena);

static inline size_t dn_span_end(const dn_span *span)
{
    return (size_t)span->first_position + span->tokens;
}

/* The length of each of its tables. */
static inline size_t dn_span_page_count(const dn_span *span)
{
    return dn_pages_for(dn_max(dn_span_end(span), span->sees_until));
}

static inline const uint32_t *dn_span_pages(const dn_step *step, const dn_span *span, size_t table)
{
    return step->pages + span->first_page + table * dn_span_page_count(span);
}

/* The keys that the span's query at `position` sees. */
dn_range dn_visible_keys(const dn_attention_block *block, const dn_span *span, size_t position);

#endif
