/* What to do with one row of logits, as data.
 *
 * Log-probabilities are of the logits as they come. For a draw, they are edited and masked. At
 * temperature 0 the largest wins. Otherwise min-p, top-k and then top-p set a lowest logit, keeping
 * ties together, and the largest (logit - peak) / temperature plus Gumbel noise wins. Ties go to
 * the lowest id. */
#ifndef DUNLIN_MODEL_DRAW_H
#define DUNLIN_MODEL_DRAW_H

#include "base/numbers.h"
#include "dunlin.h"

/* In this order: the bias is added; a repeated token's logit is divided by the repetition penalty
 * if it is positive, and else multiplied; the two penalties are subtracted. */
typedef struct {
    int32_t token;
    uint32_t repeated;
    float bias; /* -infinity bans the token */
    float frequency_penalty, presence_penalty;
} dn_logit_edit;

DN_PORTABLE float dn_edited_logit(float logit, const dn_logit_edit *edit, float repetition_penalty)
{
    logit += edit->bias;
    if (edit->repeated)
        logit = logit > 0 ? logit / repetition_penalty : logit * repetition_penalty;
    return logit - edit->frequency_penalty - edit->presence_penalty;
}

enum { DN_DRAW_TOKEN = -1 };

/* What is given in the place of log-probabilities. */
typedef struct {
    bool are_logits; /* they are not normalised */
    /* They are of the logits that the draw is made from: edited, masked, and unless it is greedy
     * cut off and divided by the temperature. */
    bool are_processed;
} dn_score_mode;

typedef struct {
    uint32_t row;  /* among the step's wanted rows */
    int32_t given; /* a token that is only scored, or DN_DRAW_TOKEN */

    /* A token's noise is -log(-log1p(-u)), where u is (dn_mix(noise + token) / 4096 + 0.5) / 2^52
     * with the quotient rounded down. A draft's token, here and in its result, is the one that its
     * row stands for. */
    uint64_t noise;
    float temperature, min_p, top_p, repetition_penalty;
    const uint64_t *mask;       /* a bit for each token that is allowed; NULL: all are */
    const dn_logit_edit *edits; /* at most one for a token */
    size_t edit_count;
    uint32_t top_k; /* 0: all */

    bool wants_logprobs;
    /* Only the CPU's sampler reads these two; see executor/common/rescoring.h. */
    dn_score_mode scores;
    const int32_t *listed; /* the tokens for `top`, in place of the likeliest; or NULL */

    size_t top_count;    /* up to the whole vocabulary */
    dunlin_logprob *top; /* gets the likeliest, in order */
} dn_draw;

DN_PORTABLE bool dn_has_usual_scores(const dn_draw *draw)
{
    return !draw->wants_logprobs ||
           !(draw->listed || draw->scores.are_logits || draw->scores.are_processed);
}

typedef struct {
    bool is_number; /* false if a logit is NaN or +infinity, or all are -infinity */
    int32_t token;  /* -1 if the draw leaves none */
    /* With `wants_logprobs`. The rank is 1 more than the logits that are greater. */
    float logprob;
    uint32_t rank;
} dn_drawn;

#endif
