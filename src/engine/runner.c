#include "engine/runner.h"

#include "base/clock.h"

#include <math.h>

/* Beside decoding streams, a prompt gets as many tokens as take about this long, but enough to keep
 * the products efficient. Timing may decide this because chunking never changes a result. */
static const double MIXED_STEP_SECONDS = 0.2;
enum { LEAST_MIXED_TOKENS = 32 };

size_t dn_runner_page_bytes(const dn_runner_setup *setup)
{
    return dn_size_product(setup->crew.model->shard.mesh.replicas,
                           dn_speculation_page_bytes(&setup->speculation));
}

static size_t draft_pool_bytes(const dn_runner *runner)
{
    return runner->setup.crew.pages * dn_speculation_page_bytes(&runner->setup.speculation);
}

static void lay_out_lane(dn_runner *runner, size_t index, const dn_sampler *samplers,
                         dn_arena *arena)
{
    dn_crew_setup crew = runner->setup.crew;
    dn_lane measured, *lane = runner->lanes ? &runner->lanes[index] : &measured;
    *lane = (dn_lane){.model = crew.model, .compute = crew.compute, .samplers = samplers};
    char *pages =
        runner->draft_pages ? runner->draft_pages + index * draft_pool_bytes(runner) : NULL;
    dn_speculation_lay_out(&lane->speculation,
                           (dn_drafting){runner->setup.speculation, crew.limits, &lane->scheduler,
                                         crew.model, samplers, pages,
                                         dn_speculation_page_bytes(&runner->setup.speculation)},
                           arena);
    size_t page_groups = dn_cache_plan_for(crew.model, crew.compute, false).groups.count;
    for (size_t flight = 0; flight < crew.model->shard.mesh.stages; flight++) {
        dn_step step = {0};
        dn_step_lay_out(&step, crew.limits, page_groups, crew.model->width * sizeof(float), arena);
        dn_ticket ticket = dn_ticket_lay_out(lane, crew.limits, arena);
        if (runner->lanes) {
            runner->steps[flight * runner->lane_count + index] = step;
            runner->tickets[flight * runner->lane_count + index] = ticket;
        }
    }
}

static void lay_out(dn_runner *runner, dn_arena *arena)
{
    const dn_model *model = runner->setup.crew.model;
    const dn_compute *compute = runner->setup.crew.compute;
    dn_sampler *samplers = dn_arena_take(arena, compute->threads, sizeof(dn_sampler));
    for (size_t thread = 0; thread < compute->threads; thread++) {
        dn_sampler sampler = dn_sampler_lay_out(&compute->kernels, model->vocab, arena);
        if (samplers)
            samplers[thread] = sampler;
    }
    size_t lanes = runner->lane_count = model->shard.mesh.replicas;
    runner->lanes = dn_arena_take(arena, lanes, sizeof(dn_lane));
    runner->steps = dn_arena_take(arena, model->shard.mesh.stages * lanes, sizeof(dn_step));
    runner->tickets = dn_arena_take(arena, model->shard.mesh.stages * lanes, sizeof(dn_ticket));
    for (size_t i = 0; i < lanes; i++)
        lay_out_lane(runner, i, samplers, arena);
}

size_t dn_runner_bytes(dn_runner_setup setup)
{
    dn_runner runner = {.setup = setup};
    lay_out(&runner, &runner.arena);
    return runner.arena.used;
}

dunlin_status dn_runner_init(dn_runner *runner, dn_runner_setup setup, dn_crew *crew,
                             dunlin_error *error)
{
    *runner = (dn_runner){setup, crew};
    lay_out(runner, &runner->arena);
    runner->draft_pages = dn_map(runner->lane_count * draft_pool_bytes(runner));
    if (!runner->draft_pages)
        return dn_fail_memory(error);
    DN_TRY(dn_arena_commit(&runner->arena, "work space", error));
    lay_out(runner, &runner->arena);
    dn_scheduler_limits limits = {.max_sequences = setup.crew.limits.spans,
                                  .max_tokens = setup.crew.limits.tokens,
                                  .max_length = setup.crew.limits.length,
                                  .pages = setup.crew.pages,
                                  .idle_pages = setup.idle_pages,
                                  .groups = crew->cache.groups,
                                  .rope = &setup.crew.model->rope};
    for (size_t i = 0; i < runner->lane_count; i++)
        DN_TRY(dn_scheduler_init(&runner->lanes[i].scheduler, limits, error));
    return DUNLIN_OK;
}

void dn_runner_free(dn_runner *runner)
{
    for (size_t i = 0; runner->lanes && i < runner->lane_count; i++)
        dn_scheduler_free(&runner->lanes[i].scheduler);
    dn_arena_free(&runner->arena);
    dn_unmap(runner->draft_pages, runner->lane_count * draft_pool_bytes(runner));
}

