#include "executor/cpu/sparse/choice.h"

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, WORD_BITS = 32 };

/* An integer in the order of the floats, with one for both zeros. */
static uint32_t order_of(float score)
{
    uint32_t bits = dn_float_bits(score + 0.0F);
    return bits >> 31 ? ~bits : bits | UINT32_C(1) << 31;
}

/* Finds the order of the last chosen score, digit by digit, and how many with it are chosen. */
static uint32_t find_cut(const float *scores, size_t count, size_t *chosen)
{
    uint32_t cut = 0, known = 0;
    for (int shift = WORD_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        uint32_t counts[DIGITS] = {0}, digit = DIGITS - 1;
        for (size_t s = 0; s < count; s++)
            if ((order_of(scores[s]) & known) == cut)
                counts[order_of(scores[s]) >> shift & (DIGITS - 1)]++;
        for (; counts[digit] < *chosen; digit--)
            *chosen -= counts[digit];
        cut |= digit << shift;
        known |= (uint32_t)(DIGITS - 1) << shift;
    }
    return cut;
}

void dn_mark_highest(const float *score_S, dn_range seen, size_t chosen, uint32_t *words)
{
    size_t end = seen.first + seen.count, ties = chosen;
    uint32_t cut = find_cut(score_S + seen.first, seen.count, &ties);
    memset(words, 0, dn_divide_up(end, WORD_BITS) * sizeof *words);
    for (size_t s = seen.first; s < end; s++) {
        uint32_t order = order_of(score_S[s]);
        bool wins_tie = order == cut && ties;
        ties -= wins_tie;
        words[s / WORD_BITS] |= (uint32_t)(order > cut || wins_tie) << s % WORD_BITS;
    }
}
