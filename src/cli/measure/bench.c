/* `dunlin bench`: repeats the timings, and reports their medians beside the machine's limits. */
#include "api/adapters/calls.h"
#include "base/clock.h"
#include "base/file.h"
#include "cli/commands.h"
#include "cli/measure/chats.h"
#include "cli/measure/profile.h"
#include "cli/measure/timing.h"
#include "cli/objects.h"
#include "cli/run/terminal.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_INPUT_LEN = 512, DEFAULT_OUTPUT_LEN = 128, DEFAULT_REPETITIONS = 3 };

typedef struct {
    dn_workload workload;
    dn_chats chats;      /* none: random prompts */
    uint64_t decoded;    /* in answer to those, after each first token */
    json_object *report; /* the model's */
    size_t input_len, output_len, repetitions;
    double load_s, peak_rss_bytes;
    double prefill_rate, decode_rate; /* NaN for a phase that is skipped */
    double machine_bytes_per_s, machine_flops_per_s;
    json_object *prefill_profile, *decode_profile;
} benchmark;

static dunlin_status settle_speculation(const dn_arguments *arguments, dunlin_error *error)
{
    json_object *options = arguments->model_options;
    const json_object *own = arguments->command_options;
    const char *word = dn_json_text(options, "speculative_config");
    bool real = dn_json_get(own, "prompts") != NULL;
    if (real && (dn_json_get(own, "input_len") || dn_json_get(own, "depth") ||
                 dn_option_integer(arguments, "output_len", 2) < 2))
        return dn_fail_usage(error, "--prompts goes with neither --input-len nor --depth, and "
                                    "needs an --output-len of 2 or more");
    if (real && dn_json_get(options, "lora_modules"))
        return dn_fail_usage(error,
                             "--lora-modules is timed only on random prompts, without --prompts");
    if (!real && dn_json_get(own, "num_prompts"))
        return dn_fail_usage(error, "--num-prompts needs --prompts");
    if (!dn_json_get(options, "speculative_config"))
        return dn_json_set(options, "speculative_config", json_object_new_string("off"), error);
    return real || word ? DUNLIN_OK
                        : dn_fail_usage(error, "--speculative-config needs --prompts FILE: random "
                                               "tokens say nothing about guessing");
}

/* Sets the model options that the measurement depends on. */
static dunlin_status settle_options(const dn_arguments *arguments, dunlin_error *error)
{
    json_object *options = arguments->model_options;
    json_object *caching = dn_json_get(options, "enable_prefix_caching");
    json_object *max_num_seqs = dn_json_get(options, "max_num_seqs");
    int64_t batch_size = dn_option_integer(arguments, "batch_size", 1);
    bool deep = dn_option_integer(arguments, "depth", 0) > 0;

    if (dn_option_integer(arguments, "input_len", 1) == 0 &&
        dn_option_integer(arguments, "output_len", 1) == 0)
        return dn_fail_usage(error, "--input-len and --output-len are both 0: nothing to measure");
    if (deep && caching && !json_object_get_boolean(caching))
        return dn_fail_usage(error, "--depth needs the prefix cache; drop "
                                    "--no-enable-prefix-caching");
    if (max_num_seqs && json_object_get_int64(max_num_seqs) < batch_size)
        return dn_fail_usage(error, "--batch-size is more than --max-num-seqs");

    DN_TRY(settle_speculation(arguments, error));
    if (!max_num_seqs && batch_size > 1)
        DN_TRY(dn_json_set(options, "max_num_seqs", json_object_new_int64(batch_size), error));
    /* Without a context to keep, cached prompts would only add to the peak memory. */
    if (!caching)
        DN_TRY(dn_json_set(options, "enable_prefix_caching", json_object_new_boolean(deep), error));
    return dn_json_set(options, "generation_config", json_object_new_string("vllm"), error);
}

/* A phase's length: as given or, by default, no more than the context leaves. */
static dunlin_status plan_length(const dn_arguments *arguments, const dn_workload *workload,
                                 const char *key, int64_t usual, int64_t extra_tokens,
                                 size_t *length, dunlin_error *error)
{
    int64_t other_tokens = (int64_t)workload->depth + extra_tokens;
    int64_t room = (int64_t)workload->max_model_len - other_tokens;
    int64_t tokens = dn_option_integer(arguments, key, room > 0 && room < usual ? room : usual);
    if (tokens > 0 && tokens > room)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the measurement needs a context of %lld tokens, but the model's is %zu; "
                       "lower --depth, --input-len or --output-len",
                       (long long)(tokens + other_tokens), workload->max_model_len);
    *length = (size_t)tokens;
    return DUNLIN_OK;
}

