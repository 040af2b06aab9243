/* A runner on a fake executor, and crowds of requests that must each get the outputs that they get
 * alone, one plain step at a time. */
#ifndef DUNLIN_TESTS_ENGINE_WORLD_H
#define DUNLIN_TESTS_ENGINE_WORLD_H

#include "engine/runner.h"
#include "fake_executor.h"
#include "random.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_LENGTH = 256, END_TOKEN = VOCAB - 1, JOBS = 12, TEXTS = 3, ADAPTERS = 4 };

static const char *const OPTIONS[] = {
    "\"temperature\":0",
    "\"temperature\":0,\"ignore_eos\":true",
    "\"temperature\":0.8,\"top_k\":20,\"n\":3",
    "\"temperature\":0.5,\"top_p\":0.9,\"stop_token_ids\":[20,21,22,23]",
    "\"temperature\":0,\"stop\":[\"34\"],\"min_tokens\":20",
    "\"temperature\":0,\"repetition_penalty\":1.1,\"logit_bias\":{\"3\":0.5}",
    "\"temperature\":0.3,\"frequency_penalty\":0.1,\"presence_penalty\":0.2,\"n\":2",
    "\"temperature\":0,\"bad_words\":[\"234\",\"7\"],\"allowed_token_ids\":[0,1,2,3,4,5,6,7,9]",
    "\"temperature\":0.4,\"structured_outputs\":{\"regex\":\"([0-7]{9}[A-C]){4}\"},\"n\":2",
    "\"temperature\":0,\"structured_outputs\":{\"regex\":\"[0-7]{12}\"},\"min_tokens\":20",
    "\"temperature\":0,\"prompt_logprobs\":2",
    "\"temperature\":0.7,\"prompt_logprobs\":1,\"n\":2",
};

static dn_tokenizer *tokenizer;
static dn_lazy_tries tries = {PTHREAD_MUTEX_INITIALIZER};
static dn_sampling_rules rules;

typedef enum { NO_DRAFTS, NGRAMS, ADAPTIVE_NGRAMS, DRAFT_MODEL, BLOCK_DRAFT } drafting;

typedef struct {
    bool runs_ahead, draws_on_host;
    size_t window_rows, step_tokens, sequences;
    size_t replicas, stages;
    bool scarce_pages, is_uncached;
    drafting drafts;
    size_t window, short_length; /* of the model */
    size_t failing_call;
    size_t slots, snapshots; /* 0: the model is not recurrent */
    size_t adapter_slots;
} layout;

static const layout PLAIN = {false, true, MOST_ROWS, MOST_ROWS, 16, 1, 1};

typedef struct {
    layout asked;
    dn_layer layers[2];
    dn_weight weights[2];
    dn_model model, block_draft;
    fake_executor executor;
    dn_runner_setup setup;
    dn_runner runner;
    dn_masker masker;
} world;

static void ignore(void *context)
{
    (void)context;
}

static world *prepare(layout asked)
{
    world *self = calloc(1, sizeof *self);
    assert_non_null(self);
    self->asked = asked;
    for (size_t i = 0; i < DN_COUNT(self->layers); i++)
        self->layers[i] =
            (dn_layer){{{DN_ATTENTION_BLOCK, .attention = {1, 1, 1, i * asked.window}}}, 1};
    self->weights[1].rows.count = VOCAB;
    self->model = (dn_model){.vocab = VOCAB,
                             .width = WIDTH,
                             .weights = self->weights,
                             .embedding = 1,
                             .layers = self->layers,
                             .layer_count = DN_COUNT(self->layers),
                             .ropes = {{.short_length = asked.short_length}}};
    self->block_draft = self->model;
    self->block_draft.features = (dn_features){.tap_count = 1, .block_size = 20};
    fake_executor *executor = &self->executor;
    executor->base = (dn_executor){NULL, asked.window_rows, asked.runs_ahead, asked.draws_on_host};
    executor->tables = dn_page_tables_for(&self->model, false);
    executor->replicas = asked.replicas;
    executor->stages = asked.stages;
    executor->failing_call = asked.failing_call;
    fake_open(executor);
    const dn_speculation_setup speculation[] = {
        [NGRAMS] = {&dn_ngram_drafter, 4, 2, 4},
        [ADAPTIVE_NGRAMS] = {&dn_ngram_drafter, 0, 2, 4},
        [DRAFT_MODEL] = {&dn_model_drafter, 3, .model = &self->model},
        [BLOCK_DRAFT] = {&dn_block_drafter, 5, .model = &self->block_draft},
    };
    size_t pages = asked.scarce_pages
                       ? dn_pages_needed(executor->tables, MAX_LENGTH, asked.step_tokens)
                       : MOST_PAGES;
    self->setup = (dn_runner_setup){.model = &self->model,
                                    .limits = {asked.step_tokens, asked.sequences, MAX_LENGTH},
                                    .replicas = asked.replicas,
                                    .stages = asked.stages,
                                    .pages = pages,
                                    .idle_pages = asked.is_uncached ? 0 : pages,
                                    .slots = asked.slots,
                                    .snapshots = asked.snapshots,
                                    .adapter_slots = asked.adapter_slots,
                                    .speculation = speculation[asked.drafts],
                                    .executor = &executor->base};
    executor->slot_count = asked.slots;
    if (asked.slots)
        executor->tail = self->setup.limits.tail = dn_longest_tail(&self->setup.speculation);
    return self;
}

