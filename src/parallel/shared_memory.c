/* Each channel from one rank to another is a ring of bytes with one writer and one reader. A
 * message is its length and then its bytes, and passes in pieces if it is larger than the ring. */
#include "parallel/shared_memory.h"

#include "base/file.h"
#include "base/numbers.h"

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LEAST_RING_BYTES = 4 << 10,
    MOST_RING_BYTES = 256 << 10,
    ALL_RINGS_BYTES = 256 << 20,
    PIECE_BYTES = 32 << 10, /* the reader copies one while the writer copies the next */
    TWO_CACHE_LINES = 128   /* which CPUs fetch together */
};

typedef struct {
    alignas(TWO_CACHE_LINES) _Atomic size_t position; /* bytes that have ever passed this end */
    /* The rest is this end's own. */
    alignas(TWO_CACHE_LINES) dn_transfer *current;
    size_t length, done; /* of the current message; `done` counts the length's bytes too */
} ring_end;

typedef struct {
    ring_end writer, reader;
    char bytes[];
} ring;

static struct {
    char *memory;
    size_t rank, count, ring_bytes;
    dn_transfer *first, *last; /* not yet complete, in the order of posting, linked by `request` */
} shared;

static size_t ring_bytes(size_t ranks)
{
    size_t bytes = MOST_RING_BYTES;
    while (bytes > LEAST_RING_BYTES && ranks * ranks * DN_CHANNEL_COUNT * bytes > ALL_RINGS_BYTES)
        bytes /= 2;
    return bytes;
}

static size_t memory_bytes(size_t ranks)
{
    return ranks * ranks * DN_CHANNEL_COUNT * (sizeof(ring) + ring_bytes(ranks));
}

static ring *ring_of(const dn_transfer *transfer)
{
    size_t from = transfer->outgoing ? shared.rank : transfer->peer;
    size_t to = transfer->outgoing ? transfer->peer : shared.rank;
    size_t index = (from * shared.count + to) * DN_CHANNEL_COUNT + transfer->channel;
    return (ring *)(shared.memory + index * (sizeof(ring) + shared.ring_bytes));
}

/* Copies as much as there is room or data for, and says how much. */
static size_t pass(ring *way, bool outgoing, char *data, size_t wanted)
{
    size_t written = atomic_load_explicit(&way->writer.position, memory_order_acquire);
    size_t read = atomic_load_explicit(&way->reader.position, memory_order_acquire);
    size_t position = outgoing ? written : read, offset = position & (shared.ring_bytes - 1);
    size_t ready = outgoing ? shared.ring_bytes - (written - read) : written - read;
    size_t bytes = dn_min(dn_min(wanted, ready), dn_min(PIECE_BYTES, shared.ring_bytes - offset));
    if (bytes == 0)
        return 0;
    memcpy(outgoing ? way->bytes + offset : data, outgoing ? data : way->bytes + offset, bytes);
    atomic_store_explicit(outgoing ? &way->writer.position : &way->reader.position,
                          position + bytes, memory_order_release);
    return bytes;
}

static void advance(dn_transfer *transfer)
{
    ring *way = ring_of(transfer);
    bool outgoing = transfer->outgoing;
    ring_end *end = outgoing ? &way->writer : &way->reader;
    if (!end->current) {
        end->current = transfer;
        end->length = transfer->bytes;
        end->done = 0;
    }
    if (end->current != transfer)
        return;
    size_t header = sizeof end->length, passed = 1;
    for (; passed && end->done < header; end->done += passed)
        passed = pass(way, outgoing, (char *)&end->length + end->done, header - end->done);
    if (end->done < header)
        return;
    assert(end->length <= transfer->bytes);
    for (; passed && end->done < header + end->length; end->done += passed)
        passed = pass(way, outgoing, (char *)transfer->data + (end->done - header),
                      header + end->length - end->done);
    if (end->done < header + end->length)
        return;
    transfer->bytes = end->length;
    transfer->complete = true;
    end->current = NULL;
}

static void post(dn_transfer *transfer)
{
    transfer->complete = false;
    transfer->request = NULL;
    if (shared.last)
        shared.last->request = transfer;
    else
        shared.first = transfer;
    shared.last = transfer;
}

static void test(dn_transfer *awaited)
{
    (void)awaited;
    dn_transfer *next = shared.first;
    shared.first = shared.last = NULL;
    while (next) {
        dn_transfer *transfer = next;
        next = transfer->request;
        advance(transfer);
        if (!transfer->complete)
            post(transfer);
    }
}

static void stop(void)
{
    munmap(shared.memory, memory_bytes(shared.count));
}

dunlin_status dn_shared_memory_create(size_t ranks, int *fd, dunlin_error *error)
{
    *fd = memfd_create("dunlin-ranks", MFD_CLOEXEC);
    if (*fd >= 0 && ftruncate(*fd, (off_t)memory_bytes(ranks)) == 0)
        return DUNLIN_OK;
    dunlin_status status = dn_fail_errno(error, "make", "the ranks' shared memory");
    if (*fd >= 0)
        close(*fd);
    return status;
}

dunlin_status dn_shared_memory_start(int fd, dn_transport *transport, dunlin_error *error)
{
    size_t bytes = memory_bytes(transport->count);
    struct stat file;
    if (transport->rank >= transport->count || fstat(fd, &file) != 0 ||
        (size_t)file.st_size != bytes)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "rank %zu was not started by rank 0",
                       transport->rank);
    shared.memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared.memory == MAP_FAILED)
        return dn_fail(error, DUNLIN_ERROR_MEMORY, "out of memory for the messages of %zu ranks",
                       transport->count);
    shared.rank = transport->rank;
    shared.count = transport->count;
    shared.ring_bytes = ring_bytes(transport->count);
    transport->post = post;
    transport->test = test;
    transport->stop = stop;
    return DUNLIN_OK;
}
