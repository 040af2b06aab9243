/* A model's tokens as tries of bytes. Most tokens are *plain*: whole characters that any JSON
 * string may hold. They have their own trie, which a mask inside a string never walks. */
#ifndef DUNLIN_GRAMMAR_VOCABULARY_H
#define DUNLIN_GRAMMAR_VOCABULARY_H

#include "base/error.h"

typedef struct {
    const char *bytes;
    uint32_t length;
    int32_t id;
    bool is_special; /* allowed only where a grammar names it */
} dn_token_text;

/* In preorder. */
typedef struct {
    uint32_t end;  /* of its subtree */
    int32_t token; /* -1: none */
    uint16_t depth;
    uint8_t byte;
} dn_trie_node;

typedef struct {
    dn_trie_node *nodes;
    size_t count;
} dn_trie;

enum {
    DN_LONGEST_TOKEN = 1024, /* longer ones are never allowed */
    DN_LONGEST_PLAIN = 48    /* characters; longer ones do not count as plain */
};

typedef struct {
    dn_token_text *tokens; /* by id */
    size_t count, mask_words;
    int32_t *special;
    size_t special_count;
    dn_trie plain, others;
    uint64_t *plain_masks; /* for each count of characters, the plain tokens of at most that many */
} dn_vocabulary;

/* Takes over `tokens`, whose bytes must outlive it. Free it also after a failure. */
dunlin_status dn_vocabulary_init(dn_vocabulary *vocabulary, dn_token_text *tokens, size_t count,
                                 dunlin_error *error);
void dn_vocabulary_free(dn_vocabulary *vocabulary);

static inline void dn_mask_allow(uint64_t *mask, size_t token)
{
    mask[token / 64] |= UINT64_C(1) << token % 64;
}

#endif
