/* What a loaded tokenizer is made of, in the order in which text passes through. */
#ifndef DUNLIN_TEXT_TOKENIZER_PARTS_H
#define DUNLIN_TEXT_TOKENIZER_PARTS_H

#include "text/tokenizer.h"
#include "text/tokenizer/models/token_model.h"
#include "text/tokenizer/steps/decoder.h"
#include "text/tokenizer/steps/post_processor.h"
#include "text/tokenizer/steps/pre_tokenizer.h"

struct dn_tokenizer {
    json_object *root; /* tokenizer.json without vocab and merges; the steps borrow its strings */
    dn_added_tokens added;
    dn_normalizer normalizer;
    dn_pre_tokenizer pre_tokenizer;
    dn_token_model model;
    dn_post_processor post_processor;
    dn_token_decoder decoder;
    int32_t roles[DN_TOKEN_ROLES]; /* ids, or -1 */
    bool spaces_chats; /* by `chat_spacing` alone, without the normalizer and pre-tokenizer */
    dn_prefix_scheme chat_spacing;
};

#endif
