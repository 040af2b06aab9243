#include "grammar/states.h"

#include <stdlib.h>

/* A state's list is its facts and then its paths. */
enum { ACCEPTS, FREE_TEXT, FACT_WORDS };
enum { FINISHED_PATH, MOST_WORDS = 32 << 20, STEPS_PER_PATH = 2 };

typedef struct {
    dn_expr expr;
    uint32_t rounds, rest;
} path;

static uint32_t number_in(dn_states *states, dn_table *table, const uint32_t *words, size_t count)
{
    if (table->words.count > MOST_WORDS)
        dn_graph_fail(states->graph, "matching it passes the limit of %d MB", MOST_WORDS >> 18);
    uint32_t number = dn_graph_ok(states->graph) ? dn_table_number(table, words, count) : 0;
    if (number != DN_TABLE_FULL)
        return number;
    dn_graph_fail_memory(states->graph);
    return 0;
}

static void push(dn_states *states, dn_words *list, uint32_t word)
{
    if (!dn_words_push(list, word))
        dn_graph_fail_memory(states->graph);
}

static uint32_t path_of(dn_states *states, dn_expr expr, uint32_t rounds, uint32_t rest)
{
    uint32_t number = number_in(states, &states->paths, (uint32_t[]){expr, rounds, rest}, 3);
    if (number == states->seen.count)
        push(states, &states->seen, 0);
    return number;
}

static path read_path(const dn_states *states, uint32_t number)
{
    const uint32_t *words = states->paths.words.words + 3 * (size_t)number;
    return (path){words[0], words[1], words[2]};
}

void dn_states_init(dn_states *states, dn_graph *graph)
{
    *states = (dn_states){.graph = graph, .give_up_at = SIZE_MAX};
    path_of(states, DN_NOTHING, 0, FINISHED_PATH);
    number_in(states, &states->states, (uint32_t[FACT_WORDS]){0}, FACT_WORDS);
}

void dn_states_free(dn_states *states)
{
    dn_table_free(&states->paths);
    dn_table_free(&states->states);
    free(states->pending.words);
    free(states->ended.words);
    free(states->found.words);
    free(states->seen.words);
}

static void follow(dn_states *states, dn_expr expr, uint32_t rest)
{
    if (!states->graph->nodes[expr].is_barren)
        push(states, &states->pending, expr == DN_EMPTY ? rest : path_of(states, expr, 0, rest));
}

/* x* before x* is one path, or `sum: sum "+" sum` would gain a path with each sign. */
static uint32_t path_before(dn_states *states, dn_expr expr, uint32_t rest)
{
    const dn_node *node = &states->graph->nodes[expr];
    bool is_star = node->kind == DN_REPEAT && node->least == 0 && node->most == DN_UNBOUNDED;
    return is_star && read_path(states, rest).expr == expr ? rest : path_of(states, expr, 0, rest);
}

static void allow_text(dn_states *states, uint32_t characters)
{
    states->found.words[FREE_TEXT] = (uint32_t)dn_max(states->found.words[FREE_TEXT], characters);
}

static void unfold_repetition(dn_states *states, path at, const dn_node *node)
{
    if (at.rounds >= node->least)
        push(states, &states->pending, at.rest);
    if (at.rounds == node->most)
        return;
    bool bounded = node->most != DN_UNBOUNDED;
    if (node->first == states->graph->json_character)
        allow_text(states, bounded ? node->most - at.rounds : DN_UNBOUNDED);
    /* Rounds that no longer matter are not counted, so that the same states recur. */
    uint32_t rounds = at.rounds + (bounded || at.rounds < node->least);
    follow(states, node->first, path_of(states, at.expr, rounds, at.rest));
}

/* The path after the step holds the count. */
static void unfold_counted(dn_states *states, path at, const dn_node *node)
{
    path count = read_path(states, at.rest);
    if (count.rounds <= node->most)
        follow(states, node->first, path_of(states, count.expr, count.rounds + 1, count.rest));
}

static void unfold(dn_states *states, uint32_t number, bool at_start, bool at_end)
{
    path at = read_path(states, number);
    const dn_node *node = &states->graph->nodes[at.expr];
    if (number == FINISHED_PATH) {
        states->found.words[ACCEPTS] = true;
    } else if (node->kind == DN_RANGE) {
        if (!at_end)
            push(states, &states->found, number);
    } else if (node->kind == DN_SEQUENCE) {
        follow(states, node->first, path_before(states, node->second, at.rest));
    } else if (node->kind == DN_EITHER) {
        follow(states, node->first, at.rest);
        follow(states, node->second, at.rest);
    } else if (node->kind == DN_REPEAT) {
        unfold_repetition(states, at, node);
    } else if (node->kind == DN_COUNTED) {
        unfold_counted(states, at, node);
    } else if (at.expr == DN_ANY_TEXT_HINT) {
        allow_text(states, DN_UNBOUNDED);
    } else if (at.expr == DN_AT_END || at_start) {
        push(states, at.expr == DN_AT_END && !at_end ? &states->ended : &states->pending, at.rest);
    }
}

