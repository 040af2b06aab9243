#include "engine/request/request.h"

#include "base/clock.h"
#include "engine/request/constraint.h"

#include <math.h>
#include <stdlib.h>

static dunlin_status check_length(const dn_sampling_rules *rules, dunlin_request *request,
                                  size_t length, dunlin_error *error)
{
    size_t asked = request->sampling.max_tokens, context = rules->max_length;
    if (length == 0)
        return dn_fail_field(error, "prompt", "the prompt is empty");
    if (length > context || (length == context && asked > 0))
        return dn_fail_field(
            error, "prompt",
            "This model's maximum context length is %zu tokens, but the prompt has "
            "%zu tokens%s. Shorten it, or raise max_model_len if the model allows.",
            context, length, length > context ? "" : " and leaves none to generate");
    if (asked == SIZE_MAX)
        asked = rules->defaults.max_tokens;
    request->max_tokens = dn_min(dn_min(asked, context - length), rules->max_tokens_cap);
    return DUNLIN_OK;
}

static dunlin_status copy_prompt(const dn_sampling_rules *rules, dunlin_request *request,
                                 dn_submission from, dunlin_error *error)
{
    size_t length = dn_min(from.length, request->sampling.truncate_prompt);
    size_t skipped = request->sampling.truncates_end ? 0 : from.length - length;
    DN_TRY(check_length(rules, request, length, error));
    int32_t *tokens = calloc(length, sizeof *tokens);
    float *embeddings = from.embeddings ? calloc(length, from.width * sizeof(float)) : NULL;
    request->prompt = (dn_prompt){tokens,           length,      embeddings,           from.width,
                                  {{from.sharing}}, from.parent, .images = from.images};
    if (!tokens || (from.embeddings && !embeddings))
        return dn_fail_memory(error);
    if (embeddings && request->sampling.wants_prompt_logprobs)
        return dn_fail_field(error, "prompt_logprobs",
                             "prompt_logprobs needs a prompt of tokens, not of embeddings");
    if (embeddings)
        memcpy(embeddings, from.embeddings + skipped * from.width,
               length * from.width * sizeof(float));
    for (size_t i = 0; embeddings && i < length * from.width; i++)
        if (!isfinite(embeddings[i]))
            return dn_fail_field(error, "prompt_embeds",
                                 "row %zu of prompt_embeds has a NaN or an infinity",
                                 skipped + i / from.width);
    /* Many models go astray without their BOS, so the cut comes after it. */
    size_t opening = !embeddings && rules->tokenizer
                         ? dn_tokenizer_count_opening(rules->tokenizer, from.tokens, length)
                         : 0;
    for (size_t i = 0; i < length; i++) {
        tokens[i] = embeddings ? DN_EMBEDDED_TOKEN : from.tokens[i < opening ? i : skipped + i];
        if (!embeddings && (size_t)tokens[i] >= rules->vocab)
            return dn_fail_field(error, "prompt", "the prompt has token id %d, outside 0 to %zu",
                                 tokens[i], rules->vocab - 1);
    }
    if (from.images)
        DN_TRY(dn_images_place(from.images, tokens, length, from.tokens + opening, skipped, error));
    json_object *salt = dn_json_get(from.options, "cache_salt");
    request->prompt.salt =
        dn_page_key_extend(&request->prompt.salt, salt ? json_object_get_string(salt) : "",
                           (size_t)json_object_get_string_len(salt));
    request->prompt.adapter = dn_lora_hold(from.adapter);
    if (from.adapter)
        request->prompt.salt =
            dn_page_key_extend(&request->prompt.salt, &from.adapter->key, sizeof(dn_page_key));
    return DUNLIN_OK;
}

