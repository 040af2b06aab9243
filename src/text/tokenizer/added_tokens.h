/* Added tokens: strings that become one token wherever they occur, before the model sees it. */
#ifndef DUNLIN_TEXT_TOKENIZER_ADDED_TOKENS_H
#define DUNLIN_TEXT_TOKENIZER_ADDED_TOKENS_H

#include "text/tokenizer/models/vocabulary.h"
#include "text/tokenizer/steps/normalizer.h"

enum { DN_MAX_ADDED_TOKEN_BYTES = 1024 };

typedef struct {
    int32_t id;
    bool single_word, lstrip, rstrip, normalized, special;
} dn_added_token;

typedef enum {
    DN_BOS_TOKEN,
    DN_EOS_TOKEN,
    DN_UNK_TOKEN,
    DN_SEP_TOKEN,
    DN_PAD_TOKEN,
    DN_CLS_TOKEN,
    DN_MASK_TOKEN,
    DN_TOKEN_ROLES
} dn_token_role;

typedef struct {
    dn_text_trie indices;
    bool starts_token[256];
} dn_added_trie;

typedef struct {
    dn_string_set contents;
    dn_added_token *tokens; /* numbered as `contents` */
    size_t capacity;
    size_t new_count;     /* of those that the model lacks */
    dn_string_list forms; /* the contents, normalized where the flag says so */
    dn_added_trie raw, normalized;
    dn_added_trie spelled; /* all of them, by their contents */
} dn_added_tokens;

/* Adds a token or changes its flags, though a special token stays special. As in the library, its
 * id is the model's or else the next free one, whatever the file says. */
void dn_added_tokens_put(dn_fields *fields, dn_added_tokens *added,
                         const dn_token_table *vocabulary, dn_text_span content,
                         dn_added_token flags);
/* Builds the forms and the tries, after the last put. */
dunlin_status dn_added_tokens_finish(dn_added_tokens *added, const dn_normalizer *normalizer,
                                     dunlin_error *error);
void dn_added_tokens_free(dn_added_tokens *added);

/* Says whether the token numbered `index` may match at these bytes. NULL accepts all. */
typedef struct {
    bool (*accepts)(void *user, int32_t index, size_t start, size_t end);
    void *user;
} dn_added_filter;

/* A walk over the added tokens in a text, leftmost and then longest first. Start from {0} but for
 * the first four members. */
typedef struct {
    const dn_added_tokens *added;
    const dn_added_trie *trie;
    dn_text_span text;
    dn_added_filter filter;
    size_t at;       /* where matching goes on */
    size_t consumed; /* the end of the last token, with the whitespace that it swallowed */
    size_t blank_until;
} dn_added_search;

/* Gives the next token's id, or -1 at the end, and the plain text before it. */
int32_t dn_next_added_token(dn_added_search *search, dn_text_span *before);

#endif
