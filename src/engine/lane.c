#include "engine/lane.h"

#include "base/clock.h"
#include "engine/constraint.h"
#include "engine/planner.h"
#include "engine/ranking.h"

#include <math.h>

/* A row of logits, which predicts the token at `position`. */
typedef struct dn_wanted_row {
    dn_choice *choice;
    size_t position;
    int32_t guess; /* the draft's token before that position, or -1 */
    dn_letter *letter;
    bool is_number;
} wanted_row;

/* The rows of a tile of logits that are sampled side by side. */
typedef struct {
    const dn_lane *lane;
    const wanted_row *tile;
    const float *logits;
    wanted_row *rows[DN_LOGIT_ROWS];
    size_t count;
} sampling_turn;

dn_ticket dn_ticket_lay_out(dn_lane *lane, dn_step_limits limits, dn_arena *arena)
{
    dn_ticket ticket = {.round = dn_speculation_lay_out_round(&lane->speculation, arena)};
    ticket.awaited = dn_arena_take(arena, limits.spans, sizeof(dn_choice *));
    ticket.rows = dn_arena_take(arena, limits.tokens, sizeof(wanted_row));
    return ticket;
}

/* Later choices wait for the first to run the prompt, and then find its pages in the cache. */
static void update_holds(dunlin_request *request)
{
    for (size_t i = 0; i < request->sampling.choices; i++)
        request->choices[i].sequence.held = request->paused || (i > 0 && !request->prompt_ran);
}

void dn_lane_add(dn_lane *lane, dunlin_request *request)
{
    update_holds(request);
    for (size_t i = 0; i < request->sampling.choices; i++)
        dn_scheduler_add(&lane->scheduler, &request->choices[i].sequence);
}

void dn_lane_pause(dn_lane *lane, dunlin_request *request, bool paused)
{
    request->paused = paused;
    update_holds(request);
    for (size_t i = 0; paused && i < request->sampling.choices; i++)
        dn_scheduler_suspend(&lane->scheduler, &request->choices[i].sequence);
}

static void finish(dn_lane *lane, dn_choice *choice)
{
    if (choice->finished)
        return;
    choice->finished = true;
    if (--choice->request->unfinished == 0)
        choice->request->mask_job.abandoned = true;
    dn_scheduler_remove(&lane->scheduler, &choice->sequence);
}

/* `request->failure` has been set. */
static void fail(dn_lane *lane, dunlin_request *request)
{
    for (size_t i = 0; i < request->sampling.choices; i++)
        finish(lane, &request->choices[i]);
}

static void run_out_of_memory(dn_lane *lane, dunlin_request *request)
{
    dn_error_set(&request->failure, DUNLIN_ERROR_MEMORY, NULL, "out of memory");
    fail(lane, request);
}

static void end_without_tokens(dn_lane *lane, dunlin_request *request, dunlin_finish reason)
{
    for (size_t i = 0; i < request->sampling.choices; i++) {
        dn_choice *choice = &request->choices[i];
        if (choice->finished)
            continue;
        dn_letter *letter = dn_choice_begin_output(choice, choice->sequence.length, false);
        if (!letter) {
            run_out_of_memory(lane, request);
            return;
        }
        letter->output.top_count = 0;
        letter->output.finish = reason;
        dn_letters_append(&request->staged, letter);
        finish(lane, choice);
    }
}

void dn_lane_cancel(dn_lane *lane, dunlin_request *request)
{
    end_without_tokens(lane, request, DUNLIN_FINISH_CANCELLED);
}

size_t dn_lane_cost(const dn_lane *lane, const dunlin_request *request)
{
    /* An answer's length is unknown, so each counts as this many tokens of a prompt. */
    enum { ANSWER_TOKENS = 128 };
    const dn_sequence *first = &request->choices[0].sequence;
    size_t cost =
        first->length - dn_scheduler_cached_tokens(&lane->scheduler, first, &(dn_probe){0});
    for (const dn_sequence *other = lane->scheduler.oldest; other; other = other->younger)
        cost += ANSWER_TOKENS + (other->held ? 0 : other->length - other->computed);
    return cost;
}

/* Prompt rows that are yet to be scored, and for a sequence that is to go on its last row and those
 * of its draft. */
