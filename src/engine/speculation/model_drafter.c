/* Guesses with a second model, whose pages go with the target's of the same number.
 *
 * The draft's cache is filled only when a guess is wanted, so an idle drafter costs nearly nothing.
 * For that, a model that reads the target's states finds those in its pages too. It pairs a token
 * with the state of the position before, and stores the pair at the token's position, so that a
 * page depends on no later token and can be shared like any other.
 *
 * A block draft caches the states alone, at the same places. So all its positions are one more than
 * in its training, which RoPE does not notice, and a block lies behind the known tokens, in pages
 * that are the sequence's own. */
#include "engine/speculation/drafter.h"

#include "base/clock.h"
#include "engine/request/draw.h"

#include <math.h>

/* Filling the draft's cache is an investment, which this many rounds at most are to repay. */
enum { ROUNDS_TO_REPAY = 64 };
/* Of a layer's work, for its keys and values. */
static const double CONTEXT_SHARE = 0.1;

typedef struct {
    dn_step step;
    dn_costs costs[2]; /* by whether a step is `context_only` */
    dn_draft **asking; /* beside the step's wanted rows, and so are these two */
    dn_draw *draws;
    dn_drawn *results;
} runtime;

typedef struct {
    const dn_drafting *drafting;
    runtime *own;
    dn_round *round;
    const dn_draft *extending; /* whose span is the step's last */
    dunlin_status status;      /* after a failure, rows are dropped */
    dunlin_error *error;
} pass;

static bool reads_states(const dn_speculation_setup *setup)
{
    return setup->model->features.tap_count > 0;
}

static void *lay_out(const dn_drafting *drafting, dn_arena *arena)
{
    dn_step_limits limits = drafting->limits;
    runtime own = {0};
    dn_draft_step_lay_out(&own.step, limits, drafting->setup.model, arena);
    size_t wanted = dn_block_size(&drafting->setup) ? limits.tokens : limits.spans;
    own.asking = dn_arena_take(arena, wanted, sizeof(dn_draft *));
    own.draws = dn_arena_take(arena, wanted, sizeof(dn_draw));
    own.results = dn_arena_take(arena, wanted, sizeof(dn_drawn));
    runtime *placed = dn_arena_take(arena, 1, sizeof own);
    if (placed)
        *placed = own;
    return placed;
}

static const dn_page *table_of(const dn_draft *draft)
{
    return dn_scheduler_table(&draft->choice->sequence);
}

/* Not 0 if all the target's layers are windowed, and it has given up the pages before. */
static size_t first_held(const dn_draft *draft)
{
    size_t page = 0;
    while (table_of(draft)[page] == DN_NO_PAGE)
        page++;
    return page * DN_PAGE_TOKENS;
}

static uint8_t *cached_count(const dn_drafting *drafting, const dn_draft *draft, size_t position)
{
    return dn_pages_drafted(drafting->scheduler->pages, table_of(draft)[position / DN_PAGE_TOKENS]);
}

/* The first position from `from` on that the draft's cache lacks. Its last token always counts. */
static size_t next_uncached(const dn_drafting *drafting, const dn_draft *draft, size_t from)
{
    size_t last = draft->position - 1;
    for (size_t start = from - from % DN_PAGE_TOKENS; start < last; start += DN_PAGE_TOKENS) {
        size_t count = *cached_count(drafting, draft, start);
        if (count < DN_PAGE_TOKENS)
            return dn_min(dn_max(from, start + count), last);
    }
    return last;
}

static void take_guess(const pass *job, dn_draft *draft, dn_drawn guess)
{
    if (!guess.is_number || guess.token < 0 || draft->count == draft->room) {
        draft->room = draft->count;
        return;
    }
    size_t grade = (size_t)(expf(guess.logprob) * DN_GUESS_GRADES);
    dn_draft_add(job->round, draft, guess.token, dn_min(grade, DN_GUESS_GRADES - 1));
}

static dunlin_status run_step(const pass *job)
{
    dn_executor *executor = job->drafting->executor;
    const dn_executor_kind *kind = executor->kind;
    runtime *own = job->own;
    size_t replica = job->drafting->replica, wanted = own->step.wanted_count;
    dn_ticket ticket;
    DN_TRY(kind->launch(executor, DN_DRAFT, job->drafting->steps, NULL, &ticket, job->error));
    for (size_t first = 0; first < wanted; first += executor->window_rows) {
        DN_TRY(kind->start_draws(executor, ticket, replica, own->draws + first,
                                 dn_min(executor->window_rows, wanted - first), job->error));
        DN_TRY(kind->finish_draws(executor, ticket, replica, own->results + first, job->error));
    }
    for (size_t i = 0; i < wanted; i++)
        take_guess(job, own->asking[i], own->results[i]);
    return kind->retire(executor, ticket, job->error);
}

