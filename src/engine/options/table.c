#include "engine/options/table.h"

#include <math.h>
#include <string.h>

enum {
    COMPLETIONS = DN_OF_COMPLETIONS_ROUTE,
    CHATS = DN_OF_CHAT_ROUTE,
    ANSWERS = COMPLETIONS | CHATS,
    TOKENIZE = DN_OF_TOKENIZE_ROUTE,
    SAMPLING = DN_OF_SAMPLING | ANSWERS,
    TEMPLATE = DN_OF_CHAT | CHATS | TOKENIZE | DN_OF_POOLING_ROUTE
};

#define RANGE(least_, most_) .least = (least_), .most = (most_)
#define FROM(least_) RANGE(least_, INT32_MAX)

// clang-format off
const dn_option dn_request_options[DN_MAX_OPTIONS] = {
    {"n", DN_AN_INTEGER, SAMPLING, RANGE(1, 1024)},
    {"max_tokens", DN_A_COUNT, SAMPLING, "Longest answer (the rest of the context)", RANGE(0, INFINITY)},
    {"min_tokens", DN_A_COUNT, SAMPLING, "Shortest answer", FROM(0)},
    {"temperature", DN_A_NUMBER, SAMPLING, "0 is greedy", RANGE(0, 2)},
    {"top_k", DN_AN_INTEGER, SAMPLING, "Draw from the N likeliest tokens; 0 is off", RANGE(-1, INFINITY)},
    {"top_p", DN_A_NUMBER, SAMPLING, "Draw from the likeliest tokens that sum to X", RANGE(0, 1), .nonzero = true},
    {"min_p", DN_A_NUMBER, SAMPLING, "Drop tokens less than X times as likely as the best", RANGE(0, 1)},
    {"presence_penalty", DN_A_NUMBER, SAMPLING, "Lower the logits of tokens already written", RANGE(-2, 2)},
    {"frequency_penalty", DN_A_NUMBER, SAMPLING, "The same, for each time they were written", RANGE(-2, 2)},
    {"repetition_penalty", DN_A_NUMBER, SAMPLING, "Scale down tokens of the prompt and answer; 1 is off", FROM(0), .nonzero = true},
    {"logit_bias", DN_AN_OBJECT, SAMPLING, "Object from token id to bias"},
    {"allowed_token_ids", DN_A_LIST_OF_IDS, SAMPLING, "Draw only these tokens"},
    {"bad_words", DN_A_LIST_OF_STRINGS, SAMPLING, "Never write these"},
    {"seed", DN_AN_INTEGER, SAMPLING, "Make the answer repeatable (a fresh seed)"},
    {"stop", DN_A_STRING_OR_LIST, SAMPLING, "End the answer before TEXT"},
    {"stop_token_ids", DN_A_LIST_OF_IDS, SAMPLING, "End the answer at these tokens"},
    {"include_stop_str_in_output", DN_A_BOOLEAN, SAMPLING, "Write the stop string too"},
    {"ignore_eos", DN_A_BOOLEAN, SAMPLING, "Go on past the model's end token"},
    {"skip_special_tokens", DN_A_BOOLEAN, SAMPLING, "Leave special tokens out of the text (on)"},
    {"structured_outputs", DN_AN_OBJECT, SAMPLING, "Hold the answer to a schema, regex, choice or grammar"},
    {"response_format", DN_AN_OBJECT, SAMPLING, "Hold it to JSON, in OpenAI's words"},
    {"truncate_prompt_tokens", DN_A_COUNT, SAMPLING, "Cut the prompt to N tokens; -1 is what fits", RANGE(-1, INFINITY), .nonzero = true},
    {"truncation_side", DN_A_STRING, SAMPLING, "Where to cut: left or right (left)"},
    {"prompt_logprobs", DN_AN_INTEGER, SAMPLING, FROM(-1)},
    {"logprob_token_ids", DN_A_LIST_OF_IDS, SAMPLING},
    {"use_beam_search", DN_A_BOOLEAN, SAMPLING, .idle = "false"},
    {"length_penalty", DN_A_NUMBER, SAMPLING, RANGE(-32, 32), .idle = "1"},
    {"cache_salt", DN_A_STRING, SAMPLING},
    {"logprobs", DN_AN_INTEGER, DN_OF_SAMPLING | COMPLETIONS, FROM(-1)},
    {"lora_name", DN_A_STRING, DN_OF_SAMPLING},
    {"shown_special_tokens", DN_A_STRING, DN_OF_SAMPLING},

    {"messages", DN_A_LIST, TEMPLATE},
    {"tools", DN_A_LIST, TEMPLATE},
    {"tool_choice", DN_A_STRING_OR_OBJECT, TEMPLATE, .idle = "auto|none"},
    {"documents", DN_A_LIST, TEMPLATE},
    {"add_generation_prompt", DN_A_BOOLEAN, TEMPLATE, .idle = "true|false"},
    {"continue_final_message", DN_A_BOOLEAN, TEMPLATE, .idle = "true|false"},
    {"chat_template", DN_A_STRING, TEMPLATE},
    {"chat_template_kwargs", DN_AN_OBJECT, TEMPLATE},
    {"mm_processor_kwargs", DN_AN_OBJECT, TEMPLATE},
    {"reasoning_effort", DN_A_STRING, TEMPLATE},
    {"add_special_tokens", DN_A_BOOLEAN, TEMPLATE | COMPLETIONS},
    {"parallel_tool_calls", DN_A_BOOLEAN, DN_OF_CHAT | CHATS, .idle = "true|false"},
    {"allow_template_file", DN_A_BOOLEAN, DN_OF_CHAT, .idle = "false"},
    {"chat_template_content_format", DN_A_STRING, DN_OF_CHAT, .idle = "auto"},
    {"literal", DN_A_BOOLEAN, DN_OF_CHAT, .idle = "false"},
    {"max_text_bytes", DN_AN_INTEGER, DN_OF_CHAT},

    {"model", DN_A_STRING, ANSWERS | TOKENIZE | DN_OF_DETOKENIZE_ROUTE | DN_OF_POOLING_ROUTE | DN_OF_SCORE_ROUTE},
    {"stream", DN_A_BOOLEAN, ANSWERS},
    {"stream_options", DN_AN_OBJECT, ANSWERS},
    {"echo", DN_A_BOOLEAN, ANSWERS, .idle = "false"},
    {"return_token_ids", DN_A_BOOLEAN, ANSWERS},
    {"return_tokens_as_token_ids", DN_A_BOOLEAN, ANSWERS},
    {"prompt", DN_A_STRING_OR_LIST, COMPLETIONS},
    {"prompt_embeds", DN_A_STRING_OR_LIST, COMPLETIONS},
    {"max_completion_tokens", DN_A_COUNT, CHATS},
    {"logprobs", DN_A_BOOLEAN, CHATS},
    {"top_logprobs", DN_AN_INTEGER, CHATS, .idle = "0"},
    {"include_reasoning", DN_A_BOOLEAN, CHATS, .idle = "true"},
    {"prompt", DN_A_STRING, TOKENIZE},
    {"return_token_strs", DN_A_BOOLEAN, TOKENIZE, .idle = "false"},
    {"tokens", DN_A_LIST, DN_OF_DETOKENIZE_ROUTE},
};
// clang-format on

