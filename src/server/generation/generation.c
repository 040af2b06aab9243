#include "server/generation/generation.h"

#include "api/requests.h"
#include "base/clock.h"
#include "base/file.h"
#include "server/bounds.h"
#include "server/json_out.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

/* One prompt's turn on the event loop ends after this much, so that others get theirs. */
enum { OUTPUTS_PER_TURN = 256, BYTES_PER_TURN = 64 << 10 };

/* The most that a token id takes in a list. */
enum { ID_BYTES = 8 };

dunlin_status dn_generation_new(dn_call *call, const dn_reply_format *format,
                                const dn_reply_options *options, size_t prompt_count,
                                dunlin_error *error)
{
    size_t choices = prompt_count * options->n;
    if (choices > DN_MAX_CHOICES)
        return dn_fail_field(error, "n", "n times the %zu prompts is above the limit of %d choices",
                             prompt_count, DN_MAX_CHOICES);
    DN_TRY(dn_call_enqueue(call, choices, error));
    dn_generation *generation = malloc(sizeof *generation);
    if (!generation)
        return dn_fail_memory(error);
    *generation = (dn_generation){
        .service = call->service,
        .format = format,
        .request_id = call->id,
        .options = *options,
        .prompts = calloc(prompt_count, sizeof *generation->prompts),
        .choices = calloc(choices, sizeof *generation->choices),
    };
    call->generation = generation;
    if (!generation->prompts || !generation->choices)
        return dn_fail_memory(error);
    generation->prompt_count = prompt_count;
    uint64_t id[2];
    if (getrandom(id, sizeof id, 0) != (ssize_t)sizeof id)
        return dn_fail_errno(error, "draw", "a request id");
    generation->random = id[0];
    snprintf(generation->id, sizeof generation->id, "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
    return DUNLIN_OK;
}

void dn_generation_free(dn_generation *generation, dn_ending ending)
{
    if (!generation)
        return;
    for (size_t i = 0; i < generation->prompt_count * generation->options.n; i++) {
        dn_reply_choice *choice = &generation->choices[i];
        if (generation->unfinished && !choice->finished)
            generation->service->metrics.endings[ending]++;
        dunlin_parser_free(choice->parser);
        dn_buffer_free(&choice->reasoning);
        dn_buffer_free(&choice->content);
        dn_buffer_free(&choice->calls);
        dn_buffer_free(&choice->token_ids);
        dn_buffer_free(&choice->stop_reason);
        dn_scores_clear(&choice->scores);
    }
    for (size_t i = 0; i < generation->prompt_count; i++) {
        dn_reply_prompt *prompt = &generation->prompts[i];
        if (prompt->request)
            dunlin_release(prompt->request);
        free(prompt->tokens);
        free(prompt->embeddings);
        dn_buffer_free(&prompt->chat);
        dn_buffer_free(&prompt->echo);
        dn_scores_clear(&prompt->echo_scores);
        dn_scores_clear(&prompt->prompt_logprobs);
    }
    dn_buffer_free(&generation->role);
    dn_buffer_free(&generation->head);
    dn_buffer_free(&generation->item.text);
    dn_buffer_free(&generation->item.scores);
    dn_buffer_free(&generation->items);
    if (generation->own)
        generation->format->release(generation->own);
    free(generation->prompts);
    free(generation->choices);
    free(generation);
}

static dunlin_status set_tokens(dn_reply_prompt *prompt, const int32_t *tokens, size_t count,
                                dunlin_error *error)
{
    free(prompt->tokens);
    prompt->tokens = calloc(count + 1, sizeof *tokens);
    if (!prompt->tokens)
        return dn_fail_memory(error);
    memcpy(prompt->tokens, tokens, count * sizeof *tokens);
    prompt->count = count;
    return DUNLIN_OK;
}

dunlin_status dn_generation_tokenize(const dn_generation *generation, dn_reply_prompt *prompt,
                                     const char *text, size_t length, bool add_special_tokens,
                                     const char *key, dunlin_error *error)
{
    /* Megabytes of text that cannot fit are refused without the seconds of tokenising them. */
    const dn_service *service = generation->service;
    size_t longest = service->longest_token_bytes;
    if (!generation->options.truncates && longest && length / longest > service->max_model_len)
        return dn_fail_field(error, key,
                             "This model's maximum context length is %zu tokens, but %s has %zu "
                             "bytes, which make at least %zu tokens.",
                             service->max_model_len, key, length, length / longest);
    int32_t *tokens;
    DN_TRY(dunlin_tokenize(service->model, text, length, add_special_tokens, &tokens,
                           &prompt->count, error));
    dunlin_status status = set_tokens(prompt, tokens, prompt->count, error);
    dunlin_free(tokens);
    return status;
}

static dn_score_style score_style(const dn_generation *generation, int64_t alternatives)
{
    return (dn_score_style){generation->service->model, alternatives,
                            generation->options.tokens_as_ids};
}

/* Accounts for what the reply will repeat for each choice of a prompt. A stream holds one copy. */
static void hold_for_prompt(dn_generation *generation, size_t bytes)
{
    generation->held_bytes += bytes * (generation->options.stream ? 1 : generation->options.n);
}

static dunlin_status check_held_bytes(const dn_generation *generation, dunlin_error *error)
{
    if (generation->held_bytes <= DN_MAX_REPLY_BYTES)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "the reply would pass the limit of %d MiB; stream it, or ask for fewer choices "
                   "or logprobs",
                   DN_MAX_REPLY_BYTES >> 20);
}

