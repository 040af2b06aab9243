#include "api/plan/memory.h"

#include <stdio.h>

enum {
    LEAST_AUTOMATIC_CONTEXT = 256,
    OTHER_THREADS = 16,          /* than the pool's: the step's, the server's, the caller's */
    REQUEST_ADDRESSES = 1 << 30, /* that the default pool leaves under ulimit, if it can */
    HEAP_ADDRESSES = 64 << 20,   /* that malloc reserves for each thread */
    HEAP_SHARE = 4,              /* and such heaps may take a quarter of the spare addresses */
    IDLE_SHARE = 10,             /* idle prefixes keep a tenth of the host's memory by default */
    RESERVE_SHARE = 10,          /* and the default pool leaves a tenth of what is free to others */
    STATE_SHARE = 2,        /* recurrent states get up to half of the pool, or of the idle part */
    LEAST_STATE_SHARE = 4,  /* and go down to a quarter of it for the whole context */
    SNAPSHOT_SHARE = 4,     /* running sequences leave a quarter of scarce slots to snapshots */
    SPILLED_POOL_SHARE = 4, /* beside experts on disk, the default pool takes a quarter */
    LEAST_SNAPSHOTS = 2,
    USUAL_SNAPSHOTS = 64,
    MOST_SNAPSHOTS = 1024,
    NOMINAL_BYTES = 4096, /* of a page or a slot in which this device holds nothing */
    DRIVER_SHARE = 50     /* of an accelerator, for the code and graphs that come later */
};
static const double ACCELERATOR_SHARE = 0.9;
static const char SHARE_OPTION[] = "gpu_memory_utilization";

/* What one device can have. */
typedef struct {
    size_t total_bytes, available_bytes;
    const char *limit; /* the setting that lowers the second, or NULL */
    size_t sharers;    /* devices of this process in the same memory */
} budget;

dn_runner_setup dn_plan_runner(const dn_plan *plan, dn_executor *executor)
{
    const dn_executor_setup *setup = &plan->executor;
    size_t cores = plan->machine.cores;
    return (dn_runner_setup){
        .model = setup->models[DN_TARGET].model,
        .limits = setup->limits,
        .replicas = setup->mesh.replicas,
        .stages = setup->mesh.stages,
        .pages = setup->pages,
        .idle_pages = plan->idle_pages,
        .slots = setup->slots,
        .snapshots = plan->snapshots,
        .adapter_slots = setup->adapters.slots,
        .is_host = setup->device->is_host,
        .pools = !setup->models[DN_TARGET].model->head,
        /* An accelerator's steps keep only the step thread busy. */
        .spare_cores = cores - dn_min(setup->device->is_host ? setup->threads : 1, cores),
        .speculation = plan->speculation,
        .executor = executor,
        .profile = setup->profile,
        .pool = setup->pool,
        .threads = setup->threads,
    };
}

static size_t page_bytes(const dn_plan *plan)
{
    return plan->footprint.page_bytes ? plan->footprint.page_bytes : NOMINAL_BYTES;
}

/* 0 unless the model is recurrent. */
static size_t slot_bytes(const dn_plan *plan)
{
    return plan->footprint.slot_bytes || !plan->is_recurrent ? plan->footprint.slot_bytes
                                                             : NOMINAL_BYTES;
}

static size_t context_bytes(const dn_plan *plan, size_t length)
{
    return dn_size_product(dn_pages_needed(plan->tables, length, plan->executor.limits.tokens),
                           page_bytes(plan));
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
    return plan->executor.threads + OTHER_THREADS;
}

static size_t addresses_beside_stacks(const dn_plan *plan)
{
    return less(plan->machine.address_bytes, all_threads(plan) * plan->machine.stack_bytes);
}

