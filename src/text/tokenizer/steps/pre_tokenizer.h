/* The "pre_tokenizer" section: cuts normalized text into the words that the model sees. */
#ifndef DUNLIN_TEXT_TOKENIZER_PRE_TOKENIZER_H
#define DUNLIN_TEXT_TOKENIZER_PRE_TOKENIZER_H

#include "text/tokenizer/steps/normalizer.h"

/* What becomes of the matches of a split. */
typedef enum {
    DN_ISOLATED,
    DN_REMOVED,
    DN_CONTIGUOUS,
    DN_MERGED_WITH_PREVIOUS,
    DN_MERGED_WITH_NEXT
} dn_split_behavior;

typedef enum { DN_PREFIX_ALWAYS, DN_PREFIX_FIRST, DN_PREFIX_NEVER } dn_prefix_scheme;

typedef struct {
    enum { DN_SPLIT, DN_MARK_SPACES, DN_SPELL_BYTES, DN_CUT_LONG } kind;
    dn_pattern pattern;
    dn_split_behavior behavior;
    bool invert;
    dn_text_span mark; /* stands for a space, and starts the pieces that `scheme` names */
    dn_prefix_scheme scheme;
    /* A long text is cut after this many characters, and within runs of blanks or of others. */
    size_t longest_piece, longest_run;
} dn_pre_tokenizer_step;

/* ByteLevel, which may occur once, takes up to three steps, and the others up to two. */
enum { DN_MAX_PRE_TOKENIZER_STEPS = 2 * DN_MAX_SECTION_STEPS + 1 };

typedef struct {
    dn_pre_tokenizer_step steps[DN_MAX_PRE_TOKENIZER_STEPS];
    size_t count;
    bool has_byte_level, has_metaspace;
} dn_pre_tokenizer;

/* `root` must outlive the pre-tokenizer. */
dunlin_status dn_pre_tokenizer_read(const json_object *root, dn_pre_tokenizer *pre_tokenizer,
                                    dunlin_error *error);
void dn_pre_tokenizer_free(dn_pre_tokenizer *pre_tokenizer);
/* Of a Metaspace, whether pre-tokenizer or decoder. */
dn_prefix_scheme dn_read_prefix_scheme(dn_fields *fields);

/* One thread's use of a pre-tokenizer. Words arrive in order and are never empty. */
typedef struct {
    const dn_pre_tokenizer *pre_tokenizer;
    dunlin_status (*take_word)(void *user, dn_text_span word);
    void *user;
    dn_matcher *matcher;
    dunlin_error *error;
    dn_buffer rewritten[DN_MAX_PRE_TOKENIZER_STEPS];
} dn_word_cutter;

dunlin_status dn_cut_words(dn_word_cutter *cutter, dn_piece piece);
void dn_word_cutter_free(dn_word_cutter *cutter);

#endif
