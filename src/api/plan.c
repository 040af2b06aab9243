#include "api/plan.h"

#include "families/shard.h"

#include <stdlib.h>

enum {
    DEFAULT_SEQUENCES = 128,
    DENSE_STEP_TOKENS = 512,
    EXPERT_STEP_TOKENS = 2048, /* each expert sees only a share of them */
    LEAST_AUTOMATIC_CONTEXT = 256,
    OTHER_THREADS = 16,          /* than the pool's: the step's, the server's, the caller's */
    REQUEST_ADDRESSES = 1 << 30, /* that the default pool leaves under ulimit, if it can */
    HEAP_ADDRESSES = 64 << 20,   /* that malloc reserves for each thread */
    HEAP_SHARE = 4,              /* and such heaps may take a quarter of the spare addresses */
    IDLE_SHARE = 10,             /* idle prefixes keep a tenth of the machine's memory by default */
    RESERVE_SHARE = 10           /* and the default pool leaves a tenth of what is free to others */
};

static dunlin_status choose_target(dn_packing *packing, const dn_quantization *quantization,
                                   const char *name, dunlin_error *error)
{
    static const char *const targets[] = {
        [DN_TO_FP8] = "fp8", [DN_TO_INT8] = "int8", [DN_TO_INT4] = "int4"};
    if (!name || dn_quantization_is(quantization, name))
        return DUNLIN_OK;
    if (quantization->method)
        return dn_fail_field(error, "quantization",
                             "quantization is \"%.40s\", but the checkpoint is already quantised "
                             "with %s; give that, or leave the option out",
                             name, quantization->method);
    packing->quantize = true;
    for (packing->target = 0; packing->target < DN_COUNT(targets); packing->target++)
        if (strcmp(name, targets[packing->target]) == 0)
            return DUNLIN_OK;
    return dn_fail_field(error, "quantization",
                         "quantization must be fp8, int8 or int4 for a checkpoint of floats, not "
                         "\"%.40s\"",
                         name);
}

static dunlin_status choose_packing(dn_checkpoint *checkpoint, const dn_options *options,
                                    dunlin_error *error)
{
    checkpoint->packing = (dn_packing){
        .compact = options->compact,
        .kernels = &checkpoint->compute.kernels,
        .dequantize = options->dequantize,
        .expanded_type = options->dtype == DN_DTYPE_FLOAT32 ? DN_F32 : DN_BF16,
        .round_as_checkpoint = options->activation_quant == DN_ACTIVATIONS_CHECKPOINT,
        .prefer_integers =
            options->activation_quant == DN_ACTIVATIONS_AUTO && options->dtype == DN_DTYPE_AUTO,
    };
    return choose_target(&checkpoint->packing, &checkpoint->quantization, options->quantization,
                         error);
}

/* `borrows_bf16` is false if the model also multiplies weights of another's that may not be BF16.
 */
static dunlin_status choose_arithmetic(dn_plan *plan, dn_checkpoint *checkpoint,
                                       const dn_options *options, bool borrows_bf16,
                                       dunlin_error *error)
{
    dn_compute *compute = &checkpoint->compute;
    DN_TRY(choose_packing(checkpoint, options, error));
    DN_TRY(dn_kernels_for(plan->machine.features, getenv("DUNLIN_ISA"), &compute->kernels, error));
    compute->threads = options->threads ? options->threads : plan->machine.cores;
    compute->l2_bytes = plan->machine.l2_bytes;

    dn_arena measure = {0};
    checkpoint->sizes = dn_weights_lay_out(&checkpoint->blueprint, &checkpoint->packing, &measure);
    checkpoint->bytes = measure.used;
    checkpoint->whole = checkpoint->blueprint.model;
    compute->kv_type = options->kv_cache_dtype == DN_KV_INT8   ? DN_I8
                       : options->kv_cache_dtype != DN_KV_AUTO ? DN_FP8
                       : options->dtype == DN_DTYPE_FLOAT32    ? DN_F32
                                                               : DN_BF16;
    bool all_bf16 = checkpoint->sizes.all_plain_bf16 && borrows_bf16 && compute->kv_type == DN_BF16;
    /* Without a BF16 instruction, rounding activations would gain nothing. */
    compute->feed = options->dtype == DN_DTYPE_FLOAT32           ? DN_FEED_F32
                    : compute->kernels.multiply_bf16 && all_bf16 ? DN_FEED_BF16
                    : options->dtype == DN_DTYPE_BFLOAT16        ? DN_FEED_ROUNDED
                                                                 : DN_FEED_F32;
    compute->mostly_integers = checkpoint->sizes.uses_integers;
    compute->codes =
        dn_is_listed("int4, fp4", checkpoint->sizes.format) ? DN_CODES_NIBBLE : DN_CODES_BYTE;
    compute->unpacks = options->compact && compute->kernels.compact &&
                       compute->feed != DN_FEED_BF16 &&
                       strcmp(checkpoint->sizes.format, dn_float_name(DN_BF16)) == 0;
    return DUNLIN_OK;
}

