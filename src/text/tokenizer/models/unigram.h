/* Unigram: each token has a score, and a word is cut where the sum is highest. */
#ifndef DUNLIN_TEXT_TOKENIZER_UNIGRAM_H
#define DUNLIN_TEXT_TOKENIZER_UNIGRAM_H

#include "text/tokenizer/models/vocabulary.h"

typedef struct {
    dn_token_table *vocabulary;
    dn_text_trie trie;
    double *scores; /* of each entry */
    size_t capacity;
    double lowest_score;
    /* Set before reading. Sums that tie, as in a run of one character, turn on a score's last bit,
     * which the library's JSON reader rounds otherwise than Python's. */
    bool exact_scores;
} dn_unigram;

/* `fields` is the "model" section, and `vocab` the JSON text of that member. */
dunlin_status dn_unigram_read(dn_fields *fields, dn_text_span vocab, dn_token_table *vocabulary,
                              dn_unigram *unigram);
void dn_unigram_free(dn_unigram *unigram);

/* One thread's memory: the best way to reach each byte of a word. Start from {0}. */
typedef struct {
    struct dn_lattice_node *nodes;
    size_t capacity;
} dn_lattice;

/* `word` is shorter than 2 GB. */
dunlin_status dn_unigram_encode(const dn_unigram *unigram, dn_lattice *lattice, dn_text_span word,
                                dn_id_list *tokens, dunlin_error *error);

#endif
