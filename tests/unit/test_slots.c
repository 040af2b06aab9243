/* Which snapshots of recurrent states are kept. */
#include "unit.h"

#include "cache/slots.h"

enum { CHATS = 8, PAGES = 400, SYSTEM_PAGES = 10 };

static dn_slots *slots;

/* All chats start with the same system prompt. */
static dn_prefix prefix(size_t chat, size_t pages)
{
    static dn_page_key keys[CHATS][PAGES];
    for (size_t page = 0; page < pages; page++)
        keys[chat][page] = (dn_page_key){{page, page < SYSTEM_PAGES ? 0 : chat, 1}};
    return (dn_prefix){keys[chat], pages};
}

static void begin(size_t count, size_t most_snapshots)
{
    assert_int_equal(dn_slots_create(count, most_snapshots, &slots, NULL), DUNLIN_OK);
}

static int end(void **state)
{
    (void)state;
    dn_slots_free(slots);
    return 0;
}

static bool save(size_t chat, size_t pages, dn_prospect prospect)
{
    dn_slot slot = dn_slots_add_snapshot(slots, prefix(chat, pages), prospect);
    dn_slots_end_step(slots);
    return slot != DN_NO_SLOT;
}

/* A prompt of `pages` and a reply of 4. Returns the pages that it had to run. */
static size_t take_turn(size_t chat, size_t pages)
{
    size_t hit = dn_slots_reach(slots, prefix(chat, pages));
    dn_slot source, own = dn_slots_take(slots, prefix(chat, hit), &source);
    assert_true(own != DN_NO_SLOT && own != source && (source == DN_NO_SLOT) == (hit == 0));
    dn_slots_end_step(slots);
    if (hit < SYSTEM_PAGES)
        save(chat, SYSTEM_PAGES, DN_LIKELY);
    save(chat, pages, DN_LIKELY);
    for (size_t more = 1; more <= 4; more++)
        save(chat, pages + more, DN_PASSING);
    dn_slots_release(slots, own);
    return pages - hit;
}

static void test_a_reply_keeps_only_its_last_snapshot(void **state)
{
    (void)state;
    begin(20, 20);
    take_turn(0, 50);
    assert_int_equal(dn_slots_snapshots(slots), 3);
    assert_int_equal(dn_slots_reach(slots, prefix(0, 53)), 50);
    assert_int_equal(dn_slots_reach(slots, prefix(0, 60)), 54);
    assert_int_equal(dn_slots_reach(slots, prefix(1, 60)), SYSTEM_PAGES);
}

static void test_a_reply_does_not_push_out_its_prompt(void **state)
{
    (void)state;
    begin(2, 1);
    take_turn(0, 50);
    assert_int_equal(dn_slots_reach(slots, prefix(0, 60)), 50);
}

/* By age alone, the loop's turns would leave nothing else. */
static void test_a_long_tool_loop_is_thinned_and_spares_other_chats(void **state)
{
    (void)state;
    begin(9, 8);
    take_turn(1, 200);
    take_turn(0, 100);
    for (size_t pages = 105; pages <= 250; pages += 5)
        assert_in_range(take_turn(0, pages), 1, 5);
    assert_in_range(dn_slots_reach(slots, prefix(0, 104)), 100, 104);
    assert_in_range(take_turn(1, 205), 1, 5);
    assert_int_equal(take_turn(2, 30), 30 - SYSTEM_PAGES);
}

static void test_chats_in_use_displace_longer_ones_that_are_over(void **state)
{
    (void)state;
    begin(5, 4);
    for (size_t chat = 4; chat < CHATS; chat++)
        take_turn(chat, 300);
    for (size_t turn = 0; turn < 60; turn++) {
        size_t ran = take_turn(turn % 2, 20 + 5 * (turn / 2));
        assert_true(turn < 30 || ran <= 5);
    }
}

static void test_a_snapshot_stays_for_the_step_that_names_it(void **state)
{
    (void)state;
    begin(2, 2);
    dn_slot source, own = dn_slots_take(slots, prefix(0, 0), &source);
    dn_slot snapshot = dn_slots_add_snapshot(slots, prefix(0, 5), DN_PASSING);
    assert_int_equal(dn_slots_add_snapshot(slots, prefix(0, 6), DN_LIKELY), DN_NO_SLOT);
    dn_slots_end_step(slots);
    assert_int_equal(dn_slots_take(slots, prefix(1, 5), &source), DN_NO_SLOT);
    dn_slots_release(slots, own);
    assert_int_equal(dn_slots_take(slots, prefix(1, 5), &source), own);
    assert_int_equal(source, snapshot);
    assert_int_equal(dn_slots_take(slots, prefix(1, 0), &source), DN_NO_SLOT);
    dn_slots_end_step(slots);
    assert_int_equal(dn_slots_take(slots, prefix(1, 0), &source), snapshot);
    assert_int_equal(dn_slots_reach(slots, prefix(0, 9)), 0);
}

static void count_slot(void *count, dn_slot slot)
{
    assert_int_equal(slot, 0);
    ++*(size_t *)count;
}

static void test_only_free_slots_are_trimmed_and_only_once(void **state)
{
    (void)state;
    begin(20, 20);
    take_turn(0, 50);
    size_t count = 0;
    for (size_t round = 0; round < 2; round++)
        dn_slots_trim(slots, count_slot, &count);
    assert_int_equal(count, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_a_reply_keeps_only_its_last_snapshot, end),
        cmocka_unit_test_teardown(test_a_reply_does_not_push_out_its_prompt, end),
        cmocka_unit_test_teardown(test_a_long_tool_loop_is_thinned_and_spares_other_chats, end),
        cmocka_unit_test_teardown(test_chats_in_use_displace_longer_ones_that_are_over, end),
        cmocka_unit_test_teardown(test_a_snapshot_stays_for_the_step_that_names_it, end),
        cmocka_unit_test_teardown(test_only_free_slots_are_trimmed_and_only_once, end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
