/* UTF-8 checks against utf8proc, and repairs against what Python's decoder gives. */
#include "base/utf8.h"
#include "unit.h"

#include <string.h>
#include <utf8proc.h>

#define BAD DN_REPLACEMENT_CHARACTER

static size_t valid_by_utf8proc(const uint8_t *text, size_t length)
{
    size_t at = 0;
    for (utf8proc_int32_t code; at < length;) {
        utf8proc_ssize_t size = utf8proc_iterate(text + at, (utf8proc_ssize_t)(length - at), &code);
        if (size < 0)
            break;
        at += (size_t)size;
    }
    return at;
}

static void test_validity_equals_utf8proc(void **state)
{
    (void)state;
    static const uint8_t edges[] = {0x7f, 0x80, 0xbf, 0xc0};
    for (unsigned start = 0; start <= 0xffff; start++)
        for (size_t rest = 0; rest < 16; rest++) {
            uint8_t text[] = {(uint8_t)(start >> 8), (uint8_t)start, edges[rest / 4],
                              edges[rest % 4]};
            assert_int_equal(dn_utf8_valid_length((const char *)text, sizeof text),
                             valid_by_utf8proc(text, sizeof text));
        }
}

static void test_every_cut_character_is_an_incomplete_tail(void **state)
{
    (void)state;
    for (utf8proc_int32_t code = 0; code <= 0x10ffff; code++) {
        if (!utf8proc_codepoint_valid(code))
            continue;
        char text[5] = "a";
        size_t size = (size_t)utf8proc_encode_char(code, (uint8_t *)text + 1);
        assert_int_equal(dn_utf8_count_characters(text, 1 + size), 2);
        for (size_t kept = 1; kept <= size; kept++) {
            assert_int_equal(dn_utf8_incomplete_tail(text, 1 + kept), kept % size);
            assert_int_equal(dn_utf8_valid_length(text, 1 + kept), kept < size ? 1 : 1 + size);
        }
    }
    static const char *const hopeless[] = {"",         "\x80",     "\xc1",     "\xe0\x9f",
                                           "\xed\xa0", "\xf0\x8f", "\xf4\x90", "\xf5"};
    for (size_t i = 0; i < DN_COUNT(hopeless); i++)
        assert_int_equal(dn_utf8_incomplete_tail(hopeless[i], strlen(hopeless[i])), 0);
}

static void test_each_maximal_invalid_run_becomes_one_replacement(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"x\xc3\xa9y", "x\xc3\xa9y"},
                                           {"x\x80\x80y", "x" BAD BAD "y"},
                                           {"\xf0\x9f\x98x", BAD "x"},
                                           {"x\xe2\x82", "x" BAD},
                                           {"\xe2\xe2\x82\xac", BAD "\xe2\x82\xac"},
                                           {"\xc0\xaf", BAD BAD},
                                           {"\xed\xa0\x80", BAD BAD BAD},
                                           {"\xf4\x90\x80\x80", BAD BAD BAD BAD}};
    for (size_t i = 0; i < DN_COUNT(cases); i++) {
        dn_buffer out = {0};
        dn_utf8_append_lossy(&out, cases[i][0], strlen(cases[i][0]));
        assert_string_equal(out.data, cases[i][1]);
        dn_buffer_free(&out);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_validity_equals_utf8proc),
        cmocka_unit_test(test_every_cut_character_is_an_incomplete_tail),
        cmocka_unit_test(test_each_maximal_invalid_run_becomes_one_replacement),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
