/* How each byte-level tokenizer cuts a text into words. The file has only a name for that. */
#ifndef DUNLIN_CHECKPOINT_GGUF_PATTERNS_H
#define DUNLIN_CHECKPOINT_GGUF_PATTERNS_H

#include <stdbool.h>

typedef struct {
    const char *names;       /* in tokenizer.ggml.pre, as "a|b" */
    const char *patterns[3]; /* which apply in turn */
    bool takes_whole_words;  /* one that is in the vocabulary needs no merges */
    bool adds_bos;           /* unless the file says otherwise */
    bool composes;           /* text is normalised to NFC */
} dn_gguf_splitting;

/* NULL for an unknown name. */
const dn_gguf_splitting *dn_gguf_splitting_named(const char *name);

#endif
