/* Usage: render_chat FOLDER [TEMPLATE]
 *
 * Reads a chat on each line, and answers each with a line of JSON: the "text", or the "status",
 * "field" and "message" of the error. A failure to load is the only answer. */
#include "text/chat_template.h"

#include <stdio.h>
#include <stdlib.h>

static void answer(dunlin_status status, const dn_buffer *prompt, const dunlin_error *error)
{
    json_object *reply = json_object_new_object();
    if (status == DUNLIN_OK) {
        json_object_object_add(reply, "text",
                               json_object_new_string_len(prompt->data, (int)prompt->length));
    } else {
        json_object_object_add(reply, "status", json_object_new_int((int)status));
        json_object_object_add(reply, "field", json_object_new_string(error->field));
        json_object_object_add(reply, "message", json_object_new_string(error->message));
    }
    puts(dn_json_dump(reply));
    fflush(stdout);
    json_object_put(reply);
}

static void render_lines(const dn_chat_template *chat_template)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *chat;
        dn_buffer prompt = {0};
        dunlin_error error;
        dunlin_status status = dn_json_parse(line, (size_t)length, "the chat", &chat, &error);
        if (status == DUNLIN_OK)
            status = dn_chat_template_render(chat_template, chat, &prompt, &error);
        answer(status, &prompt, &error);
        dn_buffer_free(&prompt);
        json_object_put(chat);
    }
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
        render_lines(chat_template);
    else
        answer(status, NULL, &error);
    dn_chat_template_free(chat_template);
    return 0;
}
