/* Experts that replicas share out. Each rank routes the tokens of all, which go through the host.
 */
#include "executor/cuda/crossing/crossing.h"

#include "executor/cuda/crossing/state.h"

static size_t bytes_of(const dn_cuda_crossing *self, size_t tokens)
{
    return tokens * self->width * sizeof(float);
}

/* Each replica has a room in `rows` and in `received`. Inputs go from the own room of `rows` to the
 * same room everywhere, and results from each room there to the sender's room of `received`. */
static void exchange_rooms(dn_cuda_crossing *self, bool of_results)
{
    const dn_mesh *mesh = &self->mesh;
    float *arriving = of_results ? self->received : self->rows;
    dn_transfer *next = self->transfers;
    for (size_t turn = 1; turn < mesh->replicas; turn++) {
        size_t other = (mesh->replica + turn) % mesh->replicas;
        size_t peer = dn_mesh_rank(mesh, mesh->stage, other, mesh->slice);
        size_t sent = of_results ? other : mesh->replica;
        *next++ = dn_from_rank(peer, arriving + other * self->room, self->room * sizeof(float));
        *next++ =
            dn_to_rank(peer, self->rows + sent * self->room, bytes_of(self, self->tokens[sent]));
    }
    dn_exchange(self->transfers, (size_t)(next - self->transfers));
    for (size_t turn = 1; !of_results && turn < mesh->replicas; turn++)
        self->tokens[(mesh->replica + turn) % mesh->replicas] =
            self->transfers[2 * (turn - 1)].bytes / bytes_of(self, 1);
}

/* Between the rooms and the card, where the tokens lie without gaps. Returns their number. */
static size_t move_rooms(const dn_cuda_crossing *self, bool to_card)
{
    size_t tokens = 0;
    for (size_t replica = 0; replica < self->mesh.replicas; replica++) {
        float *room = self->rows + replica * self->room;
        float *on_card = self->gathered_TD + tokens * self->width;
        size_t bytes = bytes_of(self, self->tokens[replica]);
        if (to_card)
            dn_cuda_upload(self->cuda, on_card, room, bytes);
        else
            dn_cuda_download(self->cuda, room, on_card, bytes);
        tokens += self->tokens[replica];
    }
    return tokens;
}

void dn_cuda_share_experts(dn_cuda_crossing *crossing, dn_cuda_products *products,
                           const dn_experts_block *block, const dn_cuda_input *input, size_t tokens)
{
    size_t D = crossing->width, own = crossing->mesh.replica * crossing->room;
    size_t bytes = bytes_of(crossing, tokens);
    dn_cuda_input gathered = {{crossing->gathered_TD, D, DN_F32}, D, input->norm};
    dn_cuda_download(crossing->cuda, crossing->rows + own, input->rows.at, bytes);
    dn_cuda_crossing_wait(crossing);
    crossing->tokens[crossing->mesh.replica] = tokens;
    exchange_rooms(crossing, false);

    size_t all = move_rooms(crossing, true);
    if (all)
        dn_cuda_run_experts(products, (dn_cuda_tokens){all}, &gathered, block, false,
                            (dn_cuda_output){gathered.rows});
    move_rooms(crossing, false);
    dn_cuda_crossing_wait(crossing);
    exchange_rooms(crossing, true);

    memcpy(crossing->received + own, crossing->rows + own, bytes);
    dn_add_in_order(crossing->received, crossing->mesh.replicas, crossing->room, tokens * D);
    dn_cuda_upload(crossing->cuda, dn_cuda_own_part(crossing), crossing->received, bytes);
}