/* A message ends with one of the model's end tokens, in whatever form the chat came. */
static dunlin_status find_message_ends(const dn_sampling_rules *rules, dn_prompt *prompt,
                                       dunlin_error *error)
{
    dn_message_end *ends = calloc(prompt->length / DN_PAGE_TOKENS + 1, sizeof *ends), *last = NULL;
    prompt->message_ends = ends;
    if (!ends)
        return dn_fail_memory(error);
    for (size_t position = DN_PAGE_TOKENS; position <= prompt->length; position++) {
        dn_message_end *end = &ends[position / DN_PAGE_TOKENS];
        if (end == last || !dn_ids_contain(&rules->end_tokens, prompt->tokens[position - 1]))
            continue;
        *end = last ? DN_INNER_END : DN_OUTER_END;
        last = end;
    }
    if (last)
        *last = DN_OUTER_END;
    return DUNLIN_OK;
}

static dunlin_status make_choices(const dn_sampling_rules *rules, dunlin_request *request,
                                  dunlin_error *error)
{
    const dn_sampling *sampling = &request->sampling;
    const dn_prompt *prompt = &request->prompt;
    request->choices = calloc(sampling->choices, sizeof(dn_choice));
    if (!request->choices)
        return dn_fail_memory(error);
    dn_detokenizer detokenizer = {0};
    if (rules->tokenizer)
        detokenizer = dn_detokenizer_start(rules->tokenizer, sampling->skip_special_tokens,
                                           prompt->tokens, prompt->embeddings ? 0 : prompt->length);
    for (size_t i = 0; i < sampling->choices; i++) {
        request->choices[i] = (dn_choice){
            .sequence = {.prompt = prompt,
                         .length = prompt->length,
                         .reusable = SIZE_MAX,
                         .most_output = request->max_tokens},
            .request = request,
            .detokenizer = detokenizer,
            .matched = calloc(sampling->stop_strings.count + 1, sizeof(uint16_t)),
        };
        if (!request->choices[i].matched)
            return dn_fail_memory(error);
    }
    request->unfinished = sampling->choices;
    request->scored = sampling->wants_prompt_logprobs ? 0 : prompt->length - 1;
    request->choices[0].sequence.reusable = request->scored + 1 < prompt->length ? 0 : SIZE_MAX;
    return DUNLIN_OK;
}

/* The first choice holds the prompt, and the others wait for beams. */
static dunlin_status make_beams(dunlin_request *request, dunlin_error *error)
{
    for (size_t i = 1; i < request->sampling.choices; i++) {
        request->choices[i].node = DN_NO_NODE;
        request->choices[i].waits = true;
    }
    request->beams = malloc(sizeof *request->beams);
    return request->beams && dn_beam_search_init(request->beams, &request->sampling,
                                                 request->prompt.length, request->max_tokens)
               ? DUNLIN_OK
               : dn_fail_memory(error);
}

