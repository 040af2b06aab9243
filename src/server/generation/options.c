#include "server/generation/options.h"

#include "engine/options/check.h"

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
    DN_TRY(dn_check_option_effects(call->body, call->route->fields, error));
    const json_object *body = call->body;
    bool has_only_ids = call->service->longest_token_bytes == 0; /* without a tokenizer */
    dn_fields fields = {body, error, DUNLIN_OK};
    *options = (dn_reply_options){
        .max_tokens = DN_UNSET,
        .logprobs = DN_UNSET,
        .adapter = call->adapter,
        .truncates = dn_json_get(body, "truncate_prompt_tokens") != NULL,
        .lists_tokens = dn_json_length(dn_json_get(body, "logprob_token_ids")) > 0,
        .echo = dn_body_flag(body, "echo", false),
        .return_token_ids = dn_body_flag(body, "return_token_ids", has_only_ids),
        .tokens_as_ids =
            has_only_ids || dn_body_flag(body, "return_tokens_as_token_ids",
                                         call->service->settings.return_tokens_as_token_ids),
    };
    options->n = (size_t)dn_sampling_integer(&fields, "n", 1);
    options->prompt_logprobs = dn_sampling_integer(&fields, "prompt_logprobs", DN_UNSET);
    read_streaming(call, &fields, options);
    return fields.status;
}

static dunlin_status set_number(json_object *sampling, const char *key, int64_t value,
                                dunlin_error *error)
{
    return value == DN_UNSET ? DUNLIN_OK
                             : dn_json_set(sampling, key, json_object_new_int64(value), error);
}

static dunlin_status describe_sampling(const dn_reply_options *options, const json_object *body,
                                       json_object *sampling, dunlin_error *error)
{
    DN_TRY(dn_copy_options(sampling, body,
                           DN_OF_SAMPLING | DN_OF_COMPLETIONS_ROUTE | DN_OF_CHAT_ROUTE, error));
    if (options->adapter)
        DN_TRY(dn_json_set(sampling, "lora_name", json_object_new_string(options->adapter), error));
    int64_t for_prompt = options->prompt_logprobs;
    if (options->score_echo && for_prompt != -1 &&
        (options->logprobs == -1 || options->logprobs > for_prompt))
        for_prompt = options->logprobs;
    DN_TRY(set_number(sampling, "max_tokens", options->max_tokens, error));
    if (options->lists_tokens && options->logprobs == DN_UNSET)
        return dn_fail_field(error, "logprob_token_ids", "logprob_token_ids needs logprobs");
    if (options->lists_tokens && options->max_tokens == 0)
        return dn_fail_field(
            error, "logprob_token_ids",
            "logprob_token_ids are scored at generated tokens, but max_tokens is 0");
    if (!options->lists_tokens)
        DN_TRY(set_number(sampling, "logprobs", options->logprobs, error));
    return set_number(sampling, "prompt_logprobs", for_prompt, error);
}

dunlin_status dn_write_sampling(const dn_reply_options *options, const json_object *body,
                                dn_buffer *out, dunlin_error *error)
{
    json_object *sampling = json_object_new_object();
    dunlin_status status =
        sampling ? describe_sampling(options, body, sampling, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        dn_json_append(out, sampling);
    json_object_put(sampling);
    DN_TRY(status);
    return out->failed ? dn_fail_memory(error) : DUNLIN_OK;
}
