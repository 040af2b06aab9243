/* A batch's requests, in OpenAI's JSON Lines format. */
#ifndef DUNLIN_SERVER_BATCH_INPUT_H
#define DUNLIN_SERVER_BATCH_INPUT_H

#include "base/digest.h"
#include "base/json.h"

typedef struct {
    const char *text; /* without the white space around it */
    size_t length, number;
    dn_digest digest; /* of the request, however it is spaced; of a bad line, with its number */
    bool done;
} dn_batch_line;

typedef struct {
    dn_buffer text;
    dn_batch_line *lines; /* all but the blank ones */
    size_t count, capacity;
    size_t max_line_bytes;
    json_object *first_lines; /* from a custom_id's digest to the index of the first line with it */
} dn_batch_input;

/* "-" is stdin. Free the input after a failure too. */
dunlin_status dn_batch_input_read(dn_batch_input *input, const char *path, size_t max_line_bytes,
                                  dunlin_error *error);
void dn_batch_input_free(dn_batch_input *input);

/* Gives an object whose custom_id is a string, or else says what is wrong with the line. */
dunlin_status dn_batch_parse_line(const dn_batch_input *input, const dn_batch_line *line,
                                  json_object **request, dunlin_error *error);
dunlin_status dn_custom_id_digest(json_object *custom_id, dn_digest *digest, dunlin_error *error);
/* The first line with the custom_id of this digest, or NULL. */
dn_batch_line *dn_batch_find_line(const dn_batch_input *input, const dn_digest *custom_id);

/* Whether two names of a model are equal, or lead to one folder. */
bool dn_is_same_model(const char *name, const char *other_name);

#endif
