#include "engine/runner.h"

#include "base/clock.h"

#include <math.h>

/* Beside decoding streams, a prompt gets as many tokens as take about this long, but enough to keep
 * the products efficient. Timing may decide this because chunking never changes a result. */
static const double MIXED_STEP_SECONDS = 0.2;
enum { LEAST_MIXED_TOKENS = 32 };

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
    const dn_runner *runner;
    const wanted_row *tile;
    const float *logits;
    wanted_row *rows[DN_LOGIT_ROWS];
    size_t count;
} sampling_turn;

dn_cache_plan dn_runner_cache_plan(const dn_runner_setup *setup)
{
    dn_cache_plan plan = dn_cache_plan_for(setup->model, setup->compute, false);
    size_t drafter_bytes = dn_speculation_page_bytes(&setup->speculation);
    plan.kv.page_bytes = dn_kv_page_stride(
        &plan.kv, dn_size_sum(plan.kv.page_bytes, dn_round_up(drafter_bytes, plan.kv.head_bytes)));
    plan.bytes_per_token += drafter_bytes / DN_PAGE_TOKENS;
    return plan;
}

static void lay_out(dn_runner *runner, dn_arena *arena)
{
    dn_runner_setup setup = runner->setup;
    size_t threads = setup.compute->threads;
    runner->rows = dn_arena_take(arena, setup.limits.tokens, sizeof(wanted_row));
    runner->samplers = dn_arena_take(arena, threads, sizeof(dn_sampler));
    for (size_t thread = 0; thread < threads; thread++) {
        dn_sampler sampler = dn_sampler_lay_out(&setup.compute->kernels, setup.model->vocab, arena);
        if (runner->samplers)
            runner->samplers[thread] = sampler;
    }
    dn_decoder_lay_out(&runner->decoder,
                       (dn_decoder_setup){setup.model, setup.compute, setup.limits, runner->cache,
                                          runner->page_memory,
                                          dn_speculation_reader(&setup.speculation)},
                       arena);
    dn_step_lay_out(&runner->step, setup.limits, runner->cache.groups.count,
                    setup.model->width * sizeof(float), arena);
    size_t target_bytes = dn_cache_plan_for(setup.model, setup.compute, false).kv.page_bytes;
    dn_speculation_lay_out(
        &runner->speculation,
        (dn_drafting){.setup = setup.speculation,
                      .limits = setup.limits,
                      .scheduler = &runner->scheduler,
                      .target = &runner->decoder,
                      .samplers = runner->samplers,
                      .pages = runner->page_memory ? runner->page_memory + target_bytes : NULL,
                      .page_bytes = runner->cache.kv.page_bytes},
        arena);
}

size_t dn_runner_bytes(dn_runner_setup setup)
{
    dn_runner runner = {.setup = setup, .cache = dn_runner_cache_plan(&setup)};
    lay_out(&runner, &runner.arena);
    return runner.arena.used;
}

static size_t pool_bytes(const dn_runner *runner)
{
    return runner->setup.pages * runner->cache.kv.page_bytes;
}

dunlin_status dn_runner_init(dn_runner *runner, dn_runner_setup setup, dunlin_error *error)
{
    runner->setup = setup;
    runner->cache = dn_runner_cache_plan(&setup);
    runner->page_memory = dn_map(pool_bytes(runner));
    if (!runner->page_memory)
        return dn_fail(error, DUNLIN_ERROR_MEMORY,
                       "cannot reserve %.2f GB for the KV cache; lower kv_cache_memory_bytes",
                       (double)pool_bytes(runner) / 1e9);
    lay_out(runner, &runner->arena);
    DN_TRY(dn_arena_commit(&runner->arena, "work space", error));
    lay_out(runner, &runner->arena);
    return dn_scheduler_init(&runner->scheduler,
                             (dn_scheduler_limits){.max_sequences = setup.limits.spans,
                                                   .max_tokens = setup.limits.tokens,
                                                   .max_length = setup.limits.length,
                                                   .pages = setup.pages,
                                                   .idle_pages = setup.idle_pages,
                                                   .groups = runner->cache.groups,
                                                   .rope = &setup.model->rope},
                             error);
}

