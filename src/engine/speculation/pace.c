#include "engine/speculation/pace.h"

#include <math.h>

enum { EXACT_ROWS = 32, POINTS_PER_DOUBLING = 8, REMEMBERED_PASSES = 256, BUSY_ROWS = 8 };

static const double NEW_COST_WEIGHT = 0.3;
/* A pass that the system interrupted must not make its size look dear for long. */
static const double MOST_COST_RISE = 1.3;
/* Over a prompt's row, which needs no logits and runs in the best tiles. */
static const double GUESS_COST = 1.15;
/* Fading back to the prior is also what makes a drafter that was given up get another try. */
static const double FADE = 0.99;
static const double PRIOR_GUESSES = 3, USUAL_PRIOR = 0.65;

static size_t point_of(size_t rows)
{
    if (rows <= EXACT_ROWS)
        return rows;
    double point = EXACT_ROWS + ceil(POINTS_PER_DOUBLING * log2((double)rows / EXACT_ROWS));
    return (size_t)fmin(point, DN_COST_POINTS - 1);
}

static bool is_recent(const dn_costs *costs, size_t point)
{
    uint64_t measured_at = costs->points[point].measured_at;
    return measured_at && costs->passes - measured_at < REMEMBERED_PASSES;
}

static bool is_known(const dn_costs *costs, size_t point)
{
    return costs->points[point].confirmed && is_recent(costs, point);
}

bool dn_costs_known(const dn_costs *costs, size_t rows)
{
    return is_known(costs, point_of(rows));
}

void dn_costs_record(dn_costs *costs, size_t rows, double seconds)
{
    size_t point = point_of(rows);
    bool recent = is_recent(costs, point);
    if (recent) {
        double before = costs->points[point].seconds * (double)rows / costs->points[point].rows;
        seconds = costs->points[point].confirmed
                      ? before + NEW_COST_WEIGHT * (fmin(seconds, MOST_COST_RISE * before) - before)
                      : fmin(before, seconds);
    }
    costs->points[point].rows = (double)rows;
    costs->points[point].seconds = seconds;
    costs->points[point].confirmed = recent;
    costs->points[point].measured_at = ++costs->passes;
    double row_s = seconds / (double)rows;
    if (rows >= BUSY_ROWS)
        costs->row_s = costs->row_s > 0 ? fmin(costs->row_s, row_s) : row_s;
}

double dn_costs_estimate(const dn_costs *costs, size_t rows)
{
    size_t below = point_of(rows), above = below;
    while (below > 0 && !is_known(costs, below))
        below--;
    while (above < DN_COST_POINTS && !is_known(costs, above))
        above++;
    if (below == 0)
        return above < DN_COST_POINTS ? costs->points[above].seconds : 0;
    double more = (double)rows - costs->points[below].rows, base_s = costs->points[below].seconds;
    if (above == below)
        return base_s * (double)rows / costs->points[below].rows;
    if (above < DN_COST_POINTS)
        return base_s + more * (costs->points[above].seconds - base_s) /
                            (costs->points[above].rows - costs->points[below].rows);
    /* Hopeful, so that larger passes get measured. */
    return fmax(base_s + more * costs->row_s / 4, (double)rows * costs->row_s);
}

void dn_pace_judge(dn_pace *pace, size_t grade, bool held)
{
    pace->tried[grade]++;
    pace->held[grade] += held;
}

void dn_pace_end_round(dn_pace *pace, size_t streams, size_t tokens, double seconds)
{
    for (size_t grade = 0; grade < DN_GUESS_GRADES; grade++) {
        pace->tried[grade] *= FADE;
        pace->held[grade] *= FADE;
    }
    double token_s = dn_costs_estimate(&pace->target, streams) / (double)streams;
    pace->plain_s += NEW_COST_WEIGHT / 4 * ((double)tokens * token_s - pace->plain_s);
    pace->spent_s += NEW_COST_WEIGHT / 4 * (seconds - pace->spent_s);
}

double dn_pace_chance(const dn_pace *pace, size_t grade)
{
    double prior = ((double)grade + 0.5) / DN_GUESS_GRADES;
    return (pace->held[grade] + PRIOR_GUESSES * prior) / (pace->tried[grade] + PRIOR_GUESSES);
}

double dn_pace_usual_chance(const dn_pace *pace)
{
    double tried = PRIOR_GUESSES, held = PRIOR_GUESSES * USUAL_PRIOR;
    for (size_t grade = 0; grade < DN_GUESS_GRADES; grade++) {
        tried += pace->tried[grade];
        held += pace->held[grade];
    }
    return held / tried;
}

size_t dn_pace_choose(const dn_pace *pace, size_t streams, const float *chances, size_t count,
                      double *saved_s)
{
    const dn_costs *costs = &pace->target;
    double base_s = dn_costs_estimate(costs, streams), cost_s = base_s, expected = 0;
    double speed_up = pace->spent_s > 0 ? fmax(pace->plain_s / pace->spent_s, 1) : 1;
    double token_s = base_s / (double)streams / speed_up;
    double row_s = GUESS_COST * costs->row_s;
    size_t best = 0;
    *saved_s = 0;
    for (size_t n = 1; n <= count && base_s > 0; n++) {
        /* Noise can make a larger pass look free. The busier the cores, the less it can be. */
        double busy = fmin((double)(streams + n - 1) * row_s / cost_s, 1);
        cost_s = fmax(dn_costs_estimate(costs, streams + n), cost_s + row_s * busy * busy * busy);
        expected += chances[n - 1];
        double saving = expected * token_s - (cost_s - base_s);
        if (saving > *saved_s) {
            *saved_s = saving;
            best = n;
        }
    }
    return best;
}
