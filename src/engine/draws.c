#include "engine/draws.h"

#include "base/clock.h"
#include "engine/beams/beams.h"

#include <stdlib.h>

dn_draw_set dn_draw_set_lay_out(size_t rows, size_t vocab, dn_arena *arena)
{
    dn_draw_set set = {.edits.vocab = vocab};
    set.draws = dn_arena_take(arena, rows, sizeof(dn_draw));
    set.results = dn_arena_take(arena, rows, sizeof(dn_drawn));
    set.edits.edit_V = dn_arena_take(arena, dn_round_up(vocab, 64), sizeof(uint32_t));
    return set;
}

void dn_draw_set_free(dn_draw_set *set)
{
    free(set->edits.edits);
}

/* Whether all that came before the row has turned out to be its choice's tokens. */
static bool is_due(const dn_microbatch *batch, size_t index)
{
    const dn_wanted_row *row = &batch->rows[index];
    const dn_sequence *sequence = &row->choice->sequence;
    if (row->choice->finished || row->kind == DN_AFTER_KNOWN_TOKEN)
        return !row->choice->finished;
    return sequence->running && row->position == sequence->length &&
           (row->kind == DN_AFTER_STAND_IN || dn_sequence_token(sequence, row->position - 1) ==
                                                  batch->step->token_T[batch->step->wanted[index]]);
}

static bool can_join_the_row_before(const dn_wanted_row *row)
{
    return row->kind == DN_AFTER_GUESS && row[-1].output && !row->choice->request->sampling.guide;
}

/* False when out of memory. */
static bool add_draw(dn_draw_set *set, dn_microbatch *batch, size_t index)
{
    dn_wanted_row *row = &batch->rows[index];
    const dn_choice *choice = row->choice;
    bool is_prompt = row->position < choice->request->prompt.length;
    size_t guesses = is_prompt ? 0 : row->position - choice->sequence.length;
    const int32_t *end = batch->step->token_T + batch->step->wanted[index] + 1;
    dn_draw *draw = &set->draws[set->count];
    dn_output *entry = dn_choice_begin_output(choice, row->position, is_prompt);
    if (!entry ||
        (!is_prompt && !dn_choice_draw(choice, row->position, end - guesses, &set->edits, draw))) {
        dn_output_free(entry);
        return false;
    }
    if (is_prompt)
        *draw = (dn_draw){.given = entry->output.token, .top_p = 1, .repetition_penalty = 1};
    draw->row = (uint32_t)index;
    const dn_sampling *sampling = &choice->request->sampling;
    draw->wants_logprobs = is_prompt || sampling->wants_logprobs || sampling->searches_beams;
    draw->scores = sampling->scores;
    draw->scores.are_processed &= !is_prompt;
    draw->listed = is_prompt ? NULL : sampling->listed.ids;
    set->has_unusual_scores |= !dn_has_usual_scores(draw);
    draw->top_count = entry->output.top_count;
    draw->top = entry->top;
    row->output = entry;
    set->count++;
    return true;
}

void dn_draw_set_fill(dn_draw_set *set, dn_replica *replica, dn_microbatch *batch, dn_range window,
                      bool one_by_one)
{
    size_t end = dn_min(window.first + window.count, batch->step->wanted_count);
    set->count = set->edits.count = 0;
    set->has_unusual_scores = false;
    for (size_t i = window.first; i < end; i++) {
        dn_wanted_row *row = &batch->rows[i];
        if (row->had_turn || !(is_due(batch, i) || (!one_by_one && can_join_the_row_before(row))))
            continue;
        row->had_turn = true;
        /* A guess or stand-in whose mask is slow is dropped, and its row runs again later. */
        if (!dn_replica_has_mask(replica, row->choice))
            continue;
        if (row->kind == DN_AFTER_STAND_IN)
            dn_scheduler_advance(&replica->scheduler, &row->choice->sequence, row->position);
        if (!add_draw(set, batch, i))
            dn_replica_fail_memory(replica, row->choice->request);
    }
    for (size_t i = 0, first = 0; i < set->count; first += set->draws[i++].edit_count)
        if (set->draws[i].edit_count)
            set->draws[i].edits = set->edits.edits + first;
}

/* True if the row's output is to be sent. */
static bool accept_row(dn_replica *replica, const dn_wanted_row *row, dn_drawn result)
{
    dn_choice *choice = row->choice;
    dunlin_request *request = choice->request;
    const dunlin_output *output = &row->output->output;
    if (!result.is_number) {
        dn_error_set(&request->failure, DUNLIN_ERROR_NUMERIC, NULL,
                     "the logits at position %zu are NaN or infinite", row->position);
    } else if (output->token < 0) {
        dn_error_set(&request->failure, DUNLIN_ERROR_INVALID, "allowed_token_ids",
                     "allowed_token_ids, bad_words, min_tokens, the penalties and any constraint "
                     "leave no token to draw at position %zu",
                     row->position);
    } else if (output->is_prompt) {
        request->scored = row->position;
        choice->sequence.reusable =
            row->position + 1 < request->prompt.length ? row->position : SIZE_MAX;
        return true;
    } else if (request->beams) {
        dn_beams_accept(choice, output);
        return false;
    } else if (dn_choice_accept(choice, row->output)) {
        if (output->finish)
            dn_replica_finish(replica, choice);
        return true;
    } else {
        dn_replica_fail_memory(replica, request);
    }
    dn_replica_fail(replica, request);
    return false;
}

static void write_result(dunlin_output *output, const dn_draw *draw, dn_drawn result)
{
    if (!output->is_prompt)
        output->token = result.token;
    if (draw->wants_logprobs) {
        output->logprob = result.logprob;
        output->rank = result.rank;
    }
}

void dn_draw_set_accept(const dn_draw_set *set, dn_replica *replica, dn_microbatch *batch)
{
    double now = dn_now();
    for (size_t i = 0; i < set->count; i++) {
        dn_wanted_row *row = &batch->rows[set->draws[i].row];
        dunlin_request *request = row->choice->request;
        bool follows_guess = row->kind == DN_AFTER_GUESS;
        bool counts = follows_guess ? is_due(batch, set->draws[i].row) : !row->choice->finished;
        if (counts && follows_guess)
            dn_scheduler_advance(&replica->scheduler, &row->choice->sequence, row->position);
        write_result(&row->output->output, &set->draws[i], set->results[i]);
        row->output->output.elapsed_s = now - request->submitted;
        if (counts && accept_row(replica, row, set->results[i]))
            dn_output_list_append(&request->staged, row->output);
        else
            dn_output_free(row->output);
        row->output = NULL;
    }
    dn_lap(replica->profile, DN_OP_SAMPLING);
}
