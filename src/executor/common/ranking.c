#include "executor/common/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static int likeliest_first(const void *left, const void *right)
{
    const dunlin_logprob *a = left, *b = right;
    if (a->logprob != b->logprob)
        return a->logprob > b->logprob ? -1 : 1;
    return (a->token > b->token) - (a->token < b->token);
}

void dn_sort_candidates(dunlin_logprob *candidates, size_t count)
{
    qsort(candidates, count, sizeof *candidates, likeliest_first);
}

/* Whenever twice as many have gathered, the worse half goes and the bar rises, so few logits are
 * ever sorted. */
void dn_select_top(dunlin_logprob *candidates, const float *logit_V, size_t vocab, size_t count)
{
    size_t gathered = 0;
    float bar = NAN;
    for (size_t token = 0; token < vocab; token++) {
        if (logit_V[token] <= bar)
            continue;
        candidates[gathered++] = (dunlin_logprob){(int32_t)token, logit_V[token]};
        if (gathered == 2 * count) {
            dn_sort_candidates(candidates, gathered);
            gathered = count;
            bar = candidates[count - 1].logprob;
        }
    }
    dn_sort_candidates(candidates, gathered);
}

/* Rises as the logit falls. Adding zero makes -0 equal to 0. */
static uint32_t descending_key(float logit)
{
    uint32_t bits;
    logit += 0.0F;
    memcpy(&bits, &logit, sizeof bits);
    return bits >> 31 ? bits : bits ^ INT32_MAX;
}

/* A stable sort by one byte of the key. */
static void sort_by_byte(dunlin_logprob *to, const dunlin_logprob *from, size_t count, int byte)
{
    size_t next[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++)
        next[(uint8_t)(descending_key(from[i].logprob) >> 8 * byte) + 1]++;
    for (size_t digit = 1; digit <= UINT8_MAX; digit++)
        next[digit] += next[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[next[(uint8_t)(descending_key(from[i].logprob) >> 8 * byte)]++] = from[i];
}

/* dn_select_top for the whole vocabulary, where comparing would cost a small model more than the
 * forward pass does. */
static void sort_all(dunlin_logprob *candidates_V, const float *logit_V, size_t vocab,
                     dunlin_logprob *scratch_V)
{
    for (size_t token = 0; token < vocab; token++)
        candidates_V[token] = (dunlin_logprob){(int32_t)token, logit_V[token]};
    for (int byte = 0; byte < 4; byte += 2) {
        sort_by_byte(scratch_V, candidates_V, vocab, byte);
        sort_by_byte(candidates_V, scratch_V, vocab, byte + 1);
    }
}

uint32_t dn_rank_of(const float *logit_V, size_t vocab, size_t index)
{
    uint32_t rank = 1;
    for (size_t token = 0; token < vocab; token++)
        rank += logit_V[token] > logit_V[index];
    return rank;
}

void dn_list_likeliest(dunlin_logprob *top, size_t count, const float *logit_V, size_t vocab,
                       double normalizer, dunlin_logprob *scratch_V)
{
    if (count == vocab)
        sort_all(scratch_V, logit_V, vocab, top);
    else if (count)
        dn_select_top(scratch_V, logit_V, vocab, count);
    for (size_t i = 0; i < count; i++)
        top[i] = (dunlin_logprob){scratch_V[i].token, (float)(scratch_V[i].logprob - normalizer)};
}