static world *start(world *self)
{
    assert_int_equal(dn_runner_init(&self->runner, self->setup, NULL), DUNLIN_OK);
    assert_int_equal(dn_masker_start(&self->masker, ignore, NULL, NULL), DUNLIN_OK);
    return self;
}

static dunlin_stats end(world *self)
{
    dunlin_stats stats = {0};
    if (self->runner.replicas)
        dn_runner_stats(&self->runner, &stats);
    assert_int_equal(stats.kv_pages_in_use + stats.running + stats.waiting, 0);
    for (size_t i = 0; self->runner.replicas && self->asked.slots && i < self->asked.replicas; i++)
        assert_int_equal(dn_slots_owned(self->runner.replicas[i].scheduler.slots), 0);
    dn_masker_stop(&self->masker);
    dn_runner_free(&self->runner);
    fake_close(&self->executor);
    free(self);
    return stats;
}

typedef struct {
    int32_t prompt[MAX_LENGTH];
    size_t length, max_tokens, seed;
    const char *options;
    size_t adapter; /* from 1 */
} job;

static job make_job(uint64_t text, size_t length, size_t max_tokens, const char *options)
{
    job made = {.length = length, .max_tokens = max_tokens, .seed = length, .options = options};
    for (size_t i = 0; i < length; i++)
        made.prompt[i] = (int32_t)(one_in(&text, 4) ? random_size(&text, 0, END_TOKEN) : i % CYCLE);
    return made;
}

static dn_lora *adapter_of(const job *asked)
{
    static dn_low_rank changes[ADAPTERS + 1];
    static dn_lora adapters[ADAPTERS + 1];
    size_t number = asked->adapter;
    if (!adapters[number].holders)
        adapters[number] = (dn_lora){{&changes[number]}, {{number}}, 1};
    changes[number].rank = number + 1;
    return number ? &adapters[number] : NULL;
}

static dunlin_request *create(const job *asked)
{
    char text[256];
    snprintf(text, sizeof text, "{%s,\"max_tokens\":%zu,\"seed\":%zu,\"logprobs\":2}",
             asked->options, asked->max_tokens, asked->seed);
    dn_submission submission = {asked->prompt, NULL, asked->length, .adapter = adapter_of(asked)};
    dunlin_request *request = NULL;
    dunlin_error error;
    if (dn_json_parse(text, strlen(text), "options", &submission.options, &error) != DUNLIN_OK ||
        dn_request_create(&rules, submission, &request, &error) != DUNLIN_OK)
        fail_msg("%s", error.message);
    json_object_put(submission.options);
    return request;
}

static dn_replica *replica_of(world *self, const dunlin_request *request)
{
    return &self->runner.replicas[request->replica];
}

static bool is_over(const dunlin_request *request)
{
    return !request->unfinished && !request->in_flight && !request->mask_job.busy;
}

static dunlin_request *run_alone(world *self, const job *asked)
{
    dunlin_request *request = create(asked);
    dn_runner_add(&self->runner, request);
    while (!is_over(request)) {
        dn_replica_find_masks(replica_of(self, request), request, &self->masker);
        dn_runner_step(&self->runner);
    }
    assert_int_equal(request->failure.status, DUNLIN_OK);
    return request;
}

static const dn_output *next_of_choice(const dn_output *entry, size_t choice)
{
    while (entry && entry->output.choice != choice)
        entry = entry->next;
    return entry;
}

static void assert_same_output(const dunlin_output *got, const dunlin_output *expected)
{
    assert_int_equal(got->position, expected->position);
    assert_int_equal(got->token, expected->token);
    assert_int_equal(got->finish, expected->finish);
    assert_int_equal(dn_float_bits(got->logprob), dn_float_bits(expected->logprob));
    assert_int_equal(got->rank, expected->rank);
    assert_string_equal(got->text, expected->text);
    assert_memory_equal(got->top, expected->top, expected->top_count * sizeof *got->top);
}

