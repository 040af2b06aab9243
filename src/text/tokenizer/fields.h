/* What the readers of tokenizer.json's sections share. */
#ifndef DUNLIN_TEXT_TOKENIZER_FIELDS_H
#define DUNLIN_TEXT_TOKENIZER_FIELDS_H

#include "base/json.h"
#include "text/tokenizer/characters/unicode.h"

enum { DN_MAX_TOKEN_ID = (1 << 22) - 1, DN_MAX_SECTION_STEPS = 32, DN_MAX_STEP_TEXT_BYTES = 256 };

/* A string of valid UTF-8, borrowed from `value`. Failures name `key` and give an empty span. */
dn_text_span dn_value_span(dn_fields *fields, const char *key, json_object *value);
/* A required member: a string of at most DN_MAX_STEP_TEXT_BYTES, or of exactly one character. */
dn_text_span dn_field_step_text(dn_fields *fields, const char *key);
dn_text_span dn_field_character(dn_fields *fields, const char *key);

/* Records "`what` is not supported", unless there is a failure already. */
void dn_fields_refuse(dn_fields *fields, const char *format, ...) DN_PRINTF(2, 3);

/* A row of a section's table: how to add a step of this "type" to what is being built. */
typedef struct {
    const char *type;
    void (*read)(dn_fields *fields, void *built);
} dn_step_reader;

typedef struct {
    const char *key;      /* in tokenizer.json */
    const char *list_key; /* where a "Sequence" keeps its steps */
    const dn_step_reader *readers;
    size_t reader_count;
} dn_section;

/* Calls a reader for each step, at most DN_MAX_SECTION_STEPS in all, and refuses other types. */
dunlin_status dn_read_section(const json_object *root, const dn_section *section, void *built,
                              dunlin_error *error);

#endif
