/* Tokens, text and chat templates. */
#include "api/preparation.h"
#include "api/vision/chat_images.h"
#include "base/floats.h"

#include <stdlib.h>

dunlin_status dn_model_need_tokenizer(const dunlin_model *model, dunlin_error *error)
{
    if (model->tokenizer)
        return DUNLIN_OK;
    if (model->options.skips_tokenizer)
        return dn_fail_field(error, "skip_tokenizer_init",
                             "under skip_tokenizer_init there is no text; give token ids");
    return dn_fail_field(error, "tokenizer",
                         "this model has no tokenizer.json; give token ids, or name a tokenizer");
}

static dunlin_status hand_over(dn_buffer *buffer, char **text, size_t *length, dunlin_error *error)
{
    if (length)
        *length = buffer->length;
    *text = dn_buffer_take(buffer);
    return *text ? DUNLIN_OK : dn_fail_memory(error);
}

dunlin_status dunlin_tokenize(const dunlin_model *model, const char *text, size_t length,
                              bool add_special_tokens, int32_t **tokens, size_t *count,
                              dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    *tokens = NULL;
    *count = 0;
    DN_TRY(dn_model_need_tokenizer(model, error));
    return dn_tokenize(model->tokenizer, text, length, add_special_tokens, tokens, count, error);
}

dunlin_status dunlin_tokenize_pair(const dunlin_model *model, const dunlin_input *input,
                                   bool add_special_tokens, size_t max_tokens, bool cut_left,
                                   int32_t **tokens, size_t *count, size_t *second_start,
                                   dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dn_text_input texts = {{{input->text, input->text_length}, {input->pair, input->pair_length}},
                           .is_pair = input->pair != NULL,
                           .add_special_tokens = add_special_tokens,
                           .max_tokens = max_tokens,
                           .cut_left = cut_left};
    dn_tokenized result = {0};
    dunlin_status status = input->text ? dn_model_need_tokenizer(model, error)
                                       : dn_fail_field(error, "text", "the input has no text");
    if (status == DUNLIN_OK)
        status = dn_tokenize_input(model->tokenizer, &texts, &result, error);
    *tokens = result.tokens;
    *count = result.count;
    *second_start = result.type_1_start;
    return status;
}

dunlin_status dunlin_detokenize(const dunlin_model *model, const int32_t *tokens, size_t count,
                                bool skip_special_tokens, char **text, size_t *length,
                                dunlin_error *error)
{
    *text = NULL;
    DN_TRY(dn_model_need_tokenizer(model, error));
    size_t known = dn_max(model->rules.vocab, dn_tokenizer_size(model->tokenizer));
    for (size_t i = 0; i < count; i++)
        if ((size_t)tokens[i] >= known)
            return dn_fail_field(error, "tokens", "token id %d is outside 0 to %zu", tokens[i],
                                 known - 1);
    dn_buffer buffer = {0};
    dn_detokenizer detokenizer =
        dn_detokenizer_start(model->tokenizer, skip_special_tokens, NULL, 0);
    for (size_t i = 0; i < count; i++)
        dn_detokenizer_push(&detokenizer, tokens[i], &buffer);
    dn_detokenizer_flush(&detokenizer, &buffer);
    return hand_over(&buffer, text, length, error);
}

const char *dunlin_token_bytes(const dunlin_model *model, int32_t token, size_t *length)
{
    *length = 0;
    return model->tokenizer ? dn_token_bytes(model->tokenizer, token, length) : "";
}

dunlin_status dn_model_encode_chat(const dunlin_model *model, json_object *chat,
                                   dunlin_prompt **prompt, dn_prompt_images **images,
                                   dunlin_error *error)
{
    DN_TRY(dn_model_need_tokenizer(model, error));
    dn_image_reader reader;
    dunlin_status status =
        dn_chat_to_tokens(model->chat_template, model->tokenizer,
                          dn_image_reader_start(&reader, model, chat), chat, prompt, error);
    *images = reader.images;
    DN_TRY(status);
    status = dn_image_reader_finish(&reader, *prompt, error);
    if (status != DUNLIN_OK) {
        free(*prompt);
        *prompt = NULL;
    }
    return status;
}

dunlin_status dunlin_encode_chat(const dunlin_model *model, const char *chat_json,
                                 dunlin_prompt **prompt, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    *prompt = NULL;
    json_object *chat;
    dn_prompt_images *images = NULL;
    dunlin_status status = dn_parse_request_options(chat_json, DN_OF_CHAT, &chat, error);
    if (status == DUNLIN_OK)
        status = dn_model_encode_chat(model, chat, prompt, &images, error);
    dn_images_free(images);
    json_object_put(chat);
    return status;
}

dunlin_status dunlin_render_chat(const dunlin_model *model, const char *chat_json, char **text,
                                 size_t *length, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    *text = NULL;
    DN_TRY(dn_model_need_tokenizer(model, error));
    json_object *chat;
    dn_buffer prompt = {0};
    dn_image_reader reader;
    dunlin_status status = dn_parse_request_options(chat_json, DN_OF_CHAT, &chat, error);
    if (status == DUNLIN_OK)
        status = dn_chat_to_text(model->chat_template, dn_image_reader_start(&reader, model, chat),
                                 chat, &prompt, error);
    json_object_put(chat);
    if (status == DUNLIN_OK)
        return hand_over(&prompt, text, length, error);
    dn_buffer_free(&prompt);
    return status;
}