/* The first mask is found here, on the submitting thread, and the other choices copy it. */
static dunlin_status make_masks(dunlin_request *request, dunlin_error *error)
{
    const dn_sampling *sampling = &request->sampling;
    dn_mask_job *job = &request->mask_job;
    job->guide = sampling->guide;
    job->cursors = calloc(sampling->choices, sizeof(dn_guide_cursor *));
    if (!job->cursors)
        return dn_fail_memory(error);
    for (dn_choice *choice = request->choices; choice < request->choices + sampling->choices;
         choice++) {
        choice->cursor = (dn_guide_cursor){dn_guide_start(sampling->guide),
                                           calloc(sampling->mask_words, sizeof(uint64_t))};
        if (!choice->cursor.mask)
            return dn_fail_memory(error);
        bool ready;
        DN_TRY(dn_constraint_mask(sampling, &choice->cursor, DN_TO_THE_END, &ready, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_request_create(const dn_sampling_rules *rules, dn_submission submission,
                                dunlin_request **request, dunlin_error *error)
{
    dunlin_request *created = calloc(1, sizeof *created);
    if (!created) {
        dn_images_free(submission.images);
        return dn_fail_memory(error);
    }
    created->prompt.images = submission.images;
    created->queued_s = -1;
    dn_output_queue_init(&created->outputs);
    dunlin_status status = dn_sampling_parse(rules, submission.options, &created->sampling, error);
    if (status == DUNLIN_OK)
        status = dn_constraint_compile(rules, submission.options, &created->sampling, error);
    if (status == DUNLIN_OK)
        status = copy_prompt(rules, created, submission, error);
    if (status == DUNLIN_OK)
        status = find_message_ends(rules, &created->prompt, error);
    if (status == DUNLIN_OK)
        status = make_choices(rules, created, error);
    if (status == DUNLIN_OK && created->sampling.searches_beams)
        status = make_beams(created, error);
    if (status == DUNLIN_OK && created->sampling.guide)
        status = make_masks(created, error);
    if (status == DUNLIN_OK)
        *request = created;
    else
        dn_request_free(created);
    return status;
}

dunlin_status dn_request_create_for_texts(dn_texts *texts, dn_page_key salt, bool reuses_prefixes,
                                          dunlin_request **request, dunlin_error *error)
{
    dunlin_request *created = malloc(sizeof *created);
    dn_choice *choices = calloc(texts->count, sizeof *choices);
    if (!created || !choices) {
        free(created);
        free(choices);
        dn_texts_free(texts);
        return dn_fail_memory(error);
    }
    *created = (dunlin_request){.sampling.choices = texts->count,
                                .texts = texts,
                                .choices = choices,
                                .unfinished = texts->count,
                                .prompt_ran = true,
                                .queued_s = -1};
    dn_output_queue_init(&created->outputs);
    for (size_t i = 0; i < texts->count; i++) {
        dn_pooled_text *text = &texts->items[i];
        text->prompt.salt = salt;
        text->prompt.parent = created;
        text->needed =
            texts->pooling.by_token ? text->counted : dn_pooler_needs(texts->pooler, text->counted);
        choices[i] = (dn_choice){.sequence = {.prompt = &text->prompt,
                                              .length = text->prompt.length,
                                              .reusable = reuses_prefixes ? text->needed.first : 0},
                                 .request = created};
    }
    *request = created;
    return DUNLIN_OK;
}

void dn_request_free(dunlin_request *request)
{
    for (size_t i = 0; request->choices && i < request->sampling.choices; i++) {
        free(request->choices[i].output);
        free(request->choices[i].matched);
        free(request->choices[i].cursor.mask);
        dn_buffer_free(&request->choices[i].unsent);
    }
    free(request->choices);
    if (request->beams)
        dn_beam_search_free(request->beams);
    free(request->beams);
    dn_texts_free(request->texts);
    free(request->mask_job.cursors);
    free((void *)request->prompt.tokens);
    free((void *)request->prompt.embeddings);
    free((void *)request->prompt.message_ends);
    dn_images_free(request->prompt.images);
    dn_lora_release(request->prompt.adapter);
    json_object_put(request->reply.tools);
    dn_sampling_free(&request->sampling);
    dn_output_list_free(&request->staged);
    dn_output_queue_destroy(&request->outputs);
    free(request);
}

dn_output *dn_choice_begin_output(const dn_choice *choice, size_t position, bool is_prompt)
{
    const dunlin_request *request = choice->request;
    size_t top_count = is_prompt                          ? request->sampling.top_prompt_logprobs
                       : request->beams && !choice->waits ? dn_beam_offer_count(&request->sampling)
                                                          : request->sampling.top_logprobs;
    dn_output *entry = calloc(1, sizeof *entry + top_count * sizeof(dunlin_logprob));
    if (!entry)
        return NULL;
    double elapsed_s = dn_now() - request->submitted;
    entry->output = (dunlin_output){
        .choice = dn_choice_index(choice),
        .is_prompt = is_prompt,
        .position = position,
        .token = is_prompt ? request->prompt.tokens[position] : -1,
        .text = "",
        .top = entry->top,
        .top_count = top_count,
        .stop_token = -1,
        .cached_tokens = request->choices[0].sequence.cached,
        .queued_s = request->queued_s < 0 ? elapsed_s : request->queued_s,
        .elapsed_s = elapsed_s,
    };
    return entry;
}

/* Ends the choice if the unsent text from `first` on completes a stop string. */
static void find_stop_string(dn_choice *choice, size_t first, bool may_stop, dunlin_output *output)
{
    const dn_sampling *sampling = &choice->request->sampling;
    for (size_t i = first; sampling->stop_strings.count && i < choice->unsent.length; i++) {
        const dn_stop_string *stop = dn_stop_strings_advance(
            &sampling->stop_strings, choice->matched, choice->unsent.data[i]);
        if (stop && may_stop) {
            dn_buffer_truncate(&choice->unsent,
                               i + 1 - (sampling->include_stop ? 0 : stop->length));
            output->finish = DUNLIN_FINISH_STOP;
            output->stop_string = stop->text;
            output->stop_string_length = stop->length;
            output->stop_token = -1;
        }
    }
}

static bool send_text(dn_choice *choice, dn_output *entry)
{
    dn_buffer *unsent = &choice->unsent;
    const dn_stop_strings *stops = &choice->request->sampling.stop_strings;
    size_t kept = entry->output.finish ? 0 : dn_stop_strings_pending(stops, choice->matched);
    if (unsent->failed || unsent->length == kept)
        return !unsent->failed;
    size_t length = unsent->length - kept;
    entry->text = calloc(length + 1, 1);
    if (!entry->text)
        return false;
    memcpy(entry->text, unsent->data, length);
    entry->output.text = entry->text;
    entry->output.text_length = length;
    memmove(unsent->data, unsent->data + length, kept);
    dn_buffer_truncate(unsent, kept);
    return true;
}

static void spell(dn_choice *choice, int32_t token)
{
    const dn_sampling *sampling = &choice->request->sampling;
    const char *shown = sampling->shown_special_tokens;
    size_t length;
    const char *bytes = dn_token_bytes(choice->detokenizer.tokenizer, token, &length);
    choice->detokenizer.skip_special_tokens =
        sampling->skip_special_tokens && !(shown && memmem(shown, strlen(shown), bytes, length));
    dn_detokenizer_push(&choice->detokenizer, token, &choice->unsent);
}

bool dn_choice_accept(dn_choice *choice, dn_output *entry)
{
    const dunlin_request *request = choice->request;
    const dn_sampling *sampling = &request->sampling;
    dunlin_output *output = &entry->output;
    size_t generated = choice->sequence.length - request->prompt.length + 1;
    if (!dn_reserve(&choice->output, &choice->output_capacity, generated, sizeof(int32_t)))
        return false;
    choice->output[generated - 1] = output->token;
    choice->sequence.output = choice->output;
    choice->sequence.length++;
    choice->lacks_mask = sampling->guide != NULL;
    if (choice->lacks_mask)
        dn_guide_cursor_push(&choice->cursor, output->token);

    bool is_end = !sampling->ignore_eos && dn_ids_contain(sampling->end_tokens, output->token);
    if (!is_end && dn_ids_contain(&sampling->stop_tokens, output->token))
        output->stop_token = output->token;
    bool stops = is_end || output->stop_token >= 0;
    output->finish = stops                              ? DUNLIN_FINISH_STOP
                     : generated == request->max_tokens ? DUNLIN_FINISH_LENGTH
                                                        : DUNLIN_UNFINISHED;
    if (!choice->detokenizer.tokenizer)
        return true;
    size_t first = choice->unsent.length;
    if (!stops || sampling->include_stop)
        spell(choice, output->token);
    if (output->finish)
        dn_detokenizer_flush(&choice->detokenizer, &choice->unsent);
    find_stop_string(choice, first, generated > sampling->min_tokens, output);
    return send_text(choice, entry);
}
