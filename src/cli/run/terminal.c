#include "cli/run/terminal.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/file.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 20 };
static const double REDRAW_S = 0.1, LOG_LINE_S = 10;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool bar_visible;
static dn_progress_writer *progress_writer;
/* The task last reported. A resumed download's rate counts only from `first_done`. */
static struct {
    char name[256];
    bool unfinished;
    uint64_t first_done;
    double start_s, shown_s;
} current;

static dn_quantity format_scaled(double value, const char *const *units, size_t count)
{
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < count; unit++)
        value /= 1000;
    int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
    dn_quantity quantity;
    snprintf(quantity.text, sizeof quantity.text, "%.*f%s", decimals, value, units[unit]);
    return quantity;
}

dn_quantity dn_format_bytes(double bytes)
{
    static const char *const units[] = {" B", " kB", " MB", " GB", " TB", " PB"};
    return format_scaled(bytes, units, DN_COUNT(units));
}

dn_quantity dn_format_count(double count)
{
    static const char *const units[] = {"", " k", " M", " B", " T"};
    return format_scaled(count, units, DN_COUNT(units));
}

static void erase_bar(void)
{
    if (bar_visible)
        fputs("\r\033[K", stderr);
    bar_visible = false;
}

void dn_terminal_clear(void)
{
    pthread_mutex_lock(&lock);
    erase_bar();
    pthread_mutex_unlock(&lock);
}

/* The bytes of the C0 or C1 control character that starts `text`, or 0. */
static size_t control_length(const unsigned char *text, size_t length)
{
    if (text[0] == 0xc2 && length > 1 && text[1] >= 0x80 && text[1] < 0xa0)
        return 2;
    return (text[0] < ' ' && text[0] != '\n' && text[0] != '\t') || text[0] == 0x7f;
}

void dn_show_text(FILE *file, const char *text, size_t length)
{
    size_t shown = 0;
    for (size_t at = isatty(fileno(file)) ? 0 : length; at < length; at++) {
        size_t control = control_length((const unsigned char *)text + at, length - at);
        if (control) {
            fwrite(text + shown, 1, at - shown, file);
            shown = at + control;
        }
    }
    fwrite(text + shown, 1, length - shown, file);
}

void dn_show_message(const char *kind, const char *message)
{
    /* One write, so that the lines of several ranks stay whole. */
    char line[4096];
    snprintf(line, sizeof line, "dunlin: %s%s\n", kind, message);
    pthread_mutex_lock(&lock);
    erase_bar();
    dn_show_text(stderr, line, strlen(line));
    pthread_mutex_unlock(&lock);
}

static void write_log(void *user, dunlin_log_level level, const char *message)
{
    (void)user;
    dn_show_message(level == DUNLIN_LOG_WARNING ? "warning: " : "", message);
}

/* "45% 1.54 GB of 3.42 GB, 98.1 MB/s, 0:19 left" */
static void describe_progress(dn_buffer *line, uint64_t done, uint64_t total, const char *unit,
                              double elapsed_s)
{
    dn_buffer_printf(line, "%3.0f%% ", total ? floor(100 * (double)done / (double)total) : 100);
    if (unit)
        dn_buffer_printf(line, "%" PRIu64 " of %" PRIu64 " %s", done, total, unit);
    else
        dn_buffer_printf(line, "%s of %s", dn_format_bytes((double)done).text,
                         dn_format_bytes((double)total).text);
    if (done <= current.first_done || elapsed_s < REDRAW_S)
        return;
    double rate = (double)(done - current.first_done) / elapsed_s;
    if (unit)
        dn_buffer_printf(line, ", %.1f/s", rate);
    else
        dn_buffer_printf(line, ", %s/s", dn_format_bytes(rate).text);
    if (done < total) {
        double left_s = ceil((double)(total - done) / rate);
        dn_buffer_printf(line, ", %.0f:%02.0f left", floor(left_s / 60), fmod(left_s, 60));
    }
}

/* A line that wraps cannot be redrawn, so the bar, and then the name's start, give way. */
static void draw_bar(const char *task, double share, const char *figures)
{
    static const char filled[BAR_WIDTH + 1] = "####################";
    struct winsize size = {0};
    int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
    int room = columns - 2 - (int)strlen(figures), length = (int)strlen(task);
    int shown = length < room ? length : room > 0 ? room : 0;
    int width = room - shown - 3 < BAR_WIDTH ? room - shown - 3 : BAR_WIDTH;
    fprintf(stderr, "\r%s ", task + length - shown);
    if (width >= 5)
        fprintf(stderr, "[%-*.*s] ", width, (int)(share * width), filled);
    fprintf(stderr, "%.*s\033[K%s", columns > 2 ? columns - 2 : 0, figures, share < 1 ? "" : "\n");
    bar_visible = share < 1;
}

void dn_show_progress(const char *task, uint64_t done, uint64_t total, const char *unit)
{
    double now = dn_now();
    pthread_mutex_lock(&lock);
    if (!current.unfinished || done < current.first_done ||
        strncmp(task, current.name, sizeof current.name - 1) != 0) {
        snprintf(current.name, sizeof current.name, "%s", task);
        current.first_done = done;
        current.start_s = current.shown_s = now;
    }
    current.unfinished = done < total;
    bool on_terminal = !progress_writer && isatty(STDERR_FILENO);
    if (!current.unfinished || now - current.shown_s >= (on_terminal ? REDRAW_S : LOG_LINE_S) ||
        (on_terminal && !bar_visible)) {
        dn_buffer figures = {0};
        describe_progress(&figures, done, total, unit, now - current.start_s);
        if (!figures.failed && on_terminal)
            draw_bar(task, current.unfinished ? (double)done / (double)total : 1, figures.data);
        else if (!figures.failed && progress_writer)
            progress_writer(task, figures.data);
        else if (!figures.failed)
            fprintf(stderr, "%s %s\n", task, figures.data);
        dn_buffer_free(&figures);
        current.shown_s = now;
    }
    pthread_mutex_unlock(&lock);
}

void dn_terminal_divert_progress(dn_progress_writer *write)
{
    progress_writer = write;
}

static bool show_task(void *user, const char *task, uint64_t done, uint64_t total)
{
    (void)user;
    dn_show_progress(task, done, total, strcmp(task, DUNLIN_TASK_COMPILING) ? NULL : "programs");
    return true;
}

void dn_terminal_start(dunlin_log_level least)
{
    dunlin_set_log_handler(write_log, least, NULL);
    dunlin_set_progress_handler(show_task, NULL);
}

dunlin_status dn_flush_output(dunlin_error *error)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return dn_fail_errno(error, "write to", "standard output");
    return DUNLIN_OK;
}

dunlin_status dn_print_json(json_object *object, dunlin_error *error)
{
    const char *text = json_object_to_json_string_ext(
        object, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE);
    if (!text)
        return dn_fail_memory(error);
    puts(text);
    return DUNLIN_OK;
}
