/* host_state MODE MODEL OPTIONS SAMPLING: calls the library from a thread whose floating-point
 * state MODE has changed, or with MODE "fork" from a child too, and prints what comes back. */
#include "dunlin.h"

#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char CHAT[] =
    "{\"messages\":[{\"role\":\"user\",\"content\":\"a\"}],"
    "\"chat_template\":\"{{ messages[0].content }} {{ 0.1 }} {{ 1 / 3 }} {{ 1e-310 * 2 }}\"}";
static const int32_t PROMPT[] = {5, 6, 7};

static dunlin_error error;
static uint64_t own_state;

#define REQUIRE(condition) require(condition, #condition)

#if defined(__x86_64__)
static uint64_t state(void)
{
    return __builtin_ia32_stmxcsr() | (uint64_t)fegetround() << 32 | (uint64_t)fegetexcept() << 48;
}

static void flush_subnormals(void)
{
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
}
#else
static uint64_t state(void)
{
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control | (uint64_t)fetestexcept(FE_ALL_EXCEPT) << 32;
}

static void flush_subnormals(void)
{
    __asm__ volatile("msr fpcr, %0" : : "r"((state() & UINT32_MAX) | 1 << 24));
}
#endif

static void require(bool holds, const char *what)
{
    if (holds && state() == own_state)
        return;
    fprintf(stderr, "%s: %s\n", what, holds ? "the floating-point state changed" : error.message);
    _exit(1);
}

static void print_outputs(dunlin_request *request)
{
    while (!dunlin_done(request)) {
        const dunlin_output *output;
        uint32_t bits;
        REQUIRE(dunlin_next(request, 1, &output, &error) == DUNLIN_OK);
        if (!output)
            continue;
        memcpy(&bits, &output->logprob, sizeof bits);
        printf("%d:%08x ", output->token, bits);
    }
    puts("");
    dunlin_release(request);
}

static void use_everything(const char *name, const char *options, const char *sampling)
{
    dunlin_model *model;
    dunlin_request *request;
    char *text;
    int32_t *tokens;
    size_t length, count;
    REQUIRE(dunlin_pull(name, options, &text, &error) == DUNLIN_OK);
    dunlin_free(text);
    REQUIRE(dunlin_inspect(name, options, &text, &error) == DUNLIN_OK);
    dunlin_free(text);
    REQUIRE(dunlin_open(name, options, &model, &error) == DUNLIN_OK);
    REQUIRE(dunlin_render_chat(model, CHAT, &text, &length, &error) == DUNLIN_OK);
    puts(text);
    REQUIRE(dunlin_tokenize(model, text, length, true, &tokens, &count, &error) == DUNLIN_OK);
    dunlin_free(text);
    REQUIRE(dunlin_submit(model, tokens, count, sampling, &request, &error) == DUNLIN_OK);
    dunlin_free(tokens);
    print_outputs(request);
    REQUIRE(dunlin_take_profile(model, &text, &error) == DUNLIN_OK);
    dunlin_free(text);
    dunlin_close(model);
    REQUIRE(fflush(stdout) == 0);
}

static bool is_refused(dunlin_status status)
{
    return status == DUNLIN_ERROR_INVALID && strstr(error.message, "fork");
}

static void use_inherited(dunlin_model *model, dunlin_request *request)
{
    dunlin_request *another;
    const dunlin_output *output;
    dunlin_stats stats;
    double rate;
    char *text;
    REQUIRE(is_refused(dunlin_submit(model, PROMPT, 3, NULL, &another, &error)) && !another);
    REQUIRE(!dunlin_done(request) && dunlin_request_fd(request) == -1);
    REQUIRE(is_refused(dunlin_next(request, -1, &output, &error)) && dunlin_done(request));
    REQUIRE(is_refused(dunlin_measure_machine(model, &rate, &rate, &error)));
    REQUIRE(is_refused(dunlin_take_profile(model, &text, &error)));
    dunlin_get_stats(model, &stats, sizeof stats);
    REQUIRE(stats.running == 0);
    dunlin_cancel(request);
    dunlin_release(request);
    dunlin_close(model);
}

static void use_across_a_fork(const char *name, const char *options, const char *sampling)
{
    dunlin_model *model;
    dunlin_request *request;
    REQUIRE(dunlin_open(name, options, &model, &error) == DUNLIN_OK);
    REQUIRE(dunlin_submit(model, PROMPT, 3, sampling, &request, &error) == DUNLIN_OK);
    /* Sanitizers' allocators may be locked while another thread works. */
    for (dunlin_stats stats = {.running = 1}; stats.running || stats.waiting;)
        dunlin_get_stats(model, &stats, sizeof stats);
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        use_inherited(model, request);
        use_everything(name, options, sampling);
        _exit(0);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    print_outputs(request);
    dunlin_close(model);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    if (strcmp(argv[1], "upward") == 0)
        fesetround(FE_UPWARD);
    if (strcmp(argv[1], "traps") == 0)
        feenableexcept(FE_ALL_EXCEPT);
    if (strcmp(argv[1], "flush") == 0)
        flush_subnormals();
    own_state = state();
    (strcmp(argv[1], "fork") == 0 ? use_across_a_fork : use_everything)(argv[2], argv[3], argv[4]);
    return 0;
}
