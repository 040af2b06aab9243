#include "executor/ranks/follower.h"

dn_range dn_logits_of_slice(const dn_rank_worker *worker, dn_which_model model, size_t slice)
{
    size_t vocab = worker->setup.models[model].model->vocab;
    return model == DN_DRAFT ? (dn_range){0, vocab}
                             : dn_share_of_width(vocab, worker->grid.slices, slice);
}

size_t dn_widest_logits(const dn_executor_setup *setup)
{
    const dn_model *draft = setup->models[DN_DRAFT].model;
    return dn_max(setup->models[DN_TARGET].model->vocab, draft ? draft->vocab : 0);
}

void dn_follower_lay_out(dn_follower *follower, const dn_rank_worker *worker, size_t window_rows,
                         dn_arena *arena)
{
    const dn_executor_setup *setup = &worker->setup;
    const dn_model *target = setup->models[DN_TARGET].model;
    bool is_first = worker->grid.stage == 0;
    size_t count = worker->held * (is_first ? worker->grid.stages : 1);
    follower->steps = dn_arena_take(arena, count, sizeof(dn_step));
    for (size_t i = 0; i < count; i++) {
        dn_step unused, *step = follower->steps ? &follower->steps[i] : &unused;
        dn_step_lay_out(step, setup->limits, dn_page_tables_for(target, false).count,
                        dn_sent_embedding_width(target, worker->grid.stage) * sizeof(float), arena);
        dn_step_lay_out_inputs(step, setup->limits, target, arena);
    }
    const dn_model *draft = setup->models[DN_DRAFT].model;
    if (draft && dn_holds_draft(&setup->mesh)) {
        dn_draft_step_lay_out(&follower->draft_step, setup->limits, draft, arena);
        dn_step_lay_out_inputs(&follower->draft_step, setup->limits, draft, arena);
    }
    dn_adapter_inbox_lay_out(&follower->inbox, setup, arena);
    follower->logits =
        dn_arena_take(arena, is_first ? window_rows : 0, dn_widest_logits(setup) * sizeof(float));
    if (!target->head && is_first && worker->grid.slice == 0)
        follower->states =
            dn_arena_take(arena, setup->limits.tokens, target->width * sizeof(float));
}

static void launch(dn_follower *follower, dn_rank_worker *worker, size_t superior,
                   const dn_rank_command *command)
{
    size_t place = worker->grid.stage == 0 ? worker->launched % worker->grid.stages : 0;
    dn_step *steps =
        command->model == DN_DRAFT ? &follower->draft_step : follower->steps + place * worker->held;
    dn_receive_steps(superior, command, steps, worker->held);
    dn_rank_worker_launch(worker, (dn_which_model)command->model, steps);
}

static void send_logits(dn_follower *follower, dn_rank_worker *worker, dn_range rows)
{
    size_t vocab = dn_logits_of_slice(worker, worker->model, worker->grid.slice).count;
    dn_rank_worker_read(worker, 0, rows, follower->logits, vocab);
    dn_transfer reply[] = {dn_to_rank(0, follower->logits, rows.count * vocab * sizeof(float)),
                           dn_outcome_to(0, &worker->failure)};
    dn_exchange(reply, DN_COUNT(reply));
}

static void send_states(dn_follower *follower, dn_rank_worker *worker, size_t rows)
{
    size_t row_bytes = worker->setup.models[DN_TARGET].model->width * sizeof(float);
    dn_rank_worker_read_states(worker, 0, follower->states);
    dn_transfer reply[] = {dn_to_rank(0, follower->states, rows * row_bytes),
                           dn_outcome_to(0, &worker->failure)};
    dn_exchange(reply, DN_COUNT(reply));
}

static void maintain(dn_follower *follower, dn_rank_worker *worker, const dn_rank_command *command)
{
    dunlin_error outcome;
    dn_device_limits limits = dn_rank_worker_maintain(worker, command, &outcome);
    if (command->verb == DN_SET_ADAPTER) {
        dn_receive_adapter(&follower->inbox, worker->setup.models[DN_TARGET].model);
        dn_rank_worker_set_adapter(worker, command->range.first, &follower->inbox.adapter);
        outcome = worker->failure;
    }
    dn_transfer reply[] = {dn_to_rank(0, &limits, sizeof limits), dn_outcome_to(0, &outcome)};
    if (command->verb != DN_DISCARD_PAGES && command->verb != DN_DISCARD_SLOTS)
        dn_exchange(reply, DN_COUNT(reply));
}

void dn_follower_run(dn_follower *follower, dn_rank_worker *worker)
{
    const dn_mesh *grid = &worker->grid;
    size_t superior = grid->stage ? dn_rank_worker_counterpart(worker, grid->stages - 1) : 0;
    for (dn_rank_command next = {DN_ROLL_CALL}; next.verb != DN_DISMISS;) {
        dn_receive_idly(superior, &next, sizeof next);
        /* Any other command says that the last step is done with, which saves a message. */
        if (next.verb != DN_SEND_LOGITS && next.verb != DN_SEND_STATES)
            dn_rank_worker_retire(worker);
        if (next.verb == DN_LAUNCH_STEP)
            launch(follower, worker, superior, &next);
        else if (next.verb == DN_RESUME_STEP)
            dn_rank_worker_resume(worker);
        else if (next.verb == DN_SEND_LOGITS)
            send_logits(follower, worker, next.range);
        else if (next.verb == DN_SEND_STATES)
            send_states(follower, worker, next.range.count);
        else
            maintain(follower, worker, &next);
    }
}
