/* Guesses with a second model, whose pages go with the target's of the same number.
 *
 * The draft's cache is filled only when a guess is wanted, so an idle drafter costs nearly nothing.
 * For that, a model that reads the target's states finds those in its pages too. It pairs a token
 * with the state of the position before, and stores the pair at the token's position, so that a
 * page depends on no later token and can be shared like any other. */
#include "engine/drafter.h"

#include "base/clock.h"

/* Filling the draft's cache is an investment, which this many rounds at most are to repay. */
enum { ROUNDS_TO_REPAY = 64 };

typedef struct {
    dn_decoder decoder;
    dn_step step;
    dn_costs costs;
    size_t states_offset; /* within a page */
    dn_draft **asking;    /* beside the step's wanted rows */
    dn_guess *guesses;    /* for a tile of those */
    float *fed_back;      /* [draft][width] */
} runtime;

typedef struct {
    const dn_drafting *drafting;
    runtime *own;
    dn_round *round;
    const dn_draft *extending; /* whose span is the step's last */
    const float *logits;
    size_t first_wanted;
} pass;

static dn_cache_plan cache_plan(const dn_speculation_setup *setup)
{
    return dn_cache_plan_for(setup->model, setup->compute, true);
}

static bool reads_states(const dn_speculation_setup *setup)
{
    return setup->model->features.tap_count > 0;
}

static dn_float_type state_type(const dn_speculation_setup *setup)
{
    return setup->compute->kv_type == DN_F32 ? DN_F32 : DN_BF16;
}

static size_t state_bytes(const dn_speculation_setup *setup)
{
    return reads_states(setup) ? setup->model->width * dn_float_bytes(state_type(setup)) : 0;
}

static size_t page_bytes(const dn_speculation_setup *setup)
{
    return cache_plan(setup).kv.page_bytes + DN_PAGE_TOKENS * state_bytes(setup);
}

static void *lay_out(const dn_drafting *drafting, dn_arena *arena)
{
    const dn_speculation_setup *setup = &drafting->setup;
    dn_step_limits limits = drafting->limits;
    dn_decoder_setup decoder = {setup->model, setup->compute, limits, cache_plan(setup),
                                drafting->pages};
    runtime own = {.states_offset = decoder.cache.kv.page_bytes};
    decoder.cache.kv.page_bytes = drafting->page_bytes;
    dn_decoder_lay_out(&own.decoder, decoder, arena);
    size_t row_bytes = reads_states(setup) ? setup->model->width * sizeof(float) : 0;
    dn_step_lay_out(&own.step, limits, 1, row_bytes, arena);
    own.asking = dn_arena_take(arena, limits.spans, sizeof(dn_draft *));
    own.guesses = dn_arena_take(arena, DN_LOGIT_ROWS, sizeof(dn_guess));
    own.fed_back = dn_arena_take(arena, limits.spans, row_bytes);
    runtime *placed = dn_arena_take(arena, 1, sizeof own);
    if (placed)
        *placed = own;
    return placed;
}

static void *state_at(const dn_drafting *drafting, const dn_page *table, size_t position)
{
    const runtime *own = drafting->own;
    return drafting->pages + table[position / DN_PAGE_TOKENS] * drafting->page_bytes +
           own->states_offset + position % DN_PAGE_TOKENS * state_bytes(&drafting->setup);
}