/* A draft cannot change the output, so it runs as cheaply as keeps its guesses good. */
static dunlin_status plan_draft(dn_plan *plan, dn_checkpoint *draft, const dn_checkpoint *target,
                                const dn_options *targets, dunlin_error *error)
{
    bool exact = targets->dtype == DN_DTYPE_FLOAT32;
    const char *name = targets->speculation.quantization;
    if (!name)
        name = exact || draft->quantization.method ? "none" : "int8";
    dn_options options = {.threads = targets->threads,
                          .compact = targets->compact,
                          .kv_cache_dtype = targets->kv_cache_dtype,
                          .dtype = exact ? DN_DTYPE_FLOAT32 : DN_DTYPE_AUTO,
                          .quantization = strcmp(name, "none") == 0 ? NULL : name};
    bool borrows_bf16 = !draft->blueprint.borrows_head || target->sizes.all_plain_bf16;
    dunlin_status status = dn_blueprint_shard(&draft->blueprint, DN_ONE_RANK, false, error);
    if (status == DUNLIN_OK)
        status = choose_arithmetic(plan, draft, &options, borrows_bf16, error);
    plan->draft_bytes = draft->bytes;
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "speculative_config");
    return status;
}

static dunlin_status plan_speculation(dn_plan *plan, dn_checkpoint *draft,
                                      const dn_checkpoint *target, const dn_options *options,
                                      dunlin_error *error)
{
    static const struct {
        const char *name;
        const dn_drafter *drafter;
    } methods[] = {
        [DN_SPECULATE_OFF] = {"off", NULL},
        [DN_SPECULATE_NGRAM] = {"ngram", &dn_ngram_drafter},
        [DN_SPECULATE_EAGLE3] = {"eagle3", &dn_model_drafter},
        [DN_SPECULATE_MTP] = {"mtp", &dn_model_drafter},
        [DN_SPECULATE_DRAFT_MODEL] = {"draft_model", &dn_model_drafter},
    };
    const dn_speculation_options *asked = &options->speculation;
    dn_speculation_setup *setup = &plan->setup.speculation;
    plan->speculation = methods[asked->method].name;
    *setup = (dn_speculation_setup){methods[asked->method].drafter, asked->depth, asked->lookup_min,
                                    asked->lookup_max};
    if (!dn_has_draft(options))
        return DUNLIN_OK;
    setup->model = &draft->blueprint.model;
    setup->compute = &draft->compute;
    return plan_draft(plan, draft, target, options, error);
}

static size_t context_bytes(const dn_plan *plan, size_t length)
{
    return dn_size_product(
        dn_pages_needed(plan->cache.groups, length, plan->setup.crew.limits.tokens),
        plan->page_bytes);
}

/* The longest context up to `most` whose pages take at most `bytes`. */
static size_t longest_context(const dn_plan *plan, size_t most, size_t bytes)
{
    size_t fitting = 0;
    while (fitting < most) {
        size_t middle = most - (most - fitting) / 2;
        if (context_bytes(plan, middle) <= bytes)
            fitting = middle;
        else
            most = middle - 1;
    }
    return fitting;
}

static double gigabytes(size_t bytes)
{
    return (double)bytes / 1e9;
}

static size_t less(size_t bytes, size_t taken)
{
    return bytes - dn_min(taken, bytes);
}

static size_t all_threads(const dn_plan *plan)
{
    return plan->setup.crew.compute->threads + OTHER_THREADS;
}

static size_t addresses_beside_stacks(const dn_plan *plan)
{
    return less(plan->machine.address_bytes, all_threads(plan) * plan->machine.stack_bytes);
}

static void limit_memory(dn_plan *plan, const dn_options *options)
{
    dn_machine *machine = &plan->machine;
    if (!options->kv_cache_bytes)
        dn_machine_limit(machine, (size_t)(options->memory_share * (double)machine->memory_bytes),
                         "gpu_memory_utilization");
    dn_machine_limit(machine, addresses_beside_stacks(plan), machine->address_limit);
}

/* What `taken` and malloc's heaps leave. How malloc works is the host program's affair, so threads
 * share a heap only where their own would take much of the room. */
