/* The responses that later requests may name. They are kept in memory only, and the one that was
 * used longest ago makes room. Any thread may call this. */
#ifndef DUNLIN_SERVER_AGENTS_STORE_H
#define DUNLIN_SERVER_AGENTS_STORE_H

#include "base/span.h"

typedef struct dn_response_store dn_response_store;

/* A response has the whole conversation, so that it outlives those before it. Items are JSON for
 * dn_write_list, one on each line, and have their "id" first. */
typedef enum {
    DN_STORED_RESPONSE,
    DN_STORED_INPUT,
    DN_STORED_OUTPUT,
    DN_STORED_PARTS
} dn_stored_part;

/* A response is found only with the API key that made it. */
typedef struct {
    dn_text_span id;
    size_t key;
} dn_response_name;

/* NULL when out of memory. */
dn_response_store *dn_response_store_new(size_t most_responses, size_t most_bytes);
void dn_response_store_free(dn_response_store *store);

/* Copies all. False when out of memory. */
bool dn_store_response(dn_response_store *store, dn_response_name name,
                       const dn_text_span parts[DN_STORED_PARTS]);
/* These give false if there is no such response. The first appends the parts from `first` to
 * `last`. */
bool dn_recall_response(dn_response_store *store, dn_response_name name, dn_stored_part first,
                        dn_stored_part last, dn_buffer *out);
bool dn_forget_response(dn_response_store *store, dn_response_name name);

/* The next item of such lines, with its comma, which it takes from them. */
dn_text_span dn_take_stored_item(dn_text_span *lines);
/* As JSON, with its quotes. */
dn_text_span dn_stored_item_id(dn_text_span item);
bool dn_stored_item_has_id(dn_text_span item, const char *id);

#endif