static dunlin_status plan(const dn_arguments *arguments, benchmark *bench, dunlin_error *error)
{
    dn_workload *workload = &bench->workload;
    DN_TRY(dn_model_report(workload->model, &bench->report, error));
    DN_TRY(dn_read_adapters(workload->model, &workload->adapters, error));
    workload->vocab_size = (size_t)dn_object_number(bench->report, "vocab_size");
    workload->max_model_len = (size_t)dn_object_number(bench->report, "max_model_len");
    workload->batch_size = (size_t)dn_option_integer(arguments, "batch_size", 1);
    workload->depth = (size_t)dn_option_integer(arguments, "depth", 0);
    bench->repetitions = (size_t)dn_option_integer(arguments, "repetitions", DEFAULT_REPETITIONS);
    const char *path = dn_json_text(arguments->command_options, "prompts");
    if (path)
        DN_TRY(dn_chats_read(workload->model, path,
                             (size_t)dn_option_integer(arguments, "num_prompts", INT32_MAX),
                             &bench->chats, error));
    else
        DN_TRY(plan_length(arguments, workload, "input_len", DEFAULT_INPUT_LEN, 1,
                           &bench->input_len, error));
    return plan_length(arguments, workload, "output_len", DEFAULT_OUTPUT_LEN,
                       DN_DECODE_EXTRA_TOKENS, &bench->output_len, error);
}

static int compare_doubles(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

typedef dunlin_status phase_timer(benchmark *bench, double *rate, dunlin_error *error);

static dunlin_status time_prefill(benchmark *bench, double *rate, dunlin_error *error)
{
    return dn_time_prefill(&bench->workload, bench->input_len, rate, error);
}

static dunlin_status time_decode(benchmark *bench, double *rate, dunlin_error *error)
{
    dn_workload *workload = &bench->workload;
    return bench->chats.count ? dn_time_chats(workload->model, &bench->chats, workload->batch_size,
                                              bench->output_len, rate, &bench->decoded, error)
                              : dn_time_decode(workload, bench->output_len, rate, error);
}

static dunlin_status time_phase(benchmark *bench, const char *name, phase_timer *timer,
                                size_t length, double *median, dunlin_error *error)
{
    *median = NAN;
    if (length == 0)
        return DUNLIN_OK;
    size_t count = bench->repetitions;
    double *rates = calloc(count, sizeof *rates);
    if (!rates)
        return dn_fail_memory(error);
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; i < count && status == DUNLIN_OK; i++) {
        if (isatty(STDERR_FILENO))
            dn_show_progress(name, i, count, "runs");
        status = timer(bench, &rates[i], error);
    }
    dn_terminal_clear();
    qsort(rates, count, sizeof *rates, compare_doubles);
    *median = (rates[(count - 1) / 2] + rates[count / 2]) / 2;
    free(rates);
    return status;
}

/* Not getrusage, whose peak includes that of the process that started this one. */
static dunlin_status read_peak_rss(double *bytes, dunlin_error *error)
{
    static const char label[] = "VmHWM:";
    dn_buffer text = {0};
    dunlin_status status = dn_read_text("/proc/self/status", 1 << 20, &text, error);
    const char *line = status == DUNLIN_OK ? strstr(text.data, label) : NULL;
    *bytes = line ? 1024 * strtod(line + strlen(label), NULL) : NAN;
    dn_buffer_free(&text);
    return status;
}

static dunlin_status measure(benchmark *bench, dunlin_error *error)
{
    DN_TRY(dn_prime(&bench->workload, error));
    DN_TRY(dn_take_profile(bench->workload.model, &bench->prefill_profile, error));
    DN_TRY(
        time_phase(bench, "prefill", time_prefill, bench->input_len, &bench->prefill_rate, error));
    DN_TRY(dn_take_profile(bench->workload.model, &bench->prefill_profile, error));
    DN_TRY(time_phase(bench, "decode", time_decode, bench->output_len, &bench->decode_rate, error));
    DN_TRY(dn_take_profile(bench->workload.model, &bench->decode_profile, error));
    /* The peak comes first, because measuring the machine maps a large buffer. */
    DN_TRY(read_peak_rss(&bench->peak_rss_bytes, error));
    return dunlin_measure_machine(bench->workload.model, &bench->machine_bytes_per_s,
                                  &bench->machine_flops_per_s, error);
}

static double prefill_flops_per_s(const benchmark *bench)
{
    return bench->prefill_rate * dn_object_number(bench->report, "flops_per_prompt_token");
}

/* For a count over all runs. A round is one sequence's part in one step. */
static double per_round(const benchmark *bench, uint64_t count)
{
    uint64_t accepted = dn_model_stats(bench->workload.model).accepted_tokens;
    return (double)count / (double)(bench->decoded - accepted);
}

static double tokens_per_round(const benchmark *bench)
{
    return bench->chats.count ? per_round(bench, bench->decoded) : 1;
}

static double guesses_per_round(const benchmark *bench)
{
    return bench->chats.count ? per_round(bench, dn_model_stats(bench->workload.model).draft_tokens)
                              : 0;
}

