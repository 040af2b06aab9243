#include "cli/log/line.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <utf8proc.h>

/* Of a text as it is written. A line has room for a few. */
enum { LONGEST_TEXT = 4096 };

const char *const dn_level_names[DN_LEVELS] = {"DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"};

DN_PRINTF(2, 3) static void append(dn_log_line *line, const char *format, ...)
{
    size_t room = sizeof line->text - line->length;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line->text + line->length, room, format, arguments);
    va_end(arguments);
    if (length > 0 && (size_t)length < room)
        line->length += (size_t)length;
}

/* What could end a line, steer a terminal or turn the text around. */
static bool is_invisible(utf8proc_int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

/* With JSON's escapes. */
static void append_text(dn_log_line *line, const char *text, bool is_quoted)
{
    size_t limit = line->length + LONGEST_TEXT;
    append(line, "%s", is_quoted ? "\"" : "");
    for (const char *end = text + strlen(text); text < end && line->length < limit;) {
        utf8proc_int32_t code;
        int width = (int)utf8proc_iterate((const utf8proc_uint8_t *)text, end - text, &code);
        if (width < 1 || (code > 0xffff && is_invisible(code)))
            append(line, "\\ufffd");
        else if (is_invisible(code))
            append(line, "\\u%04x", (unsigned)code);
        else
            append(line, "%s%.*s", is_quoted && (code == '"' || code == '\\') ? "\\" : "", width,
                   text);
        text += width < 1 ? 1 : width;
    }
    append(line, "%s", is_quoted ? "\"" : "");
}

void dn_line_begin(dn_log_line *line, bool is_json, dn_level level, const char *source,
                   const char *message)
{
    struct timespec now;
    struct tm parts;
    char second[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(second, sizeof second, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    line->is_json = is_json;
    line->length = 0;
    append(line, "%s%s.%03ldZ", is_json ? "{\"asctime\":\"" : "", second, now.tv_nsec / 1000000);
    if (is_json)
        append(line, "\",\"levelname\":\"%s\",\"name\":\"%s\",\"process\":%d,\"message\":",
               dn_level_names[level], source, getpid());
    else
        append(line, " %s ", dn_level_names[level]);
    append_text(line, message, is_json);
}

static void append_key(dn_log_line *line, const char *key)
{
    append(line, line->is_json ? ",\"%s\":" : " %s=", key);
}

void dn_line_add_text(dn_log_line *line, const char *key, const char *text)
{
    if (!text)
        return;
    append_key(line, key);
    append_text(line, text, true);
}

void dn_line_add_number(dn_log_line *line, const char *key, double value)
{
    append_key(line, key);
    append(line, "%.12g", value);
}

void dn_line_end(dn_log_line *line)
{
    append(line, "%s\n", line->is_json ? "}" : "");
    fwrite(line->text, 1, line->length, stderr);
}
