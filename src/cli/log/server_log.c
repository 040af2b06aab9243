#include "cli/log/server_log.h"

#include "cli/run/terminal.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static const char RANKS_VARIABLE[] = "DUNLIN_LOG_OF_RANK_0";

static dn_log_settings settings;
static bool has_started;
static dn_buffer held; /* each message is its level, its text and a NUL */

static void write_message(dn_level level, const char *message)
{
    dn_log_line line;
    if (level < settings.least)
        return;
    dn_line_begin(&line, settings.is_json, level, "dunlin", message);
    dn_line_end(&line);
}

static void take_message(void *user, dunlin_log_level level, const char *message)
{
    (void)user;
    dn_terminal_clear();
    write_message((dn_level)level, message);
}

static void write_progress(const char *task, const char *figures)
{
    char message[1024];
    snprintf(message, sizeof message, "%s %s", task, figures);
    write_message(DN_INFO, message);
}

static void hold_message(void *user, dunlin_log_level level, const char *message)
{
    (void)user;
    dn_buffer_printf(&held, "%c%s%c", '0' + (int)level, message, '\0');
}

void dn_server_log_hold(void)
{
    dunlin_set_log_handler(hold_message, DUNLIN_LOG_DEBUG, NULL);
}

void dn_server_log_start(const dn_log_settings *chosen)
{
    settings = *chosen;
    has_started = true;
    setenv(RANKS_VARIABLE, settings.is_json ? "json" : "text", true);
    dunlin_set_log_handler(
        take_message, (dunlin_log_level)(settings.least < DN_WARNING ? settings.least : DN_WARNING),
        NULL);
    if (settings.is_json || !isatty(STDERR_FILENO))
        dn_terminal_divert_progress(write_progress);
    for (size_t at = 0; at < held.length; at += strlen(held.data + at) + 1)
        write_message((dn_level)(held.data[at] - '0'), held.data + at + 1);
    dn_buffer_free(&held);
}

void dn_server_log_follow(void)
{
    const char *form = getenv(RANKS_VARIABLE);
    if (form)
        dn_server_log_start(&(dn_log_settings){strcmp(form, "json") == 0, DN_WARNING});
}

void dn_report_fatal(const char *message)
{
    if (has_started) {
        dn_terminal_clear();
        write_message(DN_CRITICAL, message);
    } else {
        dn_show_message("error: ", message);
    }
}

/* A message shows a client's value only after one of these. Names, which stand in backticks, are
 * what an operator needs to see. */
static size_t length_before_quotation(const char *reason)
{
    static const char *const openings[] = {", not ", "\"", " '", "this chat: ", " allows "};
    size_t length = strlen(reason);
    for (size_t i = 0; i < DN_COUNT(openings); i++) {
        const char *found = strstr(reason, openings[i]);
        if (found && (size_t)(found - reason) + strlen(openings[i]) < length)
            length = (size_t)(found - reason) + strlen(openings[i]);
    }
    return length;
}

static dn_level level_of(int status)
{
    return status >= 500                               ? DN_ERROR
           : status >= 400 && status != DN_CLIENT_LEFT ? DN_WARNING
                                                       : DN_INFO;
}

static bool is_wanted(const dn_request_record *record, dn_level level)
{
    if (level < settings.least || level < settings.least_of_requests)
        return false;
    const char *quiet = settings.quiet_paths;
    return level >= DN_ERROR || !quiet || !dn_is_listed(quiet + strspn(quiet, ", "), record->path);
}

static void add_members(dn_log_line *line, const dn_request_record *record)
{
    dn_line_add_text(line, "client", record->client);
    dn_line_add_text(line, "method", record->method);
    dn_line_add_text(line, "path", record->path);
    dn_line_add_number(line, "status", record->status);
    dn_line_add_number(line, "seconds", round(record->seconds * 1e6) / 1e6);
    if (!record->usage.has_run)
        return;
    dn_line_add_number(line, "prompt_tokens", (double)record->usage.prompt);
    dn_line_add_number(line, "cached_tokens", (double)record->usage.cached);
    dn_line_add_number(line, "output_tokens", (double)record->usage.output);
}

static void add_reason(dn_log_line *line, const char *reason)
{
    char shown[sizeof(dunlin_error)];
    size_t length = settings.least == DN_DEBUG ? strlen(reason) : length_before_quotation(reason);
    snprintf(shown, sizeof shown, "%.*s%s", (int)length, reason, reason[length] ? "..." : "");
    dn_line_add_text(line, "reason", shown);
}

void dn_log_request(const dn_request_record *record)
{
    dn_level level = level_of(record->status);
    if (!is_wanted(record, level))
        return;
    char usage[96] = "", message[sizeof *record];
    if (record->usage.has_run)
        snprintf(usage, sizeof usage, " prompt=%zu cached=%zu output=%zu", record->usage.prompt,
                 record->usage.cached, record->usage.output);
    snprintf(message, sizeof message, "%s %s %s %d%s %.3f s", record->client, record->method,
             record->path, record->status, usage, record->seconds);
    dn_log_line line;
    dn_line_begin(&line, settings.is_json, level, "dunlin.access", message);
    dn_line_add_text(&line, "request_id", record->id.text);
    if (settings.is_json)
        add_members(&line, record);
    if (record->reason)
        add_reason(&line, record->reason);
    dn_line_end(&line);
}
