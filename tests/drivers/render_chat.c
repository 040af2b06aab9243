/* Usage: render_chat FOLDER [TEMPLATE]
 *
 * Reads a chat on each line, and answers each with a line of JSON: the "text" of its literal
 * rendering, or the "status", "field" and "message" of the error. A chat with "encode" gets all of
 * its prompt: "text", "tokens" and "messages". A failure to load is the only answer. With a
 * "placeholder" it takes images, each of which stands for the text of its URL. */
#include "text/chat_template.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_IMAGES = 4 };

static dunlin_status write_url(void *context, const dn_chat_image *image, dn_buffer *text,
                               dunlin_error *error)
{
    (void)context;
    if (image->url.data[0] == '!')
        return dn_fail(error, DUNLIN_ERROR_INVALID, "a bad image");
    dn_buffer_append(text, image->url.data, image->url.length);
    return DUNLIN_OK;
}

static void add_tokens(json_object *reply, const dunlin_prompt *prompt)
{
    json_object *tokens = json_object_new_array(), *messages = json_object_new_array();
    for (size_t i = 0; i < prompt->token_count; i++)
        json_object_array_add(tokens, json_object_new_int(prompt->tokens[i]));
    for (size_t i = 0; i < prompt->message_count; i++) {
        json_object *span = json_object_new_array();
        json_object_array_add(span, json_object_new_uint64(prompt->messages[i].start));
        json_object_array_add(span, json_object_new_uint64(prompt->messages[i].end));
        json_object_array_add(messages, span);
    }
    json_object_object_add(reply, "tokens", tokens);
    json_object_object_add(reply, "messages", messages);
}

static void answer(dunlin_status status, const dunlin_prompt *prompt, const dunlin_error *error)
{
    json_object *reply = json_object_new_object();
    if (status == DUNLIN_OK) {
        json_object_object_add(reply, "text",
                               json_object_new_string_len(prompt->text, (int)prompt->text_length));
        if (prompt->tokens)
            add_tokens(reply, prompt);
    } else {
        json_object_object_add(reply, "status", json_object_new_int((int)status));
        json_object_object_add(reply, "field", json_object_new_string(error->field));
        json_object_object_add(reply, "message", json_object_new_string(error->message));
    }
    puts(dn_json_dump(reply));
    fflush(stdout);
    json_object_put(reply);
}

static void render_lines(const dn_chat_template *chat_template, const char *folder)
{
    char *line = NULL;
    size_t capacity = 0;
    dn_tokenizer *tokenizer = NULL;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *chat;
        dn_buffer text = {0};
        dunlin_prompt *encoded = NULL;
        dunlin_error error;
        dunlin_status status = dn_json_parse(line, (size_t)length, "the chat", &chat, &error);
        bool encodes = dn_json_get(chat, "encode");
        dn_chat_sight sight = {dn_json_text(chat, "placeholder"), MOST_IMAGES, write_url};
        if (encodes && !tokenizer)
            status = dn_tokenizer_load(folder, &tokenizer, &error);
        if (status == DUNLIN_OK)
            status = encodes ? dn_chat_to_tokens(chat_template, tokenizer,
                                                 sight.placeholder ? &sight : NULL, chat, &encoded,
                                                 &error)
                             : dn_chat_template_render(chat_template, chat, &text, &error);
        dunlin_prompt rendered = {.text = text.data, .text_length = text.length};
        answer(status, encoded ? encoded : &rendered, &error);
        free(encoded);
        dn_buffer_free(&text);
        json_object_put(chat);
    }
    dn_tokenizer_free(tokenizer);
    free(line);
}

int main(int argc, char **argv)
{
    if (argc < 2)
        return 2;
    dn_chat_template *chat_template;
    dunlin_error error;
    dunlin_status status = dn_chat_template_load(argv[1], argv[2], &chat_template, &error);
    if (status == DUNLIN_OK)
        render_lines(chat_template, argv[1]);
    else
        answer(status, NULL, &error);
    dn_chat_template_free(chat_template);
    return 0;
}
