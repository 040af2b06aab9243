#include "executor/ranks/messages.h"

size_t dn_sent_embedding_width(const dn_model *model, size_t stage)
{
    return stage == 0 || model->addend_count ? dn_embedding_width(model) : 0;
}

static dn_step_sizes sizes_of(const dn_step *step, const dn_model *model, size_t stage)
{
    const dn_features *features = &model->features;
    size_t width = dn_sent_embedding_width(model, stage);
    dn_step_sizes sizes = {step->token_count, step->span_count, step->page_count,
                           step->wanted_count, .context_only = step->context_only};
    bool feeds_back = features->tap_count && !features->block_size;
    sizes.states = feeds_back || step->context_only ? step->token_count : 0;
    sizes.feedback_slots = feeds_back ? step->wanted_count : 0;
    for (size_t t = 0; width && t < step->token_count; t++)
        if (step->token_T[t] == DN_EMBEDDED_TOKEN)
            sizes.embedded_floats = (t + 1) * width;
    if (dn_has_rope_axes(model) && step->coordinates_T3)
        sizes.coordinates = step->token_count * DN_ROPE_AXES;
    sizes.lookups = step->token_count * model->encoding.lookup_count;
    return sizes;
}

static void transfer_arrays(size_t peer, const dn_step *step, dn_step_sizes sizes, bool outgoing)
{
    dn_transfer transfers[] = {
        {peer, step->token_T, sizes.tokens * sizeof(int32_t), outgoing},
        {peer, step->spans, sizes.spans * sizeof(dn_span), outgoing},
        {peer, step->pages, sizes.pages * sizeof(uint32_t), outgoing},
        {peer, step->wanted, sizes.wanted * sizeof(uint32_t), outgoing},
        {peer, step->embeddings, sizes.embedded_floats * sizeof(float), outgoing},
        {peer, step->coordinates_T3, sizes.coordinates * sizeof(uint32_t), outgoing},
        {peer, step->lookups_TL, sizes.lookups * sizeof(dn_lookup), outgoing},
        {peer, step->state_T, sizes.states * sizeof(int32_t), outgoing},
        {peer, step->feedback_slots, sizes.feedback_slots * sizeof(uint32_t), outgoing},
    };
    size_t count = 0;
    for (size_t i = 0; i < DN_COUNT(transfers); i++)
        if (transfers[i].bytes)
            transfers[count++] = transfers[i];
    if (sizes.tokens)
        dn_exchange(transfers, count);
}

void dn_send_steps(size_t peer, const dn_executor_setup *setup, dn_which_model model,
                   const dn_step *steps, size_t count, size_t stage)
{
    for (size_t i = 0; i < count; i++) {
        dn_rank_command launch = {DN_LAUNCH_STEP, model,
                                  .step = sizes_of(&steps[i], setup->models[model].model, stage)};
        dn_send(peer, &launch, sizeof launch);
        transfer_arrays(peer, &steps[i], launch.step, true);
    }
}

void dn_receive_steps(size_t peer, const dn_rank_command *launch, dn_step *steps, size_t count)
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
        transfer_arrays(peer, &steps[i], next.step, false);
    }
}
