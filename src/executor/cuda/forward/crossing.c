#include "executor/cuda/forward/crossing.h"

#include "parallel/ranks.h"

/* The failure stays in the context, and the launch reports it. */
static void wait_for_card(const dn_cuda_decoder *decoder)
{
    dunlin_error kept;
    dn_cuda_wait(decoder->cuda, NULL, &kept);
}

/* Adds parts that lie `stride` apart into the first. */
static void add_in_order(float *parts, size_t part_count, size_t stride, size_t floats)
{
    for (size_t part = 1; part < part_count; part++) {
        const float *restrict next = parts + part * stride;
        for (size_t i = 0; i < floats; i++)
            parts[i] += next[i];
    }
}

/* Each slice sums a share of the numbers, and then gives it to the others. */
void dn_cuda_sum_slices(const dn_cuda_decoder *decoder, float *x_TD, size_t tokens)
{
    const dn_mesh *mesh = &decoder->mesh;
    const dn_cuda_crossing *crossing = &decoder->crossing;
    if (mesh->slices == 1)
        return;
    size_t floats = tokens * decoder->model.width;
    dn_range own = dn_share(floats, mesh->slices, mesh->slice);
    size_t own_bytes = own.count * sizeof(float);
    float *own_rows = crossing->rows + own.first;
    dn_cuda_download(decoder->cuda, crossing->rows, x_TD, floats * sizeof(float));
    wait_for_card(decoder);
    for (int is_summed = 0; is_summed <= 1; is_summed++) {
        dn_transfer *next = crossing->transfers;
        for (size_t turn = 1; turn < mesh->slices; turn++) {
            size_t slice = (mesh->slice + turn) % mesh->slices;
            size_t peer = dn_mesh_rank(mesh, mesh->stage, mesh->replica, slice);
            dn_range share = dn_share(floats, mesh->slices, slice);
            dn_transfer theirs = {peer, crossing->rows + share.first, share.count * sizeof(float),
                                  .outgoing = !is_summed};
            *next++ = theirs;
            *next++ = is_summed
                          ? dn_to_rank(peer, own_rows, own_bytes)
                          : dn_from_rank(peer, crossing->received + slice * own.count, own_bytes);
        }
        dn_exchange(crossing->transfers, (size_t)(next - crossing->transfers));
        if (is_summed)
            break;
        memcpy(crossing->received + mesh->slice * own.count, own_rows, own_bytes);
        add_in_order(crossing->received, mesh->slices, own.count, own.count);
        memcpy(own_rows, crossing->received, own_bytes);
    }
    dn_cuda_upload(decoder->cuda, x_TD, crossing->rows, floats * sizeof(float));
}

static size_t room_floats(const dn_cuda_decoder *decoder)
{
    return decoder->limits.tokens * decoder->model.width;
}

static size_t bytes_of(const dn_cuda_decoder *decoder, size_t tokens)
{
    return tokens * decoder->model.width * sizeof(float);
}

/* Each replica has a room in `rows` and in `received`. Inputs go from the own room of `rows` to the
 * same room everywhere, and results from each room there to the sender's room of `received`. */
static void exchange_rooms(const dn_cuda_decoder *decoder, bool of_results)
{
    const dn_mesh *mesh = &decoder->mesh;
    const dn_cuda_crossing *crossing = &decoder->crossing;
    size_t room = room_floats(decoder);
    dn_transfer *next = crossing->transfers;
    for (size_t turn = 1; turn < mesh->replicas; turn++) {
        size_t other = (mesh->replica + turn) % mesh->replicas;
        size_t peer = dn_mesh_rank(mesh, mesh->stage, other, mesh->slice);
        size_t sent = of_results ? other : mesh->replica;
        *next++ =
            dn_from_rank(peer, (of_results ? crossing->received : crossing->rows) + other * room,
                         room * sizeof(float));
        *next++ = dn_to_rank(peer, crossing->rows + sent * room,
                             bytes_of(decoder, crossing->tokens[sent]));
    }
    dn_exchange(crossing->transfers, (size_t)(next - crossing->transfers));
    for (size_t turn = 1; !of_results && turn < mesh->replicas; turn++)
        crossing->tokens[(mesh->replica + turn) % mesh->replicas] =
            crossing->transfers[2 * (turn - 1)].bytes / bytes_of(decoder, 1);
}

/* Between the rooms and the card, where the tokens lie without gaps. Returns their number. */
static size_t move_rooms(const dn_cuda_decoder *decoder, bool to_card)
{
    const dn_cuda_crossing *crossing = &decoder->crossing;
    size_t tokens = 0;
    for (size_t replica = 0; replica < decoder->mesh.replicas; replica++) {
        float *room = crossing->rows + replica * room_floats(decoder);
        float *on_card = decoder->gathered_TD + tokens * decoder->model.width;
        size_t bytes = bytes_of(decoder, crossing->tokens[replica]);
        if (bytes && to_card)
            dn_cuda_upload(decoder->cuda, on_card, room, bytes);
        else if (bytes)
            dn_cuda_download(decoder->cuda, room, on_card, bytes);
        tokens += crossing->tokens[replica];
    }
    return tokens;
}

void dn_cuda_share_experts(const dn_cuda_decoder *decoder, const dn_experts_block *block,
                           const dn_cuda_input *input, size_t tokens)
{
    const dn_mesh *mesh = &decoder->mesh;
    const dn_cuda_crossing *crossing = &decoder->crossing;
    size_t D = decoder->model.width, own = mesh->replica * room_floats(decoder);
    size_t bytes = bytes_of(decoder, tokens);
    dn_cuda_input gathered = {dn_cuda_floats(decoder->gathered_TD, D), D};
    if (tokens) {
        dn_cuda_normalize(decoder->products, (dn_cuda_tokens){tokens}, input, gathered.rows);
        dn_cuda_download(decoder->cuda, crossing->rows + own, decoder->gathered_TD, bytes);
    }
    wait_for_card(decoder);
    crossing->tokens[mesh->replica] = tokens;
    exchange_rooms(decoder, false);

    size_t all = move_rooms(decoder, true);
    if (all)
        dn_cuda_run_experts(decoder->products, (dn_cuda_tokens){all}, &gathered, block, false,
                            (dn_cuda_output){gathered.rows});
    move_rooms(decoder, false);
    wait_for_card(decoder);
    exchange_rooms(decoder, true);

    memcpy(crossing->received + own, crossing->rows + own, bytes);
    add_in_order(crossing->received, mesh->replicas, room_floats(decoder), tokens * D);
    if (tokens)
        dn_cuda_upload(decoder->cuda, decoder->partial_TD, crossing->received, bytes);
}
