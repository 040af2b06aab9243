/* The executor of ranks around fake ones in processes of their own: both a kind that holds one
 * place of the mesh and one that holds a whole stage, and failures on any rank. */
#include "engine_world.h"
#include "executor/ranks/ranks.h"
#include "parallel/ranks.h"
#include "parallel/shared_memory.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { PATIENCE_S = 120 };

/* Of this process. */
static world *own;
static dn_mesh place;
static dn_executor_kind kind;

/* The stream that entered this stage: a hash for each wanted row. */
static uint64_t passed[MOST_REPLICAS][MOST_ROWS];

static dunlin_status open_fake(const dn_executor_setup *setup, dn_executor **executor,
                               dunlin_error *error)
{
    (void)error;
    place = setup->mesh;
    own->executor.base.kind = &kind;
    own->executor.replicas = kind.holds_stage ? place.replicas : 1;
    own->executor.stages = 1;
    *executor = &own->executor.base;
    return DUNLIN_OK;
}

static void close_fake(dn_executor *executor)
{
    (void)executor;
}

static dunlin_status launch(dn_executor *executor, dn_which_model model, const dn_step *steps,
                            const dn_stream *entering, dn_ticket *ticket, dunlin_error *error)
{
    assert_int_equal(entering != NULL, place.stage > 0);
    assert_true(model == DN_TARGET || dn_holds_draft(&place));
    for (size_t i = 0; entering && i < own->executor.replicas; i++)
        memcpy(passed[i], entering[i].residual_TD, steps[i].token_count * sizeof(uint64_t));
    return fake_launch_step(executor, model, steps, NULL, ticket, error);
}

/* Every stage finds the same hashes, and the first draws from those that come back. */
static dunlin_status read_stream(dn_executor *executor, dn_ticket ticket, const dn_stream *leaving,
                                 dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(count_call(self, error));
    run_until(self, ticket);
    const fake_launch *launched = launch_of(self, ticket);
    bool is_last = place.stage + 1 == place.stages;
    for (size_t i = 0; i < self->replicas; i++)
        for (size_t wanted = 0; wanted < launched->steps[i].wanted_count; wanted++) {
            size_t row = launched->steps[i].wanted[wanted];
            uint64_t hash = launched->context[i][wanted];
            assert_true(place.stage == 0 || passed[i][row] == hash);
            memcpy(leaving[i].residual_TD + (is_last ? wanted : row) * WIDTH, &hash, sizeof hash);
        }
    return DUNLIN_OK;
}

static dunlin_status resume(dn_executor *executor, const dn_step *steps, const dn_stream *returned,
                            dn_ticket *ticket, dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(fake_launch_step(executor, DN_TARGET, steps, NULL, ticket, error));
    self->ran[DN_TARGET]++;
    fake_launch *resumed = launch_of(self, *ticket);
    for (size_t i = 0; i < self->replicas; i++) {
        memcpy(resumed->context[i], returned[i].residual_TD,
               steps[i].wanted_count * sizeof(uint64_t));
        for (size_t wanted = 0; wanted < steps[i].wanted_count; wanted++)
            resumed->last_token[i][wanted] = steps[i].token_T[steps[i].wanted[wanted]];
    }
    return DUNLIN_OK;
}

static dunlin_status read_logits(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 dn_range rows, float *logits, size_t stride, dunlin_error *error)
{
    fake_executor *self = (fake_executor *)executor;
    DN_TRY(count_call(self, error));
    run_until(self, ticket);
    const fake_launch *launched = launch_of(self, ticket);
    dn_range vocab =
        dn_share_of_width(VOCAB, launched->model == DN_DRAFT ? 1 : place.slices, place.slice);
    assert_true(launched->is_open && !kind.holds_stage);
    assert_int_equal(rows.first / executor->window_rows,
                     (rows.first + rows.count - 1) / executor->window_rows);
    for (size_t i = 0; i < rows.count; i++) {
        float logit_V[VOCAB];
        make_logits(launched, replica, rows.first + i, logit_V);
        memcpy(logits + i * stride, logit_V + vocab.first, vocab.count * sizeof(float));
    }
    return DUNLIN_OK;
}

typedef struct {
    dn_mesh mesh;
    bool holds_stage;
    drafting drafts;
    size_t failing_rank, failing_call;
} arrangement;

