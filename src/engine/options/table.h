/* The one table of a request's options. The library, the server's routes and the command's flags
 * all take their names, types and ranges from it. */
#ifndef DUNLIN_ENGINE_OPTIONS_TABLE_H
#define DUNLIN_ENGINE_OPTIONS_TABLE_H

#include "base/json.h"

/* Bits for the objects in which an option may stand. */
enum {
    DN_OF_SAMPLING = 1, /* the library's two */
    DN_OF_CHAT = 2,
    DN_OF_ADAPTER_ROUTES = 1 << 20, /* which read their own fields */
    DN_OF_CONTROL_ROUTES = 1 << 21, /* so do these, and their body may be empty */
    DN_OF_COMPLETIONS_ROUTE = 4,
    DN_OF_CHAT_ROUTE = 8,
    DN_OF_TOKENIZE_ROUTE = 16,
    DN_OF_DETOKENIZE_ROUTE = 32,
    DN_OF_POOLING_ROUTE = 64, /* these two read their own fields */
    DN_OF_SCORE_ROUTE = 128
};

typedef enum {
    DN_A_BOOLEAN,
    DN_AN_INTEGER,
    DN_A_COUNT, /* of tokens: an integer that a flag may write as 4K */
    DN_A_NUMBER,
    DN_A_STRING,
    DN_A_LIST,
    DN_A_LIST_OF_IDS,
    DN_A_LIST_OF_STRINGS,
    DN_AN_OBJECT,
    DN_A_STRING_OR_LIST,
    DN_A_STRING_OR_OBJECT
} dn_option_type;

typedef struct {
    const char *key;
    dn_option_type type;
    unsigned places;
    const char *help; /* with it, the option is also a flag of `dunlin run` */

    double least, most; /* the range of a number, if they differ */
    bool nonzero;
    const char *idle; /* the values, as "a|b", that do no harm outside its places */
} dn_option;

enum { DN_MAX_OPTIONS = 96 };
/* Ends with a row without a key. A key has several rows where its type depends on the place. */
extern const dn_option dn_request_options[];

/* The first row of `key` in any of the places, or NULL. */
const dn_option *dn_find_option(const char *key, unsigned places);

/* As dn_field_integer and dn_field_number, in the range of the sampling option `key`. */
int64_t dn_sampling_integer(dn_fields *fields, const char *key, int64_t fallback);
double dn_sampling_number(dn_fields *fields, const char *key, double fallback);

/* Sets the members of `from` that may stand in all of `places`. */
dunlin_status dn_copy_options(json_object *to, const json_object *from, unsigned places,
                              dunlin_error *error);

#endif