static void take_prompt_output(dn_generation *generation, dn_reply_prompt *prompt,
                               const dunlin_output *output)
{
    const dn_reply_options *options = &generation->options;
    size_t before =
        dn_scores_bytes(&prompt->echo_scores) + dn_scores_bytes(&prompt->prompt_logprobs);
    if (options->score_echo) {
        dn_score_style style = score_style(generation, options->logprobs);
        generation->format->score(&prompt->echo_scores, &style, output);
    }
    if (options->prompt_logprobs != DN_UNSET) {
        dn_score_style style = score_style(generation, options->prompt_logprobs);
        dn_score_for_prompt(&prompt->prompt_logprobs, &style, output);
    }
    hold_for_prompt(generation, dn_scores_bytes(&prompt->echo_scores) +
                                    dn_scores_bytes(&prompt->prompt_logprobs) - before);
}

/* However many prompts it has, an HTTP request gets one request's share of the engine. */
static dunlin_status send_prompt(const dn_generation *generation, dn_reply_prompt *prompt,
                                 const char *sampling, dunlin_error *error)
{
    const dn_service *service = generation->service;
    dn_submission submission = {.tokens = prompt->tokens,
                                .embeddings = prompt->embeddings,
                                .length = prompt->count,
                                .width = service->hidden_size,
                                .parent = generation->prompt_count > 1 ? generation : NULL};
    /* Its name may have come to mean other weights since the first prompt. */
    if (prompt != generation->prompts)
        submission.adapter = generation->prompts->request->prompt.adapter;
    return dn_submit(service->model, submission, prompt->chat.length ? prompt->chat.data : NULL,
                     sampling, &prompt->request, error);
}

static dunlin_status echo_tokens(const dn_service *service, dn_reply_prompt *prompt,
                                 dunlin_error *error)
{
    char *text;
    size_t length;
    DN_TRY(dunlin_detokenize(service->model, prompt->tokens, prompt->count, false, &text, &length,
                             error));
    dn_buffer_free(&prompt->echo);
    dn_buffer_append(&prompt->echo, text, length);
    dunlin_free(text);
    return DUNLIN_OK;
}

static dunlin_status submit_prompt(dn_generation *generation, dn_reply_prompt *prompt,
                                   const char *sampling, dunlin_error *error)
{
    DN_TRY(send_prompt(generation, prompt, sampling, error));
    dn_buffer_free(&prompt->chat);
    free(prompt->embeddings);
    prompt->embeddings = NULL;

    size_t given = prompt->count;
    const int32_t *tokens = dunlin_request_prompt(prompt->request, &prompt->count);
    if (tokens) {
        DN_TRY(set_tokens(prompt, tokens, prompt->count, error));
        dunlin_output first = {.is_prompt = true, .token = tokens[0]};
        take_prompt_output(generation, prompt, &first);
    }
    if (prompt->echoes_tokens && (prompt->count < given || !prompt->echo.length))
        DN_TRY(echo_tokens(generation->service, prompt, error));
    generation->prompt_tokens += prompt->count;
    hold_for_prompt(generation, prompt->echo.length);
    if (generation->options.return_token_ids)
        hold_for_prompt(generation, prompt->count * ID_BYTES);
    return check_held_bytes(generation, error);
}

