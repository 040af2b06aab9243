/* The page pool against a model that keeps one plain record a page and searches them all. */
#include "cache/pages.h"
#include "model/paging.h"
#include "random.h"
#include "unit.h"

enum { MOST_PAGES = 24, KEYS = 40, NO_KEY = 0 };

typedef struct {
    size_t holders, key, released_at;
    bool has_memory;
} record;

typedef struct {
    dn_pages *pages;
    size_t count, most_idle, clock, peak;
    record records[MOST_PAGES];
} model;

/* Many share a bucket, and differ only in their last word. */
static dn_page_key key_numbered(size_t number)
{
    return (dn_page_key){{number % 5, 0, 0, number}};
}

static bool is_held(const record *page)
{
    return page->holders > 0;
}

static bool is_idle(const record *page)
{
    return !page->holders && page->key != NO_KEY;
}

static bool is_free(const record *page)
{
    return !page->holders && page->key == NO_KEY;
}

static bool has_memory(const record *page)
{
    return page->has_memory;
}

static size_t count_pages(const model *pool, bool (*matches)(const record *page))
{
    size_t count = 0;
    for (size_t i = 0; i < pool->count; i++)
        count += matches(&pool->records[i]);
    return count;
}

static dn_page page_with(const model *pool, size_t key)
{
    for (dn_page i = 0; i < pool->count; i++)
        if (pool->records[i].key == key)
            return i;
    return DN_NO_PAGE;
}

static void forget_longest_idle(model *pool)
{
    size_t oldest = 0, oldest_time = SIZE_MAX;
    for (size_t i = 0; i < pool->count; i++)
        if (is_idle(&pool->records[i]) && pool->records[i].released_at < oldest_time) {
            oldest = i;
            oldest_time = pool->records[i].released_at;
        }
    pool->records[oldest].key = NO_KEY;
}

static void take(model *pool)
{
    if (count_pages(pool, is_free) == 0)
        forget_longest_idle(pool);
    dn_page page = dn_pages_take(pool->pages);
    assert_in_range(page, 0, pool->count - 1);
    assert_true(is_free(&pool->records[page]));
    pool->records[page] = (record){.holders = 1, .has_memory = true};
    /* Fresh memory is touched only when no used page is free. */
    pool->peak = dn_max(pool->peak, pool->count - count_pages(pool, is_free));
    assert_in_range(count_pages(pool, has_memory), 1, pool->peak);
}

static void release(model *pool, dn_page page)
{
    dn_pages_release(pool->pages, page);
    pool->records[page].holders--;
    pool->records[page].released_at = pool->clock++;
    if (count_pages(pool, is_idle) > pool->most_idle)
        forget_longest_idle(pool);
}

static void publish(model *pool, dn_page page, size_t number)
{
    dn_page_key key = key_numbered(number);
    dn_pages_publish(pool->pages, page, &key);
    dn_page other = page_with(pool, number);
    if (pool->records[page].key != NO_KEY ||
        (other != DN_NO_PAGE && is_held(&pool->records[other])))
        return;
    if (other != DN_NO_PAGE)
        pool->records[other].key = NO_KEY;
    pool->records[page].key = number;
}

static void discard(void *context, dn_page first, size_t count)
{
    model *pool = context;
    assert_in_range(first + count, first + 1, pool->count);
    for (record *page = pool->records + first; count > 0; count--, page++) {
        assert_true(is_free(page) && page->has_memory);
        page->has_memory = false;
    }
}

static void trim(model *pool)
{
    dn_pages_trim(pool->pages, discard, pool);
    assert_int_equal(count_pages(pool, has_memory), pool->count - count_pages(pool, is_free));
}

static void act(model *pool, uint64_t *random)
{
    dn_page page = (dn_page)random_size(random, 0, pool->count - 1);
    record *self = &pool->records[page];
    size_t action = random_size(random, 1, 20);
    if (action == 1) {
        trim(pool);
    } else if (action <= 5 && count_pages(pool, is_held) < pool->count) {
        take(pool);
    } else if (action <= 7 && !is_free(self)) {
        dn_pages_hold(pool->pages, page);
        self->holders++;
    } else if (action <= 12 && is_held(self)) {
        publish(pool, page, random_size(random, 1, KEYS));
    } else if (is_held(self)) {
        release(pool, page);
    }
}

static void compare(const model *pool)
{
    assert_int_equal(dn_pages_in_use(pool->pages), count_pages(pool, is_held));
    assert_int_equal(dn_pages_idle(pool->pages), count_pages(pool, is_idle));
    assert_int_equal(dn_pages_available(pool->pages), pool->count - count_pages(pool, is_held));
    for (dn_page page = 0; page < pool->count; page++)
        assert_int_equal(dn_pages_is_held(pool->pages, page), is_held(&pool->records[page]));
    for (size_t number = 1; number <= KEYS; number++) {
        dn_page_key key = key_numbered(number);
        assert_int_equal(dn_pages_find(pool->pages, &key), page_with(pool, number));
    }
}

static void test_random_use_follows_the_model(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        uint64_t random = seed;
        model pool = {.count = random_size(&random, 1, MOST_PAGES)};
        pool.most_idle = one_in(&random, 2) ? pool.count : random_size(&random, 0, pool.count / 2);
        assert_int_equal(dn_pages_create(pool.count, pool.most_idle, &pool.pages, NULL), DUNLIN_OK);
        for (size_t i = 0; i < 1000; i++) {
            act(&pool, &random);
            compare(&pool);
        }
        dn_pages_free(pool.pages);
    }
}

static void test_a_key_depends_on_every_byte_and_on_what_came_before(void **state)
{
    (void)state;
    struct {
        dn_page_key before;
        char bytes[40];
    } input = {0};
    dn_page_key plain = dn_page_key_extend(&input.before, input.bytes, sizeof input.bytes);
    for (size_t i = 0; i < sizeof input; i++) {
        ((char *)&input)[i] = 1;
        dn_page_key changed = dn_page_key_extend(&input.before, input.bytes, sizeof input.bytes);
        assert_memory_not_equal(&changed, &plain, sizeof plain);
        ((char *)&input)[i] = 0;
    }
    dn_page_key again = dn_page_key_extend(&input.before, input.bytes, sizeof input.bytes);
    dn_page_key shorter = dn_page_key_extend(&input.before, input.bytes, sizeof input.bytes - 1);
    assert_memory_equal(&again, &plain, sizeof plain);
    assert_memory_not_equal(&shorter, &plain, sizeof plain);
}

static void test_pages_needed_covers_every_chunk_with_little_to_spare(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (size_t round = 0; round < 2000; round++) {
        size_t length = random_size(&random, 1, 400), chunk = random_size(&random, 1, 100);
        size_t window = random_size(&random, 1, 100), most = 0;
        for (size_t first = 0; first < length; first++) {
            size_t last = dn_min(first + chunk, length) - 1;
            size_t oldest = first < window ? 0 : first - window + 1;
            most = dn_max(most, last / DN_PAGE_TOKENS - oldest / DN_PAGE_TOKENS + 1);
        }
        size_t held = dn_pages_for(length) + 2 * most;
        assert_in_range(dn_pages_needed((dn_page_tables){3, 1, window}, length, chunk), held,
                        held + 2 * 2);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_use_follows_the_model),
        cmocka_unit_test(test_a_key_depends_on_every_byte_and_on_what_came_before),
        cmocka_unit_test(test_pages_needed_covers_every_chunk_with_little_to_spare),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
