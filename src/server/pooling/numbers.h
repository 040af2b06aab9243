/* Writes a pooled result as JSON: in numbers, or as base64 of its bytes. */
#ifndef DUNLIN_SERVER_POOLING_NUMBERS_H
#define DUNLIN_SERVER_POOLING_NUMBERS_H

#include "base/json.h"
#include "base/numbers.h"

typedef struct {
    bool is_base64, is_big_endian;
    dn_float_type type; /* of those bytes */
} dn_vector_style;

dn_vector_style dn_vector_style_read(dn_fields *fields);

/* With enough digits to read it back. It must be finite. */
void dn_write_float(dn_buffer *out, float value);
/* A list, or with `by_token` a list of rows. */
void dn_write_values(dn_buffer *out, const dunlin_output *output, dn_vector_style style,
                     bool by_token);

#endif
