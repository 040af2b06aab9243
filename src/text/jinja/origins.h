/* Where each byte of a string came from. Every operation that copies or rewrites text carries this
 * along, beside the bytes, so neither a template nor its input can see or forge it. */
#ifndef DUNLIN_TEXT_JINJA_ORIGINS_H
#define DUNLIN_TEXT_JINJA_ORIGINS_H

#include "text/jinja/value.h"

/* The allocation that a string or list lies in. Only a value that ends exactly at `next` may grow
 * into the unused end, so values that share the earlier bytes never see a change. */
struct dn_storage {
    char *next;
    size_t left;
    const char *start; /* which `origins` count from */
    dn_origin_list origins;
};

/* Appends a run that starts no earlier than the last one ends. */
void dn_origins_add(dn_jinja *jinja, dn_origin_list *list, size_t start, size_t end,
                    uint32_t origin);
/* Appends the runs of `string`, whose bytes were copied to the offset `at`. */
void dn_origins_copy(dn_jinja *jinja, dn_origin_list *list, size_t at, dn_value string);
/* Moves the runs from the offset `mark` on to `string`, which has no storage yet. */
void dn_origins_move(dn_jinja *jinja, dn_origin_list *list, size_t mark, dn_value *string);

/* Gives a string that has no storage yet its origins. */
void dn_string_label(dn_jinja *jinja, dn_value *string, dn_jinja_label label);
uint32_t dn_string_origin_at(dn_value string, size_t at);
/* What was written since the output had the length `mark` stands for the byte `at` of `string`. */
void dn_output_inherits(dn_jinja *jinja, size_t mark, dn_value string, size_t at);

#endif
