#include "executor/cpu/experts/dispatch.h"

#include "executor/common/sharding.h"

enum { TOKENS_PER_TASK = 8, MESSAGES_PER_PEER = 6 };
static const uint32_t NOT_SENT = UINT32_MAX;

static dn_routed lay_out_routed(const dn_model *model, size_t tokens, size_t X, dn_arena *arena)
{
    dn_routed routed;
    routed.x_TD = dn_arena_take(arena, tokens, model->width * sizeof(float));
    routed.expert_TX = dn_arena_take(arena, tokens, X * sizeof(uint32_t));
    routed.weight_TX = dn_arena_take(arena, tokens, X * sizeof(float));
    return routed;
}

void dn_dispatch_lay_out(dn_dispatch *dispatch, const dn_workspace *work, size_t most_chosen,
                         dn_arena *arena)
{
    size_t T = work->limits.tokens, replicas = work->packed->mesh.replicas;
    dispatch->here = lay_out_routed(work->model, replicas * T, most_chosen, arena);
    dispatch->away = lay_out_routed(work->model, (replicas - 1) * T, most_chosen, arena);
    dispatch->rows = dn_arena_take(arena, replicas * T, sizeof(uint32_t));
    dispatch->sent = dn_arena_take(arena, replicas, sizeof(size_t));
    dispatch->received = dn_arena_take(arena, replicas, sizeof(size_t));
    dispatch->place = dn_arena_take(arena, replicas * T, sizeof(uint32_t));
    dispatch->transfers = dn_arena_take(arena, MESSAGES_PER_PEER * replicas, sizeof(dn_transfer));
}

static dn_routed routed_at(const dn_workspace *work, const dn_dispatch *dispatch, dn_routed all,
                           size_t row)
{
    size_t X = dispatch->block->routing.chosen;
    return (dn_routed){all.x_TD + row * work->model->width, all.expert_TX + row * X,
                       all.weight_TX + row * X};
}

/* Room 0 of `here` is for the step's own tokens, which are never away. */
static dn_routed room_here(const dn_workspace *work, const dn_dispatch *dispatch, size_t room)
{
    return routed_at(work, dispatch, dispatch->here, room * work->limits.tokens);
}

static dn_routed room_away(const dn_workspace *work, const dn_dispatch *dispatch, size_t room)
{
    return routed_at(work, dispatch, dispatch->away, (room - 1) * work->limits.tokens);
}

static size_t replica_of(const dn_mesh *mesh, size_t room)
{
    return (mesh->replica + room) % mesh->replicas;
}

static size_t peer_of(const dn_mesh *mesh, size_t room)
{
    return dn_mesh_rank(mesh, mesh->stage, replica_of(mesh, room), mesh->slice);
}

/* The experts of this rank's counterpart. Without whole ones, it has a slice of each. */
static dn_range held_by(const dn_mesh *mesh, size_t experts, size_t replica)
{
    dn_mesh counterpart = *mesh;
    counterpart.replica = replica;
    return dn_experts_held(dn_sharding_at(&counterpart, NULL), experts);
}

/* Copies the tokens that chose one of the replica's experts. */
static void pack_room(const dn_workspace *work, const dn_dispatch *dispatch, size_t room)
{
    const dn_model *model = work->model;
    const dn_mesh *mesh = &work->packed->mesh;
    dn_range held = held_by(mesh, dispatch->block->routing.experts, replica_of(mesh, room));
    size_t X = dispatch->block->routing.chosen, count = 0;
    for (size_t t = 0; t < work->tokens; t++) {
        dn_routed from = routed_at(work, dispatch, dispatch->here, t);
        bool wanted = false;
        for (size_t x = 0; x < X; x++)
            wanted |= dn_range_has(held, from.expert_TX[x]);
        dispatch->place[room * work->limits.tokens + t] = wanted ? (uint32_t)count : NOT_SENT;
        if (!wanted)
            continue;
        dn_routed to = routed_at(work, dispatch, room_away(work, dispatch, room), count++);
        memcpy(to.x_TD, from.x_TD, model->width * sizeof(float));
        memcpy(to.expert_TX, from.expert_TX, X * sizeof(uint32_t));
        memcpy(to.weight_TX, from.weight_TX, X * sizeof(float));
    }
    dispatch->sent[room] = count;
}

