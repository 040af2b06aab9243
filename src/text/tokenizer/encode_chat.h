/* A chat's prompt to tokens. *Markers* are the added tokens that give a chat its structure: the
 * special ones, those between <| and |>, and the bracketed ones that the template spells. */
#ifndef DUNLIN_TEXT_TOKENIZER_ENCODE_CHAT_H
#define DUNLIN_TEXT_TOKENIZER_ENCODE_CHAT_H

#include "base/span.h"
#include "text/tokenizer.h"

typedef struct {
    dn_text_span text, template_text;
    const dunlin_span *plain; /* bytes that are never part of a marker, in order */
    size_t plain_count;
    /* Bytes, which become the tokens that hold them, less outer whitespace. Blank ones: {0, 0}. */
    dunlin_span *spans;
    size_t span_count;
    bool add_special_tokens;
} dn_chat_text;

/* Release *tokens with free(). */
dunlin_status dn_tokenize_chat(const dn_tokenizer *tokenizer, const dn_chat_text *chat,
                               int32_t **tokens, size_t *count, dunlin_error *error);

/* Sets `spaces_chats` and `chat_spacing`, from the configs in `folder`. */
dunlin_status dn_read_chat_spacing(dn_tokenizer *tokenizer, const char *folder,
                                   dunlin_error *error);

#endif
