/* model/draw.h, by counting rather than sorting. */
#include "model/spec/operations.h"

#include <math.h>

static size_t count_above(const float *x_V, size_t V, float level)
{
    size_t count = 0;
    for (size_t v = 0; v < V; v++)
        count += x_V[v] > level;
    return count;
}

/* The sum of exp((x - peak) / temperature) over all x above `level`. */
static double mass_above(const float *x_V, size_t V, float level, double peak, double temperature)
{
    double mass = 0;
    for (size_t v = 0; v < V; v++)
        mass += x_V[v] > level ? exp((x_V[v] - peak) / temperature) : 0;
    return mass;
}

static void edit_and_mask(const dn_draw *draw, float *x_V, size_t V)
{
    for (size_t i = 0; i < draw->edit_count; i++) {
        const dn_logit_edit *edit = &draw->edits[i];
        float x = x_V[edit->token] + edit->bias;
        if (edit->repeated)
            x = x > 0 ? x / draw->repetition_penalty : x * draw->repetition_penalty;
        x_V[edit->token] = x - edit->frequency_penalty - edit->presence_penalty;
    }
    for (size_t v = 0; draw->mask && v < V; v++)
        if (!(draw->mask[v / 64] >> v % 64 & 1))
            x_V[v] = -INFINITY;
}

/* Bans what min-p, top-k and top-p leave out. A ban changes nothing above it, so any order does. */
static void truncate_tail(const dn_draw *draw, float *x_V, size_t V, double peak)
{
    for (size_t v = 0; v < V; v++)
        if (exp((x_V[v] - peak) / draw->temperature) < draw->min_p ||
            (draw->top_k && count_above(x_V, V, x_V[v]) >= draw->top_k))
            x_V[v] = -INFINITY;
    if (draw->top_p >= 1)
        return;
    double nucleus = draw->top_p * mass_above(x_V, V, -INFINITY, peak, draw->temperature);
    float lowest = (float)peak;
    for (size_t v = 0; v < V; v++)
        if (x_V[v] < lowest && mass_above(x_V, V, x_V[v], peak, draw->temperature) < nucleus)
            lowest = x_V[v];
    for (size_t v = 0; v < V; v++)
        x_V[v] = x_V[v] < lowest ? -INFINITY : x_V[v];
}

static double gumbel_noise(uint64_t noise, size_t token)
{
    return -log(-log1p(-((double)(dn_mix(noise + token) >> 12) + 0.5) * 0x1p-52));
}

/* The winner's row, or V if no token is left. */
static size_t choose(const dn_draw *draw, float *x_V, const int32_t *token_V, size_t V)
{
    edit_and_mask(draw, x_V, V);
    size_t best = dn_spec_largest(x_V, V);
    double peak = x_V[best], best_score = -INFINITY;
    if (peak == -INFINITY)
        return V;
    if (draw->temperature == 0)
        return best;
    truncate_tail(draw, x_V, V, peak);
    for (size_t v = 0; v < V; v++) {
        double score = (x_V[v] - peak) / draw->temperature +
                       gumbel_noise(draw->noise, token_V ? (size_t)token_V[v] : v);
        best = score > best_score ? v : best;
        best_score = fmax(best_score, score);
    }
    return best;
}

dn_drawn dn_spec_draw(const dn_draw *draw, const float *logit_V, const int32_t *token_V, size_t V,
                      dn_spec_scratch scratch)
{
    double peak = logit_V[dn_spec_largest(logit_V, V)], total = 0;
    for (size_t v = 0; v < V; v++)
        total += exp(logit_V[v] - peak);
    double normalizer = peak + log(total);
    dn_drawn drawn = {.is_number = isfinite(normalizer), .token = -1};
    if (!drawn.is_number)
        return drawn;

    float *x_V = memcpy(scratch.next, logit_V, V * sizeof *x_V);
    size_t row = draw->given == DN_DRAW_TOKEN ? choose(draw, x_V, token_V, V) : (size_t)draw->given;
    if (row == V)
        return drawn;
    drawn.token = token_V ? token_V[row] : (int32_t)row;
    drawn.logprob = (float)(logit_V[row] - normalizer);
    drawn.rank = (uint32_t)count_above(logit_V, V, logit_V[row]) + 1;

    memcpy(x_V, logit_V, V * sizeof *x_V);
    for (size_t i = 0; i < draw->top_count; i++) {
        size_t v = dn_spec_largest(x_V, V);
        draw->top[i] = (dunlin_logprob){(int32_t)v, (float)(x_V[v] - normalizer)};
        x_V[v] = -INFINITY;
    }
    return drawn;
}
