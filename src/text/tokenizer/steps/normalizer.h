/* The "normalizer" section: rewrites the text between added tokens. */
#ifndef DUNLIN_TEXT_TOKENIZER_NORMALIZER_H
#define DUNLIN_TEXT_TOKENIZER_NORMALIZER_H

#include "text/tokenizer/characters/pattern.h"

typedef struct {
    enum { DN_NORMAL_FORM, DN_LOWERCASE, DN_PREPEND, DN_REPLACE, DN_STRIP } kind;
    bool compatible, composed;
    bool strip_left, strip_right;
    dn_pattern pattern;
    dn_text_span content;
} dn_normalizer_step;

typedef struct {
    dn_normalizer_step steps[DN_MAX_SECTION_STEPS];
    size_t count;
} dn_normalizer;

/* A stretch of text on its way to the model. */
typedef struct {
    dn_text_span text;
    bool is_first; /* it begins with the input's first character, which Metaspace may ask */
} dn_piece;

/* `root` must outlive the normalizer. */
dunlin_status dn_normalizer_read(const json_object *root, dn_normalizer *normalizer,
                                 dunlin_error *error);
void dn_normalizer_free(dn_normalizer *normalizer);

/* Afterwards `piece` may point into `scratch`. */
dunlin_status dn_normalize(const dn_normalizer *normalizer, dn_matcher *matcher,
                           dn_buffer scratch[2], dn_piece *piece, dunlin_error *error);

#endif
