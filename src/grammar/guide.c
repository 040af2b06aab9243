#include "grammar/guide.h"

#include "grammar/constraint.h"

#include <stdlib.h>

enum { BYTES = 256, MOST_ROWS = 16 << 10, CACHED_MASKS = 256, MOST_MASK_WORK = 8 << 20 };
enum { HURRIED_WORK = 48 << 10, TURN_WORK = 128 << 10 };
/* Larger tables take too long to grow for a caller in a hurry. */
enum { MOST_HURRIED_PATHS = 1 << 17, MOST_HURRIED_WORDS = 4 << 20 };

struct dn_guide {
    const dn_vocabulary *vocabulary;
    dn_graph graph;
    dn_states states;
    dn_state start;
    size_t pause_at; /* past this much of the graph's work, no step is learnt */

    /* The states after each byte, for the states that have a row. Row 0 knows nothing. */
    dn_words row_of;
    dn_state *rows;
    size_t row_count, row_capacity;

    dn_state masked[CACHED_MASKS];
    uint64_t *masks[CACHED_MASKS];
};

static bool add_row(dn_guide *guide)
{
    if (!dn_reserve(&guide->rows, &guide->row_capacity, guide->row_count + 1,
                    BYTES * sizeof(dn_state)))
        return false;
    memset(guide->rows + guide->row_count++ * BYTES, 0xff, BYTES * sizeof(dn_state));
    return true;
}

static dn_state track(dn_guide *guide, dn_state state)
{
    while (state != DN_UNKNOWN_STATE && guide->row_of.count <= state)
        if (!dn_words_push(&guide->row_of, 0))
            return dn_graph_fail_memory(&guide->graph);
    return state;
}

static dn_state find_next(dn_guide *guide, dn_state state, uint32_t symbol, uint32_t *least,
                          uint32_t *most)
{
    size_t work = guide->graph.work;
    dn_state next = work > guide->pause_at
                        ? DN_UNKNOWN_STATE
                        : dn_state_after(&guide->states, state, symbol, least, most);
    /* What is given up does not count towards the limit. */
    if (next == DN_UNKNOWN_STATE)
        guide->graph.work = work;
    return track(guide, next);
}

static dn_state learn_step(dn_guide *guide, dn_state state, uint8_t byte)
{
    uint32_t least = 0, most = BYTES - 1;
    dn_state next = find_next(guide, state, byte, &least, &most);
    if (next == DN_UNKNOWN_STATE)
        return next;
    if (guide->row_count == MOST_ROWS) {
        memset(guide->row_of.words, 0, guide->row_of.count * sizeof(uint32_t));
        guide->row_count = 1;
    }
    uint32_t *row = &guide->row_of.words[state];
    if (!*row && add_row(guide))
        *row = (uint32_t)guide->row_count - 1;
    for (uint32_t same = least; *row && same <= most; same++)
        guide->rows[(size_t)*row * BYTES + same] = next;
    return next;
}

static inline dn_state step(dn_guide *guide, dn_state state, uint8_t byte)
{
    dn_state next = guide->rows[(size_t)guide->row_of.words[state] * BYTES + byte];
    return next != DN_UNKNOWN_STATE ? next : learn_step(guide, state, byte);
}

dunlin_status dn_guide_status(const dn_guide *guide, dunlin_error *error)
{
    if (error && !dn_graph_ok(&guide->graph))
        *error = guide->graph.failure;
    return guide->graph.failure.status;
}

dunlin_status dn_guide_create(const dn_vocabulary *vocabulary, json_object *constraint,
                              dn_guide **guide, dunlin_error *error)
{
    dn_guide *made = *guide = calloc(1, sizeof *made);
    if (!made)
        return dn_fail_memory(error);
    made->vocabulary = vocabulary;
    dn_graph_init(&made->graph);
    dn_expr root = dn_constraint(&made->graph, vocabulary, constraint);
    dn_graph_finish(&made->graph, root);
    dn_states_init(&made->states, &made->graph);
    made->start = track(made, dn_state_first(&made->states, root));
    if (!add_row(made))
        dn_graph_fail_memory(&made->graph);
    dunlin_status status = dn_guide_status(made, error);
    if (status != DUNLIN_OK) {
        dn_guide_free(made);
        *guide = NULL;
    }
    return status;
}

