/* Gathers added tokens from tokenizer.json and the files beside it, by transformers' rules. */
#ifndef DUNLIN_TEXT_TOKENIZER_ADDED_CONFIG_H
#define DUNLIN_TEXT_TOKENIZER_ADDED_CONFIG_H

#include "text/tokenizer/added_tokens.h"

/* Reads the "added_tokens" of tokenizer.json. */
dunlin_status dn_read_added_tokens(const json_object *root, const dn_bpe *bpe,
                                   dn_added_tokens *added, dunlin_error *error);
/* Then applies tokenizer_config.json and special_tokens_map.json. A token that they do not name is
 * -1. */
dunlin_status dn_read_added_config(const char *folder, const dn_bpe *bpe, dn_added_tokens *added,
                                   int32_t *bos, int32_t *eos, dunlin_error *error);

#endif
