/* Beam search as vLLM does it, on numbers alone.
 *
 * In a round, each live beam offers its 2 * width likeliest tokens. One that ends the text makes a
 * finished hypothesis, and the `width` likeliest other continuations live on. The results are the
 * hypotheses with the best log-probability / length ^ length_penalty, where the length counts the
 * prompt but no end token. Ties go to the better parent, and then to the likelier token. */
#ifndef DUNLIN_ENGINE_BEAMS_SEARCH_H
#define DUNLIN_ENGINE_BEAMS_SEARCH_H

#include "engine/request/sampling.h"

#define DN_NO_NODE SIZE_MAX

/* A token of a beam. Nodes form a tree whose root, node 0, is the prompt. */
typedef struct {
    size_t parent;
    dunlin_logprob token;
    size_t rank;
    double total; /* the log-probability of all tokens up to it */
} dn_beam_node;

typedef struct {
    dn_beam_node last; /* its parent is in the tree */
    double score;
    size_t place; /* among a round's candidates */
} dn_hypothesis;

typedef struct {
    const dn_sampling *sampling;
    size_t width, prompt_length, max_tokens, rounds;
    dn_beam_node *nodes;
    size_t node_count, node_capacity;
    dunlin_logprob *tops; /* [node][top_logprobs]: the likeliest tokens after it */
    size_t top_capacity;

    size_t first_live, live;   /* the last nodes, best first */
    dunlin_logprob *offers;    /* [live][dn_beam_offer_count]: for the caller to fill */
    dn_hypothesis *candidates; /* of a round */
    dn_hypothesis *best;       /* best first */
    size_t best_count;
} dn_beam_search;

static inline size_t dn_beam_offer_count(const dn_sampling *sampling)
{
    return dn_max(2 * sampling->choices, sampling->top_logprobs);
}

/* These two are false when out of memory. Free it also then. */
bool dn_beam_search_init(dn_beam_search *search, const dn_sampling *sampling, size_t prompt_length,
                         size_t max_tokens);
/* Once all live beams have made their offers. It is over when none is left alive, and `best` then
 * has `width` results. */
bool dn_beam_search_advance(dn_beam_search *search);
void dn_beam_search_free(dn_beam_search *search);

#endif
