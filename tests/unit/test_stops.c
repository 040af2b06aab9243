/* Stop strings against a search that compares every ending. */
#include "engine/request/stops.h"
#include "random.h"
#include "unit.h"

enum { STRINGS = 3, LONGEST = 7 };

/* Takes over `value`. */
static dunlin_status read_stops(json_object *value, dn_stop_strings *stops, dunlin_error *error)
{
    json_object *request = json_object_new_object();
    json_object_object_add(request, "stop", value);
    dn_fields fields = {.object = request, .error = error};
    *stops = (dn_stop_strings){0};
    dn_stop_strings_read(&fields, stops);
    json_object_put(request);
    return fields.status;
}

/* Two list make strings overlap themselves, and one of them is NUL. */
static void random_text(uint64_t *random, char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        text[i] = one_in(random, 3) ? '\0' : 'a';
}

static size_t longest_start_at_end(const dn_stop_string *stop, const char *text, size_t length)
{
    size_t size = dn_min(stop->length, length);
    while (memcmp(text + length - size, stop->text, size) != 0)
        size--;
    return size;
}

static void check_text(const dn_stop_strings *stops, const char *text, size_t length)
{
    uint16_t matched[STRINGS] = {0};
    for (size_t end = 1; end <= length; end++) {
        const dn_stop_string *complete = NULL;
        size_t pending = 0;
        for (const dn_stop_string *stop = stops->strings; stop < stops->strings + STRINGS; stop++) {
            size_t size = longest_start_at_end(stop, text, end);
            pending = dn_max(pending, size);
            if (!complete && size == stop->length)
                complete = stop;
        }
        assert_ptr_equal(dn_stop_strings_advance(stops, matched, text[end - 1]), complete);
        assert_int_equal(dn_stop_strings_pending(stops, matched), pending);
    }
}

static void test_matches_and_pending_bytes_equal_a_plain_search(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (size_t round = 0; round < 500; round++) {
        char text[100];
        json_object *list = json_object_new_array();
        for (size_t i = 0; i < STRINGS; i++) {
            random_text(&random, text, LONGEST);
            int length = (int)random_size(&random, 1, LONGEST);
            json_object_array_add(list, json_object_new_string_len(text, length));
        }
        dn_stop_strings stops;
        assert_int_equal(read_stops(list, &stops, NULL), DUNLIN_OK);
        assert_int_equal(stops.count, STRINGS);
        random_text(&random, text, sizeof text);
        check_text(&stops, text, sizeof text);
        dn_stop_strings_free(&stops);
    }
}

static bool is_accepted(json_object *value)
{
    dn_stop_strings stops;
    dunlin_error error;
    dunlin_status status = read_stops(value, &stops, &error);
    dn_stop_strings_free(&stops);
    if (status != DUNLIN_OK)
        assert_string_equal(error.field, "stop");
    return status == DUNLIN_OK;
}

static json_object *list_of(size_t count)
{
    json_object *list = json_object_new_array();
    while (count-- > 0)
        json_object_array_add(list, json_object_new_string("x"));
    return list;
}

static void test_bad_stops_are_refused_by_name(void **state)
{
    (void)state;
    static const char *const bad[] = {"\"\"", "7", "{}", "[\"a\", null]", "[[\"a\"]]", "\"\xc3\""};
    for (size_t i = 0; i < DN_COUNT(bad); i++) {
        json_object *value;
        dn_json_read(&(dn_json_reader){0}, bad[i], strlen(bad[i]), "stop", &value, NULL);
        assert_false(is_accepted(value));
    }
    static const char text[4097];
    assert_true(is_accepted(json_object_new_string_len(text, 4096)));
    assert_false(is_accepted(json_object_new_string_len(text, 4097)));
    assert_true(is_accepted(NULL) && is_accepted(list_of(0)) && is_accepted(list_of(256)));
    assert_false(is_accepted(list_of(257)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_matches_and_pending_bytes_equal_a_plain_search),
        cmocka_unit_test(test_bad_stops_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
