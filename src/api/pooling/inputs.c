#include "api/pooling/inputs.h"

#include <stdlib.h>

static dunlin_status tokenize(const dn_input_rules *rules, const dunlin_input *input,
                              dn_tokenized *result, dunlin_error *error)
{
    dn_text_input texts = {
        .texts = {{input->text, input->text_length}, {input->pair, input->pair_length}},
        .is_pair = input->pair != NULL,
        .add_special_tokens = rules->add_special_tokens,
        .lowercase = rules->model->recipe.lowers_case,
        .max_tokens = rules->most_tokens,
        .cut_left = rules->cuts_left};
    dn_buffer prompted = {0};
    if (*rules->prompt) {
        dn_buffer_append_text(&prompted, rules->prompt);
        dn_buffer_append(&prompted, input->text, input->text_length);
        texts.texts[0] = dn_text_span_of(&prompted);
    }
    dunlin_status status = prompted.failed
                               ? dn_fail_memory(error)
                               : dn_tokenize_input(rules->model->tokenizer, &texts, result, error);
    dn_buffer_free(&prompted);
    return status;
}

/* The cut comes out of `loose` if that is long enough. */
static dunlin_status copy_tokens(const dn_input_rules *rules, const int32_t *tokens, size_t count,
                                 dunlin_span loose, dn_tokenized *result, dunlin_error *error)
{
    size_t kept = dn_min(count, rules->most_tokens), cut = count - kept;
    if (loose.end - loose.start < cut)
        loose = (dunlin_span){0, count};
    size_t gap = rules->cuts_left ? loose.start : loose.end - cut;
    *result = (dn_tokenized){calloc(kept + 1, sizeof *tokens), kept, kept, count};
    if (!result->tokens)
        return dn_fail_memory(error);
    for (size_t i = 0; i < kept; i++)
        result->tokens[i] = tokens[i < gap ? i : i + cut];
    return DUNLIN_OK;
}

static dunlin_status encode_chat(const dn_input_rules *rules, json_object *chat,
                                 dn_tokenized *result, dunlin_error *error)
{
    static const char key[] = "add_generation_prompt";
    const dunlin_model *model = rules->model;
    if (!dn_json_get(chat, key))
        DN_TRY(dn_json_set(chat, key, json_object_new_boolean(model->recipe.adds_generation_prompt),
                           error));
    dunlin_prompt *prompt;
    DN_TRY(dn_chat_to_tokens(model->chat_template, model->tokenizer, NULL, chat, &prompt, error));
    dunlin_span last =
        prompt->message_count ? prompt->messages[prompt->message_count - 1] : (dunlin_span){0};
    dunlin_status status =
        copy_tokens(rules, prompt->tokens, prompt->token_count, last, result, error);
    free(prompt);
    return status;
}

static dunlin_status add_message(json_object *messages, const char *role, const char *text,
                                 size_t length, dunlin_error *error)
{
    json_object *message = length <= INT32_MAX ? json_object_new_object() : NULL;
    if (!message || json_object_array_add(messages, message) != 0) {
        json_object_put(message);
        return dn_fail_memory(error);
    }
    DN_TRY(dn_json_set(message, "role", json_object_new_string(role), error));
    return dn_json_set(message, "content", json_object_new_string_len(text, (int)length), error);
}

/* As sentence-transformers words it. */
static dunlin_status write_chat(const dn_input_rules *rules, const dunlin_input *input,
                                json_object *chat, dunlin_error *error)
{
    json_object *messages = json_object_new_array();
    DN_TRY(dn_json_set(chat, "messages", messages, error));
    if (*rules->prompt)
        DN_TRY(add_message(messages, "system", rules->prompt, strlen(rules->prompt), error));
    DN_TRY(add_message(messages, input->pair ? "query" : "user", input->text, input->text_length,
                       error));
    return input->pair ? add_message(messages, "document", input->pair, input->pair_length, error)
                       : DUNLIN_OK;
}