static void observe(const dn_drafting *drafting, const dn_step *step, float *taps)
{
    if (!reads_states(&drafting->setup))
        return;
    const runtime *own = drafting->own;
    size_t D = drafting->setup.model->width;
    const float *states_TD = dn_features_states(&own->decoder.work, taps, step->token_count);
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        for (size_t i = 0; i < span->tokens; i++) {
            const float *state_D = states_TD + (span->first_token + i) * D;
            void *kept = state_at(drafting, dn_span_pages(step, span, 0), span->first_position + i);
            if (state_type(&drafting->setup) == DN_F32)
                memcpy(kept, state_D, D * sizeof *state_D);
            for (size_t d = 0; state_type(&drafting->setup) == DN_BF16 && d < D; d++)
                ((uint16_t *)kept)[d] = dn_to_bf16(state_D[d]);
        }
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

static void guess_rows(void *context, size_t thread, size_t begin, size_t end)
{
    const pass *job = context;
    const dn_model *model = job->drafting->setup.model;
    /* A plain draft model may pad its vocabulary further than the target. */
    size_t target_vocab = job->drafting->target->vocab;
    for (size_t i = begin; i < end; i++) {
        const dn_draft *draft = job->own->asking[job->first_wanted + i];
        const dunlin_request *request = draft->choice->request;
        job->own->guesses[i] = dn_make_guess(
            &job->drafting->samplers[thread], job->logits + i * dn_logit_stride(model),
            model->token_V, dn_min(model->vocab, target_vocab), &request->sampling,
            (size_t)(draft->choice - request->choices), draft->position + draft->count);
    }
}

static float *fed_back(const pass *job, const dn_draft *draft)
{
    return job->own->fed_back +
           (size_t)(draft - job->round->drafts) * job->drafting->setup.model->width;
}

static void take_guess(const pass *job, size_t wanted, dn_guess guess)
{
    dn_draft *draft = job->own->asking[wanted];
    if (guess.token < 0) {
        draft->room = draft->count;
        return;
    }
    dn_draft_add(job->round, draft, guess.token,
                 dn_min((size_t)(guess.confidence * DN_GUESS_GRADES), DN_GUESS_GRADES - 1));
    if (reads_states(&job->drafting->setup))
        dn_features_feed_back(&job->own->decoder.work, wanted, fed_back(job, draft));
}

/* Runs the rows gathered so far. */
static void flush(pass *job)
{
    runtime *own = job->own;
    dn_step *step = &own->step;
    double start = dn_now();
    if (step->token_count == 0)
        return;
    dn_decoder_forward(&own->decoder, step);
    for (size_t first = 0; first < step->wanted_count; first += DN_LOGIT_ROWS) {
        size_t count = dn_min(DN_LOGIT_ROWS, step->wanted_count - first);
        job->first_wanted = first;
        dn_decoder_own_logits(&own->decoder, first, count,
                              dn_logit_stride(job->drafting->setup.model));
        job->logits = dn_decoder_pad_logits(&own->decoder, count);
        dn_pool_for(job->drafting->setup.compute->pool, count, 1, guess_rows, job);
        for (size_t i = 0; i < count; i++)
            take_guess(job, first + i, own->guesses[i]);
    }
    dn_costs_record(&own->costs, step->token_count, dn_now() - start);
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
        .rope_table = (uint32_t)dn_rope_table(&setup->model->rope, draft->position),
        .first_key = (uint32_t)(first_held(draft) + reads_states(setup)),
    };
    job->extending = draft;
}

static void load_state(const pass *job, const dn_draft *draft, const dn_span *span, size_t position,
                       float *state_D)
{
    const dn_speculation_setup *setup = &job->drafting->setup;
    size_t D = setup->model->width;
    if (position >= draft->position) {
        memcpy(state_D, fed_back(job, draft), D * sizeof *state_D);
    } else if (position < span->first_key) {
        memset(state_D, 0, D * sizeof *state_D);
    } else {
        const void *kept = state_at(job->drafting, table_of(draft), position - 1);
        for (size_t d = 0; d < D; d++)
            state_D[d] = dn_load_float(kept, d, state_type(setup));
    }
}