static budget host_budget(const dn_plan *plan, const dn_options *options)
{
    const dn_mesh *mesh = &plan->executor.mesh;
    dn_machine machine = plan->machine;
    if (options->memory_share > 0 && !options->kv_cache_bytes)
        dn_machine_limit(&machine, (size_t)(options->memory_share * (double)machine.memory_bytes),
                         SHARE_OPTION);
    dn_machine_limit(&machine, addresses_beside_stacks(plan), machine.address_limit);
    size_t sharers = plan->executor.device->kind->holds_stage ? mesh->slices * mesh->replicas : 1;
    return (budget){machine.memory_bytes / sharers, machine.available_bytes / sharers,
                    machine.limit, sharers};
}

static budget accelerator_budget(const dn_device *device, const dn_options *options)
{
    double share = options->memory_share > 0 ? options->memory_share : ACCELERATOR_SHARE;
    size_t allowed = (size_t)(share * (double)device->memory_bytes);
    size_t usable = less(device->free_bytes, device->memory_bytes / DRIVER_SHARE);
    bool is_capped = !options->kv_cache_bytes && allowed < usable;
    return (budget){device->memory_bytes, is_capped ? allowed : usable,
                    is_capped ? SHARE_OPTION : NULL, 1};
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

/* The most that the pool may take if the options name no size. */
static size_t room_for_pool(dn_plan *plan, const dn_options *options, budget memory, size_t fixed)
{
    size_t spare = less(memory.available_bytes, fixed);
    if (!plan->executor.device->is_host)
        return spare;
    size_t taken = dn_size_product(dn_size_sum(fixed, options->kv_cache_bytes), memory.sharers);
    size_t addresses = make_room_for_heaps(plan, taken);
    return dn_min(plan->executor.experts_on_disk ? spare / SPILLED_POOL_SHARE
                                                 : spare - spare / RESERVE_SHARE,
                  (addresses - dn_min(REQUEST_ADDRESSES, addresses / 2)) / memory.sharers);
}

static const char *remedy_for(const dn_device *device, budget memory)
{
    return device->is_host ? ""
           : memory.limit
               ? "; raise that, or set quantization or tensor_parallel_size"
               : "; stop other programs on it, or set quantization or tensor_parallel_size";
}

static void note_shortage(dn_plan *plan, const dn_options *options, budget memory, size_t fixed,
                          size_t pool)
{
    const dn_device *device = plan->executor.device;
    size_t available = memory.available_bytes, length = plan->executor.limits.length;
    size_t context = dn_size_sum(context_bytes(plan, length), slot_bytes(plan));
    const char *room = options->kv_cache_bytes ? "kv_cache_memory_bytes is" : "memory has room for";
    char where[256] = "";
    int used = device->is_host ? 0
                               : snprintf(where, sizeof where, " on the device %.20s (%s)",
                                          device->name, device->description);
    if (memory.limit)
        snprintf(where + used, sizeof where - (size_t)used, " under %s", memory.limit);
    if (fixed > available)
        dn_error_set(
            &plan->shortage, DUNLIN_ERROR_MEMORY, NULL,
            "the model needs %.2f GB of memory (%.2f GB of weights), but %.2f GB is available%s%s",
            gigabytes(fixed), gigabytes(dn_plan_weight_bytes(plan)), gigabytes(available), where,
            remedy_for(device, memory));
    else if (pool > available - fixed)
        dn_error_set(
            &plan->shortage, DUNLIN_ERROR_MEMORY, "kv_cache_memory_bytes",
            "kv_cache_memory_bytes is %.2f GB, but %.2f GB is available beside the model%s",
            gigabytes(pool), gigabytes(available - fixed), where);
    else if (slot_bytes(plan) && dn_size_sum(slot_bytes(plan), context_bytes(plan, 1)) > pool)
        dn_error_set(
            &plan->shortage, DUNLIN_ERROR_MEMORY,
            options->kv_cache_bytes ? "kv_cache_memory_bytes" : NULL,
            "a sequence needs %.1f MB for its recurrent state, beside its pages, but %s %.1f MB%s",
            (double)slot_bytes(plan) / 1e6, room, (double)pool / 1e6,
            options->kv_cache_bytes ? "" : where);
    else if (context > pool)
        dn_error_set(
            &plan->shortage, DUNLIN_ERROR_MEMORY, "max_model_len",
            "a context of %zu tokens needs %.1f MB of KV cache, but %s %.1f MB%s, which holds "
            "%zu tokens; lower max_model_len",
            length, (double)context / 1e6, room, (double)pool / 1e6,
            options->kv_cache_bytes ? "" : where,
            longest_context(plan, length, pool - slot_bytes(plan)));
}

static size_t work_bytes(const dn_plan *plan)
{
    bool shares_with_engine = plan->executor.device->is_host && dn_mesh_leads(&plan->executor.mesh);
    return dn_size_sum(plan->footprint.work_bytes,
                       shares_with_engine ? dn_runner_bytes(dn_plan_runner(plan, NULL)) : 0);
}

/* Shortens the default step until its work space leaves half of the spare memory to the cache. */
static dunlin_status fit_step(dn_plan *plan, const dn_options *options, size_t available,
                              dunlin_error *error)
{
    bool is_encoder = plan->executor.models[DN_TARGET].model->encoding.is_encoder;
    for (dn_step_limits *limits = &plan->executor.limits;; limits->tokens /= 2) {
        plan->footprint = (dn_footprint){0};
        DN_TRY(plan->kind->plan(&plan->executor, &plan->footprint, error));
        size_t weights = dn_plan_held_bytes(plan);
        if (options->max_num_batched_tokens || weights >= available ||
            limits->tokens / 2 < dn_max(limits->spans, is_encoder ? limits->length : 0) ||
            work_bytes(plan) <= (available - weights) / 2)
            return DUNLIN_OK;
    }
}

/* `idle` is the most that prefixes may keep, and 0 if that is all of the pool. */
static size_t wanted_slots(dn_plan *plan, const dn_options *options, size_t idle)
{
    const dn_executor_setup *setup = &plan->executor;
    size_t sequences = setup->limits.spans, slot = slot_bytes(plan);
    plan->snapshots = dn_min(dn_max(sequences, USUAL_SNAPSHOTS), MOST_SNAPSHOTS);
    if (idle)
        plan->snapshots = dn_min(plan->snapshots, idle / STATE_SHARE / slot);
    /* Even without a prefix cache, a request's choices go on from its prompt's snapshot. */
    if (plan->snapshots < LEAST_SNAPSHOTS || !options->prefix_caching)
        plan->snapshots = LEAST_SNAPSHOTS;
    if (idle && !setup->device->kind->discard_pages)
        sequences = dn_min(sequences, dn_max(idle / STATE_SHARE / slot, 1));
    return sequences + plan->snapshots;
}

/* Takes the slots out of the pool, and lets only as many sequences run as they can serve. */
static void size_slots(dn_plan *plan, const dn_options *options, size_t pool, size_t idle)
{
    dn_executor_setup *setup = &plan->executor;
    size_t length = setup->limits.length;
    if (!options->max_model_len && context_bytes(plan, length) > pool - pool / LEAST_STATE_SHARE)
        length = dn_min(length, LEAST_AUTOMATIC_CONTEXT);
    size_t bytes = dn_min(pool / STATE_SHARE, less(pool, context_bytes(plan, length)));
    setup->slots = dn_min(wanted_slots(plan, options, idle), dn_max(bytes / slot_bytes(plan), 1));
    size_t kept = dn_min(plan->snapshots, dn_divide_up(setup->slots - 1, SNAPSHOT_SHARE));
    setup->limits.spans = dn_min(setup->limits.spans, setup->slots - kept);
    plan->snapshots = dn_min(plan->snapshots, setup->slots);
}

static void size_pool(dn_plan *plan, const dn_options *options, budget memory)
{
    dn_executor_setup *setup = &plan->executor;
    dn_step_limits *limits = &setup->limits;
    size_t fixed =
        dn_size_sum(dn_size_sum(dn_plan_held_bytes(plan), plan->tower_bytes), work_bytes(plan));
    size_t room = room_for_pool(plan, options, memory, fixed);
    size_t pool = options->kv_cache_bytes ? options->kv_cache_bytes : room;
    bool shares_memory = setup->device->is_host && !options->kv_cache_bytes;
    size_t idle = shares_memory ? memory.total_bytes / IDLE_SHARE : 0;
    if (plan->is_recurrent)
        size_slots(plan, options, pool, idle);
    size_t paged = less(pool, dn_size_product(setup->slots, slot_bytes(plan)));
    if (!options->max_model_len && fixed <= memory.available_bytes) {
        size_t least = options->kv_cache_bytes ? 1 : LEAST_AUTOMATIC_CONTEXT;
        limits->length =
            dn_max(longest_context(plan, limits->length, paged), dn_min(least, limits->length));
    }
    size_t context = context_bytes(plan, limits->length);
    plan->needed_bytes = dn_size_sum(fixed, dn_size_sum(context, slot_bytes(plan)));
    note_shortage(plan, options, memory, fixed, pool);

    /* Others need the host's memory too, so a pool that takes all of its own at once is kept small.
     */
    if (shares_memory) {
        size_t busy = dn_size_product(context, limits->spans);
        idle -= dn_min(dn_size_product(plan->snapshots, slot_bytes(plan)), idle / STATE_SHARE);
        paged =
            dn_min(paged, setup->device->kind->discard_pages ? dn_size_sum(busy, idle)
                                                             : dn_min(busy, dn_max(context, idle)));
    }
    setup->pages = dn_min(paged / page_bytes(plan), DN_NO_PAGE - 1);
    plan->idle_pages =
        options->prefix_caching ? (shares_memory ? idle : paged) / page_bytes(plan) : 0;
    if (setup->experts_on_disk)
        plan->expert_room = less(memory.available_bytes, dn_size_sum(fixed, pool)) +
                            plan->footprint.expert_bytes - plan->footprint.spillable_bytes;
}

static dunlin_status fit(dn_plan *plan, const dn_options *options, dunlin_error *error)
{
    const dn_device *device = plan->executor.device;
    budget memory =
        device->is_host ? host_budget(plan, options) : accelerator_budget(device, options);
    plan->available_bytes = memory.available_bytes;
    DN_TRY(fit_step(plan, options, memory.available_bytes, error));
    size_pool(plan, options, memory);
    return DUNLIN_OK;
}

dunlin_status dn_plan_fit(dn_plan *plan, const dn_options *options, dunlin_error *error)
{
    dn_plan spilled = *plan;
    DN_TRY(fit(plan, options, error));
    /* A mapped file needs addresses for all of itself. */
    if (plan->shortage.status == DUNLIN_OK || !plan->footprint.spillable_bytes || options->dummy ||
        dn_plan_weight_bytes(plan) > addresses_beside_stacks(plan))
        return DUNLIN_OK;
    spilled.executor.experts_on_disk = true;
    DN_TRY(fit(&spilled, options, error));
    if (spilled.shortage.status != DUNLIN_OK)
        return DUNLIN_OK;
    if (spilled.footprint.maps_weights) {
        *plan = spilled;
        return DUNLIN_OK;
    }
    dunlin_error shortage = plan->shortage;
    plan->expert_room = spilled.expert_room;
    dn_error_set(&plan->shortage, shortage.status, shortage.field,
                 "%s. It can run with its experts on disk: add --weight-cache, or first run "
                 "`dunlin pack MODEL` with the same flags",
                 shortage.message);
    return DUNLIN_OK;
}
