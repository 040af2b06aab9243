/* Log-probabilities in the three shapes that replies give them. */
#ifndef DUNLIN_SERVER_GENERATION_LOGPROBS_H
#define DUNLIN_SERVER_GENERATION_LOGPROBS_H

#include "base/buffer.h"

/* Where a run of tokens stands in its text. A token's name is the characters that it completes, so
 * the names join to the text even where a character spans tokens. */
typedef struct {
    size_t characters;
    char partial[3];
    size_t partial_length;
} dn_text_cursor;

/* List items for dn_write_list, one for each token. Only completions fill more than `entries`. */
typedef struct {
    dn_buffer entries, tokens, values, offsets;
    dn_text_cursor cursor;
} dn_scores;

typedef struct {
    const dunlin_model *model;
    int64_t alternatives; /* -1 is all */
    bool tokens_as_ids;
} dn_score_style;

typedef void dn_scorer(dn_scores *scores, const dn_score_style *style, const dunlin_output *output);

/* A prompt's first token has no probability: the last two take it as an output at position 0. */
dn_scorer dn_score_for_chat, dn_score_for_completion, dn_score_for_prompt;

size_t dn_scores_bytes(const dn_scores *scores);
/* Drops the items, and keeps the cursor. */
void dn_scores_clear(dn_scores *scores);

#endif
