#include "text/tokenizer/models/unigram.h"

#include <math.h>
#include <stdlib.h>

/* An unknown character scores this much under the lowest token. */
enum { UNKNOWN_PENALTY = 10 };

static bool keep_shadowed(dn_token_table *vocabulary, dn_text_span name)
{
    int32_t entry = dn_string_set_find(&vocabulary->names, name);
    return entry < 0 ||
           (dn_id_list_append(&vocabulary->shadowed_entries, &entry, 1) &&
            dn_id_list_append(&vocabulary->shadowed_ids, &vocabulary->ids.ids[entry], 1));
}

static dunlin_status read_piece(dn_item_reader *reader)
{
    dn_unigram *unigram = reader->built;
    dn_scanner *scanner = &reader->scanner;
    double score;
    if (!dn_scan_symbol(scanner, '[') || !dn_scan_string(scanner, &reader->text) ||
        !dn_scan_symbol(scanner, ',') || !dn_scan_real(scanner, unigram->exact_scores, &score) ||
        !dn_scan_symbol(scanner, ']'))
        return dn_fail_item(reader, "must be a token and a finite score");
    if (reader->index > DN_MAX_TOKEN_ID)
        return dn_fail_item(reader, "is past the limit of 4194303");
    DN_TRY(dn_check_item_text(reader));
    dn_text_span name = dn_text_span_of(&reader->text);
    int32_t entry = keep_shadowed(unigram->vocabulary, name)
                        ? dn_token_table_put(unigram->vocabulary, name, (int32_t)reader->index)
                        : -1;
    if (entry < 0 ||
        !dn_reserve(&unigram->scores, &unigram->capacity, (size_t)entry + 1, sizeof score))
        return dn_fail_memory(reader->error);
    unigram->scores[entry] = score;
    unigram->lowest_score = fmin(unigram->lowest_score, score);
    return DUNLIN_OK;
}

dunlin_status dn_unigram_read(dn_fields *fields, dn_text_span vocab, dn_token_table *vocabulary,
                              dn_unigram *unigram)
{
    unigram->vocabulary = vocabulary;
    unigram->lowest_score = INFINITY;
    /* Only a guess, which saves rehashing. */
    size_t expected = dn_count_byte(vocab, '[');
    if (expected <= DN_MAX_TOKEN_ID && !dn_map_reserve(&vocabulary->names.by_hash, expected))
        return dn_fail_memory(fields->error);
    DN_TRY(dn_read_items(vocab, "vocab", "[]", read_piece, unigram, fields->error));
    if (vocabulary->ids.count == 0)
        return dn_fail_field(fields->error, "vocab", "vocab is empty");
    dn_token_table_read_options(fields, vocabulary);
    int64_t last = (int64_t)dn_token_table_size(vocabulary) - 1;
    vocabulary->unknown_id = (int32_t)dn_field_integer(fields, "unk_id", -1, 0, last);
    DN_TRY(fields->status);
    return dn_token_table_index(vocabulary, &unigram->trie, fields->error);
}

void dn_unigram_free(dn_unigram *unigram)
{
    free(unigram->trie.edges.slots);
    free(unigram->scores);
}

/* The last token of the best path to a byte. */
typedef struct dn_lattice_node {
    double score;
    int32_t id;
    int32_t link; /* where the token starts, or -1 while no path ends here */
} node;

/* Of equal paths the first stays, which is the one with the longer last token. */
static bool offer(node *nodes, size_t start, size_t end, int32_t id, double score)
{
    score += nodes[start].score;
    bool better = nodes[end].link < 0 || score > nodes[end].score;
    if (better)
        nodes[end] = (node){score, id, (int32_t)start};
    return better;
}

static dunlin_status find_best_paths(const dn_unigram *unigram, dn_text_span word, node *nodes,
                                     dunlin_error *error)
{
    const dn_token_table *vocabulary = unigram->vocabulary;
    for (size_t at = 0; at <= word.length; at++)
        nodes[at] = (node){.link = -1};
    for (size_t start = 0, next = 0, round = 0; start < word.length; start = next, round++) {
        DN_TRY(dn_poll_interrupt(round, error));
        int32_t code = dn_next_character(word, &next);
        bool is_known = false;
        dn_text_trie_place place = {0};
        for (size_t end = start; end < word.length && place.node >= 0;) {
            place = dn_text_trie_step(&unigram->trie, place.node, word, &end);
            if (place.value < 0)
                continue;
            offer(nodes, start, end, vocabulary->ids.ids[place.value],
                  unigram->scores[place.value]);
            is_known = is_known || end == next;
        }
        if (!is_known &&
            offer(nodes, start, next, vocabulary->unknown_id,
                  unigram->lowest_score - UNKNOWN_PENALTY) &&
            vocabulary->unknown_id < 0)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "tokenizer.json has neither U+%04X in vocab nor an unk_id",
                           (unsigned)code);
    }
    return DUNLIN_OK;
}

/* Turns the links of the path to `end` around: each gives the end of the next token, or 0. */
static void link_forwards(node *nodes, int32_t end)
{
    for (int32_t next = 0; end >= 0;) {
        int32_t start = nodes[end].link;
        nodes[end].link = next;
        next = end;
        end = start;
    }
}

/* A run of unknown characters is one token, unless each of its bytes has a token. */
static bool append_unknown(const dn_token_table *vocabulary, dn_text_span run, dn_id_list *tokens)
{
    const int32_t *ids = vocabulary->ids.ids;
    int32_t entry = dn_string_set_find(&vocabulary->names, run);
    if (entry >= 0)
        return dn_id_list_append(tokens, &ids[entry], 1);
    size_t before = tokens->count;
    for (size_t at = 0; at < run.length; at++) {
        entry = vocabulary->of_byte[(unsigned char)run.data[at]];
        if (entry < 0) {
            tokens->count = before;
            return dn_id_list_append(tokens, &vocabulary->unknown_id, 1);
        }
        if (!dn_id_list_append(tokens, &ids[entry], 1))
            return false;
    }
    return true;
}

dunlin_status dn_unigram_encode(const dn_unigram *unigram, dn_lattice *lattice, dn_text_span word,
                                dn_id_list *tokens, dunlin_error *error)
{
    if (!dn_reserve(&lattice->nodes, &lattice->capacity, word.length + 1, sizeof(node)))
        return dn_fail_memory(error);
    node *nodes = lattice->nodes;
    DN_TRY(find_best_paths(unigram, word, nodes, error));
    link_forwards(nodes, (int32_t)word.length);
    int32_t unknown = unigram->vocabulary->unknown_id;
    for (size_t start = 0, end; start < word.length; start = end) {
        end = (size_t)nodes[start].link;
        int32_t id = nodes[end].id;
        while (id == unknown && end < word.length && nodes[nodes[end].link].id == unknown)
            end = (size_t)nodes[end].link;
        if (id == unknown
                ? !append_unknown(unigram->vocabulary, dn_subspan(word, start, end), tokens)
                : !dn_id_list_append(tokens, &id, 1))
            return dn_fail_memory(error);
    }
    return DUNLIN_OK;
}
