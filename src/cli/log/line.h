/* One line of the server's log, as text or JSON. It takes no memory, so it can report that there is
 * none, and whatever goes into it stays on that line. */
#ifndef DUNLIN_CLI_LOG_LINE_H
#define DUNLIN_CLI_LOG_LINE_H

#include "base/error.h"

/* Python's levels. The first three are the library's. */
typedef enum {
    DN_DEBUG = DUNLIN_LOG_DEBUG,
    DN_INFO = DUNLIN_LOG_INFO,
    DN_WARNING = DUNLIN_LOG_WARNING,
    DN_ERROR,
    DN_CRITICAL,
    DN_LEVELS
} dn_level;

extern const char *const dn_level_names[DN_LEVELS];

typedef struct {
    bool is_json;
    size_t length;
    char text[32 << 10];
} dn_log_line;

/* `source` is the logger's name, which only JSON shows. */
void dn_line_begin(dn_log_line *line, bool is_json, dn_level level, const char *source,
                   const char *message);
/* Leaves NULL out. */
void dn_line_add_text(dn_log_line *line, const char *key, const char *text);
void dn_line_add_number(dn_log_line *line, const char *key, double value);
/* To stderr, in one write. */
void dn_line_end(dn_log_line *line);

#endif
