/* cuda_draws VOCABULARY ROUNDS
 * Makes random draws from random logits with the CUDA sampler and with the CPU's, and exits with 1
 * where they differ. Prints a digest of every bit that the CUDA sampler gave. */
#include "../unit/random.h"
#include "executor/cpu/sampling/sampler.h"
#include "executor/cuda/sampling/sampler.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 8, FIRST_ROW = 3, UNDRAWN = -1 };

static size_t vocabulary, stride;
static uint64_t generator = 1, digest;
static dunlin_error error;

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

static bool draws_agree(const dn_draw *draw, const dunlin_logprob *top, dn_drawn found,
                        dn_drawn expected)
{
    bool same = agree((dunlin_logprob){found.token, found.logprob},
                      (dunlin_logprob){expected.token, expected.logprob}) &&
                found.is_number == expected.is_number && found.rank == expected.rank &&
                host.drawn[draw->row] == (expected.token < 0 ? 0 : expected.token);
    for (size_t i = 0; expected.token >= 0 && i < draw->top_count; i++)
        same &= agree(top[i], draw->top[i]);
    if (!same)
        printf("token %d, %g, rank %u, not %d, %g, %u: temperature %g, k %u, p %g, top %zu\n",
               found.token, found.logprob, found.rank, expected.token, expected.logprob,
               expected.rank, draw->temperature, draw->top_k, draw->top_p, draw->top_count);
    return same;
}

static dunlin_status compare(dn_cuda_context *cuda, dn_cuda_sampler *sampler, dn_pool *pool,
                             dn_cuda_logits logits)
{
    dn_draw draws[2][ROWS];
    dn_drawn found[ROWS], expected[ROWS];
    size_t count = 0, drawn_bytes = (FIRST_ROW + ROWS) * sizeof(int32_t);
    for (size_t row = 0; row < ROWS; row++) {
        fill_row(host.logits + row * stride);
        if (one_in(&generator, 4))
            continue;
        draws[0][count] = draws[1][count] = random_draw(row);
        for (size_t i = 0; i < 2; i++)
            draws[i][count].top = host.tops[i] + row * vocabulary;
        count++;
    }
    if (one_in(&generator, 2))
        logits.token_of = NULL;
    dn_cuda_upload(cuda, (float *)logits.values, host.logits, ROWS * stride * sizeof(float));
    dn_cuda_fill(cuda, logits.drawn, (uint8_t)UNDRAWN, drawn_bytes);
    DN_TRY(dn_cuda_start_draws(sampler, &logits, draws[0], count, &error));
    DN_TRY(dn_cuda_finish_draws(sampler, found, &error));
    dn_cuda_download(cuda, host.drawn, logits.drawn, drawn_bytes);
    DN_TRY(dn_cuda_wait(cuda, NULL, &error));

    dn_logit_rows rows = {host.logits, stride, FIRST_ROW, vocabulary,
                          logits.token_of ? host.token_of : NULL};
    dn_sampler_draw(&host.sampler, pool, rows, draws[1], count, expected);
    size_t written = 0;
    for (size_t row = 0; row < FIRST_ROW + ROWS; row++)
        written += host.drawn[row] != UNDRAWN;
    for (size_t i = 0; i < count; i++)
        if (!draws_agree(&draws[1][i], draws[0][i].top, found[i], expected[i]) || written != count)
            return dn_fail(&error, DUNLIN_ERROR_NUMERIC, "the samplers differ");
    return DUNLIN_OK;
}

static dunlin_status compare_rounds(dn_cuda_context *cuda, dn_pool *pool, size_t rounds)
{
    int32_t *token_of = dn_cuda_allocate(cuda, vocabulary * sizeof *token_of, "the test");
    dn_cuda_logits logits = {
        .values = dn_cuda_allocate(cuda, ROWS * stride * sizeof(float), "the test"),
        .stride = stride,
        .vocabulary = vocabulary,
        .first_row = FIRST_ROW,
        .token_of = token_of,
        .drawn = dn_cuda_allocate(cuda, (FIRST_ROW + ROWS) * sizeof(int32_t), "the test"),
    };
    for (size_t i = 0; i < vocabulary; i++)
        host.token_of[i] = (int32_t)(3 * i + 1);
    dn_cuda_upload(cuda, token_of, host.token_of, vocabulary * sizeof *token_of);
    dn_cuda_sampler *sampler;
    dunlin_status status = dn_cuda_sampler_open(cuda, ROWS, vocabulary, &sampler, &error);
    for (size_t round = 0; round < rounds && status == DUNLIN_OK; round++)
        status = compare(cuda, sampler, pool, logits);
    dn_cuda_sampler_close(sampler);
    return status;
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    vocabulary = strtoul(arguments[1], NULL, 10);
    stride = dn_round_up(vocabulary + 1, DN_BLOCK) + 1;
    dn_kernels kernels;
    dn_arena arena = {0};
    dn_pool *pool = NULL;
    dn_device *device = NULL;
    dn_cuda_context *cuda = NULL;
    lay_out(&kernels, &arena);
    bool failed = dn_kernels_for((dn_cpu_features){0}, NULL, &kernels, &error) ||
                  dn_pool_create(1, &pool, &error) || dn_arena_commit(&arena, "the test", &error) ||
                  dn_cuda_attach(&(dn_device_request){"cuda"}, &device, &error) ||
                  dn_cuda_open((dn_cuda_device *)device, &cuda, &error);
    if (!failed) {
        lay_out(&kernels, &arena);
        failed = compare_rounds(cuda, pool, strtoul(arguments[2], NULL, 10));
    }
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        printf("%016llx\n", (unsigned long long)digest);
    dn_cuda_close(cuda);
    dn_cuda_detach(device);
    dn_pool_free(pool);
    dn_arena_free(&arena);
    return failed;
}
