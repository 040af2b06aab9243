#include "executor/ranks/messages.h"

static dn_step_sizes sizes_of(const dn_step *step, const dn_features *features, size_t width)
{
    dn_step_sizes sizes = {step->token_count, step->span_count, step->page_count,
                           step->wanted_count, .context_only = step->context_only};
    bool feeds_back = features->tap_count && !features->block_size;
    sizes.states = feeds_back || step->context_only ? step->token_count : 0;
    sizes.feedback_slots = feeds_back ? step->wanted_count : 0;
    for (size_t t = 0; width && t < step->token_count; t++)
        if (step->token_T[t] == DN_EMBEDDED_TOKEN)
            sizes.embedded_tokens = t + 1;
    return sizes;
}

static void transfer_arrays(size_t peer, const dn_step *step, dn_step_sizes sizes, size_t width,
                            bool outgoing)
{
    dn_transfer transfers[] = {
        {peer, step->token_T, sizes.tokens * sizeof(int32_t), outgoing},
        {peer, step->spans, sizes.spans * sizeof(dn_span), outgoing},
        {peer, step->pages, sizes.pages * sizeof(uint32_t), outgoing},
        {peer, step->wanted, sizes.wanted * sizeof(uint32_t), outgoing},
        {peer, step->embeddings, sizes.embedded_tokens * width * sizeof(float), outgoing},
        {peer, step->state_T, sizes.states * sizeof(int32_t), outgoing},
        {peer, step->feedback_slots, sizes.feedback_slots * sizeof(uint32_t), outgoing},
    };
    if (sizes.tokens)
        dn_exchange(transfers, DN_COUNT(transfers) - (sizes.states ? 0 : 2));
}

void dn_send_steps(size_t peer, const dn_executor_setup *setup, dn_which_model model,
                   const dn_step *steps, size_t count, size_t width)
{
    for (size_t i = 0; i < count; i++) {
        dn_rank_command launch = {
            DN_LAUNCH_STEP, model,
            .step = sizes_of(&steps[i], &setup->models[model].model->features, width)};
        dn_send(peer, &launch, sizeof launch);
        transfer_arrays(peer, &steps[i], launch.step, width, true);
    }
}

void dn_receive_steps(size_t peer, const dn_rank_command *launch, dn_step *steps, size_t count,
                      size_t width)
{
    dn_rank_command next = *launch;
    for (size_t i = 0; i < count; i++) {
        if (i > 0)
            dn_receive(peer, &next, sizeof next);
        steps[i].token_count = next.step.tokens;
        steps[i].span_count = next.step.spans;
        steps[i].page_count = next.step.pages;
        steps[i].wanted_count = next.step.wanted;
        steps[i].context_only = next.step.context_only;
        transfer_arrays(peer, &steps[i], next.step, width, false);
    }
}
