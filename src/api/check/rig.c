#include "api/check/rig.h"

#include "api/check/draws.h"
#include "parallel/ranks.h"

/* A device may compile its programs on the threads. */
enum { MOST_THREADS = 8, READ_ROWS = 16, TAIL = 2, SLOTS_OF_SEQUENCE = 2 };

/* Some tokens of each sequence. */
typedef struct {
    dn_range positions[DN_TRIAL_SEQUENCES];
    bool is_block, pauses;
} batch;

static size_t table_count(const dn_trial *trial, dn_which_model which)
{
    return dn_page_tables_for(&trial->models[which]->model, which == DN_DRAFT).count;
}

static void lay_out(dn_rig *rig)
{
    const dn_model *target = rig->setup.models[DN_TARGET].model;
    const dn_model *draft = rig->setup.models[DN_DRAFT].model;
    dn_step_limits limits = rig->setup.limits;
    bool embeds = rig->trial->image.count || target->encoding.patches.matrix;
    dn_step_lay_out(&rig->steps[DN_TARGET], limits, table_count(rig->trial, DN_TARGET),
                    embeds ? dn_embedding_width(target) * sizeof(float) : 0, &rig->arena);
    if (draft)
        dn_draft_step_lay_out(&rig->steps[DN_DRAFT], limits, draft, &rig->arena);
    for (size_t which = 0; which < DN_MODELS && rig->setup.models[which].model; which++)
        dn_step_lay_out_inputs(&rig->steps[which], limits, rig->setup.models[which].model,
                               &rig->arena);
    rig->states = dn_arena_take(&rig->arena, limits.tokens, dn_state_width(target) * sizeof(float));
}

/* The second slot holds the other adapter before its own, and must keep nothing of it. */
static dunlin_status set_adapters(dn_rig *rig, dunlin_error *error)
{
    const dn_adapter *adapters = rig->trial->inputs.adapters;
    dn_executor *executor = rig->executor;
    if (rig->setup.adapters.slots == 0)
        return DUNLIN_OK;
    DN_TRY(executor->kind->set_adapter(executor, 2, &adapters[0], error));
    DN_TRY(executor->kind->set_adapter(executor, 1, &adapters[0], error));
    return executor->kind->set_adapter(executor, 2, &adapters[1], error);
}

dunlin_status dn_rig_open(dn_rig *rig, const dn_trial *trial, dn_device *device, bool in_float32,
                          dunlin_error *error)
{
    *rig = (dn_rig){.trial = trial};
    dn_executor_setup *setup = &rig->setup;
    size_t pages = dn_pages_for(trial->lengths[0]);
    *setup = (dn_executor_setup){
        .device = device,
        .mesh = DN_ONE_RANK,
        .limits = {trial->step_tokens, DN_TRIAL_SEQUENCES, pages * DN_PAGE_TOKENS},
        .pages = (pages + DN_TRIAL_SEQUENCES - 1) * table_count(trial, DN_TARGET),
        .adapters = trial->inputs.adapter_limits,
        .threads = dn_min(dn_rank_machine().cores, MOST_THREADS),
        .compact = true,
    };
    for (size_t which = 0; which < DN_MODELS && trial->models[which]; which++) {
        setup->models[which] = trial->models[which]->setup;
        if (in_float32)
            setup->models[which].dtype = DN_DTYPE_FLOAT32;
    }
    if (dn_is_recurrent(setup->models[DN_TARGET].model)) {
        setup->limits.tail = TAIL;
        setup->slots = (size_t)DN_TRIAL_SEQUENCES * SLOTS_OF_SEQUENCE;
    }
    if (trial->inputs.rows.span_tokens)
        setup->limits.spans += DN_TRIAL_WINDOWS;
    dn_footprint footprint;
    DN_TRY(device->kind->plan(setup, &footprint, error));
    lay_out(rig);
    DN_TRY(dn_arena_commit(&rig->arena, "a check", error));
    lay_out(rig);
    DN_TRY(dn_pool_create(setup->threads, &setup->pool, error));
    setup->profile = &rig->profile;
    DN_TRY(device->kind->open(setup, &rig->executor, error));
    return set_adapters(rig, error);
}

void dn_rig_close(dn_rig *rig)
{
    if (rig->executor)
        rig->executor->kind->close(rig->executor);
    dn_pool_free(rig->setup.pool);
    dn_arena_free(&rig->arena);
}

