#include "engine/microbatch.h"

#include "base/clock.h"
#include "engine/scheduling/planner.h"

dn_microbatch dn_microbatch_lay_out(dn_replica *replica, dn_step *step, dn_step_limits limits,
                                    dn_arena *arena)
{
    dn_microbatch batch = {step, dn_speculation_lay_out_round(&replica->speculation, arena)};
    batch.awaited = dn_arena_take(arena, limits.spans, sizeof(dn_choice *));
    batch.rows = dn_arena_take(arena, limits.tokens, sizeof(dn_wanted_row));
    return batch;
}

dunlin_status dn_microbatch_draft(dn_microbatch *batch, dn_replica *replica, size_t stages,
                                  dunlin_error *error)
{
    double start = dn_now();
    dn_planner_ration(&replica->scheduler, stages);
    dn_lap(replica->profile, DN_OP_SCHEDULING);
    DN_TRY(dn_speculation_draft(&replica->speculation, &batch->round, error));
    dn_lap(replica->profile, DN_OP_DRAFTING);
    batch->drafting_s = dn_now() - start;
    return DUNLIN_OK;
}

static void stop_awaiting(dn_microbatch *batch, size_t span)
{
    batch->awaited[span]->sequence.awaited--;
    batch->awaited[span]->request->in_flight--;
    batch->awaited[span] = NULL;
}

/* Lets go of the choices whose spans end before the step's row `end`. */
static void release_spans(dn_microbatch *batch, dn_replica *replica, size_t end)
{
    const dn_span *spans = batch->step->spans;
    for (size_t i = 0; i < batch->step->span_count; i++) {
        if (!batch->awaited[i] || spans[i].first_token + spans[i].tokens > end)
            continue;
        dunlin_request *request = batch->awaited[i]->request;
        stop_awaiting(batch, i);
        if (!request->prompt_ran && dn_span_end(&spans[i]) >= request->prompt.length)
            dn_replica_end_prompt(replica, request);
    }
}

/* Whether the token that the row is drawing can run in the next step, unless it ends the choice. */
static bool can_follow(const dn_scheduler *scheduler, const dn_wanted_row *row)
{
    const dunlin_request *request = row->choice->request;
    const dn_rope *rope = scheduler->limits.rope;
    return row->output && row->choice->sequence.running && !request->beams &&
           row->position >= request->prompt.length &&
           row->position + 1 < request->prompt.length + request->max_tokens &&
           dn_rope_table(rope, row->position) == dn_rope_table(rope, row->position + 1);
}

bool dn_microbatch_look_ahead(dn_microbatch *batch, dn_replica *replica, dn_microbatch *before,
                              size_t first)
{
    const dn_step *step = before->step;
    release_spans(before, replica, first < step->wanted_count ? step->wanted[first] : SIZE_MAX);
    /* Unlike a stand-in's row, that of a known token cannot be dropped if its mask is slow. */
    for (size_t i = 0; i < dn_min(first, step->wanted_count); i++) {
        dn_choice *choice = before->rows[i].choice;
        choice->sequence.stalled = !choice->finished && !dn_replica_has_mask(replica, choice);
    }
    for (size_t i = first; i < step->wanted_count; i++)
        if (can_follow(&replica->scheduler, &before->rows[i]))
            before->rows[i].choice->sequence.stand_in = DN_DRAWN_TOKEN - (int32_t)i;
    dn_planner_ration(&replica->scheduler, 1);
    batch->drafting_s = 0;
    return dn_speculation_skip(&replica->speculation, &batch->round);
}

void dn_microbatch_drop_stand_ins(const dn_microbatch *before, size_t first)
{
    for (size_t i = first; i < before->step->wanted_count; i++)
        before->rows[i].choice->sequence.stand_in = 0;
}

/* Prompt rows that are yet to be scored, and for a sequence that is to go on its last row and those
 * of its draft. */
