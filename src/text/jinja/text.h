/* Python's operations on strings. Offsets are in bytes; results borrow their input if they can. */
#ifndef DUNLIN_TEXT_JINJA_TEXT_H
#define DUNLIN_TEXT_JINJA_TEXT_H

#include "text/jinja/value.h"

#define DN_NOT_FOUND SIZE_MAX

/* text.c */

typedef enum { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } dn_side;

/* The character at *at, which it moves across that. */
int32_t dn_string_next(dn_value string, size_t *at);
size_t dn_string_count_characters(dn_jinja *jinja, dn_value string);
/* The offset of the character at `index`, or the length. Negative indices count from the end. */
size_t dn_string_offset(dn_jinja *jinja, dn_value string, int64_t index);
dn_value dn_string_part(dn_value string, size_t start, size_t end);

size_t dn_string_find(dn_jinja *jinja, dn_value string, dn_value part, size_t start);
size_t dn_string_find_last(dn_jinja *jinja, dn_value string, dn_value part);
bool dn_string_has_affix(dn_jinja *jinja, dn_value string, dn_value affix, dn_side side);

/* Removes whitespace, without counting steps. */
dn_value dn_string_trim(dn_value string, dn_side sides);
/* `characters` and `separator` may be none, for whitespace. A negative `most` is no limit. */
dn_value dn_string_strip(dn_jinja *jinja, dn_value string, dn_value characters, dn_side sides);
dn_value dn_string_split(dn_jinja *jinja, dn_value string, dn_value separator, int64_t most,
                         dn_side from);
dn_value dn_string_split_lines(dn_jinja *jinja, dn_value string, bool keep_ends);
dn_value dn_string_replace(dn_jinja *jinja, dn_value string, dn_value old, dn_value replacement,
                           int64_t most);
/* Escapes for HTML, unless the string is markup already. The result is markup. */
dn_value dn_string_escape(dn_jinja *jinja, dn_value string);

/* unicode.c */

typedef enum {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE,
    CASE_TITLE,       /* Python's: a word starts after any character without case */
    CASE_TITLE_FILTER /* Jinja's: a word starts after a space, a dash or an opening bracket */
} dn_case;

typedef enum {
    CLASS_ALPHA,
    CLASS_ALNUM,
    CLASS_DECIMAL,
    CLASS_DIGIT,
    CLASS_SPACE,
    CLASS_LOWER,
    CLASS_UPPER
} dn_character_class;

bool dn_character_is_space(int32_t character);
bool dn_character_is_printable(int32_t character);
bool dn_character_is(int32_t character, dn_character_class wanted);
void dn_character_write(dn_jinja *jinja, int32_t character);
/* isalpha() and its kin. */
bool dn_string_is_all(dn_jinja *jinja, dn_value string, dn_character_class wanted);
dn_value dn_string_change_case(dn_jinja *jinja, dn_value string, dn_case wanted);

/* format.c */

/* `format % values` */
dn_value dn_string_format_percent(dn_jinja *jinja, dn_value format, dn_value values);
/* `format.format(*positional, **named)` */
dn_value dn_string_format_braces(dn_jinja *jinja, dn_value format, dn_value positional,
                                 const dn_dict *named);

#endif
