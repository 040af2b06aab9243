/* WordPiece: a word is the longest token that starts it, then the longest that goes on, and so on.
 */
#ifndef DUNLIN_TEXT_TOKENIZER_WORDPIECE_H
#define DUNLIN_TEXT_TOKENIZER_WORDPIECE_H

#include "text/tokenizer/models/vocabulary.h"

typedef struct {
    const dn_token_table *vocabulary;
    dn_text_trie trie;
    int32_t continuing_node; /* where the prefix of a word's later tokens leads, or -1 */
    size_t longest_word;     /* in characters; a longer one is unknown */
} dn_wordpiece;

/* For a vocabulary that has its tokens. `fields` is the "model" section. */
dunlin_status dn_wordpiece_read(dn_fields *fields, dn_token_table *vocabulary,
                                dn_wordpiece *wordpiece);
void dn_wordpiece_free(dn_wordpiece *wordpiece);

dunlin_status dn_wordpiece_encode(const dn_wordpiece *wordpiece, dn_text_span word,
                                  dn_id_list *tokens, dunlin_error *error);

#endif
