#include "parallel/ranks.h"

#include "base/clock.h"
#include "base/log.h"
#include "parallel/mesh.h"
#include "parallel/mpi.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

enum { SPINS_BEFORE_YIELD = 64 };
static const double SPIN_SECONDS = 0.02, LONGEST_NAP_SECONDS = 0.025;
/* A nap delays a message by at most this share of the time waited for it. */
static const double NAP_SHARE = 1.0 / 100;
/* A longer gap between two looks means that the whole job was suspended. */
static const double LONGEST_GAP_SECONDS = 1;

/* The first message of every version, so its layout stays. */
typedef struct {
    char version[64], host[64];
    cpu_set_t cpus;
} greeting;

static struct {
    dn_transport transport; /* zeros until one is chosen */
    size_t own, count;
    size_t on_host;
    size_t cores; /* 0: all that its binding allows */
    double patience_s;
    greeting *greetings;
} ranks = {.count = 1, .on_host = 1};

size_t dn_own_rank(void)
{
    return ranks.own;
}

size_t dn_rank_count(void)
{
    return ranks.count;
}

const char *dn_rank_host(size_t rank)
{
    return ranks.greetings[rank].host;
}

size_t dn_own_index_on_host(void)
{
    size_t before = 0;
    for (size_t rank = 0; rank < ranks.own; rank++)
        before += strcmp(dn_rank_host(rank), dn_rank_host(ranks.own)) == 0;
    return before;
}

void dn_ranks_set_patience(double seconds)
{
    ranks.patience_s = seconds;
}

double dn_ranks_patience(void)
{
    return ranks.patience_s;
}

void dn_ranks_abort(void)
{
    ranks.transport.end_job();
}

void dn_post(dn_transfer *transfer)
{
    ranks.transport.post(transfer);
}

static void give_up_on(size_t peer)
{
    dn_log(DUNLIN_LOG_WARNING,
           "rank %zu has waited over %g s (rank_timeout) for rank %zu on %s, and ends the job",
           ranks.own, ranks.patience_s, peer, dn_rank_host(peer));
    dn_ranks_abort();
}

static void await_one(dn_transfer *transfer, bool may_nap)
{
    for (size_t spins = 0; !transfer->complete && spins < SPINS_BEFORE_YIELD; spins++)
        ranks.transport.test(transfer);
    for (double waited_s = 0; !transfer->complete; ranks.transport.test(transfer)) {
        double before = dn_now();
        if (ranks.patience_s > 0 && waited_s > ranks.patience_s)
            give_up_on(transfer->peer);
        if (!may_nap || waited_s < SPIN_SECONDS)
            sched_yield();
        else
            usleep((useconds_t)(1e6 * fmin(waited_s * NAP_SHARE, LONGEST_NAP_SECONDS)));
        waited_s += fmin(dn_now() - before, LONGEST_GAP_SECONDS);
    }
}

void dn_await(dn_transfer *transfers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        await_one(&transfers[i], false);
}

void dn_exchange(dn_transfer *transfers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dn_post(&transfers[i]);
    dn_await(transfers, count);
}

void dn_send(size_t peer, const void *data, size_t bytes)
{
    dn_transfer transfer = dn_to_rank(peer, data, bytes);
    dn_exchange(&transfer, 1);
}

size_t dn_receive(size_t peer, void *data, size_t room)
{
    dn_transfer transfer = dn_from_rank(peer, data, room);
    dn_exchange(&transfer, 1);
    return transfer.bytes;
}

void dn_receive_idly(size_t peer, void *data, size_t bytes)
{
    dn_transfer transfer = dn_from_rank(peer, data, bytes);
    dn_post(&transfer);
    await_one(&transfer, true);
}

void dn_gather_everywhere(void *items, size_t item_bytes)
{
    if (ranks.own > 0) {
        dn_send(0, (char *)items + ranks.own * item_bytes, item_bytes);
        dn_receive_idly(0, items, ranks.count * item_bytes);
        return;
    }
    for (size_t rank = 1; rank < ranks.count; rank++)
        dn_receive_idly(rank, (char *)items + rank * item_bytes, item_bytes);
    for (size_t rank = 1; rank < ranks.count; rank++)
        dn_send(rank, items, ranks.count * item_bytes);
}

