#include "parallel/mpi.h"

#include <stdlib.h>

long dn_launcher_rank(void)
{
    static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
    for (size_t i = 0; i < DN_COUNT(variables); i++) {
        const char *rank = getenv(variables[i]);
        if (rank)
            return strtol(rank, NULL, 10);
    }
    return -1;
}

#ifdef DN_MPI_LIBRARY

#include <dlfcn.h>
#include <mpi.h>
#include <string.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(void *), "a request fits into a transfer");

static struct {
    __typeof__(MPI_Init_thread) *init_thread;
    __typeof__(MPI_Finalize) *finalize;
    __typeof__(MPI_Abort) *abort;
    __typeof__(MPI_Comm_rank) *comm_rank;
    __typeof__(MPI_Comm_size) *comm_size;
    __typeof__(MPI_Isend) *isend;
    __typeof__(MPI_Irecv) *irecv;
    __typeof__(MPI_Test) *test;
    __typeof__(MPI_Get_count) *get_count;
    MPI_Comm world;
    MPI_Datatype byte;
} mpi;

static dunlin_status load_library(dunlin_error *error)
{
    const struct {
        const char *name;
        void *place;
    } symbols[] = {
        {"MPI_Init_thread", &mpi.init_thread},
        {"MPI_Finalize", &mpi.finalize},
        {"MPI_Abort", &mpi.abort},
        {"MPI_Comm_rank", &mpi.comm_rank},
        {"MPI_Comm_size", &mpi.comm_size},
        {"MPI_Isend", &mpi.isend},
        {"MPI_Irecv", &mpi.irecv},
        {"MPI_Test", &mpi.test},
        {"MPI_Get_count", &mpi.get_count},
        /* Open MPI's constants are the addresses of these. */
        {"ompi_mpi_comm_world", &mpi.world},
        {"ompi_mpi_byte", &mpi.byte},
    };
    void *library = dlopen(DN_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    for (size_t i = 0; i < DN_COUNT(symbols); i++) {
        void *address = library ? dlsym(library, symbols[i].name) : NULL;
        if (!address)
            return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                           "ranks under a launcher need Open MPI (Debian's openmpi-bin): %s",
                           dlerror());
        memcpy(symbols[i].place, &address, sizeof address);
    }
    return DUNLIN_OK;
}

static void stop(void)
{
    mpi.finalize();
}

static void end_job(void)
{
    mpi.abort(mpi.world, 1);
}

static void post(dn_transfer *transfer)
{
    int bytes = (int)transfer->bytes, peer = (int)transfer->peer, tag = (int)transfer->channel;
    MPI_Request request;
    if (transfer->outgoing)
        mpi.isend(transfer->data, bytes, mpi.byte, peer, tag, mpi.world, &request);
    else
        mpi.irecv(transfer->data, bytes, mpi.byte, peer, tag, mpi.world, &request);
    transfer->request = request;
    transfer->complete = false;
}

static void test(dn_transfer *transfer)
{
    MPI_Request request = transfer->request;
    MPI_Status status;
    int complete, bytes;
    mpi.test(&request, &complete, &status);
    transfer->complete = complete;
    if (complete && !transfer->outgoing) {
        mpi.get_count(&status, mpi.byte, &bytes);
        transfer->bytes = (size_t)bytes;
    }
}

dunlin_status dn_mpi_start(dn_transport *transport, dunlin_error *error)
{
    if (mpi.byte)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "a process can join its ranks only once");
    DN_TRY(load_library(error));
    int provided, own, all;
    /* The step thread takes over from the one that opened the model. */
    if (mpi.init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS ||
        provided < MPI_THREAD_SERIALIZED)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED, "MPI did not start with thread support");
    mpi.comm_rank(mpi.world, &own);
    mpi.comm_size(mpi.world, &all);
    *transport = (dn_transport){(size_t)own, (size_t)all, post, test, stop, end_job};
    return DUNLIN_OK;
}

#else

dunlin_status dn_mpi_start(dn_transport *transport, dunlin_error *error)
{
    (void)transport;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                   "ranks under a launcher need MPI, and this Dunlin was built without it");
}

#endif
