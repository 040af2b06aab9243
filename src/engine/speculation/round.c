/* Chooses which of a round's guesses the target checks. */
#include "engine/speculation/drafter.h"

#include <stdlib.h>

/* Rarer guesses never pay, and need not be sorted. */
static const float LEAST_CHANCE = 0.02F;

static float last_chance(const dn_draft *draft)
{
    return draft->count ? draft->chances[draft->count - 1] : 1;
}

void dn_draft_add(const dn_round *round, dn_draft *draft, int32_t token, size_t grade)
{
    draft->chances[draft->count] = last_chance(draft) * (float)dn_pace_chance(round->pace, grade);
    draft->grades[draft->count] = (uint8_t)grade;
    draft->tokens[draft->count++] = token;
}

static int likeliest_first(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a < b) - (a > b);
}

/* As if each draft had `more` guesses, within its room. Leaves the chances sorted. */
static size_t best_count(const dn_round *round, size_t more, double *saved_s)
{
    float usual = (float)dn_pace_usual_chance(round->pace);
    size_t count = 0;
    for (const dn_draft *draft = round->drafts; draft < round->drafts + round->count; draft++) {
        for (size_t i = 0; i < draft->count && draft->chances[i] >= LEAST_CHANCE; i++)
            round->chances[count++] = draft->chances[i];
        float chance = last_chance(draft);
        for (size_t i = draft->count; i < dn_min(draft->count + more, draft->room); i++)
            round->chances[count++] = chance *= usual;
    }
    qsort(round->chances, count, sizeof *round->chances, likeliest_first);
    return dn_pace_choose(round->pace, round->streams, round->chances, dn_min(count, round->budget),
                          saved_s);
}

bool dn_round_should_deepen(const dn_round *round, size_t more, double cost_s)
{
    if (!round->adaptive)
        return true;
    double now_s, deeper_s;
    best_count(round, 0, &now_s);
    best_count(round, more, &deeper_s);
    return deeper_s - now_s > cost_s;
}

void dn_round_choose(dn_round *round)
{
    double saved_s;
    size_t left = round->adaptive ? best_count(round, 0, &saved_s) : round->budget;
    float least = round->adaptive && left ? round->chances[left - 1] : 0;
    for (size_t depth = 0; depth < DUNLIN_MAX_DRAFT && left; depth++)
        for (dn_draft *draft = round->drafts; draft < round->drafts + round->count && left; draft++)
            if (depth < draft->count && draft->chances[depth] >= least) {
                draft->checked++;
                left--;
            }
}
