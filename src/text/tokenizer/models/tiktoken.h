/* Kimi's tokenizer: tiktoken.model, with the ids of the `tiktoken` library. The file holds only a
 * vocabulary. The rest is in the checkpoint's Python class, so only known classes are read. */
#ifndef DUNLIN_TEXT_TOKENIZER_TIKTOKEN_H
#define DUNLIN_TEXT_TOKENIZER_TIKTOKEN_H

#include "text/tokenizer/parts.h"

#define DN_TIKTOKEN_FILE "tiktoken.model"

enum { DN_TIKTOKEN_MAX_FILE_BYTES = 32 << 20 };

/* Fills the parts that a tokenizer.json would. `text` is the file's. */
dunlin_status dn_tiktoken_read(dn_tokenizer *tokenizer, const char *folder, dn_text_span text,
                               const json_object *config, dunlin_error *error);

#endif
