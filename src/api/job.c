#include "api/job.h"

#include "base/floats.h"
#include "checkpoint/fingerprint.h"
#include "parallel/ranks.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { SAMPLED_TENSORS = 256 };

typedef struct {
    uint64_t name_bytes, options_bytes; /* with their NULs; 0 when rank 0 leaves */
} invitation;

typedef struct {
    dn_page_key checkpoint;
    char kernels[64];
    dn_capacity capacity;
} offer;

/* Whether the other ranks wait for an invitation, which they do not while they run a model. */
static atomic_bool followers_wait;

/* A rank that cannot take part in an exchange would leave the others waiting. */
static void *room_for(size_t count, size_t item_bytes)
{
    void *room = calloc(count, item_bytes);
    if (!room)
        dn_ranks_abort();
    return room;
}

void dn_job_follow(dn_job_runner *run)
{
    for (invitation next; dn_receive_idly(0, &next, sizeof next), next.name_bytes;) {
        char *name = room_for(next.name_bytes + next.options_bytes, 1);
        dn_receive(0, name, next.name_bytes);
        dn_receive(0, name + next.name_bytes, next.options_bytes);
        run(name, name + next.name_bytes);
        free(name);
    }
}

void dunlin_leave(void)
{
    DN_DEFAULT_FLOATS;
    invitation none = {0, 0};
    for (size_t rank = 1; rank < dn_rank_count(); rank++)
        dn_send(rank, &none, sizeof none);
    dn_ranks_leave();
}

static const char *first_parallel_option(const dn_mesh *mesh)
{
    return mesh->slices > 1     ? "tensor_parallel_size"
           : mesh->replicas > 1 ? "data_parallel_size"
                                : "pipeline_parallel_size";
}

static dunlin_status refuse_rank_count(const dn_mesh *mesh, dunlin_error *error)
{
    size_t wanted = dn_mesh_size(mesh);
    return dn_fail_field(error, first_parallel_option(mesh),
                         "tensor_parallel_size (%zu), data_parallel_size (%zu) and "
                         "pipeline_parallel_size (%zu) multiply to %zu, but the job has %zu rank%s",
                         mesh->slices, mesh->replicas, mesh->stages, wanted, dn_rank_count(),
                         dn_rank_count() == 1 ? "" : "s");
}

dunlin_status dn_job_check_ranks(const dn_device *device, const dn_mesh *mesh, dunlin_error *error)
{
    if (dn_process_count(device->kind, *mesh) == dn_rank_count())
        return DUNLIN_OK;
    if (!device->kind->holds_stage)
        return refuse_rank_count(mesh, error);
    return dn_fail_field(error, "pipeline_parallel_size",
                         "the device %s takes one process for each pipeline stage, but "
                         "pipeline_parallel_size is %zu and the job has %zu rank%s",
                         device->name, mesh->stages, dn_rank_count(),
                         dn_rank_count() == 1 ? "" : "s");
}

static dunlin_status send_invitations(const char *name, const dn_options *options,
                                      dunlin_error *error)
{
    /* Which may have come from this rank's environment. */
    DN_TRY(dn_json_set(options->json, "device", json_object_new_string(options->device), error));
    /* Each host has its own HF_TOKEN: a secret does not cross the network in the clear. */
    json_object_object_del(options->json, "hf_token");
    const char *text = dn_json_dump(options->json);
    if (!text)
        return dn_fail_memory(error);
    if (!atomic_exchange(&followers_wait, false))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the ranks run one model at a time");
    invitation sizes = {strlen(name) + 1, strlen(text) + 1};
    for (size_t rank = 1; rank < dn_rank_count(); rank++) {
        dn_send(rank, &sizes, sizeof sizes);
        dn_send(rank, name, sizes.name_bytes);
        dn_send(rank, text, sizes.options_bytes);
    }
    return DUNLIN_OK;
}

dunlin_status dn_job_invite(const char *name, const char *options_json, dunlin_error *error)
{
    dn_options options;
    dunlin_status status = dn_options_parse_quietly(options_json, &options, error);
    /* Which of the two is right depends on the device. */
    if (status == DUNLIN_OK && dn_rank_count() != dn_mesh_size(&options.mesh) &&
        dn_rank_count() != options.mesh.stages)
        status = refuse_rank_count(&options.mesh, error);
    if (status == DUNLIN_OK && dn_rank_count() > 1)
        status = send_invitations(name ? name : "", &options, error);
    json_object_put(options.json);
    return status;
}