/* Only the first sequence has several pages. They lie in reverse, and each run moves all on, so
 * that it cannot read what the last one wrote. */
static uint32_t page_of(const dn_rig *rig, size_t sequence, size_t table, size_t index)
{
    size_t in_table = sequence ? sequence - 1 : DN_TRIAL_SEQUENCES - 1 + index;
    size_t page = in_table * table_count(rig->trial, DN_TARGET) + table + rig->runs;
    return (uint32_t)(rig->setup.pages - 1 - page % rig->setup.pages);
}

/* A draft's span feeds back one row. Of a target's rows some are left out, as in a real prompt. */
static bool is_wanted(dn_which_model which, dn_range span, size_t position)
{
    return position + 1 == span.first + span.count || (which == DN_TARGET && position % 5 != 3);
}

/* A sequence feeds back into the slot of its own number, and its last token reads that. */
static int32_t state_at(const dn_trial *trial, size_t s, size_t position)
{
    if (position == 0)
        return DN_NO_STATE;
    return position + 1 < trial->lengths[s] ? DN_TARGET_STATE : (int32_t)s;
}

/* Spans take turns. One leaves its last tokens in the tail of its second slot, as if they were
 * guesses. The next replays them, saves halfway into the slot that it came from, and ends in the
 * first. */
static dn_recurrence recur(dn_rig *rig, size_t s, dn_range span)
{
    dn_recurrence *next = &rig->recurrences[s];
    dn_recurrence own = span.first ? *next : (dn_recurrence){DN_ZERO_SLOT};
    uint32_t count = (uint32_t)span.count, slot = (uint32_t)(s * SLOTS_OF_SEQUENCE);
    uint32_t tail = own.replayed ? 0 : (uint32_t)dn_min(count, TAIL);
    own.keeps_tail = tail > 0;
    own.saves[0].after = tail ? count - tail : count / 2;
    own.saves[0].slot = slot + 1;
    own.saves[1].after = count;
    own.saves[1].slot = slot;
    own.save_count = tail ? 1 : 2;
    *next = (dn_recurrence){own.saves[own.save_count - 1].slot, tail};
    return own;
}

static size_t sees_until(const dn_trial *trial, size_t s, dn_range span)
{
    const dn_model *model = &trial->models[DN_TARGET]->model;
    if (model->encoding.is_encoder)
        return trial->lengths[s];
    bool is_image = s == 0 && dn_range_has(trial->image, span.first);
    return is_image && dn_has_sight(model, DN_SEES_AHEAD) ? span.first + span.count : 0;
}

static void add_token(dn_rig *rig, dn_which_model which, size_t trial_row)
{
    const dn_model *target = &rig->trial->models[DN_TARGET]->model;
    dn_spec_inputs own = dn_inputs_from(&rig->trial->inputs, target, trial_row);
    dn_step *step = &rig->steps[which];
    size_t row = step->token_count++, width = dn_embedding_width(target);
    size_t lookups = target->encoding.lookup_count;
    step->token_T[row] = dn_trial_token(rig->trial, which, trial_row);
    if (step->token_T[row] == DN_EMBEDDED_TOKEN)
        memcpy(step->embeddings + row * width, own.embedded_SD, width * sizeof(float));
    if (step->coordinates_T3)
        memcpy(step->coordinates_T3 + row * DN_ROPE_AXES, own.coordinates_S3,
               DN_ROPE_AXES * sizeof(uint32_t));
    if (lookups)
        memcpy(step->lookups_TL + row * lookups, own.lookups_SL, lookups * sizeof(dn_lookup));
}

