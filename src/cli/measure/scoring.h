/* Cuts a text into windows, and has a model give its whole distribution at each scored token. */
#ifndef DUNLIN_CLI_MEASURE_SCORING_H
#define DUNLIN_CLI_MEASURE_SCORING_H

#include "base/error.h"

/* Windows lie end to end in `tokens`. Only the last may be shorter than `context`, and each has at
 * least one scored token: one with `min_context` tokens or more before it in its window. */
typedef struct {
    int32_t *tokens;
    size_t length, context, min_context;
} dn_windows;

/* Cuts `tokens` into at most `most` windows, and drops a tail with nothing to score. `start`,
 * unless it is negative, takes the place of each window's first token. */
void dn_windows_cut(dn_windows *windows, size_t most, int32_t start);
size_t dn_windows_count(const dn_windows *windows);
size_t dn_scored_in_window(const dn_windows *windows, size_t window);
size_t dn_scored_in_all(const dn_windows *windows);

/* `row` counts the window's scored tokens. `output->top` is the whole vocabulary. */
typedef void dn_row_reader(void *user, size_t row, const dunlin_output *output);

/* The model must be open with no limit on max_logprobs. */
dunlin_status dn_score_window(dunlin_model *model, const dn_windows *windows, size_t window,
                              dn_row_reader *reader, void *user, dunlin_error *error);

#endif
