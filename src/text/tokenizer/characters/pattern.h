/* What Split and Replace look for: a string, a regular expression or a kind of character. */
#ifndef DUNLIN_TEXT_TOKENIZER_PATTERN_H
#define DUNLIN_TEXT_TOKENIZER_PATTERN_H

#include "text/tokenizer/fields.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

typedef struct {
    pcre2_code *code;
    bool is_native; /* compiled by the JIT */
} dn_compiled_regex;

/* One of the three is set. */
typedef struct {
    dn_text_span literal;
    bool (*character_test)(int32_t code);
    /* The second also knows the characters newer than Unicode 14, which makes it slower. */
    dn_compiled_regex regex, recent_regex;
} dn_pattern;

/* Reads the "pattern" member, whose text must outlive the result. */
void dn_pattern_read(dn_fields *fields, dn_pattern *pattern);
void dn_pattern_compile(dn_fields *fields, dn_text_span oniguruma, dn_pattern *pattern);
void dn_pattern_free(dn_pattern *pattern);

/* One thread's memory for matching. Start from {0}. */
typedef struct {
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *large_stack;
} dn_matcher;

void dn_matcher_free(dn_matcher *matcher);

/* A walk over the matches in a text, which do not overlap and may be empty. */
typedef struct {
    const dn_pattern *pattern;
    const dn_compiled_regex *regex;
    dn_matcher *matcher;
    dn_text_span text;
    bool found;
    size_t start, end; /* of the match, while `found` */
} dn_search;

dn_search dn_search_start(const dn_pattern *pattern, dn_matcher *matcher, dn_text_span text);
/* Moves to the next match, or clears `found`. */
dunlin_status dn_search_next(dn_search *search, dunlin_error *error);

#endif