static void add_span(dn_rig *rig, dn_which_model which, size_t s, dn_range span, bool is_block)
{
    dn_step *step = &rig->steps[which];
    const dn_model *model = &rig->trial->models[which]->model;
    bool reads_states = model->features.tap_count > 0;
    size_t seen = which == DN_TARGET ? sees_until(rig->trial, s, span) : 0;
    dn_span *added = &step->spans[step->span_count++];
    *added = (dn_span){
        .first_token = (uint32_t)step->token_count,
        .tokens = (uint32_t)span.count,
        .first_position = (uint32_t)span.first,
        .first_page = (uint32_t)step->page_count,
        .rope_table = (uint32_t)dn_trial_rope_table(model, s),
        .first_key = reads_states,
        .sees_until = (uint32_t)(is_block ? span.first + span.count : seen),
        .adapter = which == DN_TARGET ? dn_trial_adapter(rig->trial, s) : 0,
        .recurrence = dn_is_recurrent(model) ? recur(rig, s, span) : (dn_recurrence){0},
    };
    for (size_t table = 0; table < table_count(rig->trial, which); table++)
        for (size_t i = 0; i < dn_span_page_count(added); i++)
            step->pages[step->page_count++] = page_of(rig, s, table, i);
    for (size_t position = span.first; position < span.first + span.count; position++) {
        size_t row = step->token_count;
        add_token(rig, which, rig->trial->first_rows[s] + position);
        if (is_block || model->encoding.merged ||
            (!step->context_only && is_wanted(which, span, position)))
            step->wanted[step->wanted_count++] = (uint32_t)row;
        if (reads_states)
            step->state_T[row] = is_block ? DN_NO_STATE : state_at(rig->trial, s, position);
    }
    if (reads_states && !model->features.block_size)
        step->feedback_slots[step->wanted_count - 1] = (uint32_t)s;
}

static dn_answer *answer_of(const dn_rig *rig, dn_which_model which, const batch *tokens,
                            size_t wanted, dn_answer *answers)
{
    size_t s = 0, row = rig->steps[which].wanted[wanted];
    for (; row >= tokens->positions[s].count; s++)
        row -= tokens->positions[s].count;
    return &answers[which * rig->trial->rows + rig->trial->first_rows[s] +
                    tokens->positions[s].first + row];
}

static dunlin_status read_window(dn_rig *rig, dn_which_model which, dn_ticket ticket,
                                 const batch *tokens, dn_range window, dn_answer *answers,
                                 dunlin_error *error)
{
    dn_executor *executor = rig->executor;
    float logits[READ_ROWS][DN_MINIATURE_VOCAB] = {0};
    for (size_t done = 0; done < window.count; done += READ_ROWS) {
        dn_range rows = {window.first + done, dn_min(window.count - done, READ_ROWS)};
        DN_TRY(executor->kind->read_logits(executor, ticket, 0, rows, logits[0], DN_MINIATURE_VOCAB,
                                           error));
        for (size_t i = 0; i < rows.count; i++) {
            dn_answer *answer = answer_of(rig, which, tokens, rows.first + i, answers);
            answer->is_answered = true;
            memcpy(answer->logit_V, logits[i], sizeof logits[i]);
        }
        if (done + rows.count == window.count)
            DN_TRY(dn_check_draws(executor, ticket, rig->trial->models[which], rows, logits[0],
                                  &rig->wrong_draw, error));
    }
    return DUNLIN_OK;
}

static dunlin_status read_states(dn_rig *rig, dn_ticket ticket, const batch *tokens,
                                 dn_answer *answers, dunlin_error *error)
{
    dn_executor *executor = rig->executor;
    const dn_model *model = rig->setup.models[DN_TARGET].model;
    size_t merged = dn_max(model->encoding.merged, 1), width = dn_state_width(model);
    for (bool done = !tokens->pauses || !executor->kind->advance; !done;)
        DN_TRY(executor->kind->advance(executor, ticket, 0, &done, error));
    DN_TRY(executor->kind->read_states(executor, ticket, 0, rig->states, error));
    for (size_t i = 0; i < rig->steps[DN_TARGET].wanted_count / merged; i++) {
        dn_answer *answer = answer_of(rig, DN_TARGET, tokens, (i + 1) * merged - 1, answers);
        answer->is_answered = true;
        memcpy(answer->logit_V, rig->states + i * width, width * sizeof(float));
    }
    return DUNLIN_OK;
}