static size_t make_room_for_heaps(dn_plan *plan, size_t taken)
{
    size_t addresses = less(addresses_beside_stacks(plan), taken);
    size_t heaps = all_threads(plan) * HEAP_ADDRESSES;
    plan->shares_heap = heaps > addresses / HEAP_SHARE;
    return plan->shares_heap ? addresses : addresses - heaps;
}

static size_t default_pool(size_t spare, size_t addresses)
{
    return dn_min(spare - spare / RESERVE_SHARE,
                  addresses - dn_min(REQUEST_ADDRESSES, addresses / 2));
}

static void note_shortage(dn_plan *plan, const dn_options *options, size_t fixed, size_t pool)
{
    size_t available = plan->machine.available_bytes, length = plan->setup.crew.limits.length;
    size_t context = context_bytes(plan, length);
    const char *limit = plan->machine.limit ? plan->machine.limit : "",
               *under = *limit ? " under " : "";
    if (fixed > available)
        dn_error_set(
            &plan->shortage, DUNLIN_ERROR_MEMORY, NULL,
            "the model needs %.2f GB of memory (%.2f GB of weights), but %.2f GB is available%s%s",
            gigabytes(fixed), gigabytes(plan->weight_bytes), gigabytes(available), under, limit);
    else if (pool > available - fixed)
        dn_error_set(
            &plan->shortage, DUNLIN_ERROR_MEMORY, "kv_cache_memory_bytes",
            "kv_cache_memory_bytes is %.2f GB, but %.2f GB is available beside the model%s%s",
            gigabytes(pool), gigabytes(available - fixed), under, limit);
    else if (context > pool)
        dn_error_set(
            &plan->shortage, DUNLIN_ERROR_MEMORY, "max_model_len",
            "a context of %zu tokens needs %.1f MB of KV cache, but %s %.1f MB%s%s, which holds "
            "%zu tokens; lower max_model_len",
            length, (double)context / 1e6,
            options->kv_cache_bytes ? "kv_cache_memory_bytes is" : "memory has room for",
            (double)pool / 1e6, options->kv_cache_bytes ? "" : under,
            options->kv_cache_bytes ? "" : limit, longest_context(plan, length, pool));
}

static size_t work_bytes(const dn_plan *plan)
{
    bool leads = dn_mesh_leads(&plan->setup.crew.model->shard.mesh);
    return dn_size_sum(dn_crew_bytes(plan->setup.crew), leads ? dn_runner_bytes(plan->setup) : 0);
}

/* Shortens the default step until its work space leaves half of the spare memory to the cache. */
static void fit_step(dn_plan *plan)
{
    size_t available = plan->machine.available_bytes;
    dn_step_limits *limits = &plan->setup.crew.limits;
    while (plan->weight_bytes < available && limits->tokens / 2 >= limits->spans &&
           work_bytes(plan) > (available - plan->weight_bytes) / 2)
        limits->tokens /= 2;
}

static void size_pool(dn_plan *plan, const dn_options *options)
{
    dn_runner_setup *setup = &plan->setup;
    size_t fixed = dn_size_sum(plan->weight_bytes, work_bytes(plan));
    size_t addresses = make_room_for_heaps(plan, dn_size_sum(fixed, options->kv_cache_bytes));
    size_t pool = options->kv_cache_bytes
                      ? options->kv_cache_bytes
                      : default_pool(less(plan->machine.available_bytes, fixed), addresses);
    if (!options->max_model_len && fixed <= plan->machine.available_bytes) {
        size_t least = options->kv_cache_bytes ? 1 : LEAST_AUTOMATIC_CONTEXT;
        setup->crew.limits.length = dn_max(longest_context(plan, setup->crew.limits.length, pool),
                                           dn_min(least, setup->crew.limits.length));
    }
    size_t context = context_bytes(plan, setup->crew.limits.length);
    plan->needed_bytes = dn_size_sum(fixed, context);
    note_shortage(plan, options, fixed, pool);

    size_t idle = options->kv_cache_bytes ? pool : plan->machine.memory_bytes / IDLE_SHARE;
    if (!options->kv_cache_bytes)
        pool = dn_min(pool, dn_size_sum(dn_size_product(context, setup->crew.limits.spans), idle));
    setup->crew.pages = dn_min(pool / plan->page_bytes, DN_NO_PAGE - 1);
    setup->idle_pages = options->prefix_caching ? idle / plan->page_bytes : 0;
}

