#include "engine/runner.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/states.h"

#include <math.h>

static void lay_out_replica(dn_runner *runner, size_t index, dn_step *draft_steps, dn_arena *arena)
{
    const dn_runner_setup *setup = &runner->setup;
    dn_replica measured, *replica = runner->replicas ? &runner->replicas[index] : &measured;
    *replica = (dn_replica){.profile = setup->profile};
    dn_speculation_lay_out(&replica->speculation,
                           (dn_drafting){setup->speculation, setup->limits, &replica->scheduler,
                                         setup->model, setup->executor, index, draft_steps},
                           arena);
    dn_draw_set draws = dn_draw_set_lay_out(setup->limits.tokens, setup->model->vocab, arena);
    if (runner->replicas)
        runner->draws[index] = draws;
    size_t tables = dn_page_tables_for(setup->model, false).count;
    for (size_t i = index; i < runner->depth * setup->replicas; i += setup->replicas) {
        dn_step unused, *step = runner->replicas ? &runner->steps[i] : &unused;
        dn_step_lay_out(step, setup->limits, tables,
                        dn_embedding_width(setup->model) * sizeof(float), arena);
        dn_step_lay_out_inputs(step, setup->limits, setup->model, arena);
        dn_microbatch batch = dn_microbatch_lay_out(replica, step, setup->limits, arena);
        if (runner->replicas)
            runner->batches[i] = batch;
    }
}

static bool runs_ahead(const dn_runner_setup *setup)
{
    return setup->executor && setup->executor->runs_ahead && setup->stages == 1;
}

static size_t state_floats(const dn_runner *runner)
{
    return runner->setup.limits.tokens * runner->setup.model->width;
}

static void lay_out(dn_runner *runner, dn_arena *arena)
{
    size_t replicas = runner->setup.replicas;
    runner->depth = runner->setup.stages + runs_ahead(&runner->setup);
    runner->replicas = dn_arena_take(arena, replicas, sizeof(dn_replica));
    runner->draws = dn_arena_take(arena, replicas, sizeof(dn_draw_set));
    runner->tickets = dn_arena_take(arena, runner->depth, sizeof(dn_ticket));
    runner->steps = dn_arena_take(arena, runner->depth * replicas, sizeof(dn_step));
    runner->batches = dn_arena_take(arena, runner->depth * replicas, sizeof(dn_microbatch));
    runner->adapters = dn_adapter_slots_lay_out(runner->setup.adapter_slots, arena);
    if (runner->setup.pools)
        runner->states = dn_arena_take(arena, replicas, state_floats(runner) * sizeof(float));
    dn_step *draft_steps = dn_arena_take(arena, replicas, sizeof(dn_step));
    for (size_t i = 0; i < replicas; i++)
        lay_out_replica(runner, i, draft_steps, arena);
}

size_t dn_runner_bytes(dn_runner_setup setup)
{
    dn_runner runner = {.setup = setup};
    lay_out(&runner, &runner.arena);
    return runner.arena.used;
}

dunlin_status dn_runner_init(dn_runner *runner, dn_runner_setup setup, dunlin_error *error)
{
    *runner = (dn_runner){setup, .mixing = {setup.is_host}};
    lay_out(runner, &runner->arena);
    DN_TRY(dn_arena_commit(&runner->arena, "work space", error));
    lay_out(runner, &runner->arena);
    dn_scheduler_limits limits = {.max_sequences = setup.limits.spans,
                                  .max_tokens = setup.limits.tokens,
                                  .max_length = setup.limits.length,
                                  .pages = setup.pages,
                                  .idle_pages = setup.idle_pages,
                                  .slots = setup.slots,
                                  .snapshots = setup.snapshots,
                                  .tables = dn_page_tables_for(setup.model, false),
                                  .keeps_whole = setup.model->encoding.is_encoder,
                                  .embedding_width = dn_embedding_width(setup.model),
                                  .rope = &setup.model->ropes[0]};
    for (size_t i = 0; i < setup.replicas; i++)
        DN_TRY(dn_scheduler_init(&runner->replicas[i].scheduler, limits, error));
    return DUNLIN_OK;
}

void dn_runner_free(dn_runner *runner)
{
    for (size_t i = 0; runner->replicas && i < runner->setup.replicas; i++) {
        dn_scheduler_free(&runner->replicas[i].scheduler);
        dn_draw_set_free(&runner->draws[i]);
    }
    dn_rescorer_free(runner->rescorer);
    dn_arena_free(&runner->arena);
}

