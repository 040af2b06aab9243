/* The keys that sparse attention chooses, against counting each key's betters. */
#include "base/error.h"
#include "executor/cpu/sparse/choice.h"
#include "random.h"
#include "unit.h"

#include <math.h>

enum { MOST_KEYS = 200, WORDS = MOST_KEYS / 32 + 1 };

static bool is_marked(const uint32_t *words, size_t key)
{
    return words[key / 32] >> key % 32 & 1;
}

static void test_the_highest_are_marked_and_the_earlier_wins_a_tie(void **state)
{
    (void)state;
    static const float common[] = {0,  -0.0F,         1,        1 + 0x1p-23F,
                                   -1, -1 - 0x1p-23F, INFINITY, -INFINITY};
    uint64_t random = 1;
    for (size_t round = 0; round < 300; round++) {
        float score_S[MOST_KEYS];
        for (size_t s = 0; s < MOST_KEYS; s++)
            score_S[s] = one_in(&random, 1 + round % 4)
                             ? common[random_size(&random, 0, DN_COUNT(common) - 1)]
                             : (float)random_size(&random, 0, 100000) / 999 - 50;
        dn_range seen = {random_size(&random, 0, 40), random_size(&random, 1, MOST_KEYS - 40)};
        size_t chosen = random_size(&random, 1, seen.count), end = seen.first + seen.count;
        uint32_t words[WORDS];
        memset(words, 0xff, sizeof words);
        dn_mark_highest(score_S, seen, chosen, words);
        for (size_t s = 0; s < end; s++) {
            size_t betters = 0;
            for (size_t other = seen.first; other < end; other++)
                betters +=
                    score_S[other] > score_S[s] || (score_S[other] == score_S[s] && other < s);
            assert_int_equal(is_marked(words, s), s >= seen.first && betters < chosen);
        }
    }
}

static void test_the_count_holds_with_nans(void **state)
{
    (void)state;
    const float score_S[] = {NAN, 1, -NAN, NAN, 0, NAN};
    for (size_t chosen = 1; chosen <= DN_COUNT(score_S); chosen++) {
        uint32_t word;
        dn_mark_highest(score_S, (dn_range){0, DN_COUNT(score_S)}, chosen, &word);
        assert_int_equal(__builtin_popcount(word), chosen);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_highest_are_marked_and_the_earlier_wins_a_tie),
        cmocka_unit_test(test_the_count_holds_with_nans),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
