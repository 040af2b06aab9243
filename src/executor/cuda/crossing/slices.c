/* Sums over slices. Cards of one host read each other's parts if they can, and the hosts only tell
 * each other when those are ready. Otherwise the parts go through the host, with the same bits. */
#include "executor/cuda/crossing/crossing.h"

#include "executor/cuda/crossing/state.h"

/* From this many floats on, a second meeting costs less than reading all of every part. */
enum { SHARED_OUT_FLOATS = 1 << 16 };

static size_t rank_of(const dn_cuda_crossing *self, size_t slice)
{
    return dn_mesh_rank(&self->mesh, self->mesh.stage, self->mesh.replica, slice);
}

static dn_range share_of(const dn_cuda_crossing *self, size_t floats, size_t slice)
{
    dn_range units = dn_share(dn_divide_up(floats, DN_CUDA_SUM_UNIT), self->mesh.slices, slice);
    size_t first = units.first * DN_CUDA_SUM_UNIT;
    return (dn_range){first, dn_min(units.count * DN_CUDA_SUM_UNIT, floats - first)};
}

static void launch_sum(const dn_cuda_crossing *self, dn_cuda_summing sum, dn_range floats)
{
    sum.first = floats.first;
    sum.end = floats.first + floats.count;
    size_t blocks = dn_divide_up(floats.count, (size_t)DN_CUDA_SUM_THREADS * DN_CUDA_SUM_UNIT);
    dn_cuda_launch(self->cuda, dn_cuda_find_kernel(self->cuda, "dn_sum_parts"),
                   (dn_cuda_grid){{blocks}, DN_CUDA_SUM_THREADS, .overlaps = true}, &sum,
                   sizeof sum);
}

static dn_cuda_summing over_peers(const dn_cuda_crossing *self, dn_range slices, size_t turn,
                                  float *to, bool add)
{
    dn_cuda_summing sum = {.part_count = (uint32_t)slices.count, .add = add, .to = to};
    for (size_t i = 0; i < slices.count; i++)
        sum.parts[i] = self->peer_parts[slices.first + i] + turn * self->room;
    return sum;
}

/* `items` has one for each slice. Each fills its own, and gets the others'. */
static void tell_all(const dn_cuda_crossing *self, void *items, size_t bytes)
{
    dn_transfer *next = self->transfers;
    for (size_t slice = 0; slice < self->mesh.slices; slice++) {
        if (slice == self->mesh.slice)
            continue;
        *next++ = dn_from_rank(rank_of(self, slice), (char *)items + slice * bytes, bytes);
        *next++ = dn_to_rank(rank_of(self, slice), (char *)items + self->mesh.slice * bytes, bytes);
    }
    dn_exchange(self->transfers, (size_t)(next - self->transfers));
}

/* Waits for every slice's card. */
static bool all_agree(const dn_cuda_crossing *self, bool agrees)
{
    bool votes[DN_CUDA_MOST_PEERS];
    votes[self->mesh.slice] = dn_cuda_crossing_wait(self) && agrees;
    tell_all(self, votes, sizeof *votes);
    return !memchr(votes, false, self->mesh.slices);
}

static bool are_neighbours(const dn_cuda_crossing *self)
{
    for (size_t slice = 1; slice < self->mesh.slices; slice++)
        if (strcmp(dn_rank_host(rank_of(self, slice)), dn_rank_host(rank_of(self, 0))) != 0)
            return false;
    return self->mesh.slices <= DN_CUDA_MOST_PEERS;
}

static bool map_peers(dn_cuda_crossing *self)
{
    dn_cuda_memory_handle handles[DN_CUDA_MOST_PEERS] = {0};
    if (!all_agree(self, dn_cuda_export(self->cuda, self->parts, &handles[self->mesh.slice])))
        return false;
    tell_all(self, handles, sizeof *handles);
    bool has_all = true;
    for (size_t slice = 0; slice < self->mesh.slices && has_all; slice++) {
        self->peer_parts[slice] =
            slice == self->mesh.slice ? self->parts : dn_cuda_import(self->cuda, handles[slice]);
        has_all = self->peer_parts[slice] != NULL;
    }
    return all_agree(self, has_all);
}

/* Some machines map a peer's memory and then read wrong values. This sums a bit from each slice, in
 * the room that is not in use. */
