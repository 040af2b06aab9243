#include "api/pooling/inputs.h"

#include <stdlib.h>

static const char INSTRUCTION[] = "instruction";

static dunlin_status tokenize(const dn_input_rules *rules, const dunlin_input *input,
                              dn_tokenized *result, dunlin_error *error)
{
    bool joins = input->pair && rules->model->recipe.joins_pairs;
    if (joins && (rules->most_of_text[0] || rules->most_of_text[1]))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "max_tokens_per_query and max_tokens_per_doc need a --chat-template here");
    dn_text_input texts = {
        .texts = {{input->text, input->text_length}, {input->pair, input->pair_length}},
        .is_pair = input->pair && !joins,
        .add_special_tokens = rules->add_special_tokens,
        .lowercase = rules->model->recipe.lowers_case,
        .max_tokens = rules->most_tokens,
        .cut_left = rules->cuts_left,
        .max_of_text = {rules->most_of_text[0], rules->most_of_text[1]}};
    dn_buffer whole = {0};
    if (*rules->prompt || joins) {
        dn_buffer_append_text(&whole, rules->prompt);
        dn_buffer_append(&whole, input->text, input->text_length);
        if (joins)
            dn_buffer_append(&whole, input->pair, input->pair_length);
        texts.texts[0] = dn_text_span_of(&whole);
    }
    dunlin_status status = whole.failed
                               ? dn_fail_memory(error)
                               : dn_tokenize_input(rules->model->tokenizer, &texts, result, error);
    dn_buffer_free(&whole);
    return status;
}

/* Cuts come out of the two `loose` spans, so that what a template wrote around them stays. */
static dunlin_status copy_tokens(const dn_input_rules *rules, const int32_t *tokens, size_t count,
                                 const dunlin_span loose[2], dn_tokenized *result,
                                 dunlin_error *error)
{
    size_t fixed = count, allowed[2], kept[2];
    for (size_t i = 0; i < 2; i++) {
        size_t length = loose[i].end - loose[i].start, most = rules->most_of_text[i];
        fixed -= length;
        kept[i] = allowed[i] = most ? dn_min(length, most) : length;
    }
    if (fixed > rules->most_tokens && rules->truncates)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "cannot cut the input to %zu tokens: the template itself adds %zu",
                       rules->most_tokens, fixed);
    dn_cut_longest_first(kept, rules->most_tokens - dn_min(fixed, rules->most_tokens));
    size_t total = fixed + kept[0] + kept[1];
    *result = (dn_tokenized){calloc(total + 1, sizeof *tokens), dn_min(total, rules->most_tokens),
                             total, fixed + allowed[0] + allowed[1]};
    if (!result->tokens)
        return dn_fail_memory(error);
    for (size_t at = 0, length = 0; at < count; at++) {
        size_t i = at >= loose[1].start && at < loose[1].end;
        size_t first = loose[i].start + (rules->cuts_left ? allowed[i] - kept[i] : 0);
        if (at < loose[i].start || at >= loose[i].end || (at >= first && at < first + kept[i]))
            result->tokens[length++] = tokens[at];
    }
    return DUNLIN_OK;
}

/* A pair's two messages, or else the last if that is long enough. */
static void find_loose(const dn_input_rules *rules, const dunlin_prompt *prompt, bool is_pair,
                       dunlin_span loose[2])
{
    size_t count = prompt->message_count;
    for (size_t i = 0; i <= is_pair && count > is_pair; i++)
        loose[i] = prompt->messages[count - 1 - is_pair + i];
    /* A template may repeat the query behind the document. */
    if (loose[0].start < loose[1].end && loose[1].start < loose[0].end)
        loose[0] = (dunlin_span){0};
    if (!is_pair && prompt->token_count - (loose[0].end - loose[0].start) > rules->most_tokens)
        loose[0] = (dunlin_span){0, prompt->token_count};
}

