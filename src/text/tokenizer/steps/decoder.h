/* The "decoder" section, worked out at load into the bytes of each token. */
#ifndef DUNLIN_TEXT_TOKENIZER_DECODER_H
#define DUNLIN_TEXT_TOKENIZER_DECODER_H

#include "text/tokenizer/added_tokens.h"

typedef enum { DN_TOKEN_UNUSED, DN_TOKEN_PLAIN, DN_TOKEN_SPECIAL } dn_token_kind;

typedef struct {
    size_t size; /* of these three, which ids index */
    uint8_t *kinds;
    dn_string_list bytes;
    dn_string_list opening_bytes; /* at the start of a text; left empty if they would be the same */
    bool opens_at_first_byte;     /* the start lasts past tokens that have no bytes */
    bool replaces_each_byte;      /* of a broken character, and not the character as a whole */
} dn_token_decoder;

dunlin_status dn_token_decoder_read(const json_object *root, const dn_token_table *vocabulary,
                                    const dn_added_tokens *added, dn_token_decoder *decoder,
                                    dunlin_error *error);
void dn_token_decoder_free(dn_token_decoder *decoder);

#endif
