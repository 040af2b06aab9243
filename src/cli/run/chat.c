/* The interactive chat of `dunlin run`: line editing, history, commands and Ctrl-C. */
#include "base/log.h"
#include "cli/run/answer.h"
#include "cli/run/images.h"
#include "cli/run/paste.h"
#include "cli/run/terminal.h"

#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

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
    dn_paste_start(reader->editor);
    return DUNLIN_OK;
}

static void close_reader(line_reader *reader)
{
    dn_paste_stop();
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
    if (dn_attach_typed_image(images, typed, &error) != DUNLIN_OK)
        dn_log(DUNLIN_LOG_WARNING, "%s", error.message);
    fprintf(stderr, "Images for the next message: %zu\n", dn_json_length(images));
}

static dunlin_status set_or_show_system(dn_conversation *conversation, const char *typed,
                                        dunlin_error *error)
{
    if (typed[0])
        DN_TRY(dn_set_system_message(conversation, strcmp(typed, "-") ? typed : NULL, error));
    const char *system = dn_system_message(conversation);
    fputs(system ? "System message: " : "There is no system message.", stderr);
    if (system)
        dn_show_text(stderr, system, strlen(system));
    fputc('\n', stderr);
    return DUNLIN_OK;
}

static void show_help(const dunlin_model *model)
{
    if (dn_takes_images(model))
        fputs("/image FILE   Add an image to the next message\n", stderr);
    fputs("/system TEXT  Set the system message; - removes it, and /system alone shows it\n"
          "/clear        Start a new chat\n"
          "/bye          Leave, as /exit and Ctrl-D do\n"
          "/help         Show this list\n"
          "Ctrl-C stops an answer. A pasted block is one message, and so are lines that end\n"
          "in a backslash.\n",
          stderr);
}

/* What follows the command, or NULL if the message is something else. */
static const char *after_command(const char *message, const char *command)
{
    static const char blanks[] = " \t\n";
    size_t length = strcspn(message, blanks);
    if (length != strlen(command) || strncasecmp(message, command, length) != 0)
        return NULL;
    return message + length + strspn(message + length, blanks);
}

static bool is_only(const char *message, const char *command)
{
    const char *rest = after_command(message, command);
    return rest && !rest[0];
}

/* Any other text that starts with a slash, such as a path, is a message. */
static dunlin_status obey(dn_conversation *conversation, const dn_buffer *message,
                          dunlin_error *error)
{
    const char *system = after_command(message->data, "/system");
    const char *files = after_command(message->data, "/image");
    if (system)
        return set_or_show_system(conversation, system, error);
    if (files) {
        attach(conversation->images, files);
    } else if (is_only(message->data, "/help") || is_only(message->data, "/?")) {
        show_help(conversation->model);
    } else if (is_only(message->data, "/clear")) {
        dn_conversation_clear(conversation);
        dn_drop_images(conversation->images);
    } else {
        return respond(conversation, message, error);
    }
    return DUNLIN_OK;
}

static dunlin_status converse(dn_conversation *conversation, line_reader *reader,
                              dunlin_error *error)
{
    const dn_buffer *message = &reader->message;
    fputs("Ctrl-C stops an answer, /help lists the commands, Ctrl-D or /bye leaves.\n", stderr);
    if (dn_takes_images(conversation->model))
        fputs("/image FILE adds an image to the next message.\n", stderr);
    while (read_message(reader)) {
        if (message->failed)
            return dn_fail_memory(error);
        if (message->length == 0)
            continue;
        const char *text = message->data;
        if (is_only(text, "/bye") || is_only(text, "/exit") || is_only(text, "/quit"))
            break;
        DN_TRY(obey(conversation, message, error));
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
