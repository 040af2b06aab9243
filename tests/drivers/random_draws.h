/* Random logits and draws, and the CPU's sampler to hold a device's against. */
#ifndef DUNLIN_TESTS_RANDOM_DRAWS_H
#define DUNLIN_TESTS_RANDOM_DRAWS_H

#include "../unit/random.h"
#include "executor/cpu/sampling/sampler.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>

enum { ROWS = 8, FIRST_ROW = 3 };

static size_t vocabulary, stride;
static uint64_t generator = 1, digest;

static struct {
    float *logits;
    int32_t *token_of, *drawn;
    uint64_t *masks;
    dn_logit_edit *edits;
    dunlin_logprob *tops[2];
    dn_sampler sampler;
} host;

static void lay_out(const dn_kernels *kernels, dn_arena *arena)
{
    host.logits = dn_arena_take(arena, ROWS * stride, sizeof(float));
    host.token_of = dn_arena_take(arena, vocabulary, sizeof(int32_t));
    host.drawn = dn_arena_take(arena, FIRST_ROW + ROWS, sizeof(int32_t));
    host.masks = dn_arena_take(arena, ROWS * dn_divide_up(vocabulary, 64), sizeof(uint64_t));
    host.edits = dn_arena_take(arena, ROWS * vocabulary, sizeof(dn_logit_edit));
    for (size_t i = 0; i < 2; i++)
        host.tops[i] = dn_arena_take(arena, ROWS * vocabulary, sizeof(dunlin_logprob));
    dn_sampler_lay_out(&host.sampler, kernels, 1, vocabulary, arena);
}

static size_t any_token(void)
{
    assert(vocabulary > 0);
    return random_size(&generator, 0, vocabulary - 1);
}

/* Some rows are full of ties, zeros of both signs and banned tokens, and a few are not numbers. */
static void fill_row(float *row)
{
    bool has_ties = one_in(&generator, 3), has_bans = one_in(&generator, 4);
    float spread = one_in(&generator, 2) ? 2 : 12, offset = one_in(&generator, 4) ? -40 : 0;
    for (size_t i = 0; i < stride; i++) {
        float logit = random_float(&generator, spread) * random_float(&generator, 1);
        row[i] = has_ties ? truncf(logit / 2) : logit + offset;
        if (has_bans && one_in(&generator, 2))
            row[i] = -INFINITY;
        if (i >= vocabulary)
            row[i] = NAN;
    }
    if (one_in(&generator, 16))
        row[any_token()] = one_in(&generator, 2) ? NAN : INFINITY;
    if (one_in(&generator, 32))
        for (size_t i = 0; i < vocabulary; i++)
            row[i] = -INFINITY;
}

static const uint64_t *random_mask(size_t row)
{
    size_t words = dn_divide_up(vocabulary, 64), kind = random_size(&generator, 0, 4);
    uint64_t *mask = host.masks + row * words;
    for (size_t i = 0; i < words; i++)
        mask[i] = kind < 3 ? random_bits(&generator) : 0;
    if (kind == 3)
        mask[any_token() / 64] = 5;
    return mask;
}

static size_t random_edits(dn_logit_edit *edits)
{
    size_t count = 0, odds = one_in(&generator, 4) ? 1 : 9;
    for (size_t token = vocabulary; token--;)
        if (one_in(&generator, odds))
            edits[count++] =
                (dn_logit_edit){(int32_t)token, one_in(&generator, 2),
                                one_in(&generator, 8) ? -INFINITY : random_float(&generator, 6),
                                random_float(&generator, 2), random_float(&generator, 2)};
    return count;
}

static dn_draw random_draw(size_t row)
{
    const float temperatures[] = {0, 0, 0.01F, 0.7F, 1, 1, 5};
    dn_draw draw = {
        .row = FIRST_ROW + row,
        .given = one_in(&generator, 8) ? (int32_t)any_token() : DN_DRAW_TOKEN,
        .noise = random_bits(&generator),
        .temperature = temperatures[random_size(&generator, 0, DN_COUNT(temperatures) - 1)],
        .top_p = 1,
        .repetition_penalty = 1.3F,
        .edits = host.edits + row * vocabulary,
        .wants_logprobs = !one_in(&generator, 3),
    };
    if (one_in(&generator, 4))
        draw.min_p = one_in(&generator, 4) ? 1 : 0.3F + random_float(&generator, 0.29F);
    if (one_in(&generator, 2))
        draw.top_p = one_in(&generator, 4) ? 1e-9F : 0.5F + random_float(&generator, 0.49F);
    if (one_in(&generator, 2))
        draw.top_k = random_size(&generator, 1, one_in(&generator, 2) ? 5 : vocabulary + 2);
    if (one_in(&generator, 3))
        draw.mask = random_mask(row);
    if (one_in(&generator, 3))
        draw.edit_count = random_edits(host.edits + row * vocabulary);
    if (draw.wants_logprobs)
        draw.top_count = one_in(&generator, 8)   ? vocabulary
                         : one_in(&generator, 4) ? any_token()
                                                 : dn_min(any_token() % 21, vocabulary);
    return draw;
}

static bool agree(dunlin_logprob found, dunlin_logprob expected)
{
    digest = dn_mix(digest ^ (uint64_t)found.token << 32 ^ dn_float_bits(found.logprob));
    return found.token == expected.token &&
           (found.logprob == expected.logprob || fabsf(found.logprob - expected.logprob) < 2e-5F);
}

/* `no_token` is what the device keeps for a row that drew none. */
static bool draws_agree(const dn_draw *draw, const dunlin_logprob *top, dn_drawn found,
                        dn_drawn expected, int32_t no_token)
{
    bool same = agree((dunlin_logprob){found.token, found.logprob},
                      (dunlin_logprob){expected.token, expected.logprob}) &&
                found.is_number == expected.is_number && found.rank == expected.rank &&
                host.drawn[draw->row] == (expected.token < 0 ? no_token : expected.token);
    for (size_t i = 0; expected.token >= 0 && i < draw->top_count; i++)
        same &= agree(top[i], draw->top[i]);
    if (!same)
        printf("token %d, %g, rank %u, not %d, %g, %u: temperature %g, k %u, p %g, top %zu\n",
               found.token, found.logprob, found.rank, expected.token, expected.logprob,
               expected.rank, draw->temperature, draw->top_k, draw->top_p, draw->top_count);
    return same;
}

/* Fills the logits, and gives the count of two equal lists of draws: the device's and the CPU's. */
static size_t random_round(dn_draw draws[2][ROWS])
{
    size_t count = 0;
    for (size_t row = 0; row < ROWS; row++) {
        fill_row(host.logits + row * stride);
        if (one_in(&generator, 4))
            continue;
        draws[0][count] = draws[1][count] = random_draw(row);
        for (size_t i = 0; i < 2; i++)
            draws[i][count].top = host.tops[i] + row * vocabulary;
        count++;
    }
    return count;
}

#endif