const dn_option *dn_find_option(const char *key, unsigned places)
{
    for (const dn_option *option = dn_request_options; option->key; option++)
        if ((option->places & places) && strcmp(option->key, key) == 0)
            return option;
    return NULL;
}

int64_t dn_sampling_integer(dn_fields *fields, const char *key, int64_t fallback)
{
    const dn_option *option = dn_find_option(key, DN_OF_SAMPLING);
    bool is_free = option->least == option->most;
    int64_t value =
        dn_field_integer(fields, key, fallback, is_free ? INT64_MIN : (int64_t)option->least,
                         is_free || isinf(option->most) ? INT64_MAX : (int64_t)option->most);
    if (option->nonzero && value == 0)
        dn_fields_fail(fields, key, "%s cannot be 0", key);
    return value;
}

double dn_sampling_number(dn_fields *fields, const char *key, double fallback)
{
    const dn_option *option = dn_find_option(key, DN_OF_SAMPLING);
    double value = dn_field_number(fields, key, fallback, option->least, option->most);
    if (option->nonzero && (float)value == 0)
        dn_fields_reject(fields, key, "above 0", dn_json_get(fields->object, key));
    return value;
}

dunlin_status dn_copy_options(json_object *to, const json_object *from, unsigned places,
                              dunlin_error *error)
{
    for (const dn_option *option = dn_request_options; option->key; option++) {
        json_object *member = dn_json_get(from, option->key);
        if (member && (option->places & places) == places)
            DN_TRY(dn_json_set(to, option->key, json_object_get(member), error));
    }
    return DUNLIN_OK;
}
