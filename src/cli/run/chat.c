/* The interactive chat of `dunlin run`: line editing, history and Ctrl-C. */
#include "base/log.h"
#include "cli/run/answer.h"
#include "cli/run/images.h"

#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { HISTORY_LINES = 1000 };

static atomic_bool interrupted;

static void note_interrupt(int signal_number)
{
    (void)signal_number;
    interrupted = true;
}

/* Ctrl-C must break the wait for a line, but not a write of the answer. */
static void catch_interrupts(bool restart_calls)
{
    struct sigaction action = {.sa_handler = note_interrupt,
                               .sa_flags = restart_calls ? SA_RESTART : 0};
    interrupted = false;
    sigaction(SIGINT, &action, NULL);
}

typedef struct {
    EditLine *editor;
    History *history;
    dn_buffer message;
} line_reader;

static char *prompt_text(EditLine *editor)
{
    static char first[] = ">>> ", continued[] = "... ";
    line_reader *reader = NULL;
    el_get(editor, EL_CLIENTDATA, &reader);
    return reader && reader->message.length > 0 ? continued : first;
}

static dunlin_status open_reader(line_reader *reader, dunlin_error *error)
{
    /* In any other locale libedit drops or garbles what is not ASCII. */
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        setlocale(LC_CTYPE, "C.UTF-8");
    reader->editor = el_init("dunlin", stdin, stderr, stderr);
    reader->history = history_init();
    if (!reader->editor || !reader->history)
        return dn_fail_memory(error);
    HistEvent event;
    history(reader->history, &event, H_SETSIZE, HISTORY_LINES);
    el_set(reader->editor, EL_CLIENTDATA, reader);
    el_set(reader->editor, EL_PROMPT, prompt_text);
    el_set(reader->editor, EL_EDITOR, "emacs");
    el_set(reader->editor, EL_SIGNAL, 1);
    el_set(reader->editor, EL_HIST, history, reader->history);
    el_source(reader->editor, NULL);
    return DUNLIN_OK;
}

static void close_reader(line_reader *reader)
{
    if (reader->editor)
        el_end(reader->editor);
    if (reader->history)
        history_end(reader->history);
    dn_buffer_free(&reader->message);
}

/* Reads lines up to one that does not end in a backslash. Ctrl-C leaves the message empty. False
 * at the end of input. */
static bool read_message(line_reader *reader)
{
    dn_buffer_free(&reader->message);
    catch_interrupts(false);
    for (;;) {
        /* libedit would show the prompt first, and a Ctrl-D in between would be lost. */
        el_set(reader->editor, EL_PREP_TERM, 1);
        int count;
        const char *line = el_gets(reader->editor, &count);
        if (!line) {
            fputc('\n', stderr);
            dn_buffer_free(&reader->message);
            return interrupted;
        }
        size_t length = strlen(line);
        length -= length > 0 && line[length - 1] == '\n';
        HistEvent event;
        if (length > 0)
            history(reader->history, &event, H_ENTER, line);
        bool continues = length > 0 && line[length - 1] == '\\';
        dn_buffer_append(&reader->message, line, length - continues);
        if (!continues)
            return true;
        dn_buffer_append_byte(&reader->message, '\n');
    }
}

/* A message that is refused, as when the context is full, does not end the chat. */
static dunlin_status respond(dn_conversation *conversation, const dn_buffer *message,
                             dunlin_error *error)
{
    catch_interrupts(true);
    dunlin_status status = dn_take_turn(conversation, message, error);
    if (status != DUNLIN_ERROR_INVALID)
        return status;
    dn_log(DUNLIN_LOG_WARNING, "%s (the message was dropped; /clear starts a new chat)",
           error->message);
    return DUNLIN_OK;
}

/* A file that is refused does not end the chat either. */
static void attach(json_object *images, const char *typed)
{
    dunlin_error error;
    if (dn_attach_typed_image(images, typed + strspn(typed, " "), &error) != DUNLIN_OK)
        dn_log(DUNLIN_LOG_WARNING, "%s", error.message);
    fprintf(stderr, "Images for the next message: %zu\n", dn_json_length(images));
}

static dunlin_status converse(dn_conversation *conversation, line_reader *reader,
                              dunlin_error *error)
{
    const dn_buffer *message = &reader->message;
    fputs("Ctrl-C stops an answer, /clear starts a new chat, Ctrl-D or /exit leaves.\n", stderr);
    if (dn_takes_images(conversation->model))
        fputs("/image FILE adds an image to the next message.\n", stderr);
    while (read_message(reader)) {
        if (message->failed)
            return dn_fail_memory(error);
        if (message->length == 0)
            continue;
        if (dn_among("/exit|/quit", message->data))
            break;
        size_t command = strcspn(message->data, " ");
        if (strcmp(message->data, "/clear") == 0) {
            dn_conversation_clear(conversation);
            dn_drop_images(conversation->images);
        } else if (command == strlen("/image") && memcmp(message->data, "/image", command) == 0) {
            attach(conversation->images, message->data + command);
        } else {
            DN_TRY(respond(conversation, message, error));
        }
    }
    return DUNLIN_OK;
}

dunlin_status dn_chat(dunlin_model *model, const dn_arguments *arguments, json_object *images,
                      dunlin_error *error)
{
    dn_conversation conversation = {
        .model = model, .arguments = arguments, .stop = &interrupted, .images = images};
    line_reader reader = {0};
    dunlin_status status = open_reader(&reader, error);
    if (status == DUNLIN_OK)
        status = converse(&conversation, &reader, error);
    close_reader(&reader);
    dn_conversation_clear(&conversation);
    return status;
}