static dunlin_status encode(const dn_input_rules *rules, const dunlin_input *input,
                            dn_tokenized *result, dunlin_error *error)
{
    if (!!input->text + !!input->tokens + !!input->chat_json != 1 || (input->pair && !input->text))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "it must have one of a text, tokens or a chat");
    if (input->tokens)
        return copy_tokens(rules, input->tokens, input->token_count,
                           (dunlin_span){0, input->token_count}, result, error);
    if (!rules->model->tokenizer)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "this model has no tokenizer.json; give token ids, or name a tokenizer");
    if (input->text && !rules->model->recipe.through_template)
        return tokenize(rules, input, result, error);
    json_object *chat;
    dunlin_status status = dn_parse_request_options(input->chat_json, DN_OF_CHAT, &chat, error);
    if (status == DUNLIN_OK && input->text)
        status = write_chat(rules, input, chat, error);
    if (status == DUNLIN_OK)
        status = encode_chat(rules, chat, result, error);
    json_object_put(chat);
    return status;
}

dunlin_status dn_input_encode(const dn_input_rules *rules, const dunlin_input *input,
                              dn_pooled_text *text, dunlin_error *error)
{
    dn_tokenized found = {0};
    dunlin_status status = encode(rules, input, &found, error);
    text->prompt = (dn_prompt){.tokens = found.tokens, .length = found.count};
    DN_TRY(status);
    size_t unpooled = input->text ? rules->unpooled : 0, vocab = rules->model->rules.vocab;
    if (found.uncut_count > found.count && !rules->truncates)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "This model's maximum context length is %zu tokens, but the input has %zu "
                       "tokens. Shorten it, or set truncate_prompt_tokens to -1 to cut it.",
                       rules->most_tokens, found.uncut_count);
    if (found.count <= unpooled)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "it has no tokens to pool");
    for (size_t i = 0; i < found.count; i++)
        if ((size_t)found.tokens[i] >= vocab)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "token id %d is outside 0 to %zu",
                           found.tokens[i], vocab - 1);
    text->type_1_start = found.type_1_start;
    text->counted = (dn_range){unpooled, found.count - unpooled};
    return DUNLIN_OK;
}

static dunlin_status count_unpooled(dn_input_rules *rules, dunlin_error *error)
{
    dn_tokenized alone = {0};
    DN_TRY(tokenize(rules, &(dunlin_input){.text = ""}, &alone, error));
    rules->unpooled =
        alone.count - (alone.count &&
                       dn_token_is_special(rules->model->tokenizer, alone.tokens[alone.count - 1]));
    free(alone.tokens);
    return DUNLIN_OK;
}

dunlin_status dn_input_rules_read(dn_input_rules *rules, const dunlin_model *model,
                                  const json_object *options, dunlin_error *error)
{
    static const char *const sides[] = {"right", "left"};
    static const char cut_key[] = "truncate_prompt_tokens";
    const dn_recipe *recipe = &model->recipe;
    dn_fields fields = {options, error, DUNLIN_OK};
    int64_t kept = dn_sampling_integer(&fields, cut_key, -1);
    const char *name = dn_field_string(&fields, "prompt_name", recipe->default_prompt);
    const char *prompt = name && *name ? dn_json_text(recipe->prompts, name) : "";
    *rules = (dn_input_rules){
        .model = model,
        .prompt = prompt ? prompt : "",
        .add_special_tokens = dn_field_bool(&fields, "add_special_tokens", true),
        .most_tokens = dn_min((size_t)kept, model->rules.max_length),
        .truncates = dn_json_get(options, cut_key) != NULL,
        .cuts_left = dn_field_choice(&fields, "truncation_side", 0, sides, DN_COUNT(sides)),
    };
    if (!prompt)
        dn_fields_fail(&fields, "prompt_name", "prompt_name is \"%.60s\", but the model has %s",
                       name, recipe->prompts ? "no prompt of that name" : "no prompts");
    DN_TRY(fields.status);
    bool counts = recipe->pools_prompt || recipe->through_template || !model->tokenizer;
    return *rules->prompt && !counts ? count_unpooled(rules, error) : DUNLIN_OK;
}