void dn_runner_add(dn_runner *runner, dunlin_request *request)
{
    size_t least = SIZE_MAX;
    for (size_t i = 0; runner->setup.replicas > 1 && i < runner->setup.replicas; i++) {
        size_t cost = dn_replica_cost(&runner->replicas[i], request);
        if (cost < least)
            request->replica = i;
        least = dn_min(least, cost);
    }
    dn_replica_add(&runner->replicas[request->replica], request);
}

static dn_microbatch *batches_of(const dn_runner *runner, size_t launch)
{
    return runner->batches + launch % runner->depth * runner->setup.replicas;
}

static size_t in_flight(const dn_runner *runner)
{
    return runner->launched - runner->retired;
}

/* Unless all the steps are empty. */
static dunlin_status fill_and_launch(dn_runner *runner)
{
    dn_executor *executor = runner->setup.executor;
    dn_microbatch *batches = batches_of(runner, runner->launched);
    size_t tokens = 0, mixed_tokens = dn_mixing_take_tokens(&runner->mixing);
    for (size_t i = 0; i < runner->setup.replicas; i++) {
        dn_microbatch_fill(&batches[i], &runner->replicas[i], mixed_tokens);
        tokens += batches[i].step->token_count;
    }
    if (tokens == 0)
        return DUNLIN_OK;
    dn_ticket *ticket = &runner->tickets[runner->launched++ % runner->depth];
    return executor->kind->launch(executor, DN_TARGET, batches->step, NULL, ticket,
                                  &runner->failure);
}

static dunlin_status launch(dn_runner *runner)
{
    dn_microbatch *batches = batches_of(runner, runner->launched);
    for (size_t i = 0; i < runner->setup.replicas; i++)
        DN_TRY(dn_microbatch_draft(&batches[i], &runner->replicas[i], runner->setup.stages,
                                   &runner->failure));
    return fill_and_launch(runner);
}

/* While the last draws of the step in flight, from row `first` on, are under way. */
static dunlin_status launch_ahead(dn_runner *runner, size_t first)
{
    dn_microbatch *before = batches_of(runner, runner->retired),
                  *next = batches_of(runner, runner->launched);
    bool agreed = true;
    for (size_t i = 0; i < runner->setup.replicas && agreed; i++)
        agreed = dn_microbatch_look_ahead(&next[i], &runner->replicas[i], &before[i], first);
    dunlin_status status = agreed ? fill_and_launch(runner) : DUNLIN_OK;
    for (size_t i = 0; i < runner->setup.replicas; i++)
        dn_microbatch_drop_stand_ins(&before[i], first);
    return status;
}

static dunlin_status start_turn(dn_runner *runner, dn_ticket ticket, size_t first, bool *any)
{
    dn_executor *executor = runner->setup.executor;
    dn_microbatch *batches = batches_of(runner, runner->retired);
    *any = false;
    for (size_t i = 0; i < runner->setup.replicas; i++) {
        dn_draw_set *set = &runner->draws[i];
        dn_draw_set_fill(set, &runner->replicas[i], &batches[i],
                         (dn_range){first, executor->window_rows}, executor->draws_on_host);
        dn_lap(runner->setup.profile, DN_OP_SAMPLING);
        if (set->count)
            DN_TRY(executor->kind->start_draws(executor, ticket, i, set->draws, set->count,
                                               &runner->failure));
        *any |= set->count > 0;
    }
    return DUNLIN_OK;
}

static bool needs_rescoring(const dn_runner *runner, size_t replica)
{
    return runner->draws[replica].has_unusual_scores && !runner->setup.executor->draws_on_host;
}

/* Whether the logits of the draws under way must outlast them. */
static bool keeps_logits(const dn_runner *runner)
{
    for (size_t i = 0; i < runner->setup.replicas; i++)
        if (needs_rescoring(runner, i))
            return true;
    return false;
}

static dunlin_status rescore(dn_runner *runner, dn_ticket ticket, size_t replica)
{
    const dn_runner_setup *setup = &runner->setup;
    const dn_draw_set *set = &runner->draws[replica];
    if (runner->rescorer || dn_rescorer_create(setup->model->vocab, setup->pool, setup->threads,
                                               &runner->rescorer, NULL) == DUNLIN_OK)
        return dn_rescore(runner->rescorer,
                          (dn_finished_draws){setup->executor, ticket, replica, set->draws,
                                              set->results, set->count},
                          &runner->failure);
    const dn_wanted_row *rows = batches_of(runner, runner->retired)[replica].rows;
    for (size_t i = 0; i < set->count; i++)
        if (!dn_has_usual_scores(&set->draws[i]))
            dn_replica_fail_memory(&runner->replicas[replica],
                                   rows[set->draws[i].row].choice->request);
    return DUNLIN_OK;
}