void dn_guide_free(dn_guide *guide)
{
    if (!guide)
        return;
    for (size_t i = 0; i < CACHED_MASKS; i++)
        free(guide->masks[i]);
    free(guide->rows);
    free(guide->row_of.words);
    dn_states_free(&guide->states);
    dn_graph_free(&guide->graph);
    free(guide);
}

dn_state dn_guide_start(const dn_guide *guide)
{
    return guide->start;
}

static void begin_work(dn_guide *guide, size_t done, dn_patience patience)
{
    size_t more = patience == DN_IN_A_HURRY ? HURRIED_WORK : TURN_WORK;
    guide->graph.work_limit = MOST_MASK_WORK;
    guide->graph.work = done;
    guide->pause_at = patience == DN_TO_THE_END ? SIZE_MAX : done + more;
    guide->states.give_up_at = patience == DN_IN_A_HURRY ? guide->pause_at : SIZE_MAX;
    if (patience == DN_IN_A_HURRY && (guide->states.paths.ends.count > MOST_HURRIED_PATHS ||
                                      guide->states.states.words.count > MOST_HURRIED_WORDS))
        guide->states.give_up_at = 0;
}

static dn_state advance(dn_guide *guide, dn_state state, int32_t token)
{
    const dn_token_text *text = &guide->vocabulary->tokens[token];
    uint32_t least = 0, most = 0;
    if (text->is_special || text->length == 0)
        return find_next(guide, state, DN_FIRST_TOKEN_SYMBOL + (uint32_t)token, &least, &most);
    for (size_t i = 0; i < text->length && state != DN_DEAD_STATE && state != DN_UNKNOWN_STATE; i++)
        state = step(guide, state, (uint8_t)text->bytes[i]);
    return state;
}

dn_state dn_guide_advance(dn_guide *guide, dn_state state, int32_t token)
{
    begin_work(guide, 0, DN_TO_THE_END);
    return advance(guide, state, token);
}

bool dn_guide_accepts(const dn_guide *guide, dn_state state)
{
    return dn_state_facts_of(&guide->states, state).accepts;
}

/* Finds the states on the way from the root to the node where a walk paused. */
static bool retrace(dn_guide *guide, const dn_trie *trie, size_t paused, dn_state *above)
{
    for (size_t at = 0; at < paused;) {
        const dn_trie_node *node = &trie->nodes[at];
        if (node->end <= paused) {
            at = node->end;
            continue;
        }
        above[node->depth + 1] = step(guide, above[node->depth], node->byte);
        if (above[node->depth + 1] == DN_UNKNOWN_STATE)
            return false;
        at++;
    }
    return true;
}

/* False if it paused. */
static bool walk(dn_guide *guide, const dn_trie *trie, dn_guide_cursor *cursor)
{
    dn_state above[DN_LONGEST_TOKEN + 1];
    uint64_t *mask = cursor->mask;
    above[0] = cursor->root;
    if (!retrace(guide, trie, cursor->node, above))
        return false;
    for (size_t at = cursor->node; at < trie->count;) {
        const dn_trie_node *node = &trie->nodes[at];
        dn_state next = above[node->depth + 1] = step(guide, above[node->depth], node->byte);
        if (next == DN_UNKNOWN_STATE) {
            cursor->node = at;
            return false;
        }
        at = next == DN_DEAD_STATE ? node->end : at + 1;
        if (next != DN_DEAD_STATE && node->token >= 0)
            dn_mask_allow(mask, (size_t)node->token);
    }
    return true;
}