static dunlin_status encode_chat(const dn_input_rules *rules, json_object *chat, bool is_pair,
                                 dn_tokenized *result, dunlin_error *error)
{
    static const char key[] = "add_generation_prompt";
    const dunlin_model *model = rules->model;
    if (!dn_json_get(chat, key))
        DN_TRY(dn_json_set(chat, key, json_object_new_boolean(model->recipe.adds_generation_prompt),
                           error));
    dunlin_prompt *prompt;
    DN_TRY(dn_chat_to_tokens(model->chat_template, model->tokenizer, NULL, chat, &prompt, error));
    dunlin_span loose[2] = {{0}};
    find_loose(rules, prompt, is_pair, loose);
    dunlin_status status =
        copy_tokens(rules, prompt->tokens, prompt->token_count, loose, result, error);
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

/* As sentence-transformers and vLLM word it. */
static dunlin_status write_chat(const dn_input_rules *rules, const dunlin_input *input,
                                json_object *chat, dunlin_error *error)
{
    json_object *messages = json_object_new_array();
    DN_TRY(dn_json_set(chat, "messages", messages, error));
    /* A checkpoint's own template takes the instruction as a message, and vLLM's as a variable. */
    bool instructs = *rules->instruction && rules->model->recipe.through_template;
    const char *system = instructs ? rules->instruction : rules->prompt;
    if (*system)
        DN_TRY(add_message(messages, "system", system, strlen(system), error));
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
                           (dunlin_span[2]){{0, input->token_count}}, result, error);
    if (!rules->model->tokenizer)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "this model has no tokenizer.json; give token ids, or name a tokenizer");
    const char *settings = input->pair ? rules->pair_settings.data : input->chat_json;
    if (input->text && !settings && !rules->model->recipe.through_template)
        return *rules->instruction
                   ? dn_fail(error, DUNLIN_ERROR_INVALID,
                             "instruction needs a template, which this model is without; put it in "
                             "the text")
                   : tokenize(rules, input, result, error);
    json_object *chat;
    dunlin_status status = dn_parse_request_options(settings, DN_OF_CHAT, &chat, error);
    if (status == DUNLIN_OK && input->text)
        status = write_chat(rules, input, chat, error);
    if (status == DUNLIN_OK)
        status = encode_chat(rules, chat, input->pair, result, error);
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

/* As text, since json-c's objects cannot be shared between threads. */
static dunlin_status write_pair_settings(dn_input_rules *rules, const char *template,
                                         json_object *variables, dunlin_error *error)
{
    bool is_own = rules->model->recipe.through_template;
    json_object *all = json_object_new_object();
    dunlin_status status = all ? dn_json_merge(all, variables, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK && is_own)
        json_object_object_del(all, INSTRUCTION);
    else if (status == DUNLIN_OK && *rules->instruction)
        status = dn_json_set(all, INSTRUCTION, json_object_new_string(rules->instruction), error);
    dn_buffer *out = &rules->pair_settings;
    dn_buffer_printf(out, "{\"add_special_tokens\":%s,\"chat_template\":",
                     rules->add_special_tokens && !is_own ? "true" : "false");
    dn_json_append_string(out, template);
    dn_buffer_append_text(out, ",\"chat_template_kwargs\":");
    dn_json_append(out, all);
    dn_buffer_append_byte(out, '}');
    json_object_put(all);
    return out->failed ? dn_fail_memory(error) : status;
}

static dunlin_status read_wording(dn_input_rules *rules, dn_fields *fields)
{
    const dunlin_model *model = rules->model;
    const char *template = dn_field_string(fields, "chat_template", NULL);
    json_object *variables = dn_field_object(fields, "chat_template_kwargs");
    const char *field = dn_field_string(fields, INSTRUCTION, "");
    const char *variable = dn_json_text(variables, INSTRUCTION);
    rules->instruction = variable ? variable : field;
    DN_TRY(fields->status);
    bool has_template = template || model->options.chat_template || model->recipe.through_template;
    return has_template && dn_recipe_classifies(&model->recipe)
               ? write_pair_settings(rules, template, variables, fields->error)
               : DUNLIN_OK;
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
    DN_TRY(read_wording(rules, &fields));
    bool counts = recipe->pools_prompt || recipe->through_template || !model->tokenizer;
    return *rules->prompt && !counts ? count_unpooled(rules, error) : DUNLIN_OK;
}
