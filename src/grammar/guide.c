#include "grammar/guide.h"

#include "grammar/constraint.h"

#include <stdlib.h>

enum { BYTES = 256, MOST_ROWS = 16 << 10, CACHED_MASKS = 256, MOST_MASK_WORK = 8 << 20 };
static const dn_state UNKNOWN = UINT32_MAX;

struct dn_guide {
    const dn_vocabulary *vocabulary;
    dn_graph graph;
    dn_states states;
    dn_state start;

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
    while (guide->row_of.count <= state)
        if (!dn_words_push(&guide->row_of, 0))
            return dn_graph_fail_memory(&guide->graph);
    return state;
}

static dn_state learn_step(dn_guide *guide, dn_state state, uint8_t byte)
{
    uint32_t least = 0, most = BYTES - 1;
    dn_state next = track(guide, dn_state_after(&guide->states, state, byte, &least, &most));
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
    return next != UNKNOWN ? next : learn_step(guide, state, byte);
}

static dunlin_status report(const dn_guide *guide, dunlin_error *error)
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
    dunlin_status status = report(made, error);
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

dn_state dn_guide_advance(dn_guide *guide, dn_state state, int32_t token)
{
    const dn_token_text *text = &guide->vocabulary->tokens[token];
    uint32_t least = 0, most = 0;
    guide->graph.work = 0;
    if (text->is_special || text->length == 0)
        return track(guide, dn_state_after(&guide->states, state,
                                           DN_FIRST_TOKEN_SYMBOL + (uint32_t)token, &least, &most));
    for (size_t i = 0; i < text->length && state != DN_DEAD_STATE; i++)
        state = step(guide, state, (uint8_t)text->bytes[i]);
    return state;
}

bool dn_guide_accepts(const dn_guide *guide, dn_state state)
{
    return dn_state_facts_of(&guide->states, state).accepts;
}

static void walk(dn_guide *guide, const dn_trie *trie, dn_state state, uint64_t *mask)
{
    dn_state above[DN_LONGEST_TOKEN + 1];
    above[0] = state;
    for (size_t at = 0; at < trie->count;) {
        const dn_trie_node *node = &trie->nodes[at];
        dn_state next = above[node->depth + 1] = step(guide, above[node->depth], node->byte);
        at = next == DN_DEAD_STATE ? node->end : at + 1;
        if (next != DN_DEAD_STATE && node->token >= 0)
            dn_mask_allow(mask, (size_t)node->token);
    }
}

static void compute_mask(dn_guide *guide, dn_state state, uint64_t *mask)
{
    const dn_vocabulary *vocabulary = guide->vocabulary;
    size_t free_text = dn_min(dn_state_facts_of(&guide->states, state).free_text, DN_LONGEST_PLAIN);
    memcpy(mask, vocabulary->plain_masks + free_text * vocabulary->mask_words,
           vocabulary->mask_words * sizeof *mask);
    if (free_text < DN_LONGEST_PLAIN)
        walk(guide, &vocabulary->plain,
             free_text ? track(guide, dn_state_without_free_text(&guide->states, state)) : state,
             mask);
    walk(guide, &vocabulary->others, state, mask);
    const dn_node *range;
    for (size_t i = 0; (range = dn_state_range(&guide->states, state, i)); i++)
        if (range->least >= DN_FIRST_TOKEN_SYMBOL)
            dn_mask_allow(mask, range->least - DN_FIRST_TOKEN_SYMBOL);
}

dunlin_status dn_guide_mask(dn_guide *guide, dn_state state, uint64_t *mask, dunlin_error *error)
{
    size_t bytes = guide->vocabulary->mask_words * sizeof *mask, slot = state % CACHED_MASKS;
    uint64_t **cached = &guide->masks[slot];
    if (*cached && guide->masked[slot] == state) {
        memcpy(mask, *cached, bytes);
        return report(guide, error);
    }
    guide->graph.work_limit = MOST_MASK_WORK;
    guide->graph.work = 0;
    compute_mask(guide, state, mask);
    *cached = *cached ? *cached : malloc(bytes);
    if (*cached)
        memcpy(*cached, mask, bytes);
    guide->masked[slot] = state;
    return report(guide, error);
}
