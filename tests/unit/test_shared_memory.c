/* A rank's ring to itself is like any other, so one process can play both ends. */
#include "unit.h"

#include "parallel/shared_memory.h"

#include <stdlib.h>
#include <unistd.h>

enum { LARGE = 1000003 };

static dn_transport start(void)
{
    int fd;
    dn_transport transport = {.count = 1};
    assert_int_equal(dn_shared_memory_create(1, &fd, NULL), DUNLIN_OK);
    assert_int_equal(dn_shared_memory_start(fd, &transport, NULL), DUNLIN_OK);
    close(fd);
    return transport;
}

static char *numbered_bytes(void)
{
    char *bytes = malloc(LARGE);
    for (size_t i = 0; bytes && i < LARGE; i++)
        bytes[i] = (char)(i % 251);
    return bytes;
}

static void await(const dn_transport *transport, dn_transfer *transfer)
{
    for (size_t tries = 0; !transfer->complete; tries++) {
        assert_true(tries < 1000);
        transport->test(transfer);
    }
}

static void messages_of_any_size_arrive_whole_and_in_order(void **state)
{
    (void)state;
    /* The first leaves three bytes of the ring, so the second's length is split. */
    static const size_t sizes[] = {(256 << 10) - 11, 5, 0, LARGE - 9, 0, 1, 256 << 10};
    dn_transport transport = start();
    char *sent = numbered_bytes(), *room = malloc(LARGE);
    dn_transfer sends[DN_COUNT(sizes)];
    for (size_t i = 0; i < DN_COUNT(sizes); i++) {
        sends[i] = (dn_transfer){.data = sent + i, .bytes = sizes[i], .outgoing = true};
        transport.post(&sends[i]);
    }
    for (size_t i = 0; i < DN_COUNT(sizes); i++) {
        dn_transfer receipt = {.data = room, .bytes = LARGE};
        transport.post(&receipt);
        await(&transport, &receipt);
        assert_true(sends[i].complete);
        assert_int_equal(receipt.bytes, sizes[i]);
        assert_memory_equal(room, sent + i, sizes[i]);
    }
    transport.stop();
    free(sent);
    free(room);
}

static void a_full_channel_does_not_hold_up_the_other(void **state)
{
    (void)state;
    dn_transport transport = start();
    char *sent = numbered_bytes(), *room = malloc(LARGE), got = 0;
    dn_transfer transfers[] = {
        {.data = sent, .bytes = LARGE, .outgoing = true},
        {.data = sent + 7, .bytes = 1, .outgoing = true, .channel = DN_CHANNEL_RETURN},
        {.data = &got, .bytes = 1, .channel = DN_CHANNEL_RETURN},
        {.data = room, .bytes = LARGE}};
    for (size_t i = 0; i < 3; i++)
        transport.post(&transfers[i]);
    await(&transport, &transfers[2]);
    assert_true(got == 7 && !transfers[0].complete);
    transport.post(&transfers[3]);
    await(&transport, &transfers[3]);
    assert_memory_equal(room, sent, LARGE);
    transport.stop();
    free(sent);
    free(room);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_of_any_size_arrive_whole_and_in_order),
        cmocka_unit_test(a_full_channel_does_not_hold_up_the_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