static dunlin_status take_share(dn_plan *plan, dn_checkpoint *target, const dn_checkpoint *draft,
                                dn_mesh mesh, dunlin_error *error)
{
    const dn_model *model = &target->blueprint.model;
    size_t draft_page_bytes = dn_speculation_page_bytes(&plan->setup.speculation);
    plan->kv_bytes_per_token = dn_cache_plan_for(model, &target->compute, false).bytes_per_token +
                               draft_page_bytes / DN_PAGE_TOKENS;
    DN_TRY(dn_blueprint_shard(&target->blueprint, mesh,
                              draft->blueprint.borrows_embedding || draft->blueprint.borrows_head,
                              error));
    dn_arena measure = {0};
    dn_weights_lay_out(&target->blueprint, &target->packing, &measure);
    bool leads = dn_mesh_leads(&mesh);
    plan->weight_bytes = dn_size_sum(measure.used, leads ? plan->draft_bytes : 0);
    plan->cache = dn_cache_plan_for(model, &target->compute, false);
    plan->page_bytes =
        dn_size_sum(plan->cache.kv.page_bytes, leads ? dn_runner_page_bytes(&plan->setup) : 0);
    return DUNLIN_OK;
}

static dunlin_status check_messages(const dn_crew_setup *crew, dunlin_error *error)
{
    size_t rows = dn_size_product(crew->limits.tokens, crew->reader ? crew->reader->tap_count : 1);
    size_t pages =
        dn_size_product(crew->limits.spans * dn_pages_for(crew->limits.length),
                        dn_cache_plan_for(crew->model, crew->compute, false).groups.count);
    size_t words = dn_max(dn_max(dn_size_product(rows, crew->model->width), pages),
                          DN_LOGIT_ROWS * crew->model->shard.vocab.count);
    if (dn_mesh_size(&crew->model->shard.mesh) == 1 ||
        words <= DN_MAX_TRANSFER_BYTES / sizeof(float))
        return DUNLIN_OK;
    return dn_fail_field(error, "max_num_batched_tokens",
                         "a step would pass the limit of 2 GB in one message between ranks; lower "
                         "max_num_batched_tokens or max_num_seqs");
}

dunlin_status dn_plan_make(dn_plan *plan, dn_checkpoint *target, dn_checkpoint *draft,
                           const dn_options *options, size_t rank, dunlin_error *error)
{
    const dn_model *model = &target->blueprint.model;
    if (options->max_model_len > model->max_positions)
        return dn_fail_field(error, "max_model_len",
                             "max_model_len is %zu, but the model's context is %zu tokens; to go "
                             "beyond it, override max_position_embeddings or the RoPE scaling",
                             options->max_model_len, model->max_positions);
    *plan = (dn_plan){.machine = plan->machine};
    DN_TRY(dn_blueprint_shard(&target->blueprint, DN_ONE_RANK, false, error));
    DN_TRY(choose_arithmetic(plan, target, options, true, error));
    size_t cores = plan->machine.cores;
    plan->setup.spare_cores = cores - dn_min(target->compute.threads, cores);

    size_t sequences = options->max_num_seqs ? options->max_num_seqs : DEFAULT_SEQUENCES;
    size_t tokens = options->max_num_batched_tokens;
    /* Shorter steps fill a pipeline sooner. */
    size_t usual = (model->routing.experts ? EXPERT_STEP_TOKENS : DENSE_STEP_TOKENS) /
                   dn_min(options->mesh.stages, 2);
    if (!tokens)
        tokens = dn_max(sequences, usual);
    plan->setup.crew = (dn_crew_setup){
        .last_cache_bytes = plan->machine.last_cache_bytes,
        .model = model,
        .compute = &target->compute,
        .limits = {.tokens = tokens,
                   .spans = dn_min(sequences, tokens),
                   .length =
                       options->max_model_len ? options->max_model_len : model->max_positions},
    };
    DN_TRY(plan_speculation(plan, draft, target, options, error));
    plan->setup.crew.reader = dn_speculation_reader(&plan->setup.speculation);
    DN_TRY(take_share(plan, target, draft, dn_mesh_at(options->mesh, rank), error));
    limit_memory(plan, options);
    if (!options->max_num_batched_tokens)
        fit_step(plan);
    size_pool(plan, options);
    return check_messages(&plan->setup.crew, error);
}

dn_capacity dn_plan_capacity(const dn_plan *plan)
{
    const dn_crew_setup *crew = &plan->setup.crew;
    return (dn_capacity){crew->limits.tokens, crew->limits.length, crew->pages,
                         plan->setup.idle_pages};
}

void dn_plan_lower(dn_plan *plan, dn_capacity most)
{
    dn_crew_setup *crew = &plan->setup.crew;
    crew->limits.tokens = dn_min(crew->limits.tokens, most.step_tokens);
    crew->limits.length = dn_min(crew->limits.length, most.length);
    crew->pages = dn_min(crew->pages, most.pages);
    plan->setup.idle_pages = dn_min(plan->setup.idle_pages, most.idle_pages);
}
