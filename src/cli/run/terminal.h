/* What goes to the terminal: results on stdout; logs and progress on stderr. */
#ifndef DUNLIN_CLI_RUN_TERMINAL_H
#define DUNLIN_CLI_RUN_TERMINAL_H

#include "base/json.h"

#include <stdio.h>

/* Sends the library's logs, and those of dn_log, to stderr, and shows downloads. */
void dn_terminal_start(dunlin_log_level least);
/* Erases an unfinished progress bar, before other output. */
void dn_terminal_clear(void);
/* Writes text from a model or a checkpoint. A terminal gets no control characters but new lines and
 * tabs, since it would obey them. */
void dn_show_text(FILE *file, const char *text, size_t length);
/* A line on stderr. `kind` is such as "warning: ". */
void dn_show_message(const char *kind, const char *message);

/* Draws a bar on a terminal; elsewhere writes a line now and then. `unit` is such as "requests", or
 * NULL for bytes. A task ends with done == total. May be called from any thread, as often as
 * wanted. */
void dn_show_progress(const char *task, uint64_t done, uint64_t total, const char *unit);
/* From now on `write` gets those lines, and no bar is drawn. It must not call this file. */
typedef void dn_progress_writer(const char *task, const char *figures);
void dn_terminal_divert_progress(dn_progress_writer *write);

/* Flushes stdout, and fails if anything written to it was lost. */
dunlin_status dn_flush_output(dunlin_error *error);
dunlin_status dn_print_json(json_object *object, dunlin_error *error);

typedef struct {
    char text[32];
} dn_quantity;

/* Three digits and a decimal prefix: "1.71 GB". */
dn_quantity dn_format_bytes(double bytes);
/* The same for counts: "1.71 B", "135 M". */
dn_quantity dn_format_count(double count);

#endif
