/* Rewrites an Oniguruma pattern so that PCRE2 reads it the same way. Only constructs known to
 * agree are passed on; the rest is refused by name. */
#ifndef DUNLIN_TEXT_TOKENIZER_ONIGURUMA_H
#define DUNLIN_TEXT_TOKENIZER_ONIGURUMA_H

#include "base/span.h"

/* With `recent`, properties also list their characters that are newer than Unicode 14. Compile the
 * result as UTF and MULTILINE, with LF as the newline. */
dunlin_status dn_translate_oniguruma(dn_text_span source, bool recent, dn_buffer *out,
                                     dunlin_error *error);

#endif