/* A step reads the weights once for the whole batch. */
static double decode_bytes_per_s(const benchmark *bench)
{
    return bench->decode_rate / (double)bench->workload.batch_size / tokens_per_round(bench) *
           dn_object_number(bench->report, "bytes_read_per_token");
}

static double kv_bytes_in_use(const benchmark *bench)
{
    size_t longer = bench->input_len > bench->output_len ? bench->input_len : bench->output_len;
    return (double)(bench->workload.batch_size * (bench->workload.depth + longer)) *
           dn_object_number(bench->report, "kv_bytes_per_token");
}

static dunlin_status print_json(const benchmark *bench, const char *model, bool profiles,
                                dunlin_error *error)
{
    const dn_figure figures[] = {
        {"input_len", (double)bench->input_len},
        {"output_len", (double)bench->output_len},
        {"batch_size", (double)bench->workload.batch_size},
        {"depth", (double)bench->workload.depth},
        {"repetitions", (double)bench->repetitions},
        {"load_s", bench->load_s},
        {"prefill_tokens_per_s", bench->prefill_rate},
        {"decode_tokens_per_s", bench->decode_rate},
        {"tokens_per_round", tokens_per_round(bench)},
        {"guesses_per_round", guesses_per_round(bench)},
        {"prefill_flops_per_s", prefill_flops_per_s(bench)},
        {"decode_bytes_per_s", decode_bytes_per_s(bench)},
        {"machine_flops_per_s", bench->machine_flops_per_s},
        {"machine_bytes_per_s", bench->machine_bytes_per_s},
        {"kv_bytes_in_use", kv_bytes_in_use(bench)},
        {"peak_rss_bytes", bench->peak_rss_bytes},
    };
    if (profiles) {
        DN_TRY(dn_json_set(bench->report, "prefill_profile",
                           json_object_get(bench->prefill_profile), error));
        DN_TRY(dn_json_set(bench->report, "decode_profile", json_object_get(bench->decode_profile),
                           error));
    }
    return dn_print_measurement(model, bench->report, figures, DN_COUNT(figures), error);
}

static void print_phase(const char *name, size_t length, double rate, double achieved, double limit,
                        const char *unit)
{
    if (length > 0)
        printf("%-9s%5zu tokens %9.2f tokens/s %7.1f %-7s (%.0f%% of this machine's %.1f)\n", name,
               length, rate, achieved / 1e9, unit, 100 * achieved / limit, limit / 1e9);
}

static void print_text(const benchmark *bench, const char *model, bool profiles)
{
    const json_object *report = bench->report;
    printf("Model    %s, %s weights, loaded in %.2f s\n", model,
           dn_object_shown(report, "weight_format"), bench->load_s);
    printf("Kernels  ");
    dn_print_device(report);
    printf("Runs     median of %zu, batch size %zu, after %zu tokens of context\n",
           bench->repetitions, bench->workload.batch_size, bench->workload.depth);
    print_phase("Prefill", bench->input_len, bench->prefill_rate, prefill_flops_per_s(bench),
                bench->machine_flops_per_s, "GFLOP/s");
    print_phase("Decode", bench->output_len, bench->decode_rate, decode_bytes_per_s(bench),
                bench->machine_bytes_per_s, "GB/s");
    if (bench->chats.count)
        printf("Guesses  %s on %zu prompts: %.2f tokens per round, from %.2f guesses\n",
               dn_object_shown(report, "speculation"), bench->chats.count, tokens_per_round(bench),
               guesses_per_round(bench));
    printf("Memory   %s at the peak, with %s of weights and %s of KV in use\n",
           dn_format_bytes(bench->peak_rss_bytes).text,
           dn_format_bytes(dn_object_number(report, "weight_bytes")).text,
           dn_format_bytes(kv_bytes_in_use(bench)).text);
    if (profiles && bench->input_len)
        dn_print_profile("Prefill", bench->prefill_profile);
    if (profiles && bench->output_len)
        dn_print_profile("Decode", bench->decode_profile);
}

dunlin_status dn_bench_main(const dn_arguments *arguments, dunlin_error *error)
{
    benchmark bench = {0};
    DN_TRY(settle_options(arguments, error));
    double start_s = dn_now();
    DN_TRY(dn_open_model(arguments, &bench.workload.model, error));
    bench.load_s = dn_now() - start_s;

    dunlin_status status = plan(arguments, &bench, error);
    if (status == DUNLIN_OK)
        status = measure(&bench, error);
    if (status == DUNLIN_OK && dn_option_on(arguments, "json"))
        status = print_json(&bench, arguments->model, dn_option_on(arguments, "profile"), error);
    else if (status == DUNLIN_OK)
        print_text(&bench, arguments->model, dn_option_on(arguments, "profile"));
    dn_chats_free(&bench.chats);
    json_object_put(bench.report);
    json_object_put(bench.prefill_profile);
    json_object_put(bench.decode_profile);
    dunlin_close(bench.workload.model);
    json_object_put(bench.workload.adapters);
    return status;
}
