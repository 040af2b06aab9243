#include "engine/beams/search.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool dn_beam_search_init(dn_beam_search *search, const dn_sampling *sampling, size_t prompt_length,
                         size_t max_tokens)
{
    size_t width = sampling->choices;
    *search = (dn_beam_search){sampling, width, prompt_length, max_tokens};
    search->nodes = calloc(1, sizeof *search->nodes);
    search->node_count = search->node_capacity = search->live = 1;
    search->offers = calloc(width, dn_beam_offer_count(sampling) * sizeof *search->offers);
    search->candidates = calloc(width, width * sizeof *search->candidates);
    search->best = calloc(width + 1, sizeof *search->best);
    return search->nodes && search->offers && search->candidates && search->best;
}

void dn_beam_search_free(dn_beam_search *search)
{
    free(search->nodes);
    free(search->tops);
    free(search->offers);
    free(search->candidates);
    free(search->best);
}

static double score_of(const dn_beam_search *search, double total, size_t tokens)
{
    return total / pow((double)(search->prompt_length + tokens), search->sampling->length_penalty);
}

/* Of equals, the earlier stays ahead. */
static void keep_if_among_best(dn_beam_search *search, dn_beam_node last, size_t tokens)
{
    dn_hypothesis ended = {last, score_of(search, last.total, tokens)};
    size_t place = search->best_count;
    for (; place > 0 && search->best[place - 1].score < ended.score; place--)
        search->best[place] = search->best[place - 1];
    search->best[place] = ended;
    search->best_count = dn_min(search->best_count + 1, search->width);
}

static bool ends_the_text(const dn_sampling *sampling, int32_t token)
{
    return (!sampling->ignore_eos && dn_ids_contain(sampling->end_tokens, token)) ||
           dn_ids_contain(&sampling->stop_tokens, token);
}

/* Adds a live beam's continuations to the `count` candidates, and gives their new count. */
static size_t take_offer(dn_beam_search *search, size_t beam, size_t count)
{
    const dn_sampling *sampling = search->sampling;
    const dunlin_logprob *offer = search->offers + beam * dn_beam_offer_count(sampling);
    size_t parent = search->first_live + beam, full = count + search->width, rank = 1;
    if (sampling->top_logprobs)
        memcpy(search->tops + parent * sampling->top_logprobs, offer,
               sampling->top_logprobs * sizeof *offer);
    for (size_t i = 0; i < 2 * search->width; i++) {
        rank = i && offer[i].logprob < offer[i - 1].logprob ? i + 1 : rank;
        dn_beam_node node = {parent, offer[i], rank,
                             search->nodes[parent].total + offer[i].logprob};
        if (ends_the_text(sampling, offer[i].token)) {
            keep_if_among_best(search, node, search->rounds);
        } else if (count < full) {
            search->candidates[count] = (dn_hypothesis){node, node.total, count};
            count++;
        }
    }
    return count;
}

static int best_first(const void *left, const void *right)
{
    const dn_hypothesis *a = left, *b = right;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

/* A total can only fall, so stopping when no length would save the best beam changes no result. */
static bool is_hopeless(const dn_beam_search *search, double total)
{
    double most =
        fmax(score_of(search, total, search->rounds), score_of(search, total, search->max_tokens));
    return search->best_count == search->width && most < search->best[search->width - 1].score;
}

bool dn_beam_search_advance(dn_beam_search *search)
{
    size_t tops = search->node_count * search->sampling->top_logprobs, count = 0;
    if (!dn_reserve(&search->nodes, &search->node_capacity, search->node_count + search->width,
                    sizeof *search->nodes) ||
        !dn_reserve(&search->tops, &search->top_capacity, tops + 1, sizeof *search->tops))
        return false;
    for (size_t beam = 0; beam < search->live; beam++)
        count = take_offer(search, beam, count);
    qsort(search->candidates, count, sizeof *search->candidates, best_first);
    count = dn_min(count, search->width);
    search->rounds++;
    search->first_live = search->node_count;
    search->live = 0;
    if (count == 0 || is_hopeless(search, search->candidates->score))
        return true;
    for (size_t i = 0; i < count; i++) {
        if (search->rounds == search->max_tokens)
            keep_if_among_best(search, search->candidates[i].last, search->rounds);
        else
            search->nodes[search->first_live + search->live++] = search->candidates[i].last;
    }
    search->node_count += search->live;
    return true;
}