/* Runs the rows gathered so far. */
static void flush(pass *job)
{
    dn_step *step = &job->own->step, *place = &job->drafting->steps[job->drafting->replica];
    double start = dn_now();
    if (step->token_count && job->status == DUNLIN_OK) {
        *place = *step;
        job->status = run_step(job);
        *place = (dn_step){0};
        dn_costs_record(&job->own->costs[step->context_only], step->token_count, dn_now() - start);
    }
    step->token_count = step->span_count = step->page_count = step->wanted_count = 0;
}

static void begin_span(pass *job, const dn_draft *draft, size_t position)
{
    const dn_speculation_setup *setup = &job->drafting->setup;
    dn_step *step = &job->own->step;
    if (step->span_count == job->drafting->limits.spans)
        flush(job);
    /* The first position has no state before it, and only fills its slot. */
    step->spans[step->span_count++] = (dn_span){
        .first_token = (uint32_t)step->token_count,
        .first_position = (uint32_t)position,
        .first_page = (uint32_t)step->page_count,
        .rope_table = (uint32_t)dn_rope_table(&setup->model->ropes[0], draft->position),
        .first_key = (uint32_t)(first_held(draft) + reads_states(setup)),
    };
    job->extending = draft;
}

static uint32_t feedback_slot(const pass *job, const dn_draft *draft)
{
    return (uint32_t)(draft - job->round->drafts);
}

static size_t embedded_tokens(const dn_drafting *drafting)
{
    const dn_model *model =
        drafting->setup.model->borrows_embedding ? drafting->target : drafting->setup.model;
    return model->weights[model->embedding].rows.count;
}

/* The draw shares the target's noise, so that both take the same token more often, but knows
 * nothing of penalties and bans. */
static void want_last_row(pass *job, dn_draft *draft, size_t guess)
{
    runtime *own = job->own;
    size_t wanted = own->step.wanted_count++;
    own->step.wanted[wanted] = (uint32_t)own->step.token_count - 1;
    if (own->step.feedback_slots)
        own->step.feedback_slots[wanted] = feedback_slot(job, draft);
    own->asking[wanted] = draft;
    own->draws[wanted] = dn_plain_draw(draft->choice, draft->position + guess);
    own->draws[wanted].row = (uint32_t)wanted;
    own->draws[wanted].wants_logprobs = true;
}

static void add_row(pass *job, const dn_draft *draft, size_t position, int32_t token, int32_t state)
{
    dn_step *step = &job->own->step;
    if (step->token_count == job->drafting->limits.tokens)
        flush(job);
    if (!step->span_count || job->extending != draft ||
        dn_span_end(&step->spans[step->span_count - 1]) != position)
        begin_span(job, draft, position);
    dn_span *span = &step->spans[step->span_count - 1];
    span->tokens++;
    if (dn_block_size(&job->drafting->setup) && !step->context_only)
        span->sees_until = (uint32_t)position + 1;
    for (size_t page = step->page_count - span->first_page; page <= position / DN_PAGE_TOKENS;
         page++)
        step->pages[step->page_count++] = table_of(draft)[page];

    size_t row = step->token_count++;
    /* Past the draft's vocabulary lies only the target's padding. */
    step->token_T[row] = (size_t)token < embedded_tokens(job->drafting) ? token : 0;
    if (step->state_T)
        step->state_T[row] = position < span->first_key ? DN_NO_STATE : state;
}

/* Rows count as cached from when they are added, so that choices run a shared prompt only once. */
static void add_uncached_rows(pass *job, dn_draft *draft)
{
    for (size_t position = first_held(draft); position < draft->position; position++) {
        position = next_uncached(job->drafting, draft, position);
        add_row(job, draft, position, dn_sequence_token(&draft->choice->sequence, position),
                DN_TARGET_STATE);
        *cached_count(job->drafting, draft, position) = (uint8_t)(position % DN_PAGE_TOKENS + 1);
    }
}

static double rough_size(const dn_model *model)
{
    return (double)model->layer_count * (double)model->width * (double)model->width;
}

/* Until the draft's is measured, its share of the target's: as a free trial, a first guess would
 * run every prompt of a busy batch through the draft. */
static double row_s(const pass *job, bool context_only)
{
    if (job->own->costs[context_only].row_s > 0)
        return job->own->costs[context_only].row_s;
    return job->round->pace->target.row_s * rough_size(job->drafting->setup.model) /
           rough_size(job->drafting->target) * (context_only ? CONTEXT_SHARE : 1);
}

/* A pass of unknown cost is taken to be cheap, or it would never be measured. */
static double pass_s(const pass *job, size_t rows, bool context_only)
{
    const dn_costs *costs = &job->own->costs[context_only];
    return dn_costs_known(costs, rows) ? dn_costs_estimate(costs, rows)
                                       : (double)rows * row_s(job, context_only);
}

