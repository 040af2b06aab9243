#include "cli/run/paste.h"

#include "base/buffer.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

static const char MARKS_ON[] = "\033[?2004h", MARKS_OFF[] = "\033[?2004l";
static const wchar_t END_MARK[] = L"\033[201~";

static atomic_bool started;

static void tell_terminal(const char *mode)
{
    ssize_t ignored = started ? write(STDERR_FILENO, mode, strlen(mode)) : 0;
    (void)ignored;
}

static void catch_leaving(int signal_number);

/* The shell must not get the terminal with the marks on. */
static void leave_by(int signal_number)
{
    int cause = errno;
    tell_terminal(MARKS_OFF);
    raise(signal_number);
    catch_leaving(signal_number); /* after Ctrl-Z and fg */
    tell_terminal(MARKS_ON);
    errno = cause;
}

static void catch_leaving(int signal_number)
{
    struct sigaction before, action = {.sa_handler = leave_by,
                                       .sa_flags = (int)(SA_RESETHAND | SA_NODEFER | SA_RESTART)};
    if (sigaction(signal_number, NULL, &before) == 0 && before.sa_handler == SIG_DFL)
        sigaction(signal_number, &action, NULL);
}

/* Gives a string of wide characters. False if the input ends first, as by Ctrl-C. */
static bool read_pasted(EditLine *editor, dn_buffer *text)
{
    wchar_t line_end = 0, next;
    size_t matched = 0, mark_length = wcslen(END_MARK);
    while (matched < mark_length) {
        if (el_wgetc(editor, &next) != 1)
            return false;
        matched = next == END_MARK[matched] ? matched + 1 : next == END_MARK[0];
        /* libedit has the terminal swap CR and LF, so a pair may come in either order. */
        bool ends_line = next == L'\r' || next == L'\n';
        bool completes_pair = ends_line && line_end && next != line_end;
        line_end = ends_line && !completes_pair ? next : 0;
        if (next && !completes_pair)
            dn_buffer_append(text, ends_line ? L"\n" : &next, sizeof next);
    }
    if (text->data && !text->failed)
        memset(text->data + text->length - mark_length * sizeof next, 0, sizeof next);
    return true;
}

static unsigned char insert_pasted(EditLine *editor, wint_t key)
{
    (void)key;
    dn_buffer text = {0};
    unsigned char outcome = read_pasted(editor, &text) ? CC_REFRESH : CC_EOF;
    const wchar_t *wide = (const void *)text.data;
    if (outcome == CC_REFRESH &&
        (!wide || text.failed || (wide[0] && el_winsertstr(editor, wide) != 0)))
        outcome = CC_REFRESH_BEEP;
    dn_buffer_free(&text);
    return outcome;
}

void dn_paste_start(EditLine *editor)
{
    int edits = 0;
    const char *terminal = getenv("TERM");
    el_get(editor, EL_EDITMODE, &edits);
    if (!edits || !isatty(STDERR_FILENO) || !terminal || strcmp(terminal, "dumb") == 0)
        return;
    el_wset(editor, EL_ADDFN, L"insert-pasted", L"Insert pasted text", insert_pasted);
    started = el_wset(editor, EL_BIND, L"\\e[200~", L"insert-pasted", NULL) == 0;
    catch_leaving(SIGTSTP);
    catch_leaving(SIGTERM);
    catch_leaving(SIGQUIT);
    tell_terminal(MARKS_ON);
}

void dn_paste_stop(void)
{
    tell_terminal(MARKS_OFF);
    started = false;
}
