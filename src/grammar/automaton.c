#include "grammar/automaton.h"

#include "grammar/states.h"

#include <stdlib.h>

enum { MOST_STATES = 30000 };

typedef struct {
    uint32_t from, to, least, most;
} edge;

typedef struct {
    bool accepts;
    uint32_t distance;   /* the fewest characters to a place that accepts, or DN_UNBOUNDED */
    bool takes_any_text; /* no plain text leads from here to a dead end */
    dn_expr expr;
} place;

/* Follows two expressions at once. Its places are the pairs of their states. */
typedef struct {
    dn_graph *graph;
    dn_states states;
    bool negates_second;
    uint32_t longest;
    uint32_t closed_to; /* or 0 */
    dn_table pairs;
    place *places;
    edge *edges; /* by the place that they leave, and then by character */
    size_t place_capacity, edge_count, edge_capacity;
} automaton;

dn_expr dn_any_characters(dn_graph *graph, uint32_t least, uint32_t most)
{
    return dn_repeat(graph, dn_symbols(graph, 0, DN_LAST_CHARACTER), least, most);
}

static bool accepts(automaton *work, dn_state first, dn_state second)
{
    dn_states *states = &work->states;
    uint32_t least = 0, most = 0;
    dn_state longer = work->closed_to
                          ? dn_state_after(states, first, work->closed_to, &least, &most)
                          : DN_DEAD_STATE;
    return dn_state_facts_of(states, first).accepts && !dn_state_facts_of(states, longer).accepts &&
           dn_state_facts_of(states, second).accepts != work->negates_second;
}

static uint32_t place_of(automaton *work, dn_state first, dn_state second)
{
    size_t known = work->pairs.ends.count;
    uint32_t number = dn_table_number(&work->pairs, (uint32_t[]){first, second}, 2);
    if (number == DN_TABLE_FULL ||
        !dn_reserve(&work->places, &work->place_capacity, known + 1, sizeof(place)))
        return dn_graph_fail_memory(work->graph);
    if (number == MOST_STATES)
        dn_graph_fail(work->graph, "a pattern passes the limit of %d states", MOST_STATES);
    if (number == known)
        work->places[number] = (place){.accepts = accepts(work, first, second)};
    return number;
}

static void add_edge(automaton *work, edge added)
{
    edge *last = work->edge_count ? &work->edges[work->edge_count - 1] : NULL;
    if (last && last->from == added.from && last->to == added.to && last->most + 1 == added.least)
        last->most = added.most;
    else if (dn_reserve(&work->edges, &work->edge_capacity, work->edge_count + 1, sizeof added))
        work->edges[work->edge_count++] = added;
    else
        dn_graph_fail_memory(work->graph);
}

static void explore(automaton *work)
{
    for (uint32_t from = 0; from < work->pairs.ends.count; from++)
        for (uint32_t symbol = 0, most; symbol <= DN_LAST_CHARACTER; symbol = most + 1) {
            if (!dn_graph_spend(work->graph, 4))
                return;
            const uint32_t *pair = work->pairs.words.words + 2 * (size_t)from;
            uint32_t least = symbol;
            most = DN_LAST_CHARACTER;
            dn_state first = dn_state_after(&work->states, pair[0], symbol, &least, &most);
            dn_state second = first ? dn_state_after(&work->states, pair[1], symbol, &least, &most)
                                    : DN_DEAD_STATE;
            bool spellable = symbol < DN_FIRST_SURROGATE || most > DN_LAST_SURROGATE;
            if (first && (second || work->negates_second) && spellable)
                add_edge(work, (edge){from, place_of(work, first, second), symbol, most});
        }
}

/* Later places come first, since most edges lead to them. */
static void find_distances(automaton *work)
{
    for (size_t i = 0; i < work->pairs.ends.count; i++)
        work->places[i].distance = work->places[i].accepts ? 0 : DN_UNBOUNDED;
    for (bool changed = true; changed && dn_graph_spend(work->graph, work->edge_count / 4);) {
        changed = false;
        for (size_t i = work->edge_count; i-- > 0;) {
            place *from = &work->places[work->edges[i].from];
            uint32_t through = work->places[work->edges[i].to].distance + 1;
            changed |= through < from->distance;
            from->distance = (uint32_t)dn_min(from->distance, through);
        }
    }
}

static bool is_live(const automaton *work, size_t number)
{
    uint32_t distance = work->places[number].distance;
    return distance != DN_UNBOUNDED && distance <= work->longest;
}

static uint32_t next_plain(uint32_t character)
{
    while (!dn_is_plain_character(character))
        character++;
    return character;
}