static dunlin_status finish_turn(dn_runner *runner, dn_ticket ticket)
{
    dn_executor *executor = runner->setup.executor;
    dn_microbatch *batches = batches_of(runner, runner->retired);
    for (size_t i = 0; i < runner->setup.replicas; i++) {
        dn_draw_set *set = &runner->draws[i];
        if (set->count == 0)
            continue;
        DN_TRY(executor->kind->finish_draws(executor, ticket, i, set->results, &runner->failure));
        if (needs_rescoring(runner, i))
            DN_TRY(rescore(runner, ticket, i));
        dn_draw_set_accept(set, &runner->replicas[i], &batches[i]);
    }
    return DUNLIN_OK;
}

static dunlin_status draw(dn_runner *runner, dn_ticket ticket, bool may_run_ahead)
{
    const dn_microbatch *batches = batches_of(runner, runner->retired);
    size_t window_rows = runner->setup.executor->window_rows, wanted = 0;
    bool has_guesses = false;
    for (size_t i = 0; i < runner->setup.replicas; i++) {
        wanted = dn_max(wanted, batches[i].step->wanted_count);
        has_guesses |= batches[i].has_guesses;
    }
    for (size_t first = 0; first == 0 || first < wanted; first += window_rows) {
        bool any;
        do {
            DN_TRY(start_turn(runner, ticket, first, &any));
            if (may_run_ahead && !has_guesses && wanted - first <= window_rows &&
                !keeps_logits(runner))
                DN_TRY(launch_ahead(runner, first));
            DN_TRY(finish_turn(runner, ticket));
        } while (any && has_guesses);
    }
    return DUNLIN_OK;
}

/* The device has its next step while the host pools. */
static dunlin_status pool(dn_runner *runner, dn_ticket ticket, bool may_run_ahead)
{
    dn_executor *executor = runner->setup.executor;
    dn_microbatch *batches = batches_of(runner, runner->retired);
    size_t floats = state_floats(runner);
    for (size_t i = 0; i < runner->setup.replicas; i++)
        if (batches[i].step->wanted_count)
            DN_TRY(executor->kind->read_states(executor, ticket, i, runner->states + i * floats,
                                               &runner->failure));
    if (may_run_ahead)
        DN_TRY(launch(runner));
    for (size_t i = 0; i < runner->setup.replicas; i++)
        dn_states_accept(&batches[i], &runner->replicas[i], runner->states + i * floats);
    return DUNLIN_OK;
}

/* The oldest launch. */
static dunlin_status complete(dn_runner *runner, bool may_run_ahead)
{
    dn_executor *executor = runner->setup.executor;
    dn_ticket ticket = runner->tickets[runner->retired % runner->depth];
    dn_microbatch *batches = batches_of(runner, runner->retired);
    DN_TRY((runner->setup.pools ? pool : draw)(runner, ticket, may_run_ahead));
    DN_TRY(executor->kind->retire(executor, ticket, &runner->failure));
    runner->retired++;
    dn_step_rows most = {0};
    for (size_t i = 0; i < runner->setup.replicas; i++) {
        dn_microbatch_settle(&batches[i], &runner->replicas[i]);
        most.streams = dn_max(most.streams, batches[i].stream_rows);
        most.prompts = dn_max(most.prompts, batches[i].step->token_count - batches[i].stream_rows);
    }
    double now = dn_now();
    dn_mixing_record(&runner->mixing, most, now - batches[0].started_at);
    /* A step that was launched ahead had to wait for this one. */
    for (size_t i = 0; may_run_ahead && i < runner->setup.replicas; i++)
        batches_of(runner, runner->retired)[i].started_at = now;
    return DUNLIN_OK;
}

void dn_runner_give_up(dn_runner *runner)
{
    runner->failure.status = DUNLIN_ERROR_DEVICE;
    runner->failure.field[0] = 0;
    dn_error_prefix(&runner->failure, "the model has stopped, and must be opened again");
    dn_log(DUNLIN_LOG_WARNING, "%s", runner->failure.message);
    for (size_t i = 0; i < runner->depth * runner->setup.replicas; i++)
        dn_microbatch_abandon(&runner->batches[i]);
    runner->launched = runner->retired;
}