static size_t mask_bytes(const dn_guide *guide)
{
    return guide->vocabulary->mask_words * sizeof(uint64_t);
}

static bool take_token(dn_guide *guide, dn_guide_cursor *cursor)
{
    dn_state next = advance(guide, cursor->state, cursor->token);
    if (next == DN_UNKNOWN_STATE)
        return false;
    cursor->state = next;
    cursor->stage = DN_MASK_DUE;
    return true;
}

static bool begin_mask(dn_guide *guide, dn_guide_cursor *cursor)
{
    const dn_vocabulary *vocabulary = guide->vocabulary;
    dn_state state = cursor->state;
    size_t slot = state % CACHED_MASKS;
    if (guide->masks[slot] && guide->masked[slot] == state) {
        memcpy(cursor->mask, guide->masks[slot], mask_bytes(guide));
        cursor->stage = DN_MASK_READY;
        return true;
    }
    if (dn_state_paths(&guide->states, state) > guide->states.give_up_at)
        return false;
    size_t free_text = dn_min(dn_state_facts_of(&guide->states, state).free_text, DN_LONGEST_PLAIN);
    memcpy(cursor->mask, vocabulary->plain_masks + free_text * vocabulary->mask_words,
           mask_bytes(guide));
    const dn_node *range;
    for (size_t i = 0; (range = dn_state_range(&guide->states, state, i)); i++)
        if (range->least >= DN_FIRST_TOKEN_SYMBOL)
            dn_mask_allow(cursor->mask, range->least - DN_FIRST_TOKEN_SYMBOL);
    cursor->stage = free_text < DN_LONGEST_PLAIN ? DN_IN_PLAIN : DN_IN_OTHERS;
    cursor->root = free_text && cursor->stage == DN_IN_PLAIN
                       ? track(guide, dn_state_without_free_text(&guide->states, state))
                       : state;
    return true;
}

static bool walk_plain(dn_guide *guide, dn_guide_cursor *cursor)
{
    if (!walk(guide, &guide->vocabulary->plain, cursor))
        return false;
    cursor->stage = DN_IN_OTHERS;
    cursor->root = cursor->state;
    cursor->node = 0;
    return true;
}

static bool walk_others(dn_guide *guide, dn_guide_cursor *cursor)
{
    if (!walk(guide, &guide->vocabulary->others, cursor))
        return false;
    size_t slot = cursor->state % CACHED_MASKS;
    guide->masks[slot] = guide->masks[slot] ? guide->masks[slot] : malloc(mask_bytes(guide));
    if (guide->masks[slot])
        memcpy(guide->masks[slot], cursor->mask, mask_bytes(guide));
    guide->masked[slot] = cursor->state;
    cursor->stage = DN_MASK_READY;
    return true;
}

bool dn_guide_work(dn_guide *guide, dn_guide_cursor *cursor, dn_patience patience)
{
    static bool (*const stages[])(dn_guide *, dn_guide_cursor *) = {[DN_TOKEN_DUE] = take_token,
                                                                    [DN_MASK_DUE] = begin_mask,
                                                                    [DN_IN_PLAIN] = walk_plain,
                                                                    [DN_IN_OTHERS] = walk_others};
    begin_work(guide, cursor->work, patience);
    while (cursor->stage != DN_MASK_READY && dn_graph_ok(&guide->graph) &&
           stages[cursor->stage](guide, cursor))
        continue;
    cursor->work = guide->graph.work;
    return cursor->stage == DN_MASK_READY || !dn_graph_ok(&guide->graph);
}

dunlin_status dn_guide_mask(dn_guide *guide, dn_state state, uint64_t *mask, dunlin_error *error)
{
    dn_guide_work(guide, &(dn_guide_cursor){state, mask}, DN_TO_THE_END);
    return dn_guide_status(guide, error);
}
