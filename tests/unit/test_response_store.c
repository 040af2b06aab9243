/* The limits of the store of responses. */
#include "server/agents/store.h"
#include "unit.h"

static dn_response_name named(const char *id)
{
    return (dn_response_name){{id, strlen(id)}, 1};
}

/* It takes `bytes`, with its id of one letter. */
static void add(dn_response_store *store, const char *id, size_t bytes)
{
    static const char text[100];
    dn_text_span parts[] = {{text, bytes - 1}, {""}, {""}};
    assert_true(dn_store_response(store, named(id), parts));
}

static bool has(dn_response_store *store, const char *id)
{
    dn_buffer text = {0};
    bool found = dn_recall_response(store, named(id), DN_STORED_RESPONSE, DN_STORED_OUTPUT, &text);
    dn_buffer_free(&text);
    return found;
}

static void test_the_one_used_longest_ago_makes_room(void **state)
{
    (void)state;
    dn_response_store *store = dn_response_store_new(2, 100);
    add(store, "a", 1);
    add(store, "b", 1);
    assert_true(has(store, "a"));
    add(store, "c", 1);
    assert_true(has(store, "a") && !has(store, "b") && has(store, "c"));
    dn_response_store_free(store);
}

static void test_bytes_are_bounded_and_come_back(void **state)
{
    (void)state;
    dn_response_store *store = dn_response_store_new(10, 100);
    add(store, "a", 40);
    add(store, "b", 60);
    add(store, "x", 101);
    assert_true(has(store, "a") && has(store, "b") && !has(store, "x"));
    add(store, "c", 1);
    assert_false(has(store, "a"));
    assert_true(dn_forget_response(store, named("b")));
    add(store, "d", 99);
    assert_true(has(store, "c") && has(store, "d"));
    dn_response_store_free(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_one_used_longest_ago_makes_room),
        cmocka_unit_test(test_bytes_are_bounded_and_come_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
