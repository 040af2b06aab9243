/* Request bodies: parsing within limits, and reading their fields. */
#ifndef DUNLIN_SERVER_BODY_H
#define DUNLIN_SERVER_BODY_H

#include "base/json.h"

/* For JSON from a client, which may not take gigabytes. Texts that share it share its limits. */
dn_json_reader dn_body_reader(void);
/* Parses one object from a client. Messages start with `name`. */
dunlin_status dn_body_parse(const char *text, size_t length, const char *name, json_object **body,
                            dunlin_error *error);
/* Reads a list of ids below `vocab_size` into an array to free(). `key` is for messages. */
dunlin_status dn_body_read_ids(const json_object *list, const char *key, size_t vocab_size,
                               int32_t **ids, size_t *count, dunlin_error *error);

/* A member that is known to be a boolean if it is there. */
bool dn_body_flag(const json_object *object, const char *key, bool fallback);
/* The length of a string's bytes, NULs included. */
size_t dn_body_text_length(const json_object *string);

#endif
