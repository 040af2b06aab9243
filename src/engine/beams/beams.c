#include "engine/beams/beams.h"

#include <stdlib.h>

/* Steps for which beams that have made their offers keep seats and pages that others may lack. */
enum { PATIENCE = 4 };

static dn_choice *end_of(const dunlin_request *request)
{
    return request->choices + request->sampling.choices;
}

void dn_beams_accept(dn_choice *choice, const dunlin_output *drawn)
{
    dn_beam_search *search = choice->request->beams;
    memcpy(search->offers + (choice->node - search->first_live) * drawn->top_count, drawn->top,
           drawn->top_count * sizeof *drawn->top);
    choice->waits = choice->sequence.held = true;
}

static void start_over(dn_replica *replica, dn_choice *choice)
{
    dn_scheduler_suspend(&replica->scheduler, &choice->sequence);
    choice->sequence.probe = (dn_probe){0};
    choice->sequence.length = choice->request->prompt.length;
}

/* False when out of memory, as the next two. */
static bool give_node(dn_choice *choice, size_t node, const dn_choice *parent)
{
    const dn_beam_search *search = choice->request->beams;
    if (!dn_reserve(&choice->output, &choice->output_capacity, search->rounds, sizeof(int32_t)))
        return false;
    if (parent != choice && search->rounds > 1)
        memcpy(choice->output, parent->output, (search->rounds - 1) * sizeof(int32_t));
    choice->output[search->rounds - 1] = search->nodes[node].token.token;
    choice->sequence.output = choice->output;
    choice->sequence.length = search->prompt_length + search->rounds;
    choice->node = node;
    choice->waits = false;
    return true;
}

/* The choice that holds a node of the last round, or has gone on from it. */
static dn_choice *heir_of(const dunlin_request *request, size_t parent)
{
    dn_choice *choice = request->choices;
    while (choice->waits ? choice->node != parent
                         : request->beams->nodes[choice->node].parent != parent)
        choice++;
    return choice;
}

static bool deal_beams(dn_replica *replica, dunlin_request *request)
{
    const dn_beam_search *search = request->beams;
    for (size_t node = search->first_live; node < search->node_count; node++) {
        dn_choice *heir = heir_of(request, search->nodes[node].parent);
        if (heir->waits && !give_node(heir, node, heir))
            return false;
    }
    for (dn_choice *choice = request->choices; choice < end_of(request); choice++) {
        if (choice->waits) {
            start_over(replica, choice);
            choice->node = DN_NO_NODE;
        }
    }
    dn_choice *spare = request->choices;
    for (size_t node = search->first_live; node < search->node_count; node++) {
        bool is_placed = false;
        for (const dn_choice *choice = request->choices; choice < end_of(request); choice++)
            is_placed |= choice->node == node;
        while (!is_placed && !spare->waits)
            spare++;
        if (!is_placed && !give_node(spare, node, heir_of(request, search->nodes[node].parent)))
            return false;
    }
    dn_replica_update_holds(request);
    return true;
}

static bool send_token(dn_choice *choice, const dn_beam_node *node)
{
    dunlin_request *request = choice->request;
    size_t top_count = request->sampling.top_logprobs;
    dn_output *entry = dn_choice_begin_output(choice, choice->sequence.length, false);
    if (!entry)
        return false;
    entry->output.token = node->token.token;
    entry->output.logprob = node->token.logprob;
    entry->output.rank = node->rank;
    memcpy(entry->top, request->beams->tops + node->parent * top_count,
           top_count * sizeof *entry->top);
    dn_output_list_append(&request->staged, entry);
    return dn_choice_accept(choice, entry);
}

/* `path` has room for a node of each round. */
static bool send_result(dn_replica *replica, dn_choice *choice, const dn_beam_node **path)
{
    const dn_beam_search *search = choice->request->beams;
    size_t count = 0;
    for (const dn_beam_node *node = &search->best[dn_choice_index(choice)].last;
         node != search->nodes; node = &search->nodes[node->parent])
        path[count++] = node;
    start_over(replica, choice);
    while (count)
        if (!send_token(choice, path[--count]))
            return false;
    dn_replica_finish(replica, choice);
    return true;
}

static bool send_results(dn_replica *replica, dunlin_request *request)
{
    const dn_beam_node **path = calloc(request->beams->rounds, sizeof(dn_beam_node *));
    bool sent = path != NULL;
    for (dn_choice *choice = request->choices; sent && choice < end_of(request); choice++)
        sent = send_result(replica, choice, path);
    free((void *)path);
    return sent;
}

/* A search may be wider than the seats or the pages allow at once. */
static bool make_room(dn_replica *replica, dunlin_request *request)
{
    bool lacks = false, hoards = false;
    for (const dn_choice *choice = request->choices; choice < end_of(request); choice++) {
        lacks |= !choice->waits && !choice->sequence.running;
        hoards |= choice->waits && choice->sequence.running;
    }
    request->beam_delay = lacks && hoards ? request->beam_delay + 1 : 0;
    for (dn_choice *choice = request->choices; choice < end_of(request); choice++)
        if (request->beam_delay > PATIENCE && choice->waits)
            dn_scheduler_suspend(&replica->scheduler, &choice->sequence);
    return lacks && hoards;
}

bool dn_beams_advance(dn_replica *replica, dunlin_request *request)
{
    if (!request->beams || !request->unfinished)
        return false;
    for (const dn_choice *choice = request->choices; choice < end_of(request); choice++)
        if (!choice->waits)
            return make_room(replica, request);
    if (request->in_flight)
        return false;
    dn_beam_search *search = request->beams;
    if (!dn_beam_search_advance(search) ||
        !(search->live ? deal_beams : send_results)(replica, request))
        dn_replica_fail_memory(replica, request);
    return true;
}