/* This round's share of filling the draft's cache. */
static double catching_up_s(const pass *job, const dn_draft *draft)
{
    const dunlin_request *request = draft->choice->request;
    size_t rows = draft->position - 1 - next_uncached(job->drafting, draft, first_held(draft));
    size_t tokens_left = request->prompt.length + request->max_tokens - draft->position;
    size_t rounds = dn_min(dn_divide_up(tokens_left, 2), ROUNDS_TO_REPAY);
    return (double)rows * row_s(job, dn_block_size(&job->drafting->setup) > 0) / (double)rounds;
}

/* Leaves out the drafts that a model cannot make, and gives the others' cost of catching up. */
static double begin_round(const pass *job)
{
    double cost_s = 0;
    for (dn_draft *draft = job->round->drafts; draft < job->round->drafts + job->round->count;
         draft++) {
        if (draft->choice->request->prompt.embeddings)
            draft->room = 0;
        cost_s += draft->room ? catching_up_s(job, draft) : 0;
    }
    return cost_s;
}

static dunlin_status propose(const dn_drafting *drafting, dn_round *round, dunlin_error *error)
{
    pass job = {drafting, drafting->own, round, .error = error};
    dn_draft *end = round->drafts + round->count;
    double first_s = begin_round(&job);
    for (size_t depth = 0;; depth++) {
        size_t rows = 0;
        for (dn_draft *draft = round->drafts; draft < end; draft++)
            rows += depth < draft->room;
        if (job.status != DUNLIN_OK || rows == 0 ||
            !dn_round_should_deepen(round, 1, pass_s(&job, rows, false) + (depth ? 0 : first_s)))
            return job.status;
        for (dn_draft *draft = round->drafts; draft < end; draft++) {
            if (depth >= draft->room)
                continue;
            if (depth == 0)
                add_uncached_rows(&job, draft);
            else
                add_row(&job, draft, draft->position + depth - 1, draft->tokens[depth - 1],
                        (int32_t)feedback_slot(&job, draft));
            want_last_row(&job, draft, depth);
        }
        flush(&job);
    }
}

/* The last token, and then a mask for each guess. */
static void add_block(pass *job, dn_draft *draft)
{
    if (job->own->step.token_count + draft->reach > job->drafting->limits.tokens)
        flush(job);
    add_row(job, draft, draft->position,
            dn_sequence_token(&draft->choice->sequence, draft->position - 1), DN_NO_STATE);
    for (size_t row = 1; row < draft->reach; row++) {
        add_row(job, draft, draft->position + row, job->drafting->setup.model->features.mask_token,
                DN_NO_STATE);
        if (row <= draft->room)
            want_last_row(job, draft, row - 1);
    }
}

static dunlin_status propose_blocks(const dn_drafting *drafting, dn_round *round,
                                    dunlin_error *error)
{
    pass job = {drafting, drafting->own, round, .error = error};
    dn_draft *end = round->drafts + round->count;
    double cost_s = begin_round(&job);
    size_t blocks = 0, rows = 0;
    for (dn_draft *draft = round->drafts; draft < end; draft++) {
        blocks += draft->room > 0;
        rows += draft->room ? draft->reach : 0;
    }
    cost_s += pass_s(&job, blocks, true) + pass_s(&job, rows, false);
    if (blocks == 0 || !dn_round_should_deepen(round, DUNLIN_MAX_DRAFT, cost_s))
        return DUNLIN_OK;
    job.own->step.context_only = true;
    for (dn_draft *draft = round->drafts; draft < end; draft++)
        if (draft->room)
            add_uncached_rows(&job, draft);
    flush(&job);
    job.own->step.context_only = false;
    for (dn_draft *draft = round->drafts; draft < end; draft++)
        if (draft->room)
            add_block(&job, draft);
    flush(&job);
    return job.status;
}

/* A plain model has already run its accepted guesses, all but its last. One that reads states ran
 * them on its own states, and runs them again on the target's. */
static void settle(const dn_drafting *drafting, const dn_draft *draft, size_t accepted)
{
    for (size_t i = 0; !reads_states(&drafting->setup) && i < accepted && i + 1 < draft->count;
         i++) {
        size_t position = draft->position + i;
        if (table_of(draft)[position / DN_PAGE_TOKENS] != DN_NO_PAGE)
            *cached_count(drafting, draft, position) = (uint8_t)(position % DN_PAGE_TOKENS + 1);
    }
}

const dn_drafter dn_model_drafter = {
    .deepest = 8, .lay_out = lay_out, .propose = propose, .settle = settle};
const dn_drafter dn_block_drafter = {
    .deepest = DUNLIN_MAX_DRAFT, .lay_out = lay_out, .propose = propose_blocks};
