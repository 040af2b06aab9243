/* pjrt_draws PLUGIN VOCABULARY ROUNDS
 * Makes random draws from random logits on the second of two devices and with the CPU's sampler,
 * and exits with 1 where they differ. */
#include "executor/pjrt/sampling/sampler.h"
#include "random_draws.h"

#include <stdlib.h>

enum { WANTED = FIRST_ROW + ROWS };

static dunlin_error error;
static dn_pjrt_client client;
static dn_programs programs;
static dn_device_sampler sampler = {&client, 1};
static dn_pjrt_buffer *logits, *drawn;

static dunlin_status compare(const dn_window_programs *window, dn_pool *pool)
{
    dn_draw draws[2][ROWS];
    dn_drawn found[ROWS], expected[ROWS];
    size_t count = random_round(draws);
    /* Only a draft has tokens for its columns, and it only draws. */
    for (size_t i = 0; window->token_V && i < 2 * count; i++) {
        dn_draw *draw = &draws[i % 2][i / 2];
        draw->given = DN_DRAW_TOKEN;
        draw->mask = NULL;
        draw->edit_count = draw->top_count = 0;
    }
    dn_pjrt_drop(&client, &logits);
    DN_TRY(dn_pjrt_upload(&client, sampler.device, DN_SHAPE(DN_HLO_F32, ROWS, stride), host.logits,
                          &logits, &error));
    DN_TRY(dn_device_sampler_start(&sampler, window, logits, FIRST_ROW, draws[0], count, &drawn,
                                   &error));
    DN_TRY(dn_device_sampler_finish(&sampler, found, &error));
    DN_TRY(dn_pjrt_download(&client, drawn, DN_SHAPE(DN_HLO_I32, WANTED), host.drawn, &error));

    dn_logit_rows rows = {host.logits, stride, FIRST_ROW, vocabulary, window->token_V};
    dn_sampler_draw(&host.sampler, pool, rows, draws[1], count, expected);
    for (size_t i = 0; i < count; i++)
        if (!draws_agree(&draws[1][i], draws[0][i].top, found[i], expected[i], -1))
            return dn_fail(&error, DUNLIN_ERROR_NUMERIC, "the samplers differ");
    return DUNLIN_OK;
}

static dunlin_status compare_rounds(dn_pool *pool, int32_t *token_V, size_t rounds)
{
    for (size_t i = 0; i < stride; i++)
        token_V[i] = (int32_t)(3 * i + 1);
    dn_window_programs target = {{ROWS, stride, vocabulary, false, WANTED}};
    dn_window_programs draft = {{ROWS, stride, vocabulary, true, WANTED}, token_V};
    DN_TRY(dn_programs_open(&client, 2, &programs, &error));
    DN_TRY(dn_window_add_programs(&target, false, &programs, &error));
    DN_TRY(dn_window_add_programs(&draft, true, &programs, &error));
    DN_TRY(dn_programs_build(&programs, &error));
    for (size_t round = 0; round < rounds; round++)
        DN_TRY(compare(round % 4 == 3 ? &draft : &target, pool));
    return DUNLIN_OK;
}

static int32_t *lay_out_both(const dn_kernels *kernels, dn_arena *arena)
{
    lay_out(kernels, arena);
    dn_device_sampler_lay_out(&sampler, ROWS, stride, arena);
    return dn_arena_take(arena, stride, sizeof(int32_t));
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    vocabulary = strtoul(arguments[2], NULL, 10);
    stride = dn_round_up(vocabulary + 1, DN_BLOCK) + 1;
    dn_kernels kernels;
    dn_arena arena = {0};
    dn_pool *pool = NULL;
    lay_out_both(&kernels, &arena);
    bool failed =
        dn_kernels_for((dn_cpu_features){0}, NULL, &kernels, &error) ||
        dn_pool_create(1, &pool, &error) || dn_arena_commit(&arena, "the test", &error) ||
        dn_pjrt_client_open(arguments[1], 2, 0, &client, &error) ||
        compare_rounds(pool, lay_out_both(&kernels, &arena), strtoul(arguments[3], NULL, 10));
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    dn_device_sampler_close(&sampler);
    dn_pjrt_drop(&client, &logits);
    dn_pjrt_drop(&client, &drawn);
    dn_programs_close(&programs);
    dn_pjrt_client_close(&client);
    dn_pool_free(pool);
    dn_arena_free(&arena);
    return failed;
}
