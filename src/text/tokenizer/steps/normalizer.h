/* The "normalizer" section: rewrites the text between added tokens. */
#ifndef DUNLIN_TEXT_TOKENIZER_NORMALIZER_H
#define DUNLIN_TEXT_TOKENIZER_NORMALIZER_H

#include "text/tokenizer/characters/charsmap.h"
#include "text/tokenizer/characters/pattern.h"

/* What becomes of a character. */
typedef enum { DN_KEPT, DN_DROPPED, DN_MADE_SPACE, DN_SET_APART } dn_character_fate;

typedef struct {
    enum {
        DN_NORMAL_FORM,
        DN_LOWERCASE,
        DN_PREPEND,
        DN_REPLACE,
        DN_STRIP,
        DN_EDIT,
        DN_CHARSMAP
    } kind;
    bool compatible, composed;
    bool strip_left, strip_right;
    dn_pattern pattern;
    dn_text_span content;
    dn_character_fate (*fate)(int32_t code);
    dn_charsmap charsmap;
} dn_normalizer_step;

typedef struct {
    dn_normalizer_step steps[5 * DN_MAX_SECTION_STEPS]; /* BertNormalizer takes up to five */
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