static dunlin_status run_step(dn_rig *rig, dn_which_model which, const batch *tokens,
                              dn_answer *answers, dunlin_error *error)
{
    dn_executor *executor = rig->executor;
    dn_step *step = &rig->steps[which];
    step->token_count = step->span_count = step->page_count = step->wanted_count = 0;
    step->context_only = which == DN_DRAFT && dn_trial_has_blocks(rig->trial) && !tokens->is_block;
    size_t span_tokens = rig->trial->inputs.rows.span_tokens;
    for (size_t s = 0; s < DN_TRIAL_SEQUENCES; s++) {
        dn_range all = tokens->positions[s];
        size_t most = span_tokens ? span_tokens : all.count;
        for (size_t done = 0; done < all.count; done += most)
            add_span(rig, which, s, (dn_range){all.first + done, dn_min(most, all.count - done)},
                     tokens->is_block);
    }
    if (step->span_count == 0)
        return DUNLIN_OK;
    dn_ticket ticket;
    DN_TRY(executor->kind->launch(executor, which, step, NULL, &ticket, error));
    bool draws = which == DN_DRAFT || rig->setup.models[which].model->head;
    if (!draws)
        DN_TRY(read_states(rig, ticket, tokens, answers, error));
    for (size_t first = 0; draws && first < step->wanted_count; first += executor->window_rows) {
        dn_range window = {first, dn_min(step->wanted_count - first, executor->window_rows)};
        DN_TRY(read_window(rig, which, ticket, tokens, window, answers, error));
    }
    return executor->kind->retire(executor, ticket, error);
}

/* An image whose rows see each other is a span of its own, even if that is more than a chunk. */
static size_t keep_image_whole(const dn_trial *trial, dn_range span, bool is_alone)
{
    dn_range image = trial->image;
    if (!dn_has_sight(&trial->models[DN_TARGET]->model, DN_SEES_AHEAD) || span.first > image.first)
        return span.count;
    if (span.first < image.first)
        return dn_min(span.count, image.first - span.first);
    return is_alone || span.count >= image.count ? image.count : 0;
}

/* Moves on to the next tokens, of which there may be none. Each sequence keeps `held_back`. */
static bool advance(const dn_trial *trial, dn_batching batching, size_t held_back, batch *tokens)
{
    size_t room = batching.chunk;
    bool any = false;
    /* From the last, so that a long prompt's chunks do not start at the edges of pages. */
    for (size_t s = DN_TRIAL_SEQUENCES; s-- > 0;) {
        dn_range *span = &tokens->positions[s];
        span->first += span->count;
        span->count = dn_min(trial->lengths[s] - held_back - span->first, room);
        if (s == 0)
            span->count = keep_image_whole(trial, *span, !any);
        any |= span->count > 0;
        room = any && !batching.together ? 0 : room - span->count;
    }
    return any;
}

/* Of the target's tokens, those that the draft runs beside it. */
static batch for_draft(const dn_trial *trial, batch tokens)
{
    for (size_t s = 0; dn_trial_has_blocks(trial) && s < DN_TRIAL_SEQUENCES; s++) {
        dn_range *span = &tokens.positions[s];
        size_t end = dn_max(dn_trial_block(trial, s).first, span->first);
        span->count = dn_min(span->count, end - span->first);
    }
    return tokens;
}

static dunlin_status run_blocks(dn_rig *rig, bool together, dn_answer *answers, dunlin_error *error)
{
    batch blocks = {.is_block = true};
    for (size_t s = 0; s < DN_TRIAL_SEQUENCES; s++) {
        blocks.positions[s] = dn_trial_block(rig->trial, s);
        if (together && s + 1 < DN_TRIAL_SEQUENCES)
            continue;
        DN_TRY(run_step(rig, DN_DRAFT, &blocks, answers, error));
        blocks.positions[s].count = 0;
    }
    return DUNLIN_OK;
}

dunlin_status dn_rig_answer(dn_rig *rig, dn_batching batching, dn_answer *answers,
                            dunlin_error *error)
{
    const dn_trial *trial = rig->trial;
    const dn_encoding *encoding = &trial->models[DN_TARGET]->model.encoding;
    batch tokens = {.pauses = encoding->merged && !batching.together};
    if (encoding->is_encoder)
        batching.chunk = trial->rows;
    for (size_t held_back = encoding->is_encoder ? 1 : 2; held_back-- > 0;)
        while (advance(trial, batching, held_back, &tokens)) {
            batch drafted = for_draft(trial, tokens);
            DN_TRY(run_step(rig, DN_TARGET, &tokens, answers, error));
            if (trial->models[DN_DRAFT])
                DN_TRY(run_step(rig, DN_DRAFT, &drafted, answers, error));
        }
    if (dn_trial_has_blocks(trial))
        DN_TRY(run_blocks(rig, batching.together, answers, error));
    rig->runs++;
    return DUNLIN_OK;
}