void dn_runner_free(dn_runner *runner)
{
    dn_scheduler_free(&runner->scheduler);
    dn_arena_free(&runner->arena);
    dn_unmap(runner->page_memory, pool_bytes(runner));
}

/* Later choices wait for the first to run the prompt, and then find its pages in the cache. */
static void update_holds(dunlin_request *request)
{
    for (size_t i = 0; i < request->sampling.choices; i++)
        request->choices[i].sequence.held = request->paused || (i > 0 && !request->prompt_ran);
}

void dn_runner_add(dn_runner *runner, dunlin_request *request)
{
    update_holds(request);
    for (size_t i = 0; i < request->sampling.choices; i++)
        dn_scheduler_add(&runner->scheduler, &request->choices[i].sequence);
}

void dn_runner_pause(dn_runner *runner, dunlin_request *request, bool paused)
{
    request->paused = paused;
    update_holds(request);
    for (size_t i = 0; paused && i < request->sampling.choices; i++)
        dn_scheduler_suspend(&runner->scheduler, &request->choices[i].sequence);
}

static void finish(dn_runner *runner, dn_choice *choice)
{
    if (choice->finished)
        return;
    choice->finished = true;
    choice->request->unfinished--;
    dn_scheduler_remove(&runner->scheduler, &choice->sequence);
}

/* `request->failure` has been set. */
static void fail(dn_runner *runner, dunlin_request *request)
{
    for (size_t i = 0; i < request->sampling.choices; i++)
        finish(runner, &request->choices[i]);
}

static void run_out_of_memory(dn_runner *runner, dunlin_request *request)
{
    dn_error_set(&request->failure, DUNLIN_ERROR_MEMORY, NULL, "out of memory");
    fail(runner, request);
}

static void end_without_tokens(dn_runner *runner, dunlin_request *request, dunlin_finish reason)
{
    for (size_t i = 0; i < request->sampling.choices; i++) {
        dn_choice *choice = &request->choices[i];
        if (choice->finished)
            continue;
        dn_letter *letter = dn_choice_begin_output(choice, choice->sequence.length, false);
        if (!letter) {
            run_out_of_memory(runner, request);
            return;
        }
        letter->output.top_count = 0;
        letter->output.finish = reason;
        dn_letters_append(&request->staged, letter);
        finish(runner, choice);
    }
}

void dn_runner_cancel(dn_runner *runner, dunlin_request *request)
{
    end_without_tokens(runner, request, DUNLIN_FINISH_CANCELLED);
}

/* Prompt rows that are yet to be scored, and for each sequence that is to go on its last row and
 * those of its draft. */
static void choose_wanted_rows(dn_runner *runner, double now)
{
    dn_step *step = &runner->step;
    for (size_t i = 0; i < step->span_count; i++) {
        dn_choice *choice = (dn_choice *)runner->scheduler.planned[i];
        dunlin_request *request = choice->request;
        const dn_span *span = &step->spans[i];
        if (request->queued_s < 0)
            request->queued_s = now - request->submitted;
        for (size_t row = 0; row < span->tokens; row++) {
            size_t next = span->first_position + row + 1;
            bool scores = next > request->scored && next < request->prompt.length;
            if (scores || (next >= choice->sequence.length && request->max_tokens > 0)) {
                int32_t guess =
                    next > choice->sequence.length ? step->token_T[span->first_token + row] : -1;
                runner->rows[step->wanted_count] = (wanted_row){choice, next, guess, NULL, false};
                step->wanted[step->wanted_count++] = (uint32_t)(span->first_token + row);
            }
        }
    }
}

static void sample_rows(void *context, size_t thread, size_t begin, size_t end)
{
    const sampling_turn *turn = context;
    const dn_sampler *sampler = &turn->runner->samplers[thread];
    size_t stride = dn_logit_stride(turn->runner->setup.model);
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
static bool accept_row(dn_runner *runner, const wanted_row *row)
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
                     "allowed_token_ids, bad_words, min_tokens and the penalties leave no token to "
                     "draw at position %zu",
                     row->position);
    } else if (row->letter && row->letter->output.is_prompt) {
        request->scored = row->position;
        choice->sequence.reusable =
            row->position + 1 < request->prompt.length ? row->position : SIZE_MAX;
        return true;
    } else if (row->letter && dn_choice_accept(choice, row->letter)) {
        if (row->letter->output.finish)
            finish(runner, choice);
        return true;
    } else {
        run_out_of_memory(runner, request);
    }
    fail(runner, request);
    return false;
}

