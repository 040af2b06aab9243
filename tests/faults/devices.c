/* Stands the CPU in for the accelerators, with faults on demand. The linker's --wrap puts these
 * kinds in place of the real ones. FAKE_cuda, FAKE_tpu and FAKE_pjrt each hold one of these words,
 * and a device without its variable is absent:
 *
 *   sound    no fault                      locked   it is there, but cannot be attached
 *   small    it has a megabyte             decode   steps of single tokens take wrong ones
 *   window   windows are not applied       draws    draws pass over top-k
 *   draft    as decode, for the draft      bits     a logit's last bit depends on the batch
 *
 * FAKE_RANK limits the faults to one rank. */
#include "executor/cpu/cpu.h"
#include "parallel/ranks.h"

#include <stdio.h>
#include <stdlib.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
dn_executor_kind __wrap_dn_cuda_executor, __wrap_dn_pjrt_executor;
#define FAKE_CUDA __wrap_dn_cuda_executor
#define FAKE_PJRT __wrap_dn_pjrt_executor
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const char *fault = "";
static size_t step_tokens;

static bool has(const char *word)
{
    const char *rank = getenv("FAKE_RANK");
    return strcmp(fault, word) == 0 && (!rank || strtoul(rank, NULL, 10) == dn_own_rank());
}

static dunlin_status attach(const dn_device_request *request, dn_device **device,
                            dunlin_error *error)
{
    char variable[16];
    snprintf(variable, sizeof variable, "FAKE_%s", request->name);
    const char *word = getenv(variable);
    if (!word)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "there is no fake %s", request->name);
    fault = word;
    if (has("locked"))
        return dn_fail(error, DUNLIN_ERROR_IO, "the fake %s is locked", request->name);
    DN_TRY(dn_cpu_executor.attach(request, device, error));
    dn_device *fake = *device;
    fake->kind = strcmp(request->name, "cuda") == 0 ? &FAKE_CUDA : &FAKE_PJRT;
    fake->name = request->name;
    snprintf(fake->description, sizeof fake->description, "Fake %s", request->name);
    fake->is_host = false;
    fake->memory_bytes = fake->free_bytes = has("small") ? 1 << 20 : 1 << 28;
    return DUNLIN_OK;
}

/* The specification reads the same model, so it gets its windows back after each step. */
static void shift_windows(const dn_model *model, size_t by)
{
    for (size_t i = 0; has("window") && i < model->layer_count; i++)
        for (dn_model_block *block = model->layers[i].blocks;
             block < model->layers[i].blocks + model->layers[i].block_count; block++)
            if (block->kind == DN_ATTENTION_BLOCK && block->attention.window)
                block->attention.window += by;
}

static dunlin_status open_fake(const dn_executor_setup *setup, dn_executor **executor,
                               dunlin_error *error)
{
    enum { WIDER = 1000 };
    shift_windows(setup->models[DN_TARGET].model, WIDER);
    dunlin_status status = dn_cpu_executor.open(setup, executor, error);
    shift_windows(setup->models[DN_TARGET].model, -(size_t)WIDER);
    if (*executor)
        (*executor)->kind = setup->device->kind;
    return status;
}

static dunlin_status launch(dn_executor *executor, dn_which_model model, const dn_step *steps,
                            const dn_stream *entering, dn_ticket *ticket, dunlin_error *error)
{
    step_tokens = steps->token_count;
    /* EAGLE's token reaches its logits only through attention, which a long context dilutes. So a
     * draft's short sequences get wrong tokens too. */
    size_t wrong = model == DN_DRAFT ? steps->token_count : 1;
    if (has(model == DN_DRAFT ? "draft" : "decode") && steps->token_count == steps->span_count)
        for (size_t row = 0; row < wrong; row++)
            steps->token_T[row] ^= 1;
    return dn_cpu_executor.launch(executor, model, steps, entering, ticket, error);
}

static dunlin_status start_draws(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 const dn_draw *draws, size_t count, dunlin_error *error)
{
    dn_draw *changed = calloc(count + 1, sizeof *changed);
    if (!changed)
        return dn_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        changed[i] = draws[i];
        if (has("draws") && draws[i].top_p == 1)
            changed[i].top_k = 0;
    }
    /* The CPU has drawn when this returns. */
    dunlin_status status =
        dn_cpu_executor.start_draws(executor, ticket, replica, changed, count, error);
    free(changed);
    return status;
}

static dunlin_status read_logits(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 dn_range rows, float *logits, size_t stride, dunlin_error *error)
{
    DN_TRY(dn_cpu_executor.read_logits(executor, ticket, replica, rows, logits, stride, error));
    if (has("bits"))
        logits[0] = dn_float_from_bits(dn_float_bits(logits[0]) ^ (step_tokens > 20));
    return DUNLIN_OK;
}

__attribute__((constructor)) static void make_kinds(void)
{
    FAKE_CUDA = dn_cpu_executor;
    FAKE_CUDA.attach = attach;
    FAKE_CUDA.open = open_fake;
    FAKE_CUDA.launch = launch;
    FAKE_CUDA.start_draws = start_draws;
    FAKE_CUDA.read_logits = read_logits;
    FAKE_PJRT = FAKE_CUDA;
    FAKE_PJRT.holds_stage = true;
}