void dn_runner_add(dn_runner *runner, dunlin_request *request)
{
    size_t least = SIZE_MAX;
    for (size_t i = 0; runner->lane_count > 1 && i < runner->lane_count; i++) {
        size_t cost = dn_lane_cost(&runner->lanes[i], request);
        if (cost < least)
            request->lane = i;
        least = dn_min(least, cost);
    }
    dn_lane_add(&runner->lanes[request->lane], request);
}

static size_t mixed_tokens(const dn_runner *runner)
{
    double fitting =
        runner->seconds_per_token > 0 ? MIXED_STEP_SECONDS / runner->seconds_per_token : 0;
    return dn_max(LEAST_MIXED_TOKENS, (size_t)fmin(fitting, 1e9));
}

static size_t first_of_flight(const dn_runner *runner, size_t flight)
{
    return flight % runner->crew->mesh.stages * runner->lane_count;
}

static bool launch(dn_runner *runner)
{
    size_t first = first_of_flight(runner, runner->crew->launched), tokens = 0;
    dn_step *steps = runner->steps + first;
    for (size_t i = 0; i < runner->lane_count; i++) {
        dn_lane_plan(&runner->lanes[i], mixed_tokens(runner), &steps[i],
                     &runner->tickets[first + i]);
        tokens += steps[i].token_count;
    }
    if (tokens)
        dn_crew_launch(runner->crew, steps);
    return tokens > 0;
}

static void land(dn_runner *runner)
{
    size_t first = first_of_flight(runner, runner->crew->landed), most_tokens = 0;
    const dn_step *steps = runner->steps + first;
    const dn_ticket *tickets = runner->tickets + first;
    dn_crew_land(runner->crew, steps);
    for (size_t i = 0; i < runner->lane_count; i++) {
        dn_speculation_observe(&runner->lanes[i].speculation, &steps[i],
                               dn_crew_taps(runner->crew, i, &steps[i]));
        dn_lap(runner->setup.crew.compute->profile, DN_OP_DRAFTING);
        most_tokens = dn_max(most_tokens, steps[i].token_count);
    }
    for (size_t row = 0; row < most_tokens; row += DN_LOGIT_ROWS)
        for (size_t i = 0; i < runner->lane_count; i++) {
            size_t count = dn_min(DN_LOGIT_ROWS, dn_max(steps[i].wanted_count, row) - row);
            if (count)
                dn_lane_sample(&runner->lanes[i], &tickets[i], row, count,
                               dn_crew_logits(runner->crew, i, row, count));
        }
    for (size_t i = 0; i < runner->lane_count; i++)
        dn_lane_settle(&runner->lanes[i], &steps[i], &tickets[i]);
    if (most_tokens >= LEAST_MIXED_TOKENS)
        runner->seconds_per_token = (dn_now() - tickets[0].planned_at) / (double)most_tokens;
}

bool dn_runner_step(dn_runner *runner)
{
    const dn_crew *crew = runner->crew;
    bool launched = launch(runner);
    size_t in_flight = crew->launched - crew->landed;
    if (in_flight == crew->mesh.stages || (in_flight && !launched))
        land(runner);
    return in_flight > 0;
}

void dn_runner_drain(dn_runner *runner)
{
    while (runner->crew->landed < runner->crew->launched)
        land(runner);
}

typedef struct {
    const dn_runner *runner;
    size_t lane;
} trimming;

static void discard_pages(void *context, dn_page first, size_t count)
{
    const trimming *trim = context;
    const dn_drafting *drafting = &trim->runner->lanes[trim->lane].speculation.drafting;
    dn_crew_discard(trim->runner->crew, trim->lane, first, count);
    dn_discard(drafting->pages + first * drafting->page_bytes, count * drafting->page_bytes);
}

void dn_runner_trim(dn_runner *runner)
{
    for (size_t i = 0; i < runner->lane_count; i++)
        dn_pages_trim(runner->lanes[i].scheduler.pages, discard_pages, &(trimming){runner, i});
}

void dn_runner_stats(const dn_runner *runner, dunlin_stats *stats)
{
    *stats = (dunlin_stats){.steps = runner->crew->landed};
    for (const dn_lane *lane = runner->lanes; lane < runner->lanes + runner->lane_count; lane++) {
        const dn_scheduler *scheduler = &lane->scheduler;
        stats->running += scheduler->running;
        stats->waiting += scheduler->sequences - scheduler->running;
        stats->kv_pages += scheduler->limits.pages;
        stats->kv_pages_in_use += dn_pages_in_use(scheduler->pages);
        stats->kv_pages_cached += dn_pages_idle(scheduler->pages);
        stats->prefix_cache_queries += scheduler->queried_tokens;
        stats->prefix_cache_hits += scheduler->hit_tokens;
        stats->preemptions += scheduler->preemptions;
        stats->drafts += lane->speculation.drafts;
        stats->draft_tokens += lane->speculation.draft_tokens;
        stats->accepted_tokens += lane->speculation.accepted_tokens;
        for (size_t i = 0; i < DUNLIN_MAX_DRAFT; i++)
            stats->accepted_at[i] += lane->speculation.accepted_at[i];
    }
}
