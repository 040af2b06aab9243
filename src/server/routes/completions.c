/* POST /v1/completions. */
#include "server/bounds.h"
#include "server/generation/embeds.h"
#include "server/generation/generation.h"
#include "server/generation/reply.h"
#include "server/json_out.h"
#include "server/routes/routes.h"

enum { DEFAULT_MAX_TOKENS = 16 };

static void write_logprobs(const dn_scores *echoed, const dn_scores *own, dn_buffer *out)
{
    dn_buffer_append_text(out, "{\"tokens\":");
    dn_write_list(out, &echoed->tokens, &own->tokens);
    dn_buffer_append_text(out, ",\"token_logprobs\":");
    dn_write_list(out, &echoed->values, &own->values);
    dn_buffer_append_text(out, ",\"text_offset\":");
    dn_write_list(out, &echoed->offsets, &own->offsets);
    dn_buffer_append_text(out, ",\"top_logprobs\":");
    dn_write_list(out, &echoed->entries, &own->entries);
    dn_buffer_append_byte(out, '}');
}

static void write_choice(const dn_generation *generation, const dn_reply_prompt *prompt,
                         const dn_reply_choice *choice, dn_buffer *out)
{
    static const dn_scores none;
    dn_buffer_append_text(out, ",\"text\":");
    dn_reply_write_text(prompt, choice, out);
    dn_buffer_append_text(out, ",\"logprobs\":");
    if (generation->options.logprobs != DN_UNSET)
        write_logprobs(choice->written ? &none : &prompt->echo_scores, &choice->scores, out);
    else
        dn_buffer_append_text(out, "null");
    if (!choice->written)
        dn_reply_write_prompt_details(generation, prompt, out);
}

static const dn_choice_style completion_style = {
    .id_prefix = "cmpl",
    .object = "text_completion",
    .chunk_object = "text_completion",
    .write_choice = write_choice,
};

static const dn_reply_format completion_format = {dn_reply_begin, dn_reply_take, dn_reply_end,
                                                  dn_score_for_completion,
                                                  .choices = &completion_style};

/* Whether a field holds several prompts. A list of ids is one. */
static bool is_batch(const json_object *field)
{
    return json_object_is_type(field, json_type_array) &&
           !json_object_is_type(json_object_array_get_idx(field, 0), json_type_int);
}

static size_t count_prompts(const json_object *field)
{
    if (json_object_is_type(field, json_type_string))
        return dn_body_text_length(field) > 0;
    return is_batch(field) ? json_object_array_length(field) : field != NULL;
}

static json_object *prompt_at(json_object *field, size_t index)
{
    return is_batch(field) ? json_object_array_get_idx(field, index) : field;
}

static dunlin_status read_options(const dn_call *call, bool has_embeds, dn_reply_options *options,
                                  dunlin_error *error)
{
    DN_TRY(dn_reply_options_read(call, options, error));
    dn_fields fields = {call->body, error, DUNLIN_OK};
    int64_t fallback = call->service->has_default_max_tokens ? DN_UNSET : DEFAULT_MAX_TOKENS;
    options->max_tokens =
        dn_field_integer(&fields, "max_tokens", fallback, options->echo ? 0 : 1, INT64_MAX);
    options->logprobs = dn_sampling_integer(&fields, "logprobs", DN_UNSET);
    options->score_echo = options->echo && options->logprobs != DN_UNSET;

    if (has_embeds && !call->service->settings.enable_prompt_embeds)
        dn_fields_fail(&fields, "prompt_embeds",
                       "prompt_embeds needs the server to run with --enable-prompt-embeds");
    if (has_embeds && (options->echo || options->prompt_logprobs != DN_UNSET))
        dn_fields_fail(&fields, options->echo ? "echo" : "prompt_logprobs",
                       "echo and prompt_logprobs need tokens, and prompt_embeds has none");
    return fields.status;
}

static dunlin_status read_prompt(const dn_call *call, json_object *given, dn_reply_prompt *prompt,
                                 dunlin_error *error)
{
    const dn_generation *generation = call->generation;
    bool is_text = json_object_is_type(given, json_type_string);
    if (is_text)
        DN_TRY(dn_generation_tokenize(
            generation, prompt, json_object_get_string(given), dn_body_text_length(given),
            dn_body_flag(call->body, "add_special_tokens", true), "prompt", error));
    else if (json_object_is_type(given, json_type_array))
        DN_TRY(dn_body_read_ids(given, "prompt", call->service->vocab_size, &prompt->tokens,
                                &prompt->count, error));
    else
        return dn_fail_field(error, "prompt",
                             "prompt must be a string, a list of ids, or a list of either");
    if (prompt->count == 0)
        return dn_fail_field(error, "prompt", "a prompt must have at least one token");

    prompt->echoes_tokens = generation->options.echo;
    if (prompt->echoes_tokens && is_text)
        dn_buffer_append(&prompt->echo, json_object_get_string(given), dn_body_text_length(given));
    return DUNLIN_OK;
}

static dunlin_status complete_text(dn_call *call, dunlin_error *error)
{
    json_object *embeds = dn_json_get(call->body, "prompt_embeds");
    json_object *texts = dn_json_get(call->body, "prompt");
    size_t embed_count = count_prompts(embeds), count = embed_count + count_prompts(texts);
    if (count == 0)
        return dn_fail_field(error, "prompt", "prompt is missing or empty");
    if (count > DN_MAX_PROMPTS)
        return dn_fail_field(error, "prompt", "prompt has %zu prompts, and the limit is %d", count,
                             DN_MAX_PROMPTS);
    dn_reply_options options;
    DN_TRY(read_options(call, embed_count > 0, &options, error));
    DN_TRY(dn_generation_new(call, &completion_format, &options, count, error));

    /* Embeddings come first, as in vLLM. */
    dn_reply_prompt *prompts = call->generation->prompts;
    size_t floats_left = DN_MAX_EMBEDDING_FLOATS;
    for (size_t i = 0; i < embed_count; i++)
        DN_TRY(dn_embeds_read(call->generation, prompt_at(embeds, i), &prompts[i], &floats_left,
                              error));
    for (size_t i = embed_count; i < count; i++)
        DN_TRY(read_prompt(call, prompt_at(texts, i - embed_count), &prompts[i], error));
    return dn_generation_submit(call, error);
}

const dn_route dn_route_completions = {
    .path = "/v1/completions",
    .handle = complete_text,
    .fields = DN_OF_COMPLETIONS_ROUTE,
};
