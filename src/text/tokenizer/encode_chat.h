/* A chat's prompt to tokens. *Markers* are the added tokens that give a chat its structure: the
 * special ones, those between <| and |>, and the *tags*: other bracketed ones that the template
 * spells around what others say, such as <tool_response>. */
#ifndef DUNLIN_TEXT_TOKENIZER_ENCODE_CHAT_H
#define DUNLIN_TEXT_TOKENIZER_ENCODE_CHAT_H

#include "base/json.h"
#include "text/tokenizer.h"

/* The markers that some bytes may be part of. */
typedef enum { DN_NO_MARKERS, DN_TAGS_ONLY, DN_ALL_MARKERS } dn_marker_trust;

typedef struct {
    uint32_t start, end;
    dn_marker_trust trust;
} dn_guarded_span;

typedef struct {
    dn_text_span text, template_text;
    const dn_guarded_span *guarded; /* in order; all other bytes are trusted */
    size_t guarded_count;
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
                                   const json_object *config, dunlin_error *error);

#endif
