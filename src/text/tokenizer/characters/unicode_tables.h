/* Where the `tokenizers` library's idea of Unicode is not that of PCRE2 and utf8proc. Its parts
 * follow different versions, some older and some newer. Each table is sorted. */
#ifndef DUNLIN_TEXT_TOKENIZER_UNICODE_TABLES_H
#define DUNLIN_TEXT_TOKENIZER_UNICODE_TABLES_H

#include "base/error.h"

typedef struct {
    int32_t first, last;
} dn_code_range;

typedef struct {
    dn_code_range codes;
    const char *category, *script;
} dn_recent_range;

typedef struct {
    dn_code_range codes;
    int32_t to_lower; /* what to add */
} dn_case_range;

/* What its patterns know and Unicode 14 lacks. */
extern const dn_recent_range dn_recent_characters[];
extern const size_t dn_recent_characters_count;
/* What Unicode 14 normalizes and its older normal forms leave alone. */
extern const dn_code_range dn_unnormalized[];
extern const size_t dn_unnormalized_count;
/* What its Digits and Punctuation pre-tokenizers split off. */
extern const dn_code_range dn_numerals[], dn_punctuation[];
extern const size_t dn_numerals_count, dn_punctuation_count;
/* What BertNormalizer removes in cleaning, sets apart and strips, and what StripAccents strips. */
extern const dn_code_range dn_controls[], dn_ideographs[], dn_nonspacing_marks[], dn_marks[];
extern const size_t dn_controls_count, dn_ideographs_count, dn_nonspacing_marks_count,
    dn_marks_count;
/* What it lowercases and Unicode 14 lacks. */
extern const dn_case_range dn_recent_capitals[];
extern const size_t dn_recent_capitals_count;

#endif