static bool read_peers_rightly(const dn_cuda_crossing *self)
{
    size_t spare = !self->turn, slices = self->mesh.slices;
    float *probe = self->parts + spare * self->room, *sum = self->parts + 2 * self->room;
    float value = (float)(1U << self->mesh.slice);
    dn_cuda_upload(self->cuda, probe, &value, sizeof value);
    all_agree(self, true);
    launch_sum(self, over_peers(self, (dn_range){0, slices}, spare, sum, false), (dn_range){0, 1});
    dn_cuda_download(self->cuda, &value, sum, sizeof value);
    return all_agree(self, value == (float)((1U << slices) - 1));
}

static void sum_through_peers(const dn_cuda_crossing *self, size_t floats, float *to, bool add)
{
    dn_range all = {0, self->mesh.slices};
    all_agree(self, true);
    if (all.count == 2 || floats < SHARED_OUT_FLOATS) {
        launch_sum(self, over_peers(self, all, self->turn, to, add), (dn_range){0, floats});
        return;
    }
    launch_sum(self, over_peers(self, all, self->turn, dn_cuda_own_part(self), false),
               share_of(self, floats, self->mesh.slice));
    all_agree(self, true);
    /* Each starts at another peer, so that all links are busy. */
    for (size_t i = 0; i < all.count; i++) {
        size_t slice = (self->mesh.slice + i) % all.count;
        launch_sum(self, over_peers(self, (dn_range){slice, 1}, self->turn, to, add),
                   share_of(self, floats, slice));
    }
}

/* Parts go to the slice whose share they are, and then its sums to all others. */
static void exchange_shares(const dn_cuda_crossing *self, size_t floats, bool of_sums)
{
    dn_range own = share_of(self, floats, self->mesh.slice);
    size_t bytes = own.count * sizeof(float);
    dn_transfer *next = self->transfers;
    for (size_t turn = 1; turn < self->mesh.slices; turn++) {
        size_t slice = (self->mesh.slice + turn) % self->mesh.slices, peer = rank_of(self, slice);
        dn_range theirs = share_of(self, floats, slice);
        *next++ = (dn_transfer){peer, self->rows + theirs.first, theirs.count * sizeof(float),
                                .outgoing = !of_sums};
        *next++ = of_sums ? dn_to_rank(peer, self->rows + own.first, bytes)
                          : dn_from_rank(peer, self->received + slice * own.count, bytes);
    }
    dn_exchange(self->transfers, (size_t)(next - self->transfers));
}

/* Leaves the sum in the place of the own part. */
static void sum_through_host(const dn_cuda_crossing *self, size_t floats)
{
    dn_range own = share_of(self, floats, self->mesh.slice);
    size_t bytes = own.count * sizeof(float);
    dn_cuda_download(self->cuda, self->rows, dn_cuda_own_part(self), floats * sizeof(float));
    dn_cuda_crossing_wait(self);
    exchange_shares(self, floats, false);
    memcpy(self->received + self->mesh.slice * own.count, self->rows + own.first, bytes);
    dn_add_in_order(self->received, self->mesh.slices, own.count, own.count);
    memcpy(self->rows + own.first, self->received, bytes);
    exchange_shares(self, floats, true);
    dn_cuda_upload(self->cuda, dn_cuda_own_part(self), self->rows, floats * sizeof(float));
}

void dn_cuda_sum_slices(dn_cuda_crossing *crossing, size_t floats, float *to, bool add)
{
    if (crossing->mesh.slices > 1 && crossing->path == DN_CUDA_PATH_UNTRIED)
        crossing->path =
            are_neighbours(crossing) && map_peers(crossing) && read_peers_rightly(crossing)
                ? DN_CUDA_THROUGH_PEERS
                : DN_CUDA_THROUGH_HOST;
    if (crossing->path == DN_CUDA_THROUGH_HOST)
        sum_through_host(crossing, floats);
    if (crossing->path == DN_CUDA_THROUGH_PEERS)
        sum_through_peers(crossing, floats, to, add);
    else
        launch_sum(crossing, (dn_cuda_summing){{dn_cuda_own_part(crossing)}, 1, add, to},
                   (dn_range){0, floats});
    crossing->turn = !crossing->turn;
}
