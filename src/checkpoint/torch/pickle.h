/* Reads a Python pickle as data. Nothing is imported or called: a global stays a name, and a call
 * stays a record of what would be called with what. */
#ifndef DUNLIN_CHECKPOINT_TORCH_PICKLE_H
#define DUNLIN_CHECKPOINT_TORCH_PICKLE_H

#include "base/error.h"

enum { DN_PICKLE_MAX_STEPS = 4 << 20 };

typedef enum {
    DN_PICKLE_OTHER,   /* None, floats and bytes, which no reader needs yet */
    DN_PICKLE_INTEGER, /* also True and False */
    DN_PICKLE_TEXT,
    DN_PICKLE_TUPLE,
    DN_PICKLE_LIST,
    DN_PICKLE_DICT,       /* items: key, value, key, value... */
    DN_PICKLE_GLOBAL,     /* items: module, name */
    DN_PICKLE_CALL,       /* items: callee, arguments, then the keys and values set on the result */
    DN_PICKLE_PERSISTENT, /* items: the id of something stored outside the pickle */
} dn_pickle_kind;

/* Values may be shared and may contain themselves, so do not walk them without a bound. */
typedef struct dn_pickle_value {
    dn_pickle_kind kind;
    int64_t integer;
    const char *text; /* leads into the pickle; no final NUL */
    size_t text_length;
    struct dn_pickle_value **items;
    size_t count, capacity;
    struct dn_pickle_value *older; /* chains all values, for freeing */
} dn_pickle_value;

typedef struct {
    const dn_pickle_value *root;
    dn_pickle_value *newest;
} dn_pickle;

/* Reads protocols 2 to 5. `bytes` must outlive `pickle`. Free it after a failure too. */
dunlin_status dn_pickle_read(const uint8_t *bytes, size_t size, dn_pickle *pickle,
                             dunlin_error *error);
void dn_pickle_free(dn_pickle *pickle);

/* These accept NULL, so that they can be chained. */

/* Item `index` of `value`, if `value` is of that kind and has one; otherwise NULL. */
const dn_pickle_value *dn_pickle_item(const dn_pickle_value *value, dn_pickle_kind kind,
                                      size_t index);
bool dn_pickle_is_global(const dn_pickle_value *value, const char *module, const char *name);

#endif
