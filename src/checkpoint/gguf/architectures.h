/* How each GGUF architecture differs from the checkpoint that llama.cpp's converter made it of. */
#ifndef DUNLIN_CHECKPOINT_GGUF_ARCHITECTURES_H
#define DUNLIN_CHECKPOINT_GGUF_ARCHITECTURES_H

#include "base/json.h"

typedef enum {
    DN_AS_IT_IS,
    DN_QUERY_HEADS, /* whose rows an architecture may have paired */
    DN_KEY_HEADS,
    DN_VALUE_ROWS,    /* a delta net's value heads, which were grouped by key head, come in turns */
    DN_VALUE_SCALARS, /* the same with one row for each */
    DN_VALUE_COLUMNS,
    DN_RATES,        /* scalars that are stored as -exp(value) */
    DN_TAPS,         /* rows, without the convolution's middle axis */
    DN_ONE_ROW,      /* stored as a vector */
    DN_EACH_EXPERT,  /* a stack that was one tensor for each; the name has a # for its number */
    DN_EACH_GATE_UP, /* the same with two for each: the gate's rows, and then those of "up" */
    DN_GATE_THEN_UP, /* "gate" was joined with the tensor that has "up" in its place */
    DN_GATE_AND_UP   /* the same, with their rows in turns */
} dn_gguf_change;

/* A module in a layer. Its ".weight" or ".bias" follows both names, unless `stored` ends in one or
 * the tensor has none. */
typedef struct {
    const char *stored, *original;
    dn_gguf_change change;
} dn_gguf_name;

typedef struct {
    const char *stored, *original; /* the first follows the architecture's name and a dot */
} dn_gguf_key;

typedef struct {
    const char *name, *model_type;
    const char *settings; /* JSON: what llama.cpp's code knows and the file does not say */
    /* These go before those that all share, may be NULL, and end with {NULL}. */
    const dn_gguf_name *names;
    const dn_gguf_key *keys;
    const char *idle_keys; /* that change nothing for text, as "a|b" */
    bool pairs_rows;       /* the two halves of each head of queries and keys come in turns */
    bool shifts_norms;     /* their weights have had 1 added */
} dn_gguf_architecture;

dunlin_status dn_gguf_find_architecture(const json_object *metadata,
                                        const dn_gguf_architecture **found, dunlin_error *error);

extern const dn_gguf_name dn_gguf_shared_names[];
extern const dn_gguf_key dn_gguf_shared_keys[];

#endif