static void choose_wanted_rows(dn_microbatch *batch, dn_choice *choice, const dn_span *span)
{
    const dunlin_request *request = choice->request;
    const dn_sequence *sequence = &choice->sequence;
    dn_step *step = batch->step;
    for (size_t row = 0; row < span->tokens; row++) {
        size_t next = span->first_position + row + 1;
        bool scores = next > request->scored && next < request->prompt.length;
        if (!scores && (next < sequence->length || request->max_tokens == 0))
            continue;
        dn_row_kind kind = next <= sequence->length ? DN_AFTER_KNOWN_TOKEN
                           : sequence->stand_in     ? DN_AFTER_STAND_IN
                                                    : DN_AFTER_GUESS;
        batch->has_guesses |= kind == DN_AFTER_GUESS;
        batch->rows[step->wanted_count] = (dn_wanted_row){choice, next, kind};
        step->wanted[step->wanted_count++] = (uint32_t)(span->first_token + row);
    }
}

static void want_states(dn_microbatch *batch, dn_choice *choice, const dn_span *span)
{
    dn_step *step = batch->step;
    const dn_pooled_text *text = dn_choice_text(choice);
    if (step->lookups_TL)
        dn_text_write_lookups(choice->request->texts->pooler, text,
                              step->lookups_TL + 2 * (size_t)span->first_token);
    for (size_t row = 0; row < span->tokens; row++) {
        if (!dn_range_has(text->needed, span->first_position + row))
            continue;
        batch->rows[step->wanted_count] = (dn_wanted_row){choice, span->first_position + row};
        step->wanted[step->wanted_count++] = (uint32_t)(span->first_token + row);
    }
}

/* Nothing keeps the request of a draft whose sequence had to give way. */
static void forget_idle_drafts(dn_round *round)
{
    size_t kept = 0;
    for (size_t i = 0; i < round->count; i++)
        if (round->drafts[i].choice->sequence.awaited)
            round->drafts[kept++] = round->drafts[i];
    round->count = kept;
}

void dn_microbatch_fill(dn_microbatch *batch, dn_replica *replica, size_t mixed_tokens)
{
    dn_step *step = batch->step;
    batch->started_at = dn_now();
    batch->has_guesses = false;
    batch->stream_rows = 0;
    dn_planner_fill(&replica->scheduler, mixed_tokens, step);
    for (size_t i = 0; i < step->span_count; i++) {
        dn_choice *choice = (dn_choice *)replica->scheduler.planned[i];
        dunlin_request *request = choice->request;
        if (request->queued_s < 0)
            request->queued_s = batch->started_at - request->submitted;
        batch->stream_rows += dn_is_decoding(&choice->sequence) ? step->spans[i].tokens : 0;
        size_t wanted_before = step->wanted_count;
        if (request->texts)
            want_states(batch, choice, &step->spans[i]);
        else
            choose_wanted_rows(batch, choice, &step->spans[i]);
        /* Otherwise a prompt's next chunk may follow this one at once. */
        bool awaited = step->wanted_count > wanted_before ||
                       dn_span_end(&step->spans[i]) >= choice->sequence.length;
        batch->awaited[i] = awaited ? choice : NULL;
        choice->sequence.awaited += awaited;
        request->in_flight += awaited;
    }
    forget_idle_drafts(&batch->round);
    dn_scheduler_commit(&replica->scheduler, step);
    dn_lap(replica->profile, DN_OP_SCHEDULING);
}

void dn_microbatch_settle(dn_microbatch *batch, dn_replica *replica)
{
    release_spans(batch, replica, SIZE_MAX);
    if (batch->step->token_count)
        dn_speculation_settle(&replica->speculation, &batch->round, batch->step, batch->drafting_s,
                              dn_now() - batch->started_at);
}

void dn_microbatch_abandon(dn_microbatch *batch)
{
    for (size_t i = 0; i < batch->step->wanted_count; i++) {
        dn_output_free(batch->rows[i].output);
        batch->rows[i].output = NULL;
    }
    for (size_t i = 0; i < batch->step->span_count; i++)
        if (batch->awaited[i])
            stop_awaiting(batch, i);
}