/* The executor must be idle, and completing its steps may change which slots are wanted. */
static void move_adapter(dn_runner *runner, dn_adapter_move move)
{
    dn_executor *executor = runner->setup.executor;
    if (in_flight(runner))
        dn_runner_drain(runner);
    else if (executor->kind->set_adapter(executor, move.slot, &move.lora->adapter,
                                         &runner->failure) == DUNLIN_OK)
        dn_adapter_slots_fill(&runner->adapters, move, runner->replicas->scheduler.steps);
    else
        dn_runner_give_up(runner);
}

bool dn_runner_step(dn_runner *runner)
{
    if (runner->failure.status != DUNLIN_OK)
        return false;
    dn_adapter_move move =
        dn_adapter_slots_review(&runner->adapters, runner->replicas, runner->setup.replicas);
    if (move.lora) {
        move_adapter(runner, move);
        return true;
    }
    size_t before = runner->launched, stages = runner->setup.stages;
    dunlin_status status = in_flight(runner) < stages ? launch(runner) : DUNLIN_OK;
    bool is_busy = in_flight(runner) > 0;
    if (status == DUNLIN_OK && is_busy &&
        (in_flight(runner) == stages || runner->launched == before))
        status = complete(runner, runs_ahead(&runner->setup));
    if (status != DUNLIN_OK)
        dn_runner_give_up(runner);
    return is_busy || status != DUNLIN_OK;
}

void dn_runner_drain(dn_runner *runner)
{
    while (in_flight(runner))
        if (complete(runner, false) != DUNLIN_OK)
            dn_runner_give_up(runner);
}

void dn_runner_restart(dn_runner *runner, dn_executor *executor)
{
    runner->setup.executor = executor;
    dn_adapter_slots_clear(&runner->adapters);
    for (size_t i = 0; i < runner->setup.replicas; i++) {
        dn_scheduler_forget(&runner->replicas[i].scheduler);
        runner->replicas[i].speculation.drafting.executor = executor;
    }
}

typedef struct {
    dn_executor *executor;
    size_t replica;
} trimming;

static void discard_pages(void *context, dn_page first, size_t count)
{
    const trimming *trim = context;
    trim->executor->kind->discard_pages(trim->executor, trim->replica, (dn_range){first, count});
}

static void discard_slot(void *context, dn_slot slot)
{
    const trimming *trim = context;
    trim->executor->kind->discard_slots(trim->executor, trim->replica, (dn_range){slot, 1});
}

void dn_runner_trim(dn_runner *runner)
{
    dn_executor *executor = runner->setup.executor;
    for (size_t i = 0;
         executor && runner->failure.status == DUNLIN_OK && i < runner->setup.replicas; i++) {
        const dn_scheduler *scheduler = &runner->replicas[i].scheduler;
        if (executor->kind->discard_pages)
            dn_pages_trim(scheduler->pages, discard_pages, &(trimming){executor, i});
        if (executor->kind->discard_slots && scheduler->slots)
            dn_slots_trim(scheduler->slots, discard_slot, &(trimming){executor, i});
    }
}

double dn_runner_keep_alive(dn_runner *runner)
{
    dn_executor *executor = runner->setup.executor;
    return executor && executor->kind->keep_alive ? executor->kind->keep_alive(executor) : INFINITY;
}

void dn_runner_stats(const dn_runner *runner, dunlin_stats *stats)
{
    *stats = (dunlin_stats){.steps = runner->retired};
    for (const dn_replica *replica = runner->replicas;
         replica < runner->replicas + runner->setup.replicas; replica++) {
        const dn_scheduler *scheduler = &replica->scheduler;
        stats->running += scheduler->running;
        stats->waiting += scheduler->sequences - scheduler->running;
        stats->kv_pages += scheduler->limits.pages;
        stats->kv_pages_in_use += dn_pages_in_use(scheduler->pages);
        stats->kv_pages_cached += dn_pages_idle(scheduler->pages);
        stats->prefix_cache_queries += scheduler->queried_tokens;
        stats->prefix_cache_hits += scheduler->hit_tokens;
        stats->preemptions += scheduler->preemptions;
        stats->drafts += replica->speculation.drafts;
        stats->draft_tokens += replica->speculation.draft_tokens;
        stats->accepted_tokens += replica->speculation.accepted_tokens;
        for (size_t i = 0; i < DUNLIN_MAX_DRAFT; i++)
            stats->accepted_at[i] += replica->speculation.accepted_at[i];
    }
}
