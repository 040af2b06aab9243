/* Gathers added tokens from tokenizer.json and the files beside it, by transformers' rules. */
#ifndef DUNLIN_TEXT_TOKENIZER_ADDED_CONFIG_H
#define DUNLIN_TEXT_TOKENIZER_ADDED_CONFIG_H

#include "text/tokenizer/added_tokens.h"

/* The old files count only if the settings have no added_tokens_decoder. */
typedef struct {
    json_object *settings;  /* tokenizer_config.json, or an empty object */
    json_object *old_map;   /* special_tokens_map.json, or NULL */
    json_object *old_added; /* added_tokens.json, or NULL */
} dn_tokenizer_config;

/* Free it also after a failure. added_tokens.json is read only for `only_vocabulary`, since a
 * tokenizer.json holds its tokens too. */
dunlin_status dn_tokenizer_config_load(const char *folder, bool only_vocabulary,
                                       dn_tokenizer_config *config, dunlin_error *error);
void dn_tokenizer_config_free(dn_tokenizer_config *config);

extern const char *const dn_token_role_names[DN_TOKEN_ROLES];

/* Reads the "added_tokens" of tokenizer.json. */
dunlin_status dn_read_added_tokens(const json_object *root, const dn_token_table *vocabulary,
                                   dn_added_tokens *added, dunlin_error *error);
/* Then applies the files beside it. A role that they do not fill is -1. */
dunlin_status dn_read_added_config(const dn_tokenizer_config *config,
                                   const dn_token_table *vocabulary, dn_added_tokens *added,
                                   int32_t roles[DN_TOKEN_ROLES], dunlin_error *error);

#endif
