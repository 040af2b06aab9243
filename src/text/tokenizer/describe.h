/* What a tokenizer tells of itself, as members of a JSON object, each followed by a comma. */
#ifndef DUNLIN_TEXT_TOKENIZER_DESCRIBE_H
#define DUNLIN_TEXT_TOKENIZER_DESCRIBE_H

#include "base/buffer.h"
#include "text/tokenizer.h"

/* Its sizes, its added tokens, and those with roles such as eos_token. */
void dn_describe_tokenizer(const dn_tokenizer *tokenizer, dn_buffer *out);
/* "tokens": each id's name as the files spell it, or null. */
void dn_describe_vocabulary(const dn_tokenizer *tokenizer, dn_buffer *out);
/* Its folder and the settings there. No comma follows these. */
dunlin_status dn_describe_tokenizer_files(const char *folder, dn_buffer *out, dunlin_error *error);

#endif
