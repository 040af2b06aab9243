/* `dunlin eval`: how far a model's predictions of a text lie from those of a float32 reference. */
#include "base/file.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/measure/reference.h"
#include "cli/objects.h"
#include "cli/run/terminal.h"

#include <math.h>

enum { DEFAULT_CONTEXT = 512, MAX_TEXT_BYTES = 64 << 20 };

typedef struct {
    const dn_arguments *arguments;
    dunlin_model *model;
    json_object *report; /* the model's */
    dn_windows windows;
    dn_reference reference;
    /* Sums over the scored tokens. */
    double logprob, reference_logprob, divergence, agreements;
} evaluation;

static dunlin_status read_text(const char *path, dn_buffer *text, dunlin_error *error)
{
    DN_TRY(dn_read_text_with_nuls(path, MAX_TEXT_BYTES, text, error));
    if (text->length == 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is empty", path);
    size_t valid = dn_utf8_valid_length(text->data, text->length);
    if (valid < text->length)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s is not UTF-8 text (at byte %zu); convert it with iconv", path, valid);
    dn_normalize_newlines(text);
    return DUNLIN_OK;
}

static dunlin_status open_model(evaluation *eval, dunlin_error *error)
{
    json_object *options = eval->arguments->model_options;
    DN_TRY(dn_json_set(options, "max_logprobs", json_object_new_int(-1), error));
    DN_TRY(dn_json_set(options, "generation_config", json_object_new_string("vllm"), error));
    /* No window is run twice, so keeping its KV would only take memory. */
    DN_TRY(dn_json_set(options, "enable_prefix_caching", json_object_new_boolean(false), error));
    DN_TRY(dn_open_model(eval->arguments, &eval->model, error));
    return dn_model_report(eval->model, &eval->report, error);
}

static dunlin_status choose_lengths(evaluation *eval, dunlin_error *error)
{
    dn_windows *windows = &eval->windows;
    int64_t longest = (int64_t)dn_object_number(eval->report, "max_model_len");
    int64_t usual = longest < DEFAULT_CONTEXT ? longest : DEFAULT_CONTEXT;
    windows->context = (size_t)dn_option_integer(eval->arguments, "context", usual);
    windows->min_context = (size_t)dn_option_integer(eval->arguments, "min_context", 1);
    if (windows->context > (size_t)longest)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "--context is %zu, but the model's context is %zu tokens", windows->context,
                       (size_t)longest);
    if (windows->min_context >= windows->context)
        return dn_fail_usage(error, "--min-context must be less than --context, which is %zu",
                             windows->context);
    return DUNLIN_OK;
}

/* The token that the tokenizer puts before every text, or -1. Models that have one predict badly
 * in a window without it. */
static dunlin_status find_start_token(const evaluation *eval, int32_t *start, dunlin_error *error)
{
    int32_t *added;
    size_t count;
    DN_TRY(dunlin_tokenize(eval->model, "", 0, true, &added, &count, error));
    bool leads = count > 0 && eval->windows.length > 0 && added[0] == eval->windows.tokens[0];
    *start = leads ? added[0] : -1;
    dunlin_free(added);
    return DUNLIN_OK;
}

static dunlin_status cut_text(evaluation *eval, const char *path, const dn_buffer *text,
                              dunlin_error *error)
{
    dn_windows *windows = &eval->windows;
    int32_t start;
    DN_TRY(choose_lengths(eval, error));
    DN_TRY(dunlin_tokenize(eval->model, text->data, text->length, true, &windows->tokens,
                           &windows->length, error));
    if (windows->length <= windows->min_context)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s is too short: scoring needs %zu tokens, and it has %zu", path,
                       windows->min_context + 1, windows->length);
    DN_TRY(find_start_token(eval, &start, error));
    dn_windows_cut(windows, (size_t)dn_option_integer(eval->arguments, "max_windows", INT32_MAX),
                   start);
    return DUNLIN_OK;
}

static void compare_row(void *user, size_t row, const dunlin_output *output)
{
    evaluation *eval = user;
    const float *reference_V = eval->reference.logprob_TV + row * eval->reference.label.vocab;
    float likeliest = -INFINITY;
    double divergence = 0;
    for (size_t i = 0; i < output->top_count; i++) {
        float expected = reference_V[output->top[i].token];
        if (expected > likeliest)
            likeliest = expected;
        if (expected > -INFINITY)
            divergence += expf(expected) * ((double)expected - output->top[i].logprob);
    }
    eval->logprob += output->logprob;
    eval->reference_logprob += reference_V[output->token];
    eval->divergence += divergence;
    eval->agreements += reference_V[output->top[0].token] == likeliest;
}

