/* JSON's symbols and strings, for the reader and for texts that are too large for a tree. */
#ifndef DUNLIN_BASE_JSON_SCANNER_H
#define DUNLIN_BASE_JSON_SCANNER_H

#include "base/buffer.h"

/* A position in JSON text. Each call skips whitespace first. At anything else than what it reads,
 * it gives false and stays at the fault. */
typedef struct {
    const char *at, *end;
    bool strict;             /* refuses raw line breaks and other control characters in strings */
    bool saw_lone_surrogate; /* which became U+FFFD */
} dn_scanner;

static inline void dn_scan_blanks(dn_scanner *scanner)
{
    const char *at = scanner->at;
    while (at < scanner->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    scanner->at = at;
}

static inline bool dn_scan_symbol(dn_scanner *scanner, char symbol)
{
    dn_scan_blanks(scanner);
    bool found = scanner->at < scanner->end && *scanner->at == symbol;
    scanner->at += found;
    return found;
}

/* Appends the bytes of a string whose opening `quote` has been read. They may not be valid UTF-8.
 */
bool dn_scan_rest_of_string(dn_scanner *scanner, char quote, dn_buffer *out);

static inline bool dn_scan_string(dn_scanner *scanner, dn_buffer *out)
{
    return dn_scan_symbol(scanner, '"') && dn_scan_rest_of_string(scanner, '"', out);
}

#endif
