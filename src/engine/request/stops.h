/* Finds stop strings in text that arrives in pieces, in time linear in the text. */
#ifndef DUNLIN_ENGINE_REQUEST_STOPS_H
#define DUNLIN_ENGINE_REQUEST_STOPS_H

#include "base/json.h"

typedef struct {
    char *text;
    size_t length;
    uint16_t *fallback; /* for each length matched, the longest shorter match that it ends with */
} dn_stop_string;

typedef struct {
    dn_stop_string *strings;
    size_t count;
} dn_stop_strings;

/* Reads "stop": a string or a list of them. */
void dn_stop_strings_read(dn_fields *fields, dn_stop_strings *stops);
void dn_stop_strings_free(dn_stop_strings *stops);

/* Advances `matched`, which has for each string how much of it the text ends with. Returns the
 * first string that this byte completes, or NULL. */
const dn_stop_string *dn_stop_strings_advance(const dn_stop_strings *stops, uint16_t *matched,
                                              char byte);
/* How many bytes at the end of the text may yet turn out to belong to a stop string. */
size_t dn_stop_strings_pending(const dn_stop_strings *stops, const uint16_t *matched);

#endif