/* The two models take turns, since each has threads on every core. */
static dunlin_status compare_windows(evaluation *eval, dunlin_error *error)
{
    const dn_windows *windows = &eval->windows;
    size_t count = dn_windows_count(windows);
    DN_TRY(dn_reference_open(&eval->reference, eval->arguments, eval->model, windows, error));
    for (size_t window = 0; window < count; window++) {
        dn_show_progress("scoring", window, count, "windows");
        DN_TRY(dn_reference_advance(&eval->reference, windows, window, error));
        DN_TRY(dn_score_window(eval->model, windows, window, compare_row, eval, error));
    }
    dn_show_progress("scoring", count, count, "windows");
    return DUNLIN_OK;
}

static double mean(const evaluation *eval, double sum)
{
    return sum / (double)dn_scored_in_all(&eval->windows);
}

static double perplexity(const evaluation *eval, double logprob_sum)
{
    return exp(-mean(eval, logprob_sum));
}

/* Between almost equal models, rounding can leave the sum just under zero. */
static double mean_divergence(const evaluation *eval)
{
    return eval->divergence < 0 ? 0 : mean(eval, eval->divergence);
}

static double bits_per_weight(const evaluation *eval)
{
    return 8 * dn_object_number(eval->report, "weight_bytes") /
           dn_object_number(eval->report, "parameters");
}

static dunlin_status print_json(const evaluation *eval, dunlin_error *error)
{
    const dn_figure figures[] = {
        {"bits_per_weight", bits_per_weight(eval)},
        {"context", (double)eval->windows.context},
        {"min_context", (double)eval->windows.min_context},
        {"windows", (double)dn_windows_count(&eval->windows)},
        {"scored_tokens", (double)dn_scored_in_all(&eval->windows)},
        {"perplexity", perplexity(eval, eval->logprob)},
        {"reference_perplexity", perplexity(eval, eval->reference_logprob)},
        {"kl_divergence", mean_divergence(eval)},
        {"top1_agreement", mean(eval, eval->agreements)},
    };
    return dn_print_measurement(eval->arguments->model, eval->report, figures, DN_COUNT(figures),
                                error);
}

static void print_text(const evaluation *eval)
{
    const json_object *report = eval->report;
    size_t count = dn_windows_count(&eval->windows);
    printf("Model            %s\n", eval->arguments->model);
    printf("Formats          %s weights (%.2f bits each), %s activations, %s KV\n",
           dn_object_shown(report, "weight_format"), bits_per_weight(eval),
           dn_object_shown(report, "activation_format"), dn_object_shown(report, "kv_format"));
    printf("Reference        %s, in float32\n", eval->reference.name);
    printf("Scored           %zu tokens, in %zu window%s of up to %zu\n",
           dn_scored_in_all(&eval->windows), count, count == 1 ? "" : "s", eval->windows.context);
    printf("Perplexity       %.4f (the reference's is %.4f)\n", perplexity(eval, eval->logprob),
           perplexity(eval, eval->reference_logprob));
    printf("KL divergence    %.6f nats a token\n", mean_divergence(eval));
    printf("Top-1 agreement  %.2f%%\n", 100 * mean(eval, eval->agreements));
}

dunlin_status dn_eval_main(const dn_arguments *arguments, dunlin_error *error)
{
    const char *path = dn_json_text(arguments->command_options, "text");
    evaluation eval = {.arguments = arguments};
    dn_buffer text = {0};
    dunlin_status status = read_text(path, &text, error);
    if (status == DUNLIN_OK)
        status = open_model(&eval, error);
    if (status == DUNLIN_OK)
        status = cut_text(&eval, path, &text, error);
    dn_buffer_free(&text);
    if (status == DUNLIN_OK)
        status = compare_windows(&eval, error);
    status = dn_reference_close(&eval.reference, status, error);

    if (status == DUNLIN_OK && dn_option_on(arguments, "json"))
        status = print_json(&eval, error);
    else if (status == DUNLIN_OK)
        print_text(&eval);
    dunlin_free(eval.windows.tokens);
    json_object_put(eval.report);
    dunlin_close(eval.model);
    return status;
}
