#include "engine/speculation/speculation.h"

#include "base/log.h"

#include <stdio.h>

void dn_speculation_lay_out(dn_speculation *speculation, dn_drafting drafting, dn_arena *arena)
{
    const dn_drafter *drafter = drafting.setup.drafter;
    drafting.own = drafter && drafter->lay_out ? drafter->lay_out(&drafting, arena) : NULL;
    *speculation = (dn_speculation){.drafting = drafting};
}

dn_round dn_speculation_lay_out_round(dn_speculation *speculation, dn_arena *arena)
{
    const dn_drafting *drafting = &speculation->drafting;
    size_t spans = drafting->setup.drafter ? drafting->limits.spans : 0;
    dn_round round = {.adaptive = !drafting->setup.depth, .pace = &speculation->pace};
    round.drafts = dn_arena_take(arena, spans, sizeof(dn_draft));
    round.chances = dn_arena_take(arena, spans, DUNLIN_MAX_DRAFT * sizeof(float));
    return round;
}

/* Counts the streams, and leaves prompts half of the step. False if guesses cannot pay. */
static bool open_round(dn_round *round, const dn_scheduler *scheduler)
{
    size_t resting = 0;
    round->streams = 0;
    for (const dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        round->streams += dn_is_decoding(sequence) && !sequence->held;
        resting += sequence->running && sequence->resting;
    }
    round->budget = scheduler->limits.max_tokens - round->streams;
    if (scheduler->sequences > round->streams + resting)
        round->budget /= 2;
    /* Beside a prompt a step is bound by arithmetic. A step without guesses is the yardstick. */
    return !round->adaptive || (scheduler->running == round->streams + resting &&
                                dn_costs_known(&round->pace->target, round->streams));
}

/* Without `spare` pages, it only supposes that there is room. */
static void make_room(const dn_drafting *drafting, dn_round *round, size_t *spare)
{
    dn_scheduler *scheduler = drafting->scheduler;
    size_t depth = dn_most_guesses(&drafting->setup);
    if (drafting->limits.tail)
        depth = dn_min(depth, drafting->limits.tail);
    size_t block_size = dn_min(dn_block_size(&drafting->setup), drafting->limits.tokens);
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        dn_choice *choice = (dn_choice *)sequence;
        if (!dn_is_decoding(sequence) || sequence->held || choice->request->beams ||
            sequence->length == sequence->prompt->length)
            continue;
        size_t left = sequence->prompt->length + choice->request->max_tokens - sequence->length;
        size_t most = dn_min(dn_min(depth, left - 1), round->budget);
        /* A block's guesses see each other, so all of it runs however few are wanted. */
        size_t reach = most && block_size
                           ? dn_min(block_size, drafting->limits.length - sequence->length)
                           : most;
        if (spare)
            reach = dn_scheduler_draft_room(scheduler, sequence, reach, spare);
        size_t room = dn_min(most, reach - (block_size && reach));
        if (room)
            round->drafts[round->count++] = (dn_draft){choice, sequence->length, reach, room};
    }
}

dunlin_status dn_speculation_draft(dn_speculation *speculation, dn_round *round,
                                   dunlin_error *error)
{
    const dn_drafting *drafting = &speculation->drafting;
    round->count = 0;
    if (!drafting->setup.drafter || !open_round(round, drafting->scheduler))
        return DUNLIN_OK;
    size_t spare = dn_scheduler_spare_pages(drafting->scheduler);
    make_room(drafting, round, &spare);
    DN_TRY(drafting->setup.drafter->propose(drafting, round, error));
    dn_round_choose(round);
    for (dn_draft *draft = round->drafts; draft < round->drafts + round->count; draft++) {
        draft->choice->sequence.draft = draft->tokens;
        draft->choice->sequence.drafted = draft->checked;
    }
    return DUNLIN_OK;
}

/* A lookup can be tried on the tokens that are known: what would pay now is likely to a token
 * later. A model cannot be asked while the target runs. */
bool dn_speculation_skip(dn_speculation *speculation, dn_round *round)
{
    const dn_drafting *drafting = &speculation->drafting;
    round->count = 0;
    if (!drafting->setup.drafter || !open_round(round, drafting->scheduler) || !round->streams)
        return true;
    if (!round->adaptive || drafting->setup.model)
        return false;
    make_room(drafting, round, NULL);
    drafting->setup.drafter->propose(drafting, round, NULL);
    dn_round_choose(round);
    size_t checked = 0;
    for (; round->count; round->count--)
        checked += round->drafts[round->count - 1].checked;
    return checked == 0;
}

static void log_draft(const dn_draft *draft)
{
    char tokens[DUNLIN_MAX_DRAFT * 12] = "";
    for (size_t i = 0, length = 0; i < draft->checked; i++)
        length +=
            (size_t)snprintf(tokens + length, sizeof tokens - length, " %d", draft->tokens[i]);
    dn_log(DUNLIN_LOG_DEBUG, "draft for choice %zu at position %zu:%s",
           dn_choice_index(draft->choice), draft->position, tokens);
}

/* The token after the checked guesses judges one more for free. Returns those accepted. */
static size_t judge(dn_pace *pace, const dn_draft *draft)
{
    const dn_sequence *sequence = &draft->choice->sequence;
    size_t held = 0;
    for (; held < dn_min(draft->count, sequence->length - draft->position); held++) {
        bool holds = dn_sequence_token(sequence, draft->position + held) == draft->tokens[held];
        dn_pace_judge(pace, draft->grades[held], holds);
        if (!holds)
            break;
    }
    return dn_min(held, draft->checked);
}

void dn_speculation_settle(dn_speculation *speculation, const dn_round *round, const dn_step *step,
                           double drafting_s, double step_s)
{
    const dn_drafter *drafter = speculation->drafting.setup.drafter;
    size_t tokens = round->streams;
    for (const dn_draft *draft = round->drafts; draft < round->drafts + round->count; draft++) {
        const dn_sequence *sequence = &draft->choice->sequence;
        bool preempted = sequence->length == draft->position;
        if (preempted)
            continue;
        size_t accepted = judge(round->pace, draft);
        if (drafter->settle && sequence->running)
            drafter->settle(&speculation->drafting, draft, accepted);
        if (draft->checked)
            log_draft(draft);
        speculation->drafts += draft->checked > 0;
        speculation->draft_tokens += draft->checked;
        speculation->accepted_tokens += accepted;
        for (size_t i = 0; i < accepted; i++)
            speculation->accepted_at[i]++;
        tokens += accepted;
    }
    dn_costs_record(&round->pace->target, step->token_count, step_s);
    if (step->span_count == round->streams)
        dn_pace_end_round(round->pace, round->streams, tokens, drafting_s + step_s);
}