static dunlin_status submit_prompts(dn_generation *generation, const dn_buffer *sampling,
                                    dunlin_error *error)
{
    /* The library reads and keeps the options once for each prompt. */
    if (sampling->length * generation->prompt_count > DN_MAX_BODY_BYTES)
        return dn_fail_field(error, "prompt",
                             "the sampling fields, counted once for each prompt, pass the limit of "
                             "%d MiB",
                             DN_MAX_BODY_BYTES >> 20);
    for (size_t i = 0; i < generation->prompt_count; i++)
        DN_TRY(submit_prompt(generation, &generation->prompts[i], sampling->data, error));
    return DUNLIN_OK;
}

dunlin_status dn_generation_submit(dn_call *call, dunlin_error *error)
{
    dn_generation *generation = call->generation;
    dn_buffer sampling = {0};
    dunlin_status status = dn_write_sampling(&generation->options, call->body, &sampling, error);
    generation->setup_s = dn_now() - call->arrived_s;
    if (status == DUNLIN_OK)
        status = submit_prompts(generation, &sampling, error);
    dn_buffer_free(&sampling);
    DN_TRY(status);
    for (size_t i = 0, n = generation->options.n; i < generation->prompt_count * n; i++)
        DN_TRY(dunlin_parser_new(generation->prompts[i / n].request, &generation->choices[i].parser,
                                 error));

    for (size_t i = 0; i < generation->prompt_count; i++)
        DN_TRY(dn_call_take_descriptor(call, generation->prompts[i].request, error));
    generation->unfinished = generation->prompt_count;
    if (generation->format->begin)
        generation->format->begin(generation, &call->reply);
    return DUNLIN_OK;
}

static void count_finished(const dn_generation *generation, const dn_reply_prompt *prompt,
                           const dn_reply_choice *choice, double queued_s)
{
    dn_metrics *metrics = &generation->service->metrics;
    double decode_s = choice->last_s - choice->first_s;
    metrics->endings[choice->ending]++;
    dn_metrics_observe(metrics, DN_PROMPT_TOKENS, (double)prompt->count);
    dn_metrics_observe(metrics, DN_GENERATION_TOKENS, (double)choice->tokens);
    dn_metrics_observe(metrics, DN_E2E_LATENCY, generation->setup_s + choice->last_s);
    dn_metrics_observe(metrics, DN_QUEUE_TIME, queued_s);
    dn_metrics_observe(metrics, DN_INFERENCE_TIME, choice->last_s - queued_s);
    dn_metrics_observe(metrics, DN_PREFILL_TIME, choice->first_s - queued_s);
    dn_metrics_observe(metrics, DN_DECODE_TIME, decode_s);
    if (choice->tokens > 1)
        dn_metrics_observe(metrics, DN_TIME_PER_OUTPUT_TOKEN,
                           decode_s / (double)(choice->tokens - 1));
}

/* Keeps the usage and the metrics. */
static void count_output(dn_generation *generation, dn_reply_prompt *prompt,
                         dn_reply_choice *choice, const dunlin_output *output)
{
    dn_metrics *metrics = &generation->service->metrics;
    if (!prompt->ran) {
        prompt->ran = true;
        prompt->cached_tokens = output->cached_tokens;
        generation->cached_tokens += output->cached_tokens;
        metrics->prompt_tokens += prompt->count;
    }
    if (choice->started) {
        dn_metrics_observe(metrics, DN_INTER_TOKEN_LATENCY, output->elapsed_s - choice->last_s);
    } else {
        choice->first_s = output->elapsed_s;
        dn_metrics_observe(metrics, DN_TIME_TO_FIRST_TOKEN,
                           generation->setup_s + output->elapsed_s);
    }
    choice->started = true;
    choice->last_s = output->elapsed_s;
    if (output->token >= 0) {
        choice->tokens++;
        generation->output_tokens++;
        metrics->generation_tokens++;
    }
    if (choice->finished)
        count_finished(generation, prompt, choice, output->queued_s);
}

