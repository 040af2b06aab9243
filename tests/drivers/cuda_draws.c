/* cuda_draws VOCABULARY ROUNDS
 * Makes random draws from random logits with the CUDA sampler and with the CPU's, and exits with 1
 * where they differ. Prints a digest of every bit that the CUDA sampler gave. */
#include "executor/cuda/sampling/sampler.h"
#include "random_draws.h"

#include <stdlib.h>

enum { UNDRAWN = -1 };

static dunlin_error error;

static dunlin_status compare(dn_cuda_context *cuda, dn_cuda_sampler *sampler, dn_pool *pool,
                             dn_cuda_logits logits)
{
    dn_draw draws[2][ROWS];
    dn_drawn found[ROWS], expected[ROWS];
    size_t count = random_round(draws), drawn_bytes = (FIRST_ROW + ROWS) * sizeof(int32_t);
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
        if (!draws_agree(&draws[1][i], draws[0][i].top, found[i], expected[i], 0) ||
            written != count)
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
