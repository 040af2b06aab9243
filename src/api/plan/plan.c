#include "api/plan/plan.h"

#include "api/plan/formats.h"
#include "api/plan/origin.h"
#include "executor/ranks/ranks.h"

enum {
    HOST_SEQUENCES = 128,
    HOST_STEP_TOKENS = 512,
    ACCELERATOR_SEQUENCES = 256,
    /* For an accelerator, an encoder, and experts, each of which sees only a share of them. */
    LONG_STEP_TOKENS = 2048
};

static dn_step_limits limits_for(const dn_device *device, const dn_blueprint *target,
                                 const dn_options *options)
{
    bool is_encoder = target->model.encoding.is_encoder;
    size_t length = options->max_model_len ? options->max_model_len : target->model.max_positions;
    size_t sequences = options->max_num_seqs            ? options->max_num_seqs
                       : device->is_host && !is_encoder ? HOST_SEQUENCES
                                                        : ACCELERATOR_SEQUENCES;
    bool is_short = device->is_host && !target->sizes.routing.experts && !is_encoder;
    /* Shorter steps fill a pipeline sooner. */
    size_t usual =
        (is_short ? HOST_STEP_TOKENS : LONG_STEP_TOKENS) / dn_min(options->mesh.stages, 2);
    size_t tokens = options->max_num_batched_tokens
                        ? options->max_num_batched_tokens
                        : dn_max(sequences + target->longest_tile, usual);
    if (is_encoder)
        tokens = dn_max(tokens, length);
    return (dn_step_limits){.tokens = tokens, .spans = dn_min(sequences, tokens), .length = length};
}

static dunlin_status plan_speculation(dn_plan *plan, const dn_checkpoint *draft,
                                      const dn_options *options, dunlin_error *error)
{
    static const struct {
        const char *name;
        const dn_drafter *drafter;
    } methods[] = {
        [DN_SPECULATE_OFF] = {"off", NULL},
        [DN_SPECULATE_NGRAM] = {"ngram", &dn_ngram_drafter},
        [DN_SPECULATE_EAGLE3] = {"eagle3", &dn_model_drafter},
        [DN_SPECULATE_DFLASH] = {"dflash", &dn_block_drafter},
        [DN_SPECULATE_MTP] = {"mtp", &dn_model_drafter},
        [DN_SPECULATE_DRAFT_MODEL] = {"draft_model", &dn_model_drafter},
    };
    const dn_speculation_options *asked = &options->speculation;
    plan->method = methods[asked->method].name;
    plan->speculation = (dn_speculation_setup){methods[asked->method].drafter, asked->depth,
                                               asked->lookup_min, asked->lookup_max};
    if (!dn_has_draft(options))
        return DUNLIN_OK;
    plan->speculation.model = &draft->blueprint.model;
    size_t block_size = dn_block_size(&plan->speculation);
    if (block_size && asked->depth >= block_size)
        return dn_fail_field(error, "num_speculative_tokens",
                             "speculative_config: num_speculative_tokens is %zu, but the draft's "
                             "block_size of %zu allows at most %zu",
                             asked->depth, block_size, block_size - 1);
    return dn_draft_setup(draft, options, &plan->executor.models[DN_DRAFT], error);
}

dunlin_status dn_plan_make(dn_plan *plan, dn_device *device, const dn_checkpoint *target,
                           const dn_checkpoint *draft, const dn_options *options, size_t rank,
                           dunlin_error *error)
{
    const dn_model *model = &target->blueprint.model;
    /* A table of positions has no rows beyond its end. */
    bool may_go_on = options->allows_long_context && model->encoding.lookup_count == 0;
    if (options->max_model_len > model->max_positions && !may_go_on)
        return dn_fail_field(error, "max_model_len",
                             "max_model_len is %zu, but the model's context is %zu tokens; to go "
                             "beyond it, override max_position_embeddings or the RoPE scaling",
                             options->max_model_len, model->max_positions);
    if (options->adapters.limits.slots && !model->head)
        return dn_fail_field(error, "enable_lora", "adapters are only for models that generate");
    *plan = (dn_plan){
        .machine = plan->machine,
        .tower_bytes = plan->tower_bytes,
        .kind =
            dn_process_count(device->kind, options->mesh) > 1 ? &dn_ranks_executor : device->kind,
        .executor = {.device = device,
                     .mesh = dn_process_mesh(device->kind, options->mesh, rank),
                     .limits = limits_for(device, &target->blueprint, options),
                     .adapters = options->adapters.limits,
                     .threads = options->threads ? options->threads : plan->machine.cores,
                     .compact = options->compact},
        .tables = dn_page_tables_for(model, false),
        .is_recurrent = dn_is_recurrent(model),
    };
    DN_TRY(dn_target_setup(target, options, &plan->executor.models[DN_TARGET], error));
    DN_TRY(plan_speculation(plan, draft, options, error));
    DN_TRY(dn_set_origins(plan->executor.models, target, draft, options, error));
    if (plan->is_recurrent)
        plan->executor.limits.tail = dn_longest_tail(&plan->speculation);
    return dn_plan_fit(plan, options, error);
}

dunlin_status dn_plan_require_fit(const dn_plan *plan, dunlin_error *error)
{
    if (plan->shortage.status != DUNLIN_OK && error)
        *error = plan->shortage;
    return plan->shortage.status;
}

dn_capacity dn_plan_capacity(const dn_plan *plan)
{
    const dn_executor_setup *setup = &plan->executor;
    return (dn_capacity){setup->limits.tokens, setup->limits.spans, setup->limits.length,
                         setup->pages,         plan->idle_pages,    setup->slots,
                         plan->snapshots};
}

void dn_plan_lower(dn_plan *plan, dn_capacity most)
{
    dn_executor_setup *setup = &plan->executor;
    setup->limits.tokens = dn_min(setup->limits.tokens, most.step_tokens);
    setup->limits.spans = dn_min(setup->limits.spans, most.sequences);
    setup->limits.length = dn_min(setup->limits.length, most.length);
    setup->pages = dn_min(setup->pages, most.pages);
    plan->idle_pages = dn_min(plan->idle_pages, most.idle_pages);
    setup->slots = dn_min(setup->slots, most.slots);
    plan->snapshots = dn_min(plan->snapshots, most.snapshots);
}
