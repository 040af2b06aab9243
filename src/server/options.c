#include "server/options.h"

#include "server/bounds.h"
#include "server/json_out.h"

#include <inttypes.h>
#include <string.h>

/* These go to the library as they came, and it checks their ranges. */
const dn_typed_field dn_sampling_fields[] = {
    {"min_tokens", DN_A_NUMBER},
    {"temperature", DN_A_NUMBER},
    {"top_k", DN_A_NUMBER},
    {"top_p", DN_A_NUMBER},
    {"min_p", DN_A_NUMBER},
    {"presence_penalty", DN_A_NUMBER},
    {"frequency_penalty", DN_A_NUMBER},
    {"repetition_penalty", DN_A_NUMBER},
    {"logit_bias", DN_AN_OBJECT},
    {"allowed_token_ids", DN_A_LIST},
    {"bad_words", DN_A_LIST},
    {"seed", DN_A_NUMBER},
    {"stop", DN_A_STRING_OR_LIST},
    {"stop_token_ids", DN_A_LIST},
    {"include_stop_str_in_output", DN_A_BOOLEAN},
    {"ignore_eos", DN_A_BOOLEAN},
    {"skip_special_tokens", DN_A_BOOLEAN},
    {"cache_salt", DN_A_STRING},
    {0},
};

const dn_typed_field dn_option_fields[] = {
    {"n", DN_A_NUMBER},
    {"max_tokens", DN_A_NUMBER},
    {"prompt_logprobs", DN_A_NUMBER},
    {"truncate_prompt_tokens", DN_A_NUMBER},
    {"truncation_side", DN_A_STRING},
    {"add_special_tokens", DN_A_BOOLEAN},
    {"stream", DN_A_BOOLEAN},
    {"stream_options", DN_AN_OBJECT},
    {"echo", DN_A_BOOLEAN},
    {"return_token_ids", DN_A_BOOLEAN},
    {"return_tokens_as_token_ids", DN_A_BOOLEAN},
    {"response_format", DN_AN_OBJECT},
    {"structured_outputs", DN_AN_OBJECT},
    {"use_beam_search", DN_A_BOOLEAN},
    {0},
};

/* Ignoring these would give a reply that only looks like what was asked for. */
static void refuse_unsupported(dn_fields *fields)
{
    static const char *const constraints[] = {"guided_json", "guided_regex", "guided_choice",
                                              "guided_grammar"};
    for (size_t i = 0; i < DN_COUNT(constraints); i++)
        if (dn_json_get(fields->object, constraints[i]))
            dn_fields_fail(fields, constraints[i], "%s is not supported; use structured_outputs",
                           constraints[i]);
    if (dn_body_flag(fields->object, "use_beam_search", false))
        dn_fields_fail(fields, "use_beam_search", "use_beam_search is not supported");
    if (dn_json_get(fields->object, "logprob_token_ids"))
        dn_fields_fail(fields, "logprob_token_ids", "logprob_token_ids is not supported");
}

static void read_streaming(const dn_call *call, dn_fields *fields, dn_reply_options *options)
{
    options->stream = dn_body_flag(call->body, "stream", false);
    json_object *stream_options = dn_json_get(call->body, "stream_options");
    if (options->stream && !call->can_stream)
        dn_fields_fail(fields, "stream", "stream must be false in a batch");
    if (stream_options && json_object_object_length(stream_options) > 0 && !options->stream)
        dn_fields_fail(fields, "stream_options", "stream_options needs stream to be true");
    if (options->stream && (options->prompt_logprobs > 0 || options->prompt_logprobs == -1))
        dn_fields_fail(fields, "prompt_logprobs", "prompt_logprobs cannot be streamed");

    dn_fields nested = {stream_options, fields->error, fields->status};
    bool forced = call->service->settings.force_include_usage;
    options->include_usage = dn_field_bool(&nested, "include_usage", false) || forced;
    options->continuous_usage =
        (dn_field_bool(&nested, "continuous_usage_stats", false) && options->include_usage) ||
        forced;
    fields->status = nested.status;
}

dunlin_status dn_reply_options_read(const dn_call *call, dn_reply_options *options,
                                    dunlin_error *error)
{
    static const char *const sides[] = {"left", "right"};
    const json_object *body = call->body;
    dn_fields fields = {body, error, DUNLIN_OK};
    *options = (dn_reply_options){
        .max_tokens = DN_UNSET,
        .logprobs = DN_UNSET,
        .echo = dn_body_flag(body, "echo", false),
        .return_token_ids = dn_body_flag(body, "return_token_ids", false),
        .tokens_as_ids = dn_body_flag(body, "return_tokens_as_token_ids",
                                      call->service->settings.return_tokens_as_token_ids),
    };
    options->n = (size_t)dn_field_integer(&fields, "n", 1, 1, DN_MAX_CHOICES_PER_PROMPT);
    options->prompt_logprobs =
        dn_field_integer(&fields, "prompt_logprobs", DN_UNSET, -1, INT32_MAX);
    options->truncate_to =
        dn_field_integer(&fields, "truncate_prompt_tokens", DN_UNSET, -1, INT32_MAX);
    if (options->truncate_to == 0)
        dn_fields_fail(&fields, "truncate_prompt_tokens",
                       "truncate_prompt_tokens must be -1 or at least 1, not 0");
    options->truncate_end = dn_field_choice(&fields, "truncation_side", 0, sides, DN_COUNT(sides));
    read_streaming(call, &fields, options);
    refuse_unsupported(&fields);
    return fields.status;
}

static void write_number(dn_buffer *out, const char *key, int64_t value)
{
    if (value != DN_UNSET)
        dn_buffer_printf(out, ",\"%s\":%" PRId64, key, value);
}

void dn_reply_options_write_sampling(const dn_reply_options *options, const json_object *body,
                                     const dn_buffer *more, dn_buffer *out)
{
    dn_buffer_printf(out, "{\"n\":%zu", options->n);
    for (const dn_typed_field *field = dn_sampling_fields; field->key; field++) {
        json_object *member = dn_json_get(body, field->key);
        if (member) {
            dn_buffer_printf(out, ",\"%s\":", field->key);
            dn_json_append(out, member);
        }
    }
    int64_t for_prompt = options->prompt_logprobs;
    if (options->score_echo && for_prompt != -1 &&
        (options->logprobs == -1 || options->logprobs > for_prompt))
        for_prompt = options->logprobs;
    write_number(out, "max_tokens", options->max_tokens);
    write_number(out, "logprobs", options->logprobs);
    write_number(out, "prompt_logprobs", for_prompt);
    dn_write_piece(out, more);
    dn_buffer_append_byte(out, '}');
}

size_t dn_reply_options_truncate(const dn_reply_options *options, size_t max_model_len,
                                 size_t *count)
{
    int64_t limit = options->truncate_to;
    if (limit == -1)
        limit =
            (int64_t)max_model_len - (options->max_tokens == DN_UNSET ? 1 : options->max_tokens);
    if (limit < 1 || *count <= (size_t)limit)
        return 0;
    size_t dropped = *count - (size_t)limit;
    *count = (size_t)limit;
    return options->truncate_end ? 0 : dropped;
}