static bool gives_up(const dn_states *states)
{
    return states->graph->work > states->give_up_at;
}

static void unfold_pending(dn_states *states, bool at_start, bool at_end)
{
    while (states->pending.count > 0 && dn_graph_spend(states->graph, STEPS_PER_PATH) &&
           !gives_up(states)) {
        uint32_t number = states->pending.words[--states->pending.count];
        if (states->seen.words[number] == states->visit)
            continue;
        states->seen.words[number] = states->visit;
        unfold(states, number, at_start, at_end);
    }
}

static void begin_state(dn_states *states)
{
    states->found.count = 0;
    for (size_t i = 0; i < FACT_WORDS; i++)
        push(states, &states->found, 0);
}

/* The state of the pending paths. */
static dn_state settle(dn_states *states, bool at_start)
{
    begin_state(states);
    states->visit++;
    unfold_pending(states, at_start, false);
    while (states->ended.count > 0)
        push(states, &states->pending, states->ended.words[--states->ended.count]);
    unfold_pending(states, at_start, true);
    if (!dn_graph_ok(states->graph))
        return DN_DEAD_STATE;
    states->pending.count = 0;
    if (gives_up(states))
        return DN_UNKNOWN_STATE;
    dn_words *found = &states->found;
    dn_words_sort(&(dn_words){found->words + FACT_WORDS, found->count - FACT_WORDS});
    return number_in(states, &states->states, found->words, found->count);
}

dn_state dn_state_first(dn_states *states, dn_expr root)
{
    if (!dn_graph_ok(states->graph))
        return DN_DEAD_STATE;
    follow(states, root, FINISHED_PATH);
    return settle(states, true);
}

dn_state dn_state_after(dn_states *states, dn_state state, uint32_t symbol, uint32_t *least,
                        uint32_t *most)
{
    if (!dn_graph_ok(states->graph))
        return DN_DEAD_STATE;
    size_t count;
    const uint32_t *words = dn_table_list(&states->states, state, &count);
    dn_graph_spend(states->graph, count / 4);
    if (gives_up(states))
        return DN_UNKNOWN_STATE;
    for (size_t i = FACT_WORDS; i < count; i++) {
        path at = read_path(states, words[i]);
        const dn_node *range = &states->graph->nodes[at.expr];
        bool below = range->most < symbol;
        bool above = range->least > symbol;
        if (!above)
            *least = (uint32_t)dn_max(*least, below ? range->most + 1 : range->least);
        if (!below)
            *most = (uint32_t)dn_min(*most, above ? range->least - 1 : range->most);
        if (!below && !above)
            push(states, &states->pending, at.rest);
    }
    return states->pending.count ? settle(states, false) : DN_DEAD_STATE;
}

size_t dn_state_paths(const dn_states *states, dn_state state)
{
    size_t count = FACT_WORDS;
    if (state != DN_DEAD_STATE)
        dn_table_list(&states->states, state, &count);
    return count - FACT_WORDS;
}

dn_state_facts dn_state_facts_of(const dn_states *states, dn_state state)
{
    if (state == DN_DEAD_STATE)
        return (dn_state_facts){0};
    size_t count;
    const uint32_t *words = dn_table_list(&states->states, state, &count);
    return (dn_state_facts){words[ACCEPTS], words[FREE_TEXT]};
}

/* A character's bytes are at most this many paths above its repetition. */
static bool reads_free_text(const dn_states *states, uint32_t number)
{
    enum { DEEPEST = 12 };
    for (size_t depth = 0; depth < DEEPEST && number != FINISHED_PATH; depth++) {
        path at = read_path(states, number);
        const dn_node *node = &states->graph->nodes[at.expr];
        if (node->kind == DN_REPEAT && node->first == states->graph->json_character && at.rounds)
            return true;
        number = at.rest;
    }
    return false;
}

dn_state dn_state_without_free_text(dn_states *states, dn_state state)
{
    size_t count;
    const uint32_t *words = dn_table_list(&states->states, state, &count);
    begin_state(states);
    for (size_t i = FACT_WORDS; i < count; i++)
        if (!reads_free_text(states, words[i]))
            push(states, &states->found, words[i]);
    return number_in(states, &states->states, states->found.words, states->found.count);
}

const dn_node *dn_state_range(const dn_states *states, dn_state state, size_t index)
{
    size_t count;
    const uint32_t *words = dn_table_list(&states->states, state, &count);
    return FACT_WORDS + index < count
               ? &states->graph->nodes[read_path(states, words[FACT_WORDS + index]).expr]
               : NULL;
}