/* Unasked, mpirun binds each of two ranks to one core, and each of more to one socket. Open MPI 5
 * does not tell whether it was asked, so there only the single core is taken for unmeant. */
static bool has_default_binding(void)
{
    if (getenv("PRTE_LAUNCHED"))
        return dn_machine_probe().cores == 1;
    return getenv("OMPI_MCA_orte_bound_at_launch") &&
           !getenv("OMPI_MCA_hwloc_base_binding_policy") &&
           !getenv("OMPI_MCA_rmaps_base_mapping_policy");
}

static void undo_default_binding(void)
{
    if (!has_default_binding())
        return;
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
}

/* Ranks that the launcher gave the same CPUs divide them. */
static void share_host(void)
{
    const greeting *own = &ranks.greetings[ranks.own];
    size_t sharing = 0, before = 0;
    ranks.on_host = 0;
    for (size_t rank = 0; rank < ranks.count; rank++) {
        const greeting *other = &ranks.greetings[rank];
        bool same_host = strcmp(other->host, own->host) == 0;
        bool same_cpus = same_host && CPU_EQUAL(&other->cpus, &own->cpus);
        ranks.on_host += same_host;
        sharing += same_cpus;
        before += same_cpus && rank < ranks.own;
    }
    if (sharing > 1)
        ranks.cores = dn_machine_bind_share(sharing, before);
}

/* The child of a fork is no rank, and must not speak for its parent. */
static void forget_job(void)
{
    ranks.transport = (dn_transport){0};
    ranks.own = ranks.cores = 0;
    ranks.count = ranks.on_host = 1;
}

void dn_ranks_use(dn_transport transport)
{
    ranks.transport = transport;
}

dunlin_status dn_ranks_join(dunlin_error *error)
{
    if (ranks.greetings)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "a process can join its ranks only once");
    /* Without a launcher MPI would start a daemon, which listens on every interface. */
    if (!ranks.transport.count && dn_launcher_rank() < 0)
        return DUNLIN_OK;
    if (pthread_atfork(NULL, NULL, forget_job) != 0)
        return dn_fail_memory(error);
    if (!ranks.transport.count)
        DN_TRY(dn_mpi_start(&ranks.transport, error));
    size_t own = ranks.transport.rank, count = ranks.transport.count;
    ranks.own = own;
    ranks.count = count;
    ranks.greetings = calloc(count, sizeof(greeting));
    if (!ranks.greetings) {
        dn_ranks_abort();
        return dn_fail_memory(error);
    }
    greeting *hello = &ranks.greetings[own];
    *hello = (greeting){.version = DUNLIN_VERSION};
    gethostname(hello->host, sizeof hello->host - 1);
    undo_default_binding();
    sched_getaffinity(0, sizeof hello->cpus, &hello->cpus);
    dn_gather_everywhere(ranks.greetings, sizeof(greeting));
    for (size_t rank = 1; rank < count; rank++)
        if (strcmp(ranks.greetings[rank].version, ranks.greetings[0].version) != 0)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "rank %zu on %s runs version %s of Dunlin, but rank 0 runs %s", rank,
                           dn_rank_host(rank), ranks.greetings[rank].version,
                           ranks.greetings[0].version);
    share_host();
    return DUNLIN_OK;
}

void dn_ranks_leave(void)
{
    if (ranks.transport.count)
        ranks.transport.stop();
    free(ranks.greetings);
    ranks.greetings = NULL;
    ranks.transport = (dn_transport){0};
    ranks.own = ranks.cores = 0;
    ranks.count = ranks.on_host = 1;
}

dn_machine dn_rank_machine(void)
{
    dn_machine machine = dn_machine_probe();
    if (ranks.cores)
        machine.cores = dn_min(machine.cores, ranks.cores);
    machine.memory_bytes /= ranks.on_host;
    machine.available_bytes /= ranks.on_host;
    return machine;
}
