/* The GGUF container: metadata and a table of tensors, in one file or several parts. */
#ifndef DUNLIN_CHECKPOINT_GGUF_FILE_H
#define DUNLIN_CHECKPOINT_GGUF_FILE_H

#include "base/json.h"
#include "base/span.h"
#include "checkpoint/tensors.h"

#define DN_GGUF_ROPE_DIVISORS "rope_freqs.weight"
#define DN_GGUF_ROPE_SHORT "rope_factors_short.weight"
#define DN_GGUF_ROPE_LONG "rope_factors_long.weight"

enum { DN_GGUF_F32 = 6, DN_GGUF_STRING = 8 };

/* The lists that are too long for a tree. */
typedef enum {
    DN_GGUF_TOKENS,
    DN_GGUF_MERGES,
    DN_GGUF_SCORES,
    DN_GGUF_TOKEN_TYPES,
    DN_GGUF_LISTS
} dn_gguf_list_name;

/* All of it lies within the header. */
typedef struct {
    size_t start, count;
    uint64_t type;
} dn_gguf_list;

typedef struct {
    dn_buffer header; /* of the first part */
    /* By key. A list of equal numbers is that number, and a long one a text that says so. */
    json_object *metadata;
    dn_gguf_list lists[DN_GGUF_LISTS];
    dn_tensors tensors; /* under the file's names, with the outermost axis first */
} dn_gguf;

/* `path` is the file or any of its parts. Without `with_tensors` only the metadata are read. Close
 * it also after a failure. */
dunlin_status dn_gguf_open(const char *path, bool with_tensors, dn_gguf *gguf, dunlin_error *error);
void dn_gguf_close(dn_gguf *gguf);

typedef dunlin_status dn_gguf_supply(void *context, size_t offset, size_t bytes,
                                     dunlin_error *error);
/* For a part that is still all holes: has `supply` write what config and tokenizer are made of. */
dunlin_status dn_gguf_fill_in(const char *path, size_t part, dn_gguf_supply *supply, void *context,
                              dunlin_error *error);

/* Whether it is one of the three tensors that hold settings. */
bool dn_gguf_is_for_rope(const char *tensor);
/* Takes over `item` also on failure. NULL for either is a failed allocation. */
bool dn_gguf_append(json_object *list, json_object *item);
/* Reads the string at *at in a list of strings, and steps over it. */
dn_text_span dn_gguf_next_string(const dn_gguf *gguf, size_t *at);
double dn_gguf_number_at(const dn_gguf *gguf, dn_gguf_list_name list, size_t index);

#endif