/* A row after a guess counts only once the choice has drawn that very token. */
static bool is_due(const wanted_row *row)
{
    const dn_sequence *sequence = &row->choice->sequence;
    return !row->choice->finished &&
           (row->guess < 0 || (row->position == sequence->length &&
                               dn_sequence_token(sequence, row->position - 1) == row->guess));
}

/* A choice's rows take turns, so that each is sampled just as in a step of its own. */
static void sample_tile(dn_runner *runner, size_t first, size_t count)
{
    wanted_row *tile = runner->rows + first;
    sampling_turn turn = {runner, tile, dn_decoder_logits(&runner->decoder, first, count)};
    bool sampled[DN_LOGIT_ROWS] = {false};
    do {
        turn.count = 0;
        for (size_t i = 0; i < count; i++) {
            wanted_row *row = &tile[i];
            if (sampled[i] || !is_due(row))
                continue;
            if (row->guess >= 0)
                dn_scheduler_advance(&runner->scheduler, &row->choice->sequence, row->position);
            row->letter = dn_choice_begin_output(
                row->choice, row->position, row->position < row->choice->request->prompt.length);
            sampled[i] = true;
            turn.rows[turn.count++] = row;
        }
        dn_pool_for(runner->setup.compute->pool, turn.count, 1, sample_rows, &turn);
        for (size_t i = 0; i < turn.count; i++) {
            if (accept_row(runner, turn.rows[i]))
                dn_letters_append(&turn.rows[i]->choice->request->staged, turn.rows[i]->letter);
            else
                dn_letter_free(turn.rows[i]->letter);
        }
    } while (turn.count > 0);
}

static void note_finished_prompts(dn_runner *runner)
{
    for (size_t i = 0; i < runner->step.span_count; i++) {
        dunlin_request *request = ((dn_choice *)runner->scheduler.planned[i])->request;
        if (request->prompt_ran || dn_span_end(&runner->step.spans[i]) < request->prompt.length)
            continue;
        request->prompt_ran = true;
        update_holds(request);
        if (request->max_tokens == 0)
            end_without_tokens(runner, request, DUNLIN_FINISH_LENGTH);
    }
}

static size_t mixed_tokens(const dn_runner *runner)
{
    double fitting =
        runner->seconds_per_token > 0 ? MIXED_STEP_SECONDS / runner->seconds_per_token : 0;
    return dn_max(LEAST_MIXED_TOKENS, (size_t)fmin(fitting, 1e9));
}

bool dn_runner_step(dn_runner *runner)
{
    dn_step *step = &runner->step;
    double drafting_start = dn_now();
    dn_speculation_draft(&runner->speculation);
    double start = dn_now();
    dn_scheduler_plan(&runner->scheduler, mixed_tokens(runner), step);
    if (step->token_count == 0)
        return false;
    choose_wanted_rows(runner, start);
    dn_decoder_forward(&runner->decoder, step);
    dn_speculation_observe(&runner->speculation, step);
    dn_scheduler_commit(&runner->scheduler, step);
    for (size_t first = 0; first < step->wanted_count; first += DN_LOGIT_ROWS)
        sample_tile(runner, first, dn_min(DN_LOGIT_ROWS, step->wanted_count - first));
    note_finished_prompts(runner);
    dn_speculation_settle(&runner->speculation, step, start - drafting_start, dn_now() - start);
    if (step->token_count >= LEAST_MIXED_TOKENS)
        runner->seconds_per_token = (dn_now() - start) / (double)step->token_count;
    return true;
}

static void discard_pages(void *context, dn_page first, size_t count)
{
    const dn_runner *runner = context;
    size_t page_bytes = runner->cache.kv.page_bytes;
    dn_discard(runner->page_memory + first * page_bytes, count * page_bytes);
}

void dn_runner_trim(dn_runner *runner)
{
    dn_pages_trim(runner->scheduler.pages, discard_pages, runner);
}
