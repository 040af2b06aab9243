/* Classes of characters and changes of case, as Python has them. */
#include "text/jinja/origins.h"
#include "text/jinja/text.h"

#include <utf8proc.h>

enum { CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, DOTTED_I = 0x130, DOT_ABOVE = 0x307 };

static bool in_categories(int32_t character, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(character);
    return category >= first && category <= last;
}

static bool has_case(int32_t character)
{
    return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

bool dn_character_is_space(int32_t character)
{
    if (character < 0x80)
        return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ');
    return character == 0x85 ||
           in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool dn_character_is_printable(int32_t character)
{
    return character == ' ' || in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

static bool is_raised_lowered_or_circled_digit(int32_t character)
{
    return character == 0xb2 || character == 0xb3 || character == 0xb9 ||
           (character >= 0x2460 && character <= 0x2468) ||
           (character >= 0x2070 && character <= 0x2089 &&
            utf8proc_category(character) == UTF8PROC_CATEGORY_NO);
}

bool dn_character_is(int32_t character, dn_character_class wanted)
{
    bool is_letter = in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
    utf8proc_category_t category = utf8proc_category(character);
    switch (wanted) {
    case CLASS_ALPHA:
        return is_letter;
    case CLASS_ALNUM:
        return is_letter || in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
    case CLASS_DECIMAL:
        return category == UTF8PROC_CATEGORY_ND;
    case CLASS_DIGIT:
        return category == UTF8PROC_CATEGORY_ND || is_raised_lowered_or_circled_digit(character);
    case CLASS_SPACE:
        return dn_character_is_space(character);
    case CLASS_LOWER:
        return category == UTF8PROC_CATEGORY_LL;
    default:
        return category == UTF8PROC_CATEGORY_LU;
    }
}

void dn_character_write(dn_jinja *jinja, int32_t character)
{
    utf8proc_uint8_t bytes[4];
    size_t length = (size_t)utf8proc_encode_char(character, bytes);
    dn_jinja_write(jinja, (const char *)bytes, length);
}

bool dn_string_is_all(dn_jinja *jinja, dn_value string, dn_character_class wanted)
{
    bool only_cased = wanted == CLASS_LOWER || wanted == CLASS_UPPER, found = false;
    for (size_t at = 0; at < string.length;) {
        int32_t character = dn_string_next(string, &at);
        dn_jinja_spend(jinja, 1);
        if (only_cased && !has_case(character))
            continue;
        if (!dn_character_is(character, wanted))
            return false;
        found = true;
    }
    return found;
}

/* A few letters, such as ß and the ligatures, have capitals of several characters. utf8proc knows
 * those only through case folding. */
static void write_capital(dn_jinja *jinja, int32_t character, bool title)
{
    utf8proc_int32_t folded[4];
    utf8proc_ssize_t count = 0;
    if (character >= 0x80 && !dn_character_is(character, CLASS_UPPER))
        count = utf8proc_decompose_char(character, folded, 4, UTF8PROC_CASEFOLD, NULL);
    if (count < 2) {
        folded[0] = character;
        count = 1;
    }
    dn_character_write(jinja, title ? utf8proc_totitle(folded[0]) : utf8proc_toupper(folded[0]));
    bool rest_is_small = title && has_case(folded[0]);
    for (utf8proc_ssize_t i = 1; i < count; i++)
        dn_character_write(jinja, rest_is_small ? folded[i] : utf8proc_toupper(folded[i]));
}

static void write_small(dn_jinja *jinja, int32_t previous, int32_t character, int32_t next)
{
    bool ends_word = character == CAPITAL_SIGMA && has_case(previous) && !has_case(next);
    dn_character_write(jinja, ends_word ? FINAL_SIGMA : utf8proc_tolower(character));
    if (character == DOTTED_I)
        dn_character_write(jinja, DOT_ABOVE);
}

static bool wants_capital(dn_case wanted, bool is_first, int32_t previous)
{
    switch (wanted) {
    case CASE_CAPITALIZE:
        return is_first;
    case CASE_TITLE:
        return !has_case(previous);
    case CASE_TITLE_FILTER:
        return dn_character_is_space(previous) ||
               (previous > 0 && previous < 0x80 && strchr("-({[<", previous));
    default:
        return wanted == CASE_UPPER;
    }
}

dn_value dn_string_change_case(dn_jinja *jinja, dn_value string, dn_case wanted)
{
    size_t mark = jinja->output.length;
    int32_t previous = ' ';
    for (size_t at = 0; at < string.length;) {
        size_t written = jinja->output.length;
        bool capital = wants_capital(wanted, at == 0, previous);
        int32_t character = dn_string_next(string, &at);
        int32_t next = at < string.length ? dn_string_next(string, &(size_t){at}) : ' ';
        if (capital)
            write_capital(jinja, character, wanted == CASE_CAPITALIZE || wanted == CASE_TITLE);
        else
            write_small(jinja, previous, character, next);
        dn_output_inherits(jinja, written, string, at - 1);
        previous = character;
    }
    dn_value changed = dn_string_take(jinja, mark);
    changed.flavor = wanted == CASE_TITLE_FILTER ? FLAVOR_PLAIN : string.flavor;
    return changed;
}