static dn_executor *join_and_open(arrangement asked, int fd, size_t rank)
{
    static dn_device device = {&kind, "fake"};
    dn_transport transport = {rank, dn_process_count(&kind, asked.mesh), .end_job = abort};
    assert_int_equal(dn_shared_memory_start(fd, &transport, NULL), DUNLIN_OK);
    dn_ranks_use(transport);
    assert_int_equal(dn_ranks_join(NULL), DUNLIN_OK);
    dn_ranks_set_patience(PATIENCE_S);
    own = prepare((layout){.window_rows = 5,
                           .step_tokens = 64,
                           .sequences = 8,
                           .replicas = asked.mesh.replicas,
                           .stages = asked.mesh.stages,
                           .drafts = asked.drafts,
                           .failing_call = rank == asked.failing_rank ? asked.failing_call : 0});
    dn_executor_setup setup = {.device = &device,
                               .models = {{&own->model}, {own->setup.speculation.model}},
                               .mesh = dn_process_mesh(&kind, asked.mesh, rank),
                               .limits = own->setup.limits,
                               .threads = 1,
                               .pool = own->executor.pool};
    assert_int_equal(dn_ranks_executor.open(&setup, &own->setup.executor, NULL), DUNLIN_OK);
    return own->setup.executor;
}

static void expect_failure(arrangement asked)
{
    job endless = make_job(1, 70, 100, "\"temperature\":1,\"ignore_eos\":true");
    dunlin_request *requests[4];
    for (size_t i = 0; i < DN_COUNT(requests); i++) {
        endless.prompt[0] = (int32_t)i;
        dn_runner_add(&own->runner, requests[i] = create(&endless));
    }
    while (dn_runner_step(&own->runner))
        continue;
    char rank[32];
    snprintf(rank, sizeof rank, "rank %zu on ", asked.failing_rank);
    assert_non_null(strstr(own->runner.failure.message, rank));
    assert_non_null(strstr(own->runner.failure.message, "the card fell out"));
    for (size_t i = 0; i < DN_COUNT(requests); i++) {
        requests[i]->failure = own->runner.failure;
        dn_replica_fail(replica_of(own, requests[i]), requests[i]);
        assert_as_alone(requests[i], (endless.prompt[0] = (int32_t)i, &endless), own->asked);
        dn_request_free(requests[i]);
    }
}

static void run_rank(arrangement asked, int fd, size_t rank)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("CMOCKA_TEST_ABORT", "1", true);
    /* The reference's kernels. */
    setenv("DUNLIN_ISA", "portable", true);
    dn_executor *executor = join_and_open(asked, fd, rank);
    if (rank > 0) {
        dn_ranks_executor_follow(executor);
    } else {
        start(own);
        if (asked.failing_call)
            expect_failure(asked);
        else
            run_crowd(own, 1);
        dn_ranks_executor_dismiss(executor);
    }
    dn_ranks_executor.close(executor);
    dn_ranks_leave();
    end(own);
    _exit(0);
}

static void run_job(arrangement asked)
{
    kind = FAKE_KIND;
    kind.holds_stage = asked.holds_stage;
    kind.open = open_fake;
    kind.close = close_fake;
    kind.launch = launch;
    kind.read_logits = read_logits;
    kind.read_stream = read_stream;
    kind.resume = resume;
    int fd, status;
    size_t count = dn_process_count(&kind, asked.mesh);
    assert_int_equal(dn_shared_memory_create(count, &fd, NULL), DUNLIN_OK);
    for (size_t rank = 0; rank < count; rank++)
        if (fork() == 0)
            run_rank(asked, fd, rank);
    close(fd);
    for (size_t rank = 0; rank < count; rank++) {
        assert_true(wait(&status) > 0);
        assert_int_equal(status, 0);
    }
}

static void test_no_arrangement_changes_an_output(void **state)
{
    (void)state;
    static const arrangement all[] = {
        {{2, 2, 3}, true, DRAFT_MODEL},  {{1, 1, 2}, true, NGRAMS},
        {{2, 1, 1}, false, DRAFT_MODEL}, {{1, 2, 2}, false, DRAFT_MODEL},
        {{2, 2, 1}, false, NGRAMS},
    };
    for (size_t i = 0; i < DN_COUNT(all); i++)
        run_job(all[i]);
}

static void test_a_failure_on_any_rank_is_named_and_all_ranks_end(void **state)
{
    (void)state;
    static const arrangement all[] = {{{1, 2, 3}, true}, {{1, 2, 2}, false}, {{2, 1, 1}, false}};
    for (size_t i = 0; i < DN_COUNT(all); i++) {
        arrangement asked = all[i];
        size_t ranks = asked.holds_stage ? asked.mesh.stages : dn_mesh_size(&asked.mesh);
        for (asked.failing_rank = 0; asked.failing_rank < ranks; asked.failing_rank++)
            for (asked.failing_call = 13; asked.failing_call < 20; asked.failing_call++)
                run_job(asked);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_arrangement_changes_an_output),
        cmocka_unit_test(test_a_failure_on_any_rank_is_named_and_all_ranks_end),
    };
    return cmocka_run_group_tests(tests, load_tokenizer, free_tokenizer);
}