void dn_job_end(void)
{
    dn_ranks_set_patience(0);
    followers_wait = true;
}

typedef struct {
    uint64_t order, name_bytes; /* with its NUL; 0: none */
} order_head;

void dn_job_order(dn_rank_order order, const char *name)
{
    order_head head = {order, name ? strlen(name) + 1 : 0};
    dn_ranks_set_patience(0);
    for (size_t rank = 1; rank < dn_rank_count(); rank++) {
        dn_send(rank, &head, sizeof head);
        if (name)
            dn_send(rank, name, head.name_bytes);
    }
}

dn_rank_order dn_job_await_order(char **name)
{
    order_head head;
    dn_ranks_set_patience(0);
    dn_receive_idly(0, &head, sizeof head);
    *name = head.name_bytes ? room_for(head.name_bytes, 1) : NULL;
    if (*name)
        dn_receive(0, *name, head.name_bytes);
    return (dn_rank_order)head.order;
}

dunlin_status dn_job_agree(dunlin_status status, dunlin_error *error)
{
    if (dn_rank_count() == 1)
        return status;
    dunlin_error *results = room_for(dn_rank_count(), sizeof *results);
    if (status != DUNLIN_OK)
        results[dn_own_rank()] = *error;
    dn_gather_everywhere(results, sizeof *results);
    size_t rank = 0;
    while (rank + 1 < dn_rank_count() && results[rank].status == DUNLIN_OK)
        rank++;
    status = results[rank].status;
    *error = results[rank];
    if (status != DUNLIN_OK && (rank > 0 || status == DUNLIN_ERROR_MEMORY))
        dn_error_prefix(error, "rank %zu on %s", rank, dn_rank_host(rank));
    free(results);
    return status;
}

/* Enough to tell two fine-tunes apart without reading other ranks' weights. */
static dn_page_key fingerprint(const dn_checkpoint *checkpoint)
{
    dn_buffer facts = {0};
    dn_json_append(&facts, checkpoint->config.json);
    dn_list_samples(&checkpoint->tensors, SAMPLED_TENSORS, &facts);
    if (facts.failed)
        dn_ranks_abort();
    dn_page_key key = dn_page_key_extend(&(dn_page_key){0}, facts.data, facts.length);
    dn_buffer_free(&facts);
    return key;
}

static dunlin_status check_offer(const offer *offers, size_t rank, dunlin_error *error)
{
    if (memcmp(&offers[rank].checkpoint, &offers[0].checkpoint, sizeof(dn_page_key)) != 0)
        return dn_fail_field(error, "model",
                             "rank %zu on %s has a different checkpoint from rank 0's; give every "
                             "host the same files, or the same revision",
                             rank, dn_rank_host(rank));
    /* Ranks that round differently could send one token to different experts. */
    if (strcmp(offers[rank].kernels, offers[0].kernels) != 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "rank %zu on %s has the %s kernels, but rank 0 has %s; set DUNLIN_ISA to "
                       "the lower on all",
                       rank, dn_rank_host(rank), offers[rank].kernels, offers[0].kernels);
    return DUNLIN_OK;
}

dunlin_status dn_job_settle(dn_plan *plan, const dn_checkpoint *target, dunlin_error *error)
{
    if (dn_rank_count() == 1)
        return DUNLIN_OK;
    offer *offers = room_for(dn_rank_count(), sizeof *offers), *own = &offers[dn_own_rank()];
    *own = (offer){fingerprint(target), .capacity = dn_plan_capacity(plan)};
    snprintf(own->kernels, sizeof own->kernels, "%s", plan->footprint.kernels);
    dn_gather_everywhere(offers, sizeof *offers);
    dunlin_status status = DUNLIN_OK;
    for (size_t rank = 0; rank < dn_rank_count() && status == DUNLIN_OK; rank++) {
        status = check_offer(offers, rank, error);
        dn_plan_lower(plan, offers[rank].capacity);
    }
    free(offers);
    return status;
}