/* A request that was cancelled or failed has only the first of its outputs. */
static void assert_as_alone(const dunlin_request *request, const job *asked, layout shape)
{
    layout plain = PLAIN;
    plain.window = shape.window;
    plain.short_length = shape.short_length;
    plain.slots = shape.slots ? plain.sequences : 0;
    plain.adapter_slots = 1;
    world *alone = start(prepare(plain));
    dunlin_request *reference = run_alone(alone, asked);
    for (size_t choice = 0; choice < request->sampling.choices; choice++) {
        const dn_output *got = next_of_choice(request->staged.first, choice),
                        *expected = next_of_choice(reference->staged.first, choice);
        for (; got && got->output.finish != DUNLIN_FINISH_CANCELLED;
             got = next_of_choice(got->next, choice)) {
            assert_non_null(expected);
            assert_same_output(&got->output, &expected->output);
            expected = next_of_choice(expected->next, choice);
        }
        assert_true(got ? request->cancelled : !expected || request->failure.status != DUNLIN_OK);
    }
    dn_request_free(reference);
    end(alone);
}

/* What readers and a slow masker may do between two steps. */
static void disturb(world *self, dunlin_request *request, bool *slow_mask, uint64_t *random)
{
    if (one_in(random, request->paused ? 4 : 60))
        dn_replica_pause(replica_of(self, request), request, !request->paused);
    if (one_in(random, 400)) {
        request->cancelled = true;
        dn_replica_cancel(replica_of(self, request), request);
    }
    if (*slow_mask || (request->sampling.guide && !request->mask_job.busy))
        request->mask_job.busy = *slow_mask = one_in(random, 4);
}

/* Requests come at random, share prefixes, and are freed as early as the engine would. */
static void run_crowd(world *self, uint64_t random)
{
    job jobs[JOBS];
    dunlin_request *requests[JOBS];
    bool slow_masks[JOBS] = {false};
    for (size_t arrived = 0, left = 0; left < JOBS;) {
        while (arrived < JOBS && one_in(&random, 2)) {
            uint64_t text = random_size(&random, 1, TEXTS);
            size_t length = random_size(&random, 1, 140), tokens = random_size(&random, 20, 80);
            const char *options = OPTIONS[random_size(&random, 0, DN_COUNT(OPTIONS) - 1)];
            if (one_in(&random, 5) && !strstr(options, "min_tokens"))
                tokens = random_size(&random, 0, 2);
            else if (one_in(&random, 12)) /* which the context cuts short */
                length = MAX_LENGTH - random_size(&random, 1, 40);
            jobs[arrived] = make_job(text, length, tokens, options);
            if (self->asked.adapter_slots)
                jobs[arrived].adapter = random_size(&random, 0, ADAPTERS);
            requests[arrived] = create(&jobs[arrived]);
            dn_runner_add(&self->runner, requests[arrived++]);
        }
        for (size_t i = 0; i < arrived; i++) {
            if (!requests[i])
                continue;
            disturb(self, requests[i], &slow_masks[i], &random);
            dn_replica_find_masks(replica_of(self, requests[i]), requests[i], &self->masker);
            if (!is_over(requests[i]))
                continue;
            assert_int_equal(requests[i]->failure.status, DUNLIN_OK);
            assert_as_alone(requests[i], &jobs[i], self->asked);
            dn_request_free(requests[i]);
            requests[i] = NULL;
            left++;
        }
        dn_runner_step(&self->runner);
        if (one_in(&random, 50)) {
            dn_runner_drain(&self->runner);
            dn_runner_trim(&self->runner);
        }
    }
    dn_runner_drain(&self->runner);
}

/* A token is a character, from '0' on. */
static int load_tokenizer(void **state)
{
    (void)state;
    static int32_t end_token = END_TOKEN;
    char folder[] = "/tmp/dunlin-test-XXXXXX", path[64];
    snprintf(path, sizeof path, "%s/tokenizer.json", mkdtemp(folder));
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs("{\"decoder\":{\"type\":\"Fuse\"},\"model\":{\"type\":\"BPE\",\"merges\":[],\"vocab\":{",
          file);
    for (int token = 0; token < VOCAB; token++)
        fprintf(file, "\"\\u%04x\":%d%s", '0' + token, token, token < END_TOKEN ? "," : "}}}");
    fclose(file);
    dunlin_error error;
    dunlin_status status = dn_tokenizer_load(folder, &tokenizer, &error);
    unlink(path);
    rmdir(folder);
    if (status != DUNLIN_OK)
        fail_msg("%s", error.message);
    rules = (dn_sampling_rules){.max_tokens_cap = SIZE_MAX,
                                .end_tokens = {&end_token, 1},
                                .vocab = VOCAB,
                                .max_logprobs = VOCAB,
                                .max_length = MAX_LENGTH,
                                .tokenizer = tokenizer,
                                .tries = &tries};
    return (int)dn_sampling_read_defaults(&rules, NULL, NULL);
}

static int free_tokenizer(void **state)
{
    (void)state;
    dn_vocabulary_free(&tries.vocabulary);
    dn_tokenizer_free(tokenizer);
    return 0;
}

#endif
