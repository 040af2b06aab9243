#include "api/check/draws.h"

#include <math.h>

enum { TOP = 5 };

static const uint64_t MASK[] = {0x9e3779b97f4a7c15, 0, 0xffff0000ffff, 1, 0x1234567};
static const uint64_t EMPTY_MASK[DN_COUNT(MASK)];
_Static_assert(DN_COUNT(MASK) * 64 >= DN_MINIATURE_VOCAB, "a bit for each token");

/* Token 7 wins, unless a term is lost. */
static const dn_logit_edit EDITS[] = {
    {3, .bias = -INFINITY},
    {5, .repeated = 1, .bias = 150},
    {7, .bias = 100},
    {11, .bias = 150, .frequency_penalty = 40, .presence_penalty = 40},
};

/* A draft's draws are of the first two kinds. What a row leaves at 0 is neutral. */
static const struct {
    const char *name;
    dn_draw draw;
} KINDS[] = {
    {"a greedy draw", {0}},
    {"a draw with top-k and top-p", {.temperature = 1.5F, .top_k = 40, .top_p = 0.3F}},
    {"a draw at a temperature", {.temperature = 0.8F, .top_count = TOP}},
    {"a draw with min-p", {.temperature = 0.5F, .min_p = 0.4F}},
    {"a draw with top-k", {.temperature = 2, .top_k = 3}},
    {"a draw with penalties", {.edits = EDITS, .edit_count = DN_COUNT(EDITS)}},
    {"a masked draw", {.temperature = 1, .mask = MASK}},
    {"a draw with everything masked", {.mask = EMPTY_MASK}},
    {"the score of a given token", {.given = 123, .top_count = TOP}},
};

static dn_draw draw_of(size_t kind, size_t row, dunlin_logprob *top)
{
    dn_draw draw = KINDS[kind].draw;
    draw.row = (uint32_t)row;
    draw.given = draw.given ? draw.given : DN_DRAW_TOKEN;
    draw.noise = dn_mix(row);
    draw.top_p = draw.top_p > 0 ? draw.top_p : 1;
    draw.repetition_penalty = draw.edits ? 2 : 1;
    draw.wants_logprobs = true;
    draw.top = top;
    return draw;
}

static bool is_close(float a, float b)
{
    return fabsf(a - b) < 1e-4F;
}

/* `nudge` moves the thresholds and the temperature as far as a device's FP32 may. */
static bool is_specified(dn_draw draw, dn_drawn found, const dn_model *model, const float *logit_V,
                         float nudge)
{
    const dunlin_logprob *found_top = draw.top;
    dunlin_logprob top[TOP];
    float scratch[DN_MINIATURE_VOCAB];
    draw.top = top;
    draw.temperature *= nudge;
    draw.min_p *= nudge;
    draw.top_p *= draw.top_p < 1 ? nudge : 1;
    dn_drawn expected = dn_spec_draw(&draw, logit_V, model->token_V, model->vocab,
                                     (dn_spec_scratch){scratch, DN_COUNT(scratch)});
    if (!expected.is_number || !found.is_number)
        return expected.is_number == found.is_number;
    if (found.token != expected.token || expected.token < 0)
        return found.token == expected.token;
    for (size_t i = 0; i < draw.top_count; i++)
        if (found_top[i].token != top[i].token || !is_close(found_top[i].logprob, top[i].logprob))
            return false;
    return found.rank == expected.rank && is_close(found.logprob, expected.logprob);
}

dunlin_status dn_check_draws(dn_executor *executor, dn_ticket ticket, const dn_miniature *miniature,
                             dn_range rows, const float *logits, const char **wrong,
                             dunlin_error *error)
{
    static const float nudges[] = {1, 1 - 1e-4F, 1 + 1e-4F};
    size_t kinds = miniature->spec.target ? 2 : DN_COUNT(KINDS);
    for (size_t first = 0; first < kinds; first += rows.count) {
        struct {
            dn_draw draws[DN_COUNT(KINDS)];
            dn_drawn found[DN_COUNT(KINDS)];
            dunlin_logprob tops[DN_COUNT(KINDS)][TOP];
        } set;
        size_t count = dn_min(kinds - first, rows.count);
        for (size_t i = 0; i < count; i++)
            set.draws[i] = draw_of(first + i, rows.first + i, set.tops[i]);
        DN_TRY(executor->kind->start_draws(executor, ticket, 0, set.draws, count, error));
        DN_TRY(executor->kind->finish_draws(executor, ticket, 0, set.found, error));
        for (size_t i = 0; i < count; i++) {
            size_t tried = 0;
            while (tried < DN_COUNT(nudges) &&
                   !is_specified(set.draws[i], set.found[i], &miniature->model,
                                 logits + i * DN_MINIATURE_VOCAB, nudges[tried]))
                tried++;
            if (tried == DN_COUNT(nudges) && !*wrong)
                *wrong = KINDS[first + i].name;
        }
    }
    return DUNLIN_OK;
}