static void choose_wanted_rows(dn_choice *choice, const dn_span *span, dn_step *step,
                               dn_ticket *ticket)
{
    const dunlin_request *request = choice->request;
    for (size_t row = 0; row < span->tokens; row++) {
        size_t next = span->first_position + row + 1;
        bool scores = next > request->scored && next < request->prompt.length;
        if (scores || (next >= choice->sequence.length && request->max_tokens > 0)) {
            int32_t guess =
                next > choice->sequence.length ? step->token_T[span->first_token + row] : -1;
            ticket->rows[step->wanted_count] = (wanted_row){choice, next, guess, NULL, false};
            step->wanted[step->wanted_count++] = (uint32_t)(span->first_token + row);
        }
    }
}

/* Whether the choice can be sampled, at once or after brief work. */
static bool has_mask(dn_lane *lane, dn_choice *choice)
{
    dunlin_request *request = choice->request;
    if (!choice->lacks_mask || request->mask_job.busy)
        return !choice->lacks_mask;
    bool ready;
    if (dn_constraint_mask(&request->sampling, &choice->cursor, DN_IN_A_HURRY, &ready,
                           &request->failure) != DUNLIN_OK) {
        fail(lane, request);
        return false;
    }
    choice->lacks_mask = !ready;
    return ready;
}

void dn_lane_find_masks(dn_lane *lane, dunlin_request *request, dn_masker *masker)
{
    dn_mask_job *job = &request->mask_job;
    if (!job->guide)
        return;
    bool was_busy = job->busy;
    size_t slow = 0;
    for (dn_choice *choice = request->choices;
         choice < request->choices + request->sampling.choices; choice++) {
        /* After one slow mask, the step does not stop to try the request's others. */
        choice->sequence.stalled =
            !choice->finished && (was_busy || slow ? choice->lacks_mask : !has_mask(lane, choice));
        if (choice->sequence.stalled && !was_busy)
            job->cursors[slow++] = &choice->cursor;
    }
    if (slow) {
        job->count = slow;
        dn_masker_add(masker, job);
    }
}

void dn_lane_plan(dn_lane *lane, size_t mixed_tokens, dn_step *step, dn_ticket *ticket)
{
    double start = dn_now();
    dn_planner_ration(&lane->scheduler, lane->model->shard.mesh.stages);
    dn_lap(lane->compute->profile, DN_OP_SCHEDULING);
    dn_speculation_draft(&lane->speculation, &ticket->round);
    dn_lap(lane->compute->profile, DN_OP_DRAFTING);
    ticket->planned_at = dn_now();
    ticket->drafting_s = ticket->planned_at - start;
    dn_planner_fill(&lane->scheduler, mixed_tokens, step);
    for (size_t i = 0; i < step->span_count; i++) {
        dn_choice *choice = (dn_choice *)lane->scheduler.planned[i];
        dunlin_request *request = choice->request;
        if (request->queued_s < 0)
            request->queued_s = ticket->planned_at - request->submitted;
        size_t wanted_before = step->wanted_count;
        choose_wanted_rows(choice, &step->spans[i], step, ticket);
        /* Otherwise a prompt's next chunk may follow this one through the stages. */
        choice->sequence.awaited = step->wanted_count > wanted_before ||
                                   dn_span_end(&step->spans[i]) >= choice->sequence.length;
        ticket->awaited[i] = choice->sequence.awaited ? choice : NULL;
        request->in_flight += choice->sequence.awaited;
    }
    /* A draft whose sequence had to give way is forgotten, since nothing keeps its request. */
    dn_round *round = &ticket->round;
    size_t kept = 0;
    for (size_t i = 0; i < round->count; i++)
        if (round->drafts[i].choice->sequence.awaited)
            round->drafts[kept++] = round->drafts[i];
    round->count = kept;
    dn_scheduler_commit(&lane->scheduler, step);
    dn_lap(lane->compute->profile, DN_OP_SCHEDULING);
}

static void sample_rows(void *context, size_t thread, size_t begin, size_t end)
{
    const sampling_turn *turn = context;
    const dn_sampler *sampler = &turn->lane->samplers[thread];
    size_t stride = dn_logit_stride(turn->lane->model);
    for (size_t i = begin; i < end; i++) {
        wanted_row *row = turn->rows[i];
        const float *logit_V = turn->logits + (size_t)(row - turn->tile) * stride;
        double normalizer = dn_log_normalizer(sampler, logit_V);
        row->is_number = isfinite(normalizer);
        if (!row->letter || !row->is_number)
            continue;
        const dn_sampling *sampling = &row->choice->request->sampling;
        dunlin_output *output = &row->letter->output;
        if (!output->is_prompt)
            output->token = dn_choice_sample(row->choice, sampler, logit_V);
        if (output->token >= 0 && (output->is_prompt || sampling->wants_logprobs))
            dn_report_logprobs(sampler, logit_V, normalizer, output, row->letter->top);
    }
}