static dn_transfer *add_transfers(dn_transfer *next, const dn_model *model, size_t X, size_t peer,
                                  dn_routed routed, size_t tokens, bool outgoing)
{
    size_t pairs = tokens * X;
    *next++ = (dn_transfer){peer, routed.x_TD, tokens * model->width * sizeof(float), outgoing};
    *next++ = (dn_transfer){peer, routed.expert_TX, pairs * sizeof(uint32_t), outgoing};
    *next++ = (dn_transfer){peer, routed.weight_TX, pairs * sizeof(float), outgoing};
    return next;
}

void dn_dispatch_tokens(const dn_workspace *work, dn_dispatch *dispatch)
{
    const dn_model *model = work->model;
    const dn_mesh *mesh = &work->packed->mesh;
    size_t T = work->limits.tokens, X = dispatch->block->routing.chosen;
    dn_transfer *next = dispatch->transfers;
    for (size_t room = 1; room < mesh->replicas; room++) {
        pack_room(work, dispatch, room);
        size_t peer = peer_of(mesh, room);
        next = add_transfers(next, model, X, peer, room_here(work, dispatch, room), T, false);
        next = add_transfers(next, model, X, peer, room_away(work, dispatch, room),
                             dispatch->sent[room], true);
    }
    dn_exchange(dispatch->transfers, (size_t)(next - dispatch->transfers));
    if (mesh->replicas > 1)
        dn_lap(work->compute->profile, DN_OP_EXCHANGE);
    dispatch->row_count = 0;
    for (size_t room = 0; room < mesh->replicas; room++) {
        dispatch->received[room] = room
                                       ? dispatch->transfers[(room - 1) * MESSAGES_PER_PEER].bytes /
                                             sizeof(float) / model->width
                                       : work->tokens;
        for (size_t t = 0; t < dispatch->received[room]; t++)
            dispatch->rows[dispatch->row_count++] = (uint32_t)(room * T + t);
    }
}

typedef struct {
    const dn_workspace *work;
    const dn_dispatch *dispatch;
    dn_output_sum sum;
} collection;

static void add_results(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const collection *job = context;
    const dn_workspace *work = job->work;
    const dn_mesh *mesh = &work->packed->mesh;
    size_t D = work->model->width;
    for (size_t replica = 0; replica < mesh->replicas; replica++) {
        size_t room = (replica + mesh->replicas - mesh->replica) % mesh->replicas;
        const float *y_TD =
            (room ? room_away(work, job->dispatch, room) : job->dispatch->here).x_TD;
        for (size_t t = begin; t < end; t++) {
            size_t place = room ? job->dispatch->place[room * work->limits.tokens + t] : t;
            if (place != NOT_SENT)
                work->compute->kernels.blend(job->sum.rows_TD + t * D, 1, y_TD + place * D,
                                             job->sum.scale, D);
        }
    }
}

void dn_dispatch_collect(const dn_workspace *work, const dn_dispatch *dispatch, dn_output_sum sum)
{
    const dn_mesh *mesh = &work->packed->mesh;
    size_t row_bytes = work->model->width * sizeof(float);
    dn_transfer *next = dispatch->transfers;
    for (size_t room = 1; room < mesh->replicas; room++) {
        *next++ = dn_from_rank(peer_of(mesh, room), room_away(work, dispatch, room).x_TD,
                               dispatch->sent[room] * row_bytes);
        *next++ = dn_to_rank(peer_of(mesh, room), room_here(work, dispatch, room).x_TD,
                             dispatch->received[room] * row_bytes);
    }
    dn_exchange(dispatch->transfers, (size_t)(next - dispatch->transfers));
    dn_pool_for(work->compute->pool, work->tokens, TOKENS_PER_TASK, add_results,
                &(collection){work, dispatch, sum});
    dn_lap(work->compute->profile, DN_OP_EXCHANGE);
}