static void finish_choice(dn_reply_choice *choice, const dunlin_output *output)
{
    choice->finished = true;
    choice->ending = output->finish == DUNLIN_FINISH_STOP     ? DN_END_STOP
                     : output->finish == DUNLIN_FINISH_LENGTH ? DN_END_LENGTH
                                                              : DN_END_ABORT;
    if (output->stop_string)
        dn_write_string(&choice->stop_reason, output->stop_string, output->stop_string_length);
    else if (output->stop_token >= 0)
        dn_buffer_printf(&choice->stop_reason, "%" PRId32, output->stop_token);
}

static size_t collected_bytes(const dn_reply_choice *choice)
{
    return choice->token_ids.length + dn_scores_bytes(&choice->scores);
}

static dunlin_status parse_text(dn_generation *generation, dn_reply_choice *choice,
                                const dunlin_output *output, dunlin_piece *shown,
                                dunlin_error *error)
{
    const dunlin_piece *piece;
    DN_TRY(dunlin_parse(choice->parser, output->text, output->text_length, output->finish, &piece,
                        error));
    bool reasoned = piece->is_reasoning && output->token >= 0;
    choice->reasoning_tokens += reasoned;
    generation->reasoning_tokens += reasoned;
    *shown = *piece;
    if (generation->options.hides_reasoning)
        shown->reasoning_length = 0;
    return DUNLIN_OK;
}

static dunlin_status take_choice_output(dn_generation *generation, size_t prompt_index,
                                        const dunlin_output *output, dn_buffer *out,
                                        dunlin_error *error)
{
    const dn_reply_options *options = &generation->options;
    size_t index = prompt_index * options->n + output->choice;
    dn_reply_prompt *prompt = &generation->prompts[prompt_index];
    dn_reply_choice *choice = &generation->choices[index];
    size_t before = collected_bytes(choice);

    if (!choice->started)
        choice->scores.cursor.characters = prompt->echo_scores.cursor.characters;
    dunlin_piece piece;
    DN_TRY(parse_text(generation, choice, output, &piece, error));
    if (output->token >= 0 && options->return_token_ids)
        dn_buffer_printf(&choice->token_ids, ",%" PRId32, output->token);
    if (output->token >= 0 && options->logprobs != DN_UNSET) {
        dn_score_style style =
            score_style(generation, options->lists_tokens ? -1 : options->logprobs);
        generation->format->score(&choice->scores, &style, output);
    }
    if (output->finish != DUNLIN_UNFINISHED)
        finish_choice(choice, output);
    count_output(generation, prompt, choice, output);

    /* A stream of items repeats them at its end. */
    if (!options->stream || generation->format->items)
        generation->held_bytes += output->text_length + collected_bytes(choice) - before;
    generation->format->take(generation, index, &piece, out);
    /* These APIs have no word for this ending, and must not pass it off as the token limit. */
    if (generation->format->items && choice->finished && choice->ending == DN_END_ABORT)
        return dn_fail(error, DUNLIN_ERROR_STOPPED,
                       "the server was paused before this request finished");
    return DUNLIN_OK;
}

dunlin_status dn_generation_advance(dn_generation *generation, size_t prompt_index, dn_buffer *out,
                                    dunlin_error *error)
{
    dn_reply_prompt *prompt = &generation->prompts[prompt_index];
    size_t byte_limit = generation->held_bytes + out->length + BYTES_PER_TURN;
    for (size_t taken = 0; taken < OUTPUTS_PER_TURN; taken++) {
        const dunlin_output *output;
        DN_TRY(dunlin_next(prompt->request, 0, &output, error));
        if (!output)
            break;
        if (generation->format->items)
            DN_TRY(dn_refuse_if_aborted(output, error));
        if (output->is_prompt)
            take_prompt_output(generation, prompt, output);
        else
            DN_TRY(take_choice_output(generation, prompt_index, output, out, error));
        if (generation->held_bytes + out->length > byte_limit)
            break;
    }
    DN_TRY(check_held_bytes(generation, error));

    /* Not dunlin_done, which does not tell a finished request from a failed one. */
    const dn_reply_choice *choices = &generation->choices[prompt_index * generation->options.n];
    size_t finished = 0;
    while (finished < generation->options.n && choices[finished].finished)
        finished++;
    prompt->done = finished == generation->options.n;
    if (prompt->done && --generation->unfinished == 0)
        generation->format->end(generation, out);
    return out->failed ? dn_fail_memory(error) : DUNLIN_OK;
}