/* True if the row's letter is to be sent. */
static bool accept_row(dn_lane *lane, const wanted_row *row)
{
    dn_choice *choice = row->choice;
    dunlin_request *request = choice->request;
    if (choice->finished)
        return false;
    if (!row->is_number) {
        dn_error_set(&request->failure, DUNLIN_ERROR_NUMERIC, NULL,
                     "the logits at position %zu are NaN or infinite", row->position);
    } else if (row->letter && row->letter->output.token < 0) {
        dn_error_set(&request->failure, DUNLIN_ERROR_INVALID, "allowed_token_ids",
                     "allowed_token_ids, bad_words, min_tokens, the penalties and any constraint "
                     "leave no token to draw at position %zu",
                     row->position);
    } else if (row->letter && row->letter->output.is_prompt) {
        request->scored = row->position;
        choice->sequence.reusable =
            row->position + 1 < request->prompt.length ? row->position : SIZE_MAX;
        return true;
    } else if (row->letter && dn_choice_accept(choice, row->letter)) {
        if (row->letter->output.finish)
            finish(lane, choice);
        return true;
    } else {
        run_out_of_memory(lane, request);
    }
    fail(lane, request);
    return false;
}

/* A row after a guess counts only once the choice has drawn that very token. */
static bool is_due(const wanted_row *row)
{
    const dn_sequence *sequence = &row->choice->sequence;
    return !row->choice->finished &&
           (row->guess < 0 || (sequence->running && row->position == sequence->length &&
                               dn_sequence_token(sequence, row->position - 1) == row->guess));
}

/* A choice's rows take turns, so that each is sampled just as in a step of its own. */
void dn_lane_sample(dn_lane *lane, const dn_ticket *ticket, size_t first, size_t count,
                    const float *logits)
{
    wanted_row *tile = ticket->rows + first;
    sampling_turn turn = {lane, tile, logits};
    bool sampled[DN_LOGIT_ROWS] = {false};
    do {
        turn.count = 0;
        for (size_t i = 0; i < count; i++) {
            wanted_row *row = &tile[i];
            if (sampled[i] || !is_due(row))
                continue;
            sampled[i] = true;
            /* A guess whose mask is slow is dropped, and its row runs again later. */
            if (!has_mask(lane, row->choice))
                continue;
            if (row->guess >= 0)
                dn_scheduler_advance(&lane->scheduler, &row->choice->sequence, row->position);
            row->letter = dn_choice_begin_output(
                row->choice, row->position, row->position < row->choice->request->prompt.length);
            turn.rows[turn.count++] = row;
        }
        dn_pool_for(lane->compute->pool, turn.count, 1, sample_rows, &turn);
        for (size_t i = 0; i < turn.count; i++) {
            if (accept_row(lane, turn.rows[i]))
                dn_letters_append(&turn.rows[i]->choice->request->staged, turn.rows[i]->letter);
            else
                dn_letter_free(turn.rows[i]->letter);
        }
    } while (turn.count > 0);
    dn_lap(lane->compute->profile, DN_OP_SAMPLING);
}

static void note_finished_prompt(dn_lane *lane, dunlin_request *request)
{
    request->prompt_ran = true;
    update_holds(request);
    if (request->max_tokens == 0)
        end_without_tokens(lane, request, DUNLIN_FINISH_LENGTH);
}

void dn_lane_settle(dn_lane *lane, const dn_step *step, const dn_ticket *ticket)
{
    for (size_t i = 0; i < step->span_count; i++) {
        dn_choice *choice = ticket->awaited[i];
        if (!choice)
            continue;
        dunlin_request *request = choice->request;
        choice->sequence.awaited = false;
        request->in_flight--;
        if (!request->prompt_ran && dn_span_end(&step->spans[i]) >= request->prompt.length)
            note_finished_prompt(lane, request);
    }
    if (step->token_count)
        dn_speculation_settle(&lane->speculation, &ticket->round, step, ticket->drafting_s,
                              dn_now() - ticket->planned_at);
}