static void find_places_that_take_any_text(automaton *work)
{
    for (size_t i = 0; i < work->edge_count; i++)
        work->places[work->edges[i].from].takes_any_text = is_live(work, work->edges[i].from);
    for (bool changed = true; changed && dn_graph_spend(work->graph, work->edge_count / 4);) {
        changed = false;
        for (size_t end = work->edge_count, first; end > 0; end = first) {
            uint32_t from = work->edges[end - 1].from, needed = next_plain(0);
            for (first = end; first > 0 && work->edges[first - 1].from == from;)
                first--;
            for (const edge *at = work->edges + first; at < work->edges + end; at++)
                if (at->least <= needed && at->most >= needed &&
                    work->places[at->to].takes_any_text)
                    needed = next_plain(at->most + 1);
            bool fails = work->places[from].takes_any_text && needed <= DN_LAST_CHARACTER;
            work->places[from].takes_any_text &= !fails;
            changed |= fails;
        }
    }
}

/* Under a longest length, an edge is taken only while the string can still end in time. */
static dn_expr write_edge(automaton *work, const edge *taken, dn_spelling spelling)
{
    dn_graph *graph = work->graph;
    const place *to = &work->places[taken->to];
    if (!is_live(work, taken->to) || to->distance == work->longest)
        return DN_NOTHING;
    dn_expr step =
        dn_then(graph, dn_spell_range(graph, taken->least, taken->most, spelling), to->expr);
    return work->longest == DN_UNBOUNDED
               ? step
               : dn_counted(graph, step, work->longest - to->distance - 1);
}

static dn_expr write_out(automaton *work, dn_spelling spelling)
{
    dn_graph *graph = work->graph;
    for (size_t i = 0; i < work->pairs.ends.count; i++)
        work->places[i].expr = is_live(work, i) ? dn_declare(graph) : DN_NOTHING;
    const edge *at = work->edges;
    for (size_t i = 0, left = work->edge_count; i < work->pairs.ends.count; i++) {
        dn_expr ways = dn_either(graph, work->places[i].accepts ? DN_EMPTY : DN_NOTHING,
                                 work->places[i].takes_any_text ? DN_ANY_TEXT_HINT : DN_NOTHING);
        for (; left > 0 && at->from == i; at++, left--)
            ways = dn_either(graph, ways, write_edge(work, at, spelling));
        dn_define(graph, work->places[i].expr, ways);
    }
    dn_expr start = work->places[0].expr;
    return work->longest == DN_UNBOUNDED ? start : dn_count_steps(graph, start);
}

static dn_expr combine(automaton work, dn_expr first, dn_expr second, dn_spelling spelling)
{
    dn_graph *graph = work.graph;
    dn_states_init(&work.states, graph);
    dn_state start = dn_state_first(&work.states, first);
    place_of(&work, start, dn_state_first(&work.states, second));
    explore(&work);
    if (dn_graph_ok(graph))
        find_distances(&work);
    if (dn_graph_ok(graph) && spelling != DN_AS_CHARACTERS && work.longest == DN_UNBOUNDED)
        find_places_that_take_any_text(&work);
    dn_expr result = dn_graph_ok(graph) ? write_out(&work, spelling) : DN_NOTHING;
    dn_states_free(&work.states);
    dn_table_free(&work.pairs);
    free(work.places);
    free(work.edges);
    return result;
}

dn_expr dn_both(dn_graph *graph, dn_expr first, dn_expr second)
{
    return combine((automaton){graph, .longest = DN_UNBOUNDED}, first, second, DN_AS_CHARACTERS);
}

dn_expr dn_except(dn_graph *graph, dn_expr first, dn_expr second)
{
    return combine((automaton){graph, .negates_second = true, .longest = DN_UNBOUNDED}, first,
                   second, DN_AS_CHARACTERS);
}

dn_expr dn_closed_to(dn_graph *graph, dn_expr strings, uint32_t character)
{
    return combine(
        (automaton){graph, .negates_second = true, .longest = DN_UNBOUNDED, .closed_to = character},
        strings, DN_NOTHING, DN_AS_CHARACTERS);
}

dn_expr dn_spell_up_to(dn_graph *graph, dn_expr characters, uint32_t longest, dn_spelling spelling)
{
    return combine((automaton){graph, .negates_second = true, .longest = longest}, characters,
                   DN_NOTHING, spelling);
}

dn_expr dn_spell(dn_graph *graph, dn_expr characters, dn_spelling spelling)
{
    return dn_spell_up_to(graph, characters, DN_UNBOUNDED, spelling);
}