/* The row of a known token or, from draft->position on, of a guess. */
static void add_row(pass *job, dn_draft *draft, size_t position)
{
    const dn_model *model = job->drafting->setup.model;
    dn_step *step = &job->own->step;
    if (step->token_count == job->drafting->limits.tokens)
        flush(job);
    if (!step->span_count || job->extending != draft ||
        dn_span_end(&step->spans[step->span_count - 1]) != position)
        begin_span(job, draft, position);
    dn_span *span = &step->spans[step->span_count - 1];
    span->tokens++;
    for (size_t page = step->page_count - span->first_page; page <= position / DN_PAGE_TOKENS;
         page++)
        step->pages[step->page_count++] = table_of(draft)[page];

    size_t row = step->token_count++;
    int32_t token = position < draft->position
                        ? dn_sequence_token(&draft->choice->sequence, position)
                        : draft->tokens[position - draft->position];
    /* Past the draft's vocabulary lies only the target's padding. */
    step->token_T[row] = (size_t)token < model->embedding.matrix.rows ? token : 0;
    if (reads_states(&job->drafting->setup))
        load_state(job, draft, span, position, step->embeddings + row * model->width);
    if (position + 1 >= draft->position) {
        job->own->asking[step->wanted_count] = draft;
        step->wanted[step->wanted_count++] = (uint32_t)row;
    }
}

/* Rows count as cached from when they are added, so that choices run a shared prompt only once. */
static void add_uncached_rows(pass *job, dn_draft *draft)
{
    for (size_t position = first_held(draft); position < draft->position; position++) {
        position = next_uncached(job->drafting, draft, position);
        add_row(job, draft, position);
        *cached_count(job->drafting, draft, position) = (uint8_t)(position % DN_PAGE_TOKENS + 1);
    }
}

static double rough_size(const dn_model *model)
{
    return (double)model->layer_count * (double)model->width * (double)model->width;
}

/* Until the draft's is measured, its share of the target's: as a free trial, a first guess would
 * run every prompt of a busy batch through the draft. */
static double row_s(const pass *job)
{
    if (job->own->costs.row_s > 0)
        return job->own->costs.row_s;
    return job->round->pace->target.row_s * rough_size(job->drafting->setup.model) /
           rough_size(job->drafting->target);
}

/* This round's share of filling the draft's cache. */
static double catching_up_s(const pass *job, const dn_draft *draft)
{
    const dunlin_request *request = draft->choice->request;
    size_t rows = draft->position - 1 - next_uncached(job->drafting, draft, first_held(draft));
    size_t tokens_left = request->prompt.length + request->max_tokens - draft->position;
    size_t rounds = dn_min(dn_divide_up(tokens_left, 2), ROUNDS_TO_REPAY);
    return (double)rows * row_s(job) / (double)rounds;
}

static void propose(const dn_drafting *drafting, dn_round *round)
{
    pass job = {drafting, drafting->own, round};
    dn_draft *end = round->drafts + round->count;
    for (size_t depth = 0;; depth++) {
        size_t rows = 0;
        double cost_s = 0;
        for (dn_draft *draft = round->drafts; draft < end; draft++) {
            if (draft->choice->request->prompt.embeddings)
                draft->room = 0;
            rows += depth < draft->room;
            cost_s += depth == 0 && draft->room ? catching_up_s(&job, draft) : 0;
        }
        /* A pass of unknown cost is taken to be cheap, or it would never be measured. */
        cost_s += dn_costs_known(&job.own->costs, rows) ? dn_costs_estimate(&job.own->costs, rows)
                                                        : (double)rows * row_s(&job);
        if (rows == 0 || !dn_round_should_deepen(round, cost_s))
            return;
        for (dn_draft *draft = round->drafts; draft < end; draft++) {
            if (depth == 0 && draft->room)
                add_uncached_rows(&job, draft);
            else if (depth < draft->room)
                add_row(&job, draft, draft->position + depth - 1);
        }
        flush(&job);
    }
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

const dn_drafter dn_model_drafter = {.deepest = 8,
                                     .page_bytes = page_bytes,
                                     .lay_out = lay_out,
                                     .propose = propose,
                                     .observe = observe,
                                     .settle = settle};
